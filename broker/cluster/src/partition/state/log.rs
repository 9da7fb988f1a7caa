//! A log with its high watermark, and the writes that wait for it.

use tidegate_metadata::config::TopicConfig;
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::{CheckpointJob, Log, RepairDone, StorageError, SyncDone, SyncJob};

use super::kind::LogKind;
use crate::log_report::Committed;
use crate::partition::commit::{Commit, Waiters};

/// A log that has grown by this much gets a checkpoint early, which bounds its recovery time.
const CHECKPOINT_BYTES: u64 = 1 << 30;

pub struct ReplicatedLog {
    pub log: Log,
    kind: LogKind,
    /// Never past the log's end. It goes back only when the log is reopened shorter.
    high_watermark: Offset,
    /// Where the current leader's epoch starts.
    epoch_start: Offset,
    /// What must be synced even under `durability=write`, such as a transaction marker.
    sync_through: Offset,
    /// When maintenance first found records that are not synced.
    unsynced_since: Option<Timestamp>,
    is_syncing: bool,
    wants_checkpoint: bool,
    /// Set from the start of a truncation until one has succeeded.
    truncating_to: Option<Offset>,
    commit_waiters: Waiters,
    sync_waiters: Waiters,
}

/// What reopening a log has changed.
pub struct Reopened {
    pub is_shorter: bool,
    /// The offsets that the log has lost, although it had counted towards their commit.
    pub lost: Option<std::ops::Range<Offset>>,
    /// What was committed before.
    pub committed: Committed,
}

impl ReplicatedLog {
    /// `committed` is the high watermark that an earlier run recorded.
    pub fn new(kind: LogKind, log: Log, committed: Offset) -> Self {
        Self {
            high_watermark: log.checkpointed_high_watermark().max(committed).min(log.end_offset()),
            log,
            kind,
            epoch_start: Offset::ZERO,
            sync_through: Offset::ZERO,
            unsynced_since: None,
            is_syncing: false,
            wants_checkpoint: false,
            truncating_to: None,
            commit_waiters: Waiters::default(),
            sync_waiters: Waiters::default(),
        }
    }

