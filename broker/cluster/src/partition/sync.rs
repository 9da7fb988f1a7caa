//! A partition's part in syncs and flushes.

use std::sync::Arc;
use std::time::Duration;

use tidegate_storage::{SyncDone, SyncJob};
use tokio::time::Instant;

use super::Partition;
use super::state::LogKind;

/// The right to sync a log. A log has one at a time, so each sync covers whatever was appended while
/// the one before it ran.
pub(crate) struct OwedSync {
    partition: Arc<Partition>,
    kind: LogKind,
}

impl OwedSync {
    pub(super) fn new(partition: Arc<Partition>, kind: LogKind) -> Self {
        Self { partition, kind }
    }

    /// `None` if the sync is no longer needed.
    pub fn begin(&self) -> Option<SyncJob> {
        let state = &mut *self.partition.state.lock();
        state.logs.get_mut(self.kind)?.begin_sync(&state.config)
    }

    /// Syncs the log's own files.
    pub async fn run_alone(self, job: SyncJob) {
        let started = Instant::now();
        let done = job.run().await;
        self.finish(done, started.elapsed());
    }

    /// Returns whether the log now wants a flush.
    pub fn finish(self, done: SyncDone, took: Duration) -> bool {
        self.partition.context.sync_times.observe(took);
        self.partition.finish_sync(self.kind, done, true)
    }
}

impl Partition {
    pub(crate) fn wants_flush(&self) -> bool {
        self.state.lock().logs.iter().any(|it| it.log.wants_flush())
    }

    /// Syncs the segments of each log that should give up its part of the journal.
    pub(crate) async fn flush(self: Arc<Self>) {
        for kind in LogKind::BOTH {
            let job = (self.state.lock().logs.get(kind))
                .filter(|it| it.log.wants_flush())
                .and_then(|it| it.log.begin_flush());
            if let Some(job) = job {
                self.finish_sync(kind, job.run().await, false);
            }
        }
    }

    fn finish_sync(self: &Arc<Self>, kind: LogKind, done: SyncDone, was_owed: bool) -> bool {
        let state = &mut *self.state.lock();
        let Some(log) = state.logs.get_mut(kind) else { return false };
        if was_owed {
            log.give_up_sync();
        }
        if let Err(error) = log.finish_sync(done) {
            tracing::error!(partition = %self.name, "the partition takes no writes until it recovers: {error}");
        }
        let wants_flush = log.log.wants_flush();
        self.advance(state);
        wants_flush
    }
}
