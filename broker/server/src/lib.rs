//! The sockets: the Kafka listener, with one thin file per API, and the port between brokers.

mod api;
mod background_send;
mod connection;
mod connection_limits;
mod error;
mod listener;
mod peers;
mod principal_rules;
mod sasl;
mod send_buffer;
mod shared;
mod subject;
mod tls;
mod transport;

pub use api::{ServedApi, served_apis};
pub use listener::{KafkaServer, accept};
pub use peers::TcpPeers;
pub use tls::TlsAcceptor;
