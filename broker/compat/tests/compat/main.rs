//! End-to-end tests: the real binary, driven by real clients.

mod admin;
mod drivers;
mod plugins;
mod security;
