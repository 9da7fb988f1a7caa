//! End-to-end tests: the real binary, driven by real clients.

mod admin;
mod amplification;
mod cluster;
mod drivers;
mod kafka;
mod plugins;
mod readme;
mod security;
mod telemetry;
