//! A log with its high watermark. A partition has one for its records and one for its outbox, and
//! both are replicated under the same leader, epoch and ISR.

use std::collections::VecDeque;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_metadata::config::{BrokerConfig, TopicConfig};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::{CleanupPolicy, Log, LogConfig};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Partition, State};

const OUTBOX_SEGMENT_BYTES: u64 = 16 << 20;
/// How long a delivered segment's file waits to be reused.
const OUTBOX_SPARE_MS: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum LaneKind {
    Main = 0,
    Outbox = 1,
}

impl LaneKind {
    pub const BOTH: [Self; 2] = [Self::Main, Self::Outbox];

    pub(crate) fn log_config(self, topic: &TopicConfig, broker: &BrokerConfig) -> LogConfig {
        let main = LogConfig {
            cleanup_policy: CleanupPolicy {
                delete: topic.cleanup_policy.delete,
                compact: topic.cleanup_policy.compact,
            },
            segment_bytes: topic.segment_bytes as u64,
            segment_ms: topic.segment_ms,
            segment_jitter_ms: topic.segment_jitter_ms,
            segment_index_bytes: topic.segment_index_bytes as u64,
            index_interval_bytes: topic.index_interval_bytes as u64,
            retention_ms: Some(topic.retention_ms).filter(|&ms| ms >= 0),
            retention_bytes: u64::try_from(topic.retention_bytes).ok(),
            file_delete_delay_ms: topic.file_delete_delay_ms,
            delete_retention_ms: topic.delete_retention_ms,
            min_compaction_lag_ms: topic.min_compaction_lag_ms,
            max_compaction_lag_ms: topic.max_compaction_lag_ms,
            min_cleanable_dirty_ratio: topic.min_cleanable_dirty_ratio,
            dedupe_buffer_bytes: broker.cleaner_buffer_bytes as usize,
            producer_id_expiration_ms: broker.producer_id_expiration_ms,
            max_decompressed_bytes: broker.decompressed_max_bytes as usize,
            reuses_files: false,
        };
        match self {
            Self::Main => main,
            // Only delivery trims the outbox.
            Self::Outbox => LogConfig {
                segment_bytes: OUTBOX_SEGMENT_BYTES
                    .max(topic.max_message_bytes as u64 * 2)
                    .min(i32::MAX as u64),
                reuses_files: true,
                file_delete_delay_ms: OUTBOX_SPARE_MS,
                retention_ms: None,
                retention_bytes: None,
                producer_id_expiration_ms: main.producer_id_expiration_ms,
                ..LogConfig::default()
            },
        }
    }
}

pub(super) struct Lane {
    kind: LaneKind,
    pub log: Log,
    pub high_watermark: Offset,
    /// Where the current leader's epoch starts.
    pub epoch_start: Offset,
    /// Under `durability=write`, what must be synced all the same, such as a transaction marker.
    pub sync_through: Offset,
    /// When upkeep first found records that are not synced.
    pub unsynced_since: Option<Timestamp>,
    pub wants_checkpoint: bool,
    /// Until a truncation has succeeded, the offset from which the leader has no use for records.
    pub truncating_to: Offset,
    pub committed: Waiters,
    pub synced: Waiters,
    is_syncing: bool,
}

impl Lane {
    /// `committed` is what an earlier run knew to be.
    pub fn new(kind: LaneKind, log: Log, committed: Offset) -> Self {
        Self {
            kind,
            high_watermark: log.checkpointed_high_watermark().max(committed.min(log.end_offset())),
            log,
            epoch_start: Offset::ZERO,
            sync_through: Offset::ZERO,
            unsynced_since: None,
            wants_checkpoint: false,
            truncating_to: Offset::MAX,
            committed: Waiters::default(),
            synced: Waiters::default(),
            is_syncing: false,
        }
    }

    pub fn start_epoch(&mut self, epoch: LeaderEpoch) {
        self.log.assign_epoch(epoch);
        self.epoch_start = self.log.end_offset();
    }

    /// How far this replica counts towards the high watermark.
    pub fn durable_end(&self, config: &TopicConfig) -> Offset {
        if self.owes_sync(config) { self.log.synced_offset() } else { self.log.end_offset() }
    }

    /// The furthest that this replica may ever have counted towards the high watermark.
    pub fn promised_end(&self, config: &TopicConfig) -> Offset {
        let log = &self.log;
        let reported =
            if self.syncs_every_write(config) { log.synced_offset() } else { log.end_offset() };
        reported.max(self.high_watermark).min(self.truncating_to)
    }

    /// An outbox always does. If it lost an entry that was delivered, the producer's retry would be
    /// routed and stored again.
    fn syncs_every_write(&self, config: &TopicConfig) -> bool {
        self.kind == LaneKind::Outbox || config.syncs_every_write()
    }

    fn owes_sync(&self, config: &TopicConfig) -> bool {
        let (synced, end) = (self.log.synced_offset(), self.log.end_offset());
        synced < end
            && (self.syncs_every_write(config)
                || synced < self.sync_through
                || end - synced >= config.flush_messages)
    }

    pub fn when_committed(&mut self, end: Offset) -> Commit {
        if end <= self.high_watermark { Commit::DONE } else { self.committed.add(end) }
    }

    pub fn when_durable(&mut self, end: Offset, config: &TopicConfig) -> Commit {
        if end <= self.durable_end(config) { Commit::DONE } else { self.synced.add(end) }
    }

    /// After a truncation or a repair.
    pub fn clamp_to_log(&mut self) {
        let (start, end) = (self.log.start_offset(), self.log.end_offset());
        self.high_watermark = self.high_watermark.clamp(start, end);
        self.sync_through = self.sync_through.min(end);
        self.synced.release(end);
        self.synced.fail(ErrorCode::KAFKA_STORAGE_ERROR);
    }
}

