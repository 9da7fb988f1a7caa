//! A small Kafka client for the command line, the load generator and tests.
//!
//! It is one connection with typed calls. Finding leaders and retrying are left to the caller.

mod connection;
mod sasl;
mod tls;

use std::time::Duration;

pub use connection::{Connection, MAX_REPLY_BYTES, Sent};
pub use sasl::{Credentials, SaslMechanism};
use tidegate_protocol::wire::DecodeError;
pub use tls::{
    TlsConnector, TlsError, TlsFiles, TlsStream, handshake_error, read_certificates, read_key,
    tls_context,
};

#[derive(Clone)]
pub struct ClientConfig {
    pub client_id: String,
    pub tls: Option<TlsFiles>,
    pub credentials: Option<Credentials>,
    /// The limit on connecting, and on each send and each wait for a reply.
    pub timeout: Duration,
}

impl Default for ClientConfig {
    fn default() -> Self {
        let timeout = Duration::from_secs(40);
        Self { client_id: "tidegate".into(), tls: None, credentials: None, timeout }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot talk to the broker at {address}: {cause}")]
    Io { address: String, cause: std::io::Error },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error("the broker refused the login: {0}")]
    Authentication(String),
    #[error("the broker speaks no version of {0} that this client does")]
    Unsupported(&'static str),
    #[error("the broker's reply is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the broker answered request {actual} in place of request {expected}")]
    OutOfOrder { expected: i32, actual: i32 },
}
