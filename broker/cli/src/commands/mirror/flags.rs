//! A mirror's settings, and its credentials for the source.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use tidegate_client::{ClientConfig, Login, TlsProperties, TokenSource};
use tidegate_proto::{Mirror, SourceConfig};

use crate::input;

const REGISTRY: &str = "schema.registry.";
const REGISTRY_LOGIN: &str = "basic.auth.user.info";

#[derive(clap::Args)]
pub struct MirrorFlags {
    /// The source's brokers
    #[arg(long, value_name = "HOST:PORT,...")]
    from: Option<String>,
    /// Copy the topics that match, now or later; * is any run of characters. Can be repeated
    #[arg(long = "topic-pattern", value_name = "GLOB")]
    topic_patterns: Vec<String>,
    /// Leave out the topics that match. Can be repeated; '' clears the list
    #[arg(long, value_name = "GLOB")]
    exclude: Vec<String>,
    /// A Kafka client's properties file, with the TLS and login settings for the source
    #[arg(long, value_name = "FILE")]
    source_config: Option<PathBuf>,
    /// Also copy the source's ACLs
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    acls: Option<bool>,
    /// Also copy this registry's schemas, with their ids
    #[arg(long, value_name = "URL")]
    schema_registry: Option<String>,
    /// The most that each broker copies in a second; 0 is no limit
    #[arg(long, value_name = "BYTES")]
    rate_limit: Option<u64>,
    /// For new topics [default: the source's or this cluster's default, whichever is higher]
    #[arg(long, value_name = "N")]
    replication_factor: Option<u32>,
}

impl MirrorFlags {
    pub fn onto(self, mirror: Mirror) -> Result<(Mirror, Option<SourceConfig>)> {
        let or = |given: Vec<String>, kept| match given.is_empty() {
            true => kept,
            false => given.into_iter().filter(|glob| !glob.is_empty()).collect(),
        };
        let mirror = Mirror {
            source: self.from.unwrap_or(mirror.source),
            topic_patterns: or(self.topic_patterns, mirror.topic_patterns),
            excluded_patterns: or(self.exclude, mirror.excluded_patterns),
            acls: self.acls.unwrap_or(mirror.acls),
            schema_registry: self.schema_registry.unwrap_or(mirror.schema_registry),
            rate_limit: self.rate_limit.or(mirror.rate_limit).filter(|&rate| rate > 0),
            replication_factor: self.replication_factor.or(mirror.replication_factor),
            ..mirror
        };
        Ok((mirror, self.source_config.as_deref().map(read_source_config).transpose()?))
    }
}

/// Keeps what concerns the connections, with the contents of the key stores in place of their paths.
pub fn read_source_config(file: &Path) -> Result<SourceConfig> {
    let all = input::read_properties(file)?;
    let convert = || {
        let ClientConfig { tls, login, .. } =
            ClientConfig::from_properties(&all).map_err(|fault| anyhow!(fault))?;
        let mut properties = all.clone();
        properties.retain(|key, _| {
            key.starts_with("sasl.") || ["security.protocol", "client.id"].contains(&&**key)
        });
        properties.extend(tls.map(|it| it.inlined()).transpose()?.unwrap_or_default());
        if let Some(Login::Token(TokenSource::Provider { tls, .. }, _)) = login {
            properties.retain(|key, _| !key.starts_with("sasl.oauthbearer.ssl."));
            properties.extend(
                tls.inlined()?
                    .into_iter()
                    .map(|(key, value)| (format!("sasl.oauthbearer.{key}"), value)),
            );
        }
        let login = all.get(&format!("{REGISTRY}{REGISTRY_LOGIN}")).or(all.get(REGISTRY_LOGIN));
        let mut for_registry = TlsProperties::new(&all, REGISTRY).inlined()?;
        for_registry.extend(login.map(|it| (REGISTRY_LOGIN.into(), it.clone())));
        properties.extend(
            for_registry.into_iter().map(|(key, value)| (format!("{REGISTRY}{key}"), value)),
        );
        anyhow::Ok(SourceConfig { properties })
    };
    convert().with_context(|| file.display().to_string())
}
