//! The control plane. The quorum's leader is the controller, and every broker is its client.
//!
//! Nothing here knows a partition's logs. It asks their brokers, with the calls in `log_report`.

mod best_log;
mod client;
mod controller;
mod departures;
mod elections;
mod periodic;
mod sessions;

pub use client::ControllerClient;
pub(crate) use client::why_deposed;
pub(crate) use controller::Controller;
pub use controller::Submitted;
pub(crate) use departures::Departure;
pub use departures::Departures;
pub(crate) use elections::{Election, compare_logs};
pub(crate) use sessions::Heartbeat;
