//! Prometheus metrics. The hot paths only add to atomics; all else is read when it is scraped.
//!
//! Labels hold API names, error names, and the names of topics, groups and plugins, each set capped.

mod families;
mod scrape;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use parking_lot::Mutex;
use tidegate_cluster::Histogram;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::ApiKey;

const API_KEYS: usize = 96;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }
}

#[derive(Debug)]
pub struct ApiMetrics {
    name: &'static str,
    /// From a request's arrival until its reply is ready.
    pub latency: Histogram,
    errors: Mutex<BTreeMap<ErrorCode, u64>>,
}

impl ApiMetrics {
    pub fn count_error(&self, code: ErrorCode) {
        if !code.is_ok() {
            *self.errors.lock().entry(code).or_default() += 1;
        }
    }
}

/// By API key. An array this long has no `Default` of its own.
struct Apis([OnceLock<Box<ApiMetrics>>; API_KEYS]);

impl Default for Apis {
    fn default() -> Self {
        Self([const { OnceLock::new() }; API_KEYS])
    }
}

#[derive(Default)]
pub struct Metrics {
    apis: Apis,
    pub connections: AtomicI64,
    pub refused_connections: Counter,
    pub failed_logins: Counter,
    pub(crate) produced_bytes: Counter,
    pub(crate) produced_records: Counter,
    pub(crate) fetched_bytes: Counter,
}

impl Metrics {
    /// For a key that the listener serves.
    pub fn api(&self, key: ApiKey, name: &'static str) -> &ApiMetrics {
        self.apis.0[key.0 as usize].get_or_init(|| {
            Box::new(ApiMetrics { name, latency: Histogram::default(), errors: Mutex::default() })
        })
    }
}
