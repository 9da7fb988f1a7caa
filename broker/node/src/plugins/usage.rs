//! Counts what a plugin has done on this broker, and remembers its last fault.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_plugin_api::Failure;
use tidegate_protocol::Timestamp;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub calls: u64,
    pub records: u64,
    /// Records or topic changes that were refused or dropped. In shadow mode, those that would have
    /// been refused or moved.
    pub refusals: u64,
    /// Records that a filter changed.
    pub rewrites: u64,
    pub failures: u64,
    pub time_nanos: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        self.calls += other.calls;
        self.records += other.records;
        self.refusals += other.refusals;
        self.rewrites += other.rewrites;
        self.failures += other.failures;
        self.time_nanos += other.time_nanos;
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    calls: AtomicU64,
    records: AtomicU64,
    refusals: AtomicU64,
    rewrites: AtomicU64,
    failures: AtomicU64,
    time_nanos: AtomicU64,
}

impl Counters {
    pub fn add_call(&self, records: u32, elapsed: Duration) {
        self.calls.fetch_add(1, Relaxed);
        self.records.fetch_add(records.into(), Relaxed);
        self.time_nanos.fetch_add(elapsed.as_nanos() as u64, Relaxed);
    }

    pub fn add_refusals(&self, count: usize) {
        self.refusals.fetch_add(count as u64, Relaxed);
    }

    pub fn add_rewrites(&self, count: u32) {
        self.rewrites.fetch_add(count.into(), Relaxed);
    }

    pub fn add_failure(&self) {
        self.failures.fetch_add(1, Relaxed);
    }

    pub fn usage(&self) -> Usage {
        let [calls, records, refusals, rewrites, failures, time_nanos] = [
            &self.calls,
            &self.records,
            &self.refusals,
            &self.rewrites,
            &self.failures,
            &self.time_nanos,
        ]
        .map(|counter| counter.load(Relaxed));
        Usage { calls, records, refusals, rewrites, failures, time_nanos }
    }
}

/// What one use of a plugin has done since its module or its parameters last changed.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Activity {
    pub calls: u64,
    pub records: u64,
    pub refusals: u64,
    pub rewrites: u64,
    pub last_fault: Option<Fault>,
}

/// A failure to load or to call a plugin. Both texts complete a sentence that starts with the
/// plugin's name.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub time: Timestamp,
    pub summary: String,
    /// This text may quote a record or a parameter, so not every caller may see it.
    pub details: String,
}

impl Fault {
    pub fn of_loading(reason: &str) -> Self {
        let summary = "cannot be loaded".to_owned();
        Self { time: Timestamp::now(), details: format!("{summary}: {reason}"), summary }
    }

    pub fn of_call(failure: &Failure, place: &str) -> Self {
        let (summary, details) = (failure.summary() + place, format!("{failure}{place}"));
        Self { time: Timestamp::now(), summary, details }
    }
}

impl Activity {
    pub fn add(&mut self, other: Self) {
        self.calls += other.calls;
        self.records += other.records;
        self.refusals += other.refusals;
        self.rewrites += other.rewrites;
        let faults = self.last_fault.take().into_iter().chain(other.last_fault);
        self.last_fault = faults.max_by_key(|fault| fault.time);
    }
}
