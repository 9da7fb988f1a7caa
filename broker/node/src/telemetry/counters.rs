//! The counters of requests. They are atomics, so that counting takes no lock.

use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

use tidegate_cluster::Histogram;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::ApiKey;

const API_KEYS: usize = 96;
const ERROR_CODES: usize = 192;
const LOWEST_ERROR: ErrorCode = ErrorCode::UNKNOWN_SERVER_ERROR;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: usize) {
        self.0.fetch_add(amount as u64, Relaxed);
    }

    pub(crate) fn get(&self) -> f64 {
        self.0.load(Relaxed) as f64
    }
}

#[derive(Debug)]
pub struct ApiMetrics {
    pub(crate) name: &'static str,
    /// The time from a request's arrival until its reply is ready.
    pub latency: Histogram,
    /// Indexed by error code, starting at [`LOWEST_ERROR`].
    errors: [Counter; ERROR_CODES],
}

impl ApiMetrics {
    pub fn count_error(&self, code: ErrorCode) {
        if !code.is_ok() {
            // A code that Kafka does not have counts as an unknown error.
            let place = code.0.wrapping_sub(LOWEST_ERROR.0) as usize;
            self.errors.get(place).unwrap_or(&self.errors[0]).add(1);
        }
    }

    /// The errors that have happened, with their counts.
    pub(crate) fn errors(&self) -> impl Iterator<Item = (ErrorCode, f64)> {
        let counts = (LOWEST_ERROR.0..).map(ErrorCode).zip(self.errors.iter().map(Counter::get));
        counts.filter(|&(_, count)| count > 0.0)
    }
}

/// Indexed by API key. It is a type of its own because an array this long has no `Default`.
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
    pub(crate) cross_rack_bytes: Counter,
    pub(crate) share_delivered_records: Counter,
    pub(crate) share_expired_locks: Counter,
    pub(crate) share_dead_letters: Counter,
}

impl Metrics {
    /// The APIs that have been called at least once.
    pub(crate) fn used_apis(&self) -> impl Iterator<Item = &ApiMetrics> {
        self.apis.0.iter().filter_map(|api| Some(&**api.get()?))
    }

    /// `key` must be that of an API that the listener serves.
    pub fn api(&self, key: ApiKey, name: &'static str) -> &ApiMetrics {
        self.apis.0[key.0 as usize].get_or_init(|| {
            let errors = std::array::from_fn(|_| Counter::default());
            Box::new(ApiMetrics { name, latency: Histogram::default(), errors })
        })
    }
}
