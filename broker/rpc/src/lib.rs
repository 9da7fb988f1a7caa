//! Calls between brokers. This crate carries them, and does not know what any of them means.
//!
//! To add a call, implement [`Rpc`] for its request, register a handler with [`Router::serve`], and
//! make it with [`Network::call`].

mod call;
mod network;
mod router;

pub use call::{Dialed, Envelope, Packet, Peers, Rpc};
pub use network::Network;
pub use router::{Router, mixed_releases};
