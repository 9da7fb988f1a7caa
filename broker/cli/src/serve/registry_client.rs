//! The HTTP client for the registry that `schema.registry.url` names.

use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use reqwest::{Certificate, Client, Identity, Url, header, redirect};
use tidegate_client::{read_certificates, read_key};
use tidegate_metadata::config::BrokerConfig;
use tidegate_node::RegistryTransport;
use tidegate_plugin_api::Unreachable;
use tokio::sync::Semaphore;
use tokio::time::timeout;

/// For one call to one URL, and also for the wait until it may start.
const CALL_LIMIT: Duration = Duration::from_secs(3);
const CONCURRENT_CALLS: usize = 16;
const MAX_REPLY_BYTES: usize = 4 << 20;

pub struct RegistryClient {
    client: Client,
    urls: Vec<Url>,
    login: Option<(String, String)>,
    /// The index of the URL to try first.
    preferred: AtomicUsize,
    calls: Semaphore,
    /// Only a change of this is logged.
    is_out_of_reach: AtomicBool,
}

impl RegistryClient {
    /// `None` if the cluster uses its own registry.
    pub fn new(config: &BrokerConfig) -> Result<Option<Self>> {
        let (trusted, identity) = (&config.registry_truststore, &config.registry_keystore);
        let login = &config.registry_login.0;
        let urls = config.registry_urls.iter().map(|url| parse_url(url));
        let urls = urls.collect::<Result<Vec<_>>>().context("schema.registry.url")?;
        ensure!(
            urls.iter().any(|url| url.scheme() == "https") || trusted.len() + identity.len() == 0,
            "the settings schema.registry.ssl.* need a schema.registry.url that starts with https"
        );
        if urls.is_empty() {
            ensure!(
                login.is_empty(),
                "schema.registry.basic.auth.user.info needs schema.registry.url"
            );
            return Ok(None);
        }
        let login = match login.split_once(':') {
            Some((user, password)) => Some((user.into(), password.into())),
            None if login.is_empty() => None,
            None => bail!("schema.registry.basic.auth.user.info must be USER:PASSWORD"),
        };
        // The login is for these URLs only.
        let mut client =
            Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(CALL_LIMIT);
        if urls.iter().any(|url| url.scheme() == "https") {
            let authorities = authorities(trusted);
            client = client
                .tls_certs_only(authorities.context("schema.registry.ssl.truststore.location")?);
        }
        if !identity.is_empty() {
            let identity = read_identity(Path::new(identity), Path::new(identity));
            client = client.identity(identity.context("schema.registry.ssl.keystore.location")?);
        }
        Ok(Some(Self {
            client: client.build()?,
            urls,
            login,
            preferred: AtomicUsize::new(0),
            calls: Semaphore::new(CONCURRENT_CALLS),
            is_out_of_reach: AtomicBool::new(false),
        }))
    }

    async fn get_from_any(&self, path: &[&str], query: Option<&str>) -> Result<(u16, Bytes)> {
        let _permit = timeout(CALL_LIMIT, self.calls.acquire())
            .await
            .map_err(|_| anyhow!("{CONCURRENT_CALLS} calls to it are under way"))?;
        let (first, count) = (self.preferred.load(Ordering::Relaxed), self.urls.len());
        let mut outcome = Err(anyhow!("there is no URL"));
        for index in (first..first + count).map(|index| index % count) {
            let mut url = self.urls[index].clone();
            url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
            url.set_query(query);
            outcome = self.get_from(url).await;
            if outcome.is_ok() {
                break;
            }
            // This caller may give up before it gets to the next one.
            self.preferred.store((index + 1) % count, Ordering::Relaxed);
        }
        outcome
    }

    async fn get_from(&self, url: Url) -> Result<(u16, Bytes)> {
        let accepted = "application/vnd.schemaregistry.v1+json, application/json";
        let mut request = self.client.get(url).header(header::ACCEPT, accepted);
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        // Producers see the reason, and need not learn the address.
        let mut reply = request.send().await.map_err(reqwest::Error::without_url)?;
        let (status, mut body) = (reply.status(), BytesMut::new());
        ensure!(matches!(status.as_u16(), 200 | 404), "it answers {status}");
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            body.extend_from_slice(&chunk);
            ensure!(body.len() <= MAX_REPLY_BYTES, "its reply has over {MAX_REPLY_BYTES} bytes");
        }
        Ok((status.as_u16(), body.freeze()))
    }
}

#[async_trait]
impl RegistryTransport for RegistryClient {
    async fn get(&self, path: &[&str], query: Option<&str>) -> Result<(u16, Bytes), Unreachable> {
        let outcome = self.get_from_any(path, query).await.map_err(|error| format!("{error:#}"));
        match (self.is_out_of_reach.swap(outcome.is_err(), Ordering::Relaxed), &outcome) {
            (false, Err(reason)) => tracing::warn!(reason, "the schema registry is out of reach"),
            (true, Ok(_)) => tracing::info!("the schema registry answers again"),
            _ => {}
        }
        outcome.map_err(Unreachable)
    }
}

/// An error does not quote the text, which may hold a password.
fn parse_url(text: &str) -> Result<Url> {
    let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let url = url.context("each must be a URL that starts with http:// or https://")?;
    ensure!(
        url.username().is_empty() && url.password().is_none(),
        "this setting is shown to clients, so put the login in schema.registry.basic.auth.user.info"
    );
    ensure!(url.query().or(url.fragment()).is_none(), "a URL must end with its path");
    Ok(url)
}

/// With no file, the system's.
fn authorities(file: &str) -> Result<Vec<Certificate>> {
    if file.is_empty() {
        let found = rustls_native_certs::load_native_certs().certs;
        ensure!(!found.is_empty(), "it is not set, and this system trusts no authority");
        return Ok(found.iter().filter_map(|der| Certificate::from_der(der).ok()).collect());
    }
    let certificates = read_certificates(Path::new(file))?;
    certificates.iter().map(|it| Ok(Certificate::from_der(&it.to_der()?)?)).collect()
}

/// Reads a certificate chain and its key, for mutual TLS.
pub(super) fn read_identity(chain: &Path, key: &Path) -> Result<Identity> {
    let chain = read_certificates(chain)?;
    let chain = chain.iter().map(|it| it.to_pem()).collect::<Result<Vec<_>, _>>()?;
    Ok(Identity::from_pkcs8_pem(&chain.concat(), &read_key(key)?.private_key_to_pem_pkcs8()?)?)
}
