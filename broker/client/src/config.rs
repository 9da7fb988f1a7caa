//! How to connect and log in, and how a Java client's properties say so.

use std::str::FromStr;
use std::time::Duration;

use tidegate_protocol::scram::ScramMechanism;

use crate::{Jaas, Properties, TlsProperties, TokenSource};

#[derive(Clone)]
pub struct ClientConfig {
    pub client_id: String,
    pub tls: Option<TlsProperties>,
    pub login: Option<Login>,
    /// The time limit for connecting, and for each send and each wait for a reply.
    pub timeout: Duration,
}

impl Default for ClientConfig {
    fn default() -> Self {
        let timeout = Duration::from_secs(40);
        Self { client_id: "tidegate".into(), tls: None, login: None, timeout }
    }
}

impl ClientConfig {
    /// Reads the settings that concern the connection. As Kafka's tools do, it passes over the
    /// others, because one file serves producers, consumers and tools. No error quotes a secret.
    pub fn from_properties(properties: &Properties) -> Result<Self, String> {
        let get = |key: &str| properties.get(key).map(|it| it.trim()).filter(|it| !it.is_empty());
        let protocol = get("security.protocol").unwrap_or("PLAINTEXT").to_ascii_uppercase();
        if !["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"].contains(&&*protocol) {
            return Err(
                "security.protocol must be PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL".into()
            );
        }
        if get("config.providers").is_some() {
            return Err("config.providers is not supported; write the values in the file".into());
        }
        let logs_in = protocol.starts_with("SASL");
        Ok(Self {
            client_id: get("client.id").unwrap_or("tidegate").into(),
            tls: protocol.ends_with("SSL").then(|| TlsProperties::new(properties, "")),
            login: logs_in.then(|| Login::from_properties(properties)).transpose()?,
            ..Self::default()
        })
    }
}

#[derive(Clone)]
pub enum Login {
    Password(Credentials),
    /// SASL OAUTHBEARER, with the extensions to send.
    Token(TokenSource, Properties),
}

impl Login {
    fn from_properties(properties: &Properties) -> Result<Self, String> {
        let jaas = properties.get("sasl.jaas.config").filter(|text| !text.trim().is_empty());
        let jaas = jaas.map(|text| text.parse::<Jaas>()).transpose()?;
        let mut options = jaas.map(|jaas| jaas.options).unwrap_or_default();
        let mechanism = properties.get("sasl.mechanism").map_or("GSSAPI", |name| name.trim());
        if mechanism.eq_ignore_ascii_case("OAUTHBEARER") {
            let extensions = options.iter().filter_map(|(name, value)| {
                Some((name.strip_prefix("extension_")?.to_owned(), value.clone()))
            });
            let extensions = extensions.collect();
            return Ok(Self::Token(
                TokenSource::from_properties(properties, &options)?,
                extensions,
            ));
        }
        let mechanism = mechanism
            .parse()
            .map_err(|fault| format!("sasl.mechanism: {fault}, or OAUTHBEARER"))?;
        let mut take = |option: &str| {
            options.remove(option).ok_or_else(|| format!("sasl.jaas.config must give a {option}"))
        };
        let (user, password) = (take("username")?, take("password")?);
        Ok(Self::Password(Credentials { mechanism, user, password }))
    }
}

#[derive(Clone)]
pub struct Credentials {
    pub mechanism: SaslMechanism,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SaslMechanism {
    Plain,
    Scram(ScramMechanism),
}

impl FromStr for SaslMechanism {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        if name.eq_ignore_ascii_case("PLAIN") {
            return Ok(Self::Plain);
        }
        (name.parse().map(Self::Scram))
            .map_err(|_| format!("{name:?} is not PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512"))
    }
}
