//! What a plugin has done on this broker since it started: counters and recent log lines.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_plugin_api::{LogLevel, LogSink};
use tidegate_protocol::{NodeId, Timestamp};

const MAX_LINES: usize = 1000;
const MAX_LINE_BYTES: usize = 2048;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub calls: u64,
    pub records: u64,
    /// Records or topic changes that were refused or dropped, or in shadow would have been refused
    /// or moved.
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

/// The message is users' text, and is not escaped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogLine {
    pub time: Timestamp,
    pub broker: NodeId,
    pub level: LogLevel,
    /// The attachment or the view.
    pub source: String,
    pub message: String,
    /// Rises on one broker, across its restarts too.
    pub(super) number: u64,
}

pub(super) struct Journal {
    broker: NodeId,
    lines: Mutex<VecDeque<LogLine>>,
}

impl Journal {
    pub fn new(broker: NodeId) -> Self {
        Self { broker, lines: Mutex::default() }
    }

    pub fn after(&self, number: u64) -> Vec<LogLine> {
        self.lines.lock().iter().filter(|line| line.number > number).cloned().collect()
    }
}

/// A journal, as one attachment or view writes to it.
pub(super) struct Pen {
    pub journal: Arc<Journal>,
    pub source: String,
}

impl LogSink for Pen {
    fn log(&self, level: LogLevel, message: &str) {
        let (time, message) =
            (Timestamp::now(), message[..message.floor_char_boundary(MAX_LINE_BYTES)].to_owned());
        let mut lines = self.journal.lines.lock();
        let number = lines.back().map_or(time.0 as u64 * 1000, |last| last.number + 1);
        if lines.len() == MAX_LINES {
            lines.pop_front();
        }
        lines.push_back(LogLine {
            time,
            broker: self.journal.broker,
            level,
            source: self.source.clone(),
            message,
            number,
        });
    }
}
