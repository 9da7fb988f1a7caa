//! A partition's slow work: retention, checkpoints, compaction and DeleteRecords.

use std::sync::Arc;
use std::time::Duration;

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::{Condition, StorageError};
use tokio::time::Instant;

use super::{Lane, LaneKind, Partition};

/// A log that has grown by this much gets a checkpoint early, which bounds its recovery.
const CHECKPOINT_BYTES: u64 = 1 << 30;
const FOLLOWER_POLL: Duration = Duration::from_millis(10);

/// What is due for all partitions.
#[derive(Clone, Copy)]
pub(crate) struct Round {
    pub now: Timestamp,
    pub retention: bool,
    pub checkpoint: bool,
}

impl Partition {
    /// Does the part of the upkeep that needs no I/O, and says whether there is more.
    pub(crate) fn begin_upkeep(
        self: &Arc<Self>,
        Round { now, retention, checkpoint }: Round,
    ) -> bool {
        let state = &mut *self.state.lock();
        let (flush_ms, start_before) = (state.config.flush_ms, state.main.log.start_offset());
        let delivered = state.leadership.as_ref().map(|leadership| leadership.delivery.reached);
        let (mut has_chores, mut owes_sync, mut has_timers) = (false, false, false);
        for (kind, lane) in state.lanes_mut() {
            if let Some(delivered) =
                delivered.filter(|&to| kind == LaneKind::Outbox && to > lane.log.start_offset())
            {
                // A log that has failed refuses this, and is repaired below.
                let _ = lane.log.advance_start_offset(delivered, lane.high_watermark, now);
            }
            if retention || kind == LaneKind::Outbox {
                has_chores |= lane.log.enforce_retention(lane.high_watermark, now);
            }
            lane.unsynced_since =
                (lane.log.unsynced_bytes() > 0).then(|| lane.unsynced_since.unwrap_or(now));
            if lane.unsynced_since.take_if(|since| now.ms_since(*since) >= flush_ms).is_some() {
                (lane.sync_through, owes_sync) = (lane.log.end_offset(), true);
            }
            let grown = lane.log.bytes_since_checkpoint();
            lane.wants_checkpoint |= grown > CHECKPOINT_BYTES || checkpoint && grown > 0;
            has_timers |= lane.log.next_purge().is_some()
                || lane.unsynced_since.is_some() && flush_ms < i64::MAX;
            has_chores |=
                lane.wants_checkpoint || lane.log.next_purge().is_some_and(|at| at <= now);
        }
        has_chores |= state.can_be_repaired() || state.recorded.condition == Condition::Recopying;
        owes_sync |= state.unsynced_pages > 0 && self.host.unsynced.is_spent();
        if state.main.log.start_offset() != start_before {
            state.followers.fire();
            state.consumers.fire();
        }
        if owes_sync {
            self.advance(state);
        }
        if has_chores || has_timers || state.awaits_role_since.is_some() {
            self.host.activity.note();
        }
        has_chores
    }

    pub(crate) async fn finish_upkeep(self: &Arc<Self>) {
        let mut outcome = self.repair().await;
        outcome = outcome.and(self.write_checkpoints(|lane| lane.wants_checkpoint).await);
        let purges: Vec<_> = self
            .state
            .lock()
            .lanes_mut()
            .filter_map(|(_, lane)| lane.log.begin_purge(Timestamp::now()))
            .collect();
        for purge in purges {
            outcome = outcome.and(purge.run().await);
        }
        outcome = outcome.and(self.release_damaged_copy().await);
        self.report_failure("upkeep", outcome);
    }

    pub(super) async fn checkpoint(self: &Arc<Self>) -> Result<(), StorageError> {
        self.write_checkpoints(|_| true).await
    }

    /// A log that is not due for a checkpoint still lets go of the segments that it has discarded.
    async fn write_checkpoints(
        self: &Arc<Self>,
        is_due: fn(&Lane) -> bool,
    ) -> Result<(), StorageError> {
        let _one_at_a_time = self.checkpointing.lock().await;
        for kind in LaneKind::BOTH {
            let job = self.state.lock().lane_mut(kind).and_then(|lane| {
                if is_due(lane) {
                    lane.wants_checkpoint = false;
                    lane.log.begin_checkpoint(lane.high_watermark)
                } else {
                    lane.log.begin_release(lane.high_watermark)
                }
            });
            let Some(job) = job else { continue };
            let done = job.run().await;
            let state = &mut *self.state.lock();
            let Some(lane) = state.lane_mut(kind) else { continue };
            lane.log.finish_checkpoint(done).inspect_err(|_| {
                lane.wants_checkpoint = true;
                self.host.activity.note();
            })?;
            self.advance(state);
        }
        Ok(())
    }

    pub(crate) fn is_compacted(&self) -> bool {
        let state = self.state.lock();
        state.config.cleanup_policy.compact && state.damage.is_none()
    }

    pub(crate) async fn compact(self: &Arc<Self>) {
        loop {
            let job = {
                let main = &mut self.state.lock().main;
                main.log.begin_compaction(main.high_watermark, Timestamp::now())
            };
            let Some(job) = job else { return };
            let done = job.run().await;
            let swapped = self.state.lock().main.log.finish_compaction(done);
            if swapped.is_err() {
                return self.report_failure("compaction", swapped);
            }
            self.report_failure("compaction", self.checkpoint().await);
            // A log with more keys than one pass holds goes on at once, unless it is too busy to end.
            if self.state.lock().main.log.bytes_since_checkpoint() > 0 {
                return;
            }
        }
    }

    /// Raises the log's start, for good, here and on the followers in the ISR. A negative `offset`
    /// means the high watermark.
    pub async fn delete_records(
        self: &Arc<Self>,
        offset: Offset,
        deadline: Instant,
    ) -> Result<Offset, ApiError> {
        let start = {
            let state = &mut *self.state.lock();
            state.check_leader(LeaderEpoch::NONE)?;
            if !state.config.cleanup_policy.delete && state.config.cleanup_policy.compact {
                return Err(ErrorCode::POLICY_VIOLATION
                    .because("the topic's cleanup.policy does not include delete"));
            }
            let high_watermark = state.main.high_watermark;
            let offset = if offset == Offset::NONE { high_watermark } else { offset };
            if !(Offset::ZERO..=high_watermark).contains(&offset) {
                return Err(ErrorCode::OFFSET_OUT_OF_RANGE.into());
            }
            state.followers.fire();
            state.consumers.fire();
            state.main.log.advance_start_offset(offset, high_watermark, Timestamp::now())?
        };
        self.checkpoint().await?;
        while Instant::now() < deadline {
            {
                let state = self.state.lock();
                let leadership =
                    state.leadership.as_ref().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
                if leadership.counted(&state.placement).all(|follower| {
                    follower.progress.is_some_and(|progress| progress.log_start >= start)
                }) {
                    return Ok(start);
                }
            }
            tokio::time::sleep(FOLLOWER_POLL).await;
        }
        Err(ErrorCode::REQUEST_TIMED_OUT.into())
    }

    fn report_failure(self: &Arc<Self>, work: &str, outcome: Result<(), StorageError>) {
        if let Err(error) = outcome
            && self.state.lock().is_in_service()
        {
            tracing::error!(partition = %self.name, "{work} failed: {error}");
            if error.is_damage() {
                LaneKind::BOTH.into_iter().for_each(|kind| self.investigate(kind, None));
            }
        }
    }
}
