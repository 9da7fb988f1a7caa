//! End-to-end tests: the real binary, driven by real clients.

mod admin;
#[cfg(target_os = "linux")]
mod alerts;
mod amplification;
mod cluster;
mod console;
#[cfg(target_os = "linux")]
mod crowds;
mod drivers;
mod kafka;
mod layout;
mod manual;
mod mirror;
mod plugins;
mod queues;
mod registry;
#[cfg(target_os = "linux")]
mod seccomp;
mod security;
mod telemetry;
mod upgrade;
