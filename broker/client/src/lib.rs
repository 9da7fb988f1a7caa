//! Outgoing connections: a small Kafka client, HTTP, and Kafka's settings for TLS and logins.
//!
//! A [`Connection`] has typed calls to one broker, and [`Brokers`] keeps one to each broker of a
//! cluster. Retrying is left to the caller.

mod brokers;
mod config;
mod connection;
mod error;
mod http;
mod jaas;
mod oauth;
mod tls;

pub use brokers::{Brokers, broker_address};
pub use config::{ClientConfig, Credentials, Login, SaslMechanism};
pub use connection::{Connection, MAX_REPLY_BYTES, Sent};
pub use error::ClientError;
pub use http::{HttpClient, HttpError, Url, http_tls, parse_url};
pub use jaas::Jaas;
pub use oauth::{TokenSource, encoded_client, request_token};
pub use tls::{
    Identity, TlsConnector, TlsError, TlsProperties, TlsStream, handshake_error, tls_context,
};

/// Settings by Kafka's names.
pub type Properties = std::collections::BTreeMap<String, String>;
