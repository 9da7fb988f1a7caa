//! A small Kafka client for the command line, the load generator and tests.
//!
//! It is one connection with typed calls. Finding leaders and retrying are left to the caller.

mod config;
mod connection;
mod error;
mod tls;

pub use config::{ClientConfig, Credentials, SaslMechanism};
pub use connection::{Connection, MAX_REPLY_BYTES, Sent};
pub use error::ClientError;
pub use tls::{
    TlsConnector, TlsError, TlsFiles, TlsStream, handshake_error, read_certificates, read_key,
    tls_context,
};
