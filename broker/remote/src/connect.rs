//! Opens the store that the settings name. It calls nobody, so a broker starts while the store is down.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use tidegate_metadata::config::BrokerConfig;

const CALL_LIMIT: Duration = Duration::from_secs(120);
const RETRY_LIMIT: Duration = Duration::from_secs(5);

/// Also returns the folder, if the store is one.
pub(crate) fn connect(
    config: &BrokerConfig,
) -> Result<(Arc<dyn ObjectStore>, Option<PathBuf>), String> {
    let (scheme, rest) = config.remote_url.split_once("://").unwrap_or_default();
    let scheme = scheme.to_ascii_lowercase();
    if scheme == "file" && rest.starts_with('/') {
        std::fs::create_dir_all(rest).map_err(|error| format!("cannot create {rest}: {error}"))?;
        let folder = LocalFileSystem::new_with_prefix(rest).map_err(|error| error.to_string())?;
        return Ok((Arc::new(folder.with_fsync(true)), Some(rest.into())));
    }
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if !["s3", "gs", "az"].contains(&&*scheme) || bucket.is_empty() || bucket.contains(['@', ':']) {
        return Err("it must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX or file:///FOLDER".into());
    }
    let (access_key, secret_key) = (&config.remote_access_key, &config.remote_secret_key.0);
    let has_keys = !secret_key.is_empty() && (scheme == "gs" || !access_key.is_empty());
    if has_keys == config.remote_ambient_credentials {
        // Without keys the library asks the cloud's metadata address, which must be a choice.
        return Err("give either remote.storage.access.key and remote.storage.secret.key, or remote.storage.ambient.credentials=true".into());
    }
    let endpoint = Some(config.remote_endpoint.clone()).filter(|it| !it.is_empty());
    let options = ClientOptions::new()
        .with_timeout(CALL_LIMIT)
        .with_allow_http(config.remote_endpoint.starts_with("http://"));
    let retry = RetryConfig { max_retries: 3, retry_timeout: RETRY_LIMIT, ..Default::default() };
    let built: object_store::Result<Arc<dyn ObjectStore>> = match &*scheme {
        "s3" => {
            let mut builder = match has_keys {
                true => AmazonS3Builder::new()
                    .with_access_key_id(access_key)
                    .with_secret_access_key(secret_key),
                false => AmazonS3Builder::from_env(),
            };
            if !config.remote_region.is_empty() {
                builder = builder.with_region(&config.remote_region);
            }
            let builder = endpoint.into_iter().fold(builder, |it, url| it.with_endpoint(url));
            builder
                .with_bucket_name(bucket)
                .with_client_options(options)
                .with_retry(retry)
                .build()
                .map(|it| Arc::new(it) as _)
        }
        "gs" => {
            let builder = match has_keys {
                true => GoogleCloudStorageBuilder::new().with_service_account_key(secret_key),
                false => GoogleCloudStorageBuilder::from_env(),
            };
            let builder = endpoint.iter().fold(builder, |it, url| it.with_base_url(url));
            builder
                .with_bucket_name(bucket)
                .with_client_options(options)
                .with_retry(retry)
                .build()
                .map(|it| Arc::new(it) as _)
        }
        _ => {
            let mut builder = match has_keys {
                true => MicrosoftAzureBuilder::new().with_access_key(secret_key),
                false => MicrosoftAzureBuilder::from_env(),
            };
            if !access_key.is_empty() {
                builder = builder.with_account(access_key);
            }
            let builder = endpoint.into_iter().fold(builder, |it, url| it.with_endpoint(url));
            builder
                .with_container_name(bucket)
                .with_client_options(options)
                .with_retry(retry)
                .build()
                .map(|it| Arc::new(it) as _)
        }
    };
    Ok((Arc::new(PrefixStore::new(built.map_err(|error| error.to_string())?, prefix)), None))
}
