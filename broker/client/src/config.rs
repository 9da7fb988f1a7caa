//! How to connect and log in.

use std::str::FromStr;
use std::time::Duration;

use tidegate_protocol::scram::ScramMechanism;

use crate::TlsFiles;

#[derive(Clone)]
pub struct ClientConfig {
    pub client_id: String,
    pub tls: Option<TlsFiles>,
    pub credentials: Option<Credentials>,
    /// The time limit for connecting, and for each send and each wait for a reply.
    pub timeout: Duration,
}

impl Default for ClientConfig {
    fn default() -> Self {
        let timeout = Duration::from_secs(40);
        Self { client_id: "tidegate".into(), tls: None, credentials: None, timeout }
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
