//! A partition's part in syncs and flushes.

use std::sync::Arc;
use std::time::Duration;

use tidegate_storage::{SyncDone, SyncJob};
use tokio::time::Instant;

use super::Partition;
use super::state::{LogKind, ReplicatedLog, State};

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
        Self::finish_all([(self, done)], started.elapsed());
    }

    /// Returns whether one of the logs now wants a flush.
    pub fn finish_all(
        finished: impl IntoIterator<Item = (Self, SyncDone)>,
        took: Duration,
    ) -> bool {
        let (mut finished, mut wants_flush) = (finished.into_iter().peekable(), false);
        while let Some((Self { partition, kind }, done)) = finished.next() {
            // With its two logs finished together, a partition records its progress in one write.
            let other = finished.next_if(|(next, _)| Arc::ptr_eq(&next.partition, &partition));
            let state = &mut *partition.state.lock();
            for (kind, done) in
                [(kind, done)].into_iter().chain(other.map(|(it, done)| (it.kind, done)))
            {
                partition.context.sync_times.observe(took);
                state.logs.get_mut(kind).into_iter().for_each(ReplicatedLog::give_up_sync);
                wants_flush |= partition.finish_sync(state, kind, done);
            }
            partition.advance(state);
        }
        wants_flush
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
                let done = job.run().await;
                let state = &mut *self.state.lock();
                self.finish_sync(state, kind, done);
                self.advance(state);
            }
        }
    }

    /// Returns whether the log wants a flush.
    fn finish_sync(&self, state: &mut State, kind: LogKind, done: SyncDone) -> bool {
        let Some(log) = state.logs.get_mut(kind) else { return false };
        if let Err(error) = log.finish_sync(done) {
            tracing::error!(partition = %self.name, "the partition takes no writes until it recovers: {error}");
        }
        log.log.wants_flush()
    }
}