    pub fn kind(&self) -> LogKind {
        self.kind
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    /// Returns whether it has moved. Call [`Self::release_commits`] once that is recorded.
    pub fn raise_high_watermark(&mut self, to: Offset) -> bool {
        assert!(to <= self.log.end_offset(), "the high watermark cannot pass the log's end");
        let has_moved = to > self.high_watermark;
        self.high_watermark = self.high_watermark.max(to);
        has_moved
    }

    pub fn start_epoch(&mut self, epoch: LeaderEpoch) {
        self.log.assign_epoch(epoch);
        self.epoch_start = self.log.end_offset();
    }

    pub fn epoch_start(&self) -> Offset {
        self.epoch_start
    }

    /// Deletes the committed records below `offset`, and returns the new start.
    pub fn advance_start(
        &mut self,
        offset: Offset,
        now: Timestamp,
    ) -> Result<Offset, StorageError> {
        self.log.advance_start_offset(offset, self.high_watermark, now)
    }

    pub fn when_committed(&mut self, end: Offset) -> Commit {
        if end <= self.high_watermark { Commit::DONE } else { self.commit_waiters.add(end) }
    }

    pub fn when_all_committed(&mut self) -> Commit {
        self.when_committed(self.log.end_offset())
    }

    pub fn release_commits(&mut self) {
        self.commit_waiters.release(self.high_watermark);
    }

    pub fn fail_commits(&mut self, reason: ErrorCode) {
        self.commit_waiters.fail(reason);
    }

    /// How far the log is as durable as the topic asks. Only that counts towards the high watermark.
    pub fn durable_end(&self, config: &TopicConfig) -> Offset {
        if self.owes_sync(config) { self.log.synced_offset() } else { self.log.end_offset() }
    }

    pub fn when_durable(&mut self, end: Offset, config: &TopicConfig) -> Commit {
        if end <= self.durable_end(config) { Commit::DONE } else { self.sync_waiters.add(end) }
    }

    /// Wakes the writes that are now durable, and returns [`Self::durable_end`].
    pub fn release_durable(&mut self, config: &TopicConfig) -> Offset {
        let end = self.durable_end(config);
        self.sync_waiters.release(end);
        end
    }

    /// The records below `end` count as durable only once they are synced, whatever the topic asks.
    pub fn require_sync(&mut self, end: Offset) {
        self.sync_through = end;
    }

    /// An outbox syncs every write. If it lost an entry that was delivered, the producer's retry
    /// would be routed and stored again.
    pub fn syncs_every_write(&self, config: &TopicConfig) -> bool {
        self.kind == LogKind::Outbox || config.syncs_every_write()
    }

    fn owes_sync(&self, config: &TopicConfig) -> bool {
        let (synced, end) = (self.log.synced_offset(), self.log.end_offset());
        synced < end
            && (self.syncs_every_write(config)
                || synced < self.sync_through
                || end - synced >= config.flush_messages)
    }

    /// Returns whether the caller must see that [`Self::begin_sync`] is called.
    pub fn claim_sync(&mut self, config: &TopicConfig) -> bool {
        let is_due = !self.is_syncing && self.owes_sync(config) && !self.log.needs_repair();
        self.is_syncing |= is_due;
        is_due
    }

    /// If this returns a job, call [`Self::give_up_sync`] once the job is done.
    pub fn begin_sync(&mut self, config: &TopicConfig) -> Option<SyncJob> {
        let job = self.owes_sync(config).then(|| self.log.begin_sync()).flatten();
        self.is_syncing = job.is_some();
        job
    }

    pub fn give_up_sync(&mut self) {
        self.is_syncing = false;
    }

    pub fn finish_sync(&mut self, done: SyncDone) -> Result<(), StorageError> {
        self.log.finish_sync(done).map(drop).inspect_err(|_| {
            self.commit_waiters.fail(ErrorCode::KAFKA_STORAGE_ERROR);
            self.sync_waiters.fail(ErrorCode::KAFKA_STORAGE_ERROR);
        })
    }

    /// Requires a sync if records have been unsynced for `flush.ms`, and returns whether it has.
    pub fn apply_flush_ms(&mut self, flush_ms: i64, now: Timestamp) -> bool {
        self.unsynced_since =
            (self.log.unsynced_bytes() > 0).then(|| self.unsynced_since.unwrap_or(now));
        let is_due =
            self.unsynced_since.take_if(|since| now.ms_since(*since) >= flush_ms).is_some();
        if is_due {
            self.require_sync(self.log.end_offset());
        }
        is_due
    }

    /// Whether maintenance must look at the log again, even if nothing is written.
    pub fn has_timers(&self, flush_ms: i64) -> bool {
        self.log.next_purge().is_some() || self.unsynced_since.is_some() && flush_ms < i64::MAX
    }

    pub fn request_checkpoint(&mut self) {
        self.wants_checkpoint = true;
    }

    /// Returns whether the log wants a checkpoint now.
    pub fn plan_checkpoint(&mut self, has_interval_passed: bool) -> bool {
        let grown = self.log.bytes_since_checkpoint();
        self.wants_checkpoint |= grown > CHECKPOINT_BYTES || has_interval_passed && grown > 0;
        self.wants_checkpoint
    }

    /// A log that wants no checkpoint may still get a job that frees its discarded segments.
    pub fn begin_checkpoint(&mut self, is_forced: bool) -> Option<CheckpointJob> {
        if std::mem::take(&mut self.wants_checkpoint) || is_forced {
            self.log.begin_checkpoint(self.high_watermark)
        } else {
            self.log.begin_release(self.high_watermark)
        }
    }

    pub fn is_truncating(&self) -> bool {
        self.truncating_to.is_some()
    }

    /// Notes that the leader has no use for the records from `end` on. Returns the earlier such
    /// note, for [`Self::cancel_truncation`].
    pub fn plan_truncation(&mut self, end: Offset) -> Option<Offset> {
        self.truncating_to.replace(self.truncating_to.map_or(end, |earlier| earlier.min(end)))
    }

    pub fn cancel_truncation(&mut self, earlier: Option<Offset>) {
        self.truncating_to = earlier;
    }

    /// Takes in the log as a truncation, or the recovery from a failed write, has left it.
    pub fn finish_reopen(
        &mut self,
        done: RepairDone,
        config: &TopicConfig,
    ) -> Result<Reopened, StorageError> {
        let last_committed = self.log.epoch_at(self.high_watermark + -1).unwrap_or_default();
        let committed = (last_committed, self.high_watermark);
        let (end_before, promised) = (self.log.end_offset(), self.promised_end(config));
        self.log.finish_repair(done)?;

        let (start, end) = (self.log.start_offset(), self.log.end_offset());
        self.high_watermark = self.high_watermark.clamp(start, end);
        self.sync_through = self.sync_through.min(end);
        self.sync_waiters.release(end);
        self.sync_waiters.fail(ErrorCode::KAFKA_STORAGE_ERROR);
        // A truncation into a gap that compaction left ends before the gap, and loses nothing.
        let may_end_early = self.truncating_to.take().is_some()
            && config.cleanup_policy.compact
            && self.log.recovery().cut_bytes == 0;
        let lost = (end < promised && !may_end_early).then_some(end..promised);
        Ok(Reopened { is_shorter: end < end_before, lost, committed })
    }

    /// The furthest that this replica may ever have counted towards the high watermark.
    fn promised_end(&self, config: &TopicConfig) -> Offset {
        let log = &self.log;
        let reported =
            if self.syncs_every_write(config) { log.synced_offset() } else { log.end_offset() };
        reported.max(self.high_watermark).min(self.truncating_to.unwrap_or(Offset::MAX))
    }
}