/// The promise that a write will be committed, or will fail with an outcome that is not known.
#[derive(Debug)]
#[must_use]
pub struct Commit(Option<oneshot::Receiver<ErrorCode>>);

impl Commit {
    pub const DONE: Self = Self(None);

    pub fn is_done(&self) -> bool {
        self.0.is_none()
    }

    pub async fn wait(self, deadline: Instant) -> Result<(), ApiError> {
        let Some(outcome) = self.0 else { return Ok(()) };
        match tokio::time::timeout_at(deadline, outcome).await {
            Ok(Ok(ErrorCode::NONE)) => Ok(()),
            Ok(code) => Err(code.unwrap_or(ErrorCode::NOT_LEADER_OR_FOLLOWER).into()),
            Err(_) => Err(ErrorCode::REQUEST_TIMED_OUT.into()),
        }
    }
}

/// Sorted by the offset that each waits for.
#[derive(Default)]
pub(super) struct Waiters(VecDeque<(Offset, oneshot::Sender<ErrorCode>)>);

impl Waiters {
    pub fn add(&mut self, end: Offset) -> Commit {
        // While nothing commits, those that have timed out would pile up.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|(_, waiter)| !waiter.is_closed());
        }
        let (sender, receiver) = oneshot::channel();
        let place =
            self.0.iter().rposition(|(earlier, _)| *earlier <= end).map_or(0, |place| place + 1);
        self.0.insert(place, (end, sender));
        Commit(Some(receiver))
    }

    pub fn release(&mut self, reached: Offset) {
        while let Some((_, waiter)) = self.0.pop_front_if(|(end, _)| *end <= reached) {
            let _ = waiter.send(ErrorCode::NONE);
        }
    }

    pub fn fail(&mut self, reason: ErrorCode) {
        for (_, waiter) in self.0.drain(..) {
            let _ = waiter.send(reason);
        }
    }
}

impl Partition {
    /// Acts on any change to the logs, the followers or the ISR: starts the syncs that are owed,
    /// moves the high watermarks, and queues the outbox for delivery.
    pub(super) fn advance(self: &Arc<Self>, state: &mut State) {
        self.host.activity.note();
        self.demand_syncs(state);
        // An eligible replica may lead without more ado, so nothing is committed that it lacks.
        let may_commit = !state.lacks_replicas() && state.placement.eligible.is_empty();
        let State { placement, config, leadership, main, outbox, .. } = state;
        let mut has_committed = [false; 2];
        for lane in std::iter::once(main).chain(outbox.as_deref_mut()) {
            if !lane.is_syncing && lane.owes_sync(config) && !lane.log.needs_repair() {
                lane.is_syncing = true;
                tokio::spawn(self.clone().sync(lane.kind));
            }
            let own = lane.durable_end(config);
            lane.synced.release(own);
            let Some(leadership) = leadership else { continue };
            let reached = leadership.replicated_end(lane.kind, placement).min(own);
            if reached > lane.high_watermark && may_commit {
                (lane.high_watermark, has_committed[lane.kind as usize]) = (reached, true);
            }
        }
        if !state.retired {
            self.record_progress(state);
        }
        for (_, lane) in state.lanes_mut().filter(|(kind, _)| has_committed[*kind as usize]) {
            lane.committed.release(lane.high_watermark);
        }
        // Tokio runs the last woken task first, so consumers are woken after producers.
        if has_committed[LaneKind::Main as usize] {
            state.consumers.fire();
        }
        self.propose_giving_up_eligible(state);
        self.offer_delivery(state);
    }

    /// Counts what is unsynced, and asks for the syncs that `durability=write` must make all the same.
    fn demand_syncs(&self, state: &mut State) {
        let dirty_bytes = if state.retired { 0 } else { state.main.log.dirty_bytes() };
        self.host.unsynced.account(&mut state.unsynced_pages, dirty_bytes);
        state.is_throttled = self.host.unsynced.is_spent();
        // A replica can win an election by its outbox's epoch, so it must keep what came before that.
        let outbox_epoch = state.outbox.as_ref().and_then(|lane| lane.log.last_batch_epoch());
        if state.is_throttled
            | (std::mem::replace(&mut state.outbox_epoch, outbox_epoch) != outbox_epoch)
        {
            state.main.sync_through = state.main.log.end_offset();
        }
    }

    /// Group commit: each sync covers whatever was appended while the one before it ran.
    async fn sync(self: Arc<Self>, kind: LaneKind) {
        loop {
            // A sync costs as much CPU as many appends, so requests that have arrived go first.
            tokio::task::yield_now().await;
            let job = {
                let state = &mut *self.state.lock();
                let config = state.config.clone();
                let Some(lane) = state.lane_mut(kind) else { return };
                let job = lane.owes_sync(&config).then(|| lane.log.begin_sync()).flatten();
                lane.is_syncing = job.is_some();
                job
            };
            let Some(job) = job else { return };
            let started = Instant::now();
            let done = job.run().await;
            self.host.sync_times.observe(started.elapsed());
            let state = &mut *self.state.lock();
            let Some(lane) = state.lane_mut(kind) else { return };
            if let Err(error) = lane.log.finish_sync(done) {
                tracing::error!(partition = %self.name, "the partition takes no writes until it recovers: {error}");
                lane.committed.fail(ErrorCode::KAFKA_STORAGE_ERROR);
                lane.synced.fail(ErrorCode::KAFKA_STORAGE_ERROR);
            }
            self.advance(state);
        }
    }
}
