//! What the broker lends to a plugin.

use std::sync::Arc;

use crate::schemas::{NoSchemas, Schemas};
use crate::settings::LogLevel;

/// All that a plugin can reach outside its sandbox.
#[derive(Clone)]
pub struct Environment {
    pub log: Arc<dyn LogSink>,
    pub schemas: Arc<dyn Schemas>,
    pub secrets: Arc<dyn Secrets>,
    /// For a filter in a view, the topic that the view shows.
    pub viewed_topic: Option<Arc<str>>,
}

impl Environment {
    /// One with no schemas and no secrets.
    pub fn new(log: Arc<dyn LogSink>) -> Self {
        Self { log, schemas: Arc::new(NoSchemas), secrets: Arc::new(Nothing), viewed_topic: None }
    }
}

/// Its log goes nowhere.
impl Default for Environment {
    fn default() -> Self {
        Self::new(Arc::new(Nothing))
    }
}

/// Receives a plugin's log lines, already limited in length and rate. They are not escaped.
pub trait LogSink: Send + Sync + 'static {
    fn log(&self, level: LogLevel, message: &str);
}

/// Hashes with named keys, so that no key enters a plugin.
pub trait Secrets: Send + Sync + 'static {
    /// The [`keyed_hash`] of `data`, or `None` if there is no such secret.
    fn keyed_hash(&self, secret: &str, data: &[u8]) -> Option<[u8; 32]>;
}

/// HMAC-SHA256.
pub fn keyed_hash(key: &[u8], data: &[u8]) -> [u8; 32] {
    let tag = ring::hmac::sign(&ring::hmac::Key::new(ring::hmac::HMAC_SHA256, key), data);
    tag.as_ref().try_into().expect("SHA-256 gives 32 bytes")
}

struct Nothing;

impl LogSink for Nothing {
    fn log(&self, _: LogLevel, _: &str) {}
}

impl Secrets for Nothing {
    fn keyed_hash(&self, _: &str, _: &[u8]) -> Option<[u8; 32]> {
        None
    }
}
