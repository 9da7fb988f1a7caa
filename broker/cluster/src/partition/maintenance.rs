//! Log maintenance for one partition: retention, flushes, checkpoints, compaction and DeleteRecords.

use std::sync::Arc;
use std::time::Duration;

use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp};
use tidegate_storage::StorageError;
use tokio::time::Instant;

use super::Partition;
use super::state::LogKind;

const POLL_PAUSE: Duration = Duration::from_millis(10);

/// Which of the broker's intervals have passed.
#[derive(Clone, Copy)]
pub(crate) struct MaintenanceDue {
    pub now: Timestamp,
    pub retention: bool,
    pub checkpoint: bool,
}

/// A committed offset, below which no record has a dead letter on its way.
#[derive(Clone, Copy)]
pub struct Deletable(Offset);

impl Deletable {
    pub fn offset(self) -> Offset {
        self.0
    }
}

impl Partition {
    /// Does the part of the maintenance that needs no I/O. Returns whether the rest is needed.
    pub(crate) fn begin_maintenance(self: &Arc<Self>, due: MaintenanceDue) -> bool {
        let (state, now) = (&mut *self.state.lock(), due.now);
        let (flush_ms, start_before) = (state.config.flush_ms, state.logs.main.log.start_offset());
        state.trim_delivered(now);
        let deletable_end = state.deletable_end();
        // A tiered topic keeps each segment until its remote copy is recorded.
        let remote = state.placement.remote.as_deref();
        let main_limit = if state.config.is_tiered {
            remote.map_or(Offset::ZERO, |it| it.end.max(it.start))
        } else {
            deletable_end
        };
        let (unneeded, main) = (
            remote.map_or(Offset::ZERO, |it| it.start.max(it.stand_ins_end)),
            &mut state.logs.main,
        );
        if unneeded.min(main.high_watermark()) > start_before
            && main.advance_start(unneeded.min(main.high_watermark()), now).is_ok()
        {
            main.request_checkpoint();
        }
        let mut needs_io = state.health.is_recopying();
        let mut owes_sync = state.logs.has_unsynced_pages() && self.context.unsynced.is_spent();
        let mut has_timers = state.awaits_role_since.is_some();
        for log in state.logs.iter_mut() {
            let is_outbox = log.kind() == LogKind::Outbox;
            // An outbox's last segment goes with a checkpoint that is written in any case.
            if due.retention || is_outbox && due.checkpoint {
                let limit = if is_outbox { Offset::MAX } else { main_limit };
                needs_io |= log.log.enforce_retention(log.high_watermark().min(limit), now);
            }
            owes_sync |= log.apply_flush_ms(flush_ms, now);
            needs_io |= log.plan_checkpoint(due.checkpoint);
            needs_io |= log.log.next_purge().is_some_and(|at| at <= now);
            has_timers |= log.has_timers(flush_ms);
        }
        if state.logs.outbox().is_some_and(|outbox| outbox.log.has_discarded()) {
            needs_io = true;
            // With no further write, they would never learn that they can drop their copies.
            state.follower_watches.fire();
        }
        needs_io |= state.must_reopen();
        if state.logs.main.log.start_offset() != start_before {
            state.wake_readers();
        }
        if owes_sync {
            self.advance(state);
        }
        if needs_io || has_timers {
            self.context.activity.note();
        }
        needs_io
    }

    pub(crate) async fn finish_maintenance(self: &Arc<Self>) {
        let mut outcome = self.reopen_failed_logs().await;
        outcome = outcome.and(self.write_checkpoints(&LogKind::BOTH, false).await);
        let purges: Vec<_> = (self.state.lock().logs.iter_mut())
            .filter_map(|it| it.log.begin_purge(Timestamp::now()))
            .collect();
        for purge in purges {
            outcome = outcome.and(purge.run().await);
        }
        outcome = outcome.and(self.release_damaged_copy().await);
        self.report_failure("log maintenance", outcome);
    }

    pub(super) async fn checkpoint(self: &Arc<Self>) -> Result<(), StorageError> {
        self.write_checkpoints(&LogKind::BOTH, true).await
    }

    /// Makes sure that no restart goes back to an entry that has been delivered or discarded. The
    /// main log may then forget the batch that told which.
    async fn checkpoint_deliveries(self: &Arc<Self>) -> Result<(), StorageError> {
        self.write_checkpoints(&[LogKind::Outbox], true).await
    }

    async fn write_checkpoints(
        self: &Arc<Self>,
        kinds: &[LogKind],
        is_forced: bool,
    ) -> Result<(), StorageError> {
        let _one_at_a_time = self.checkpoint_lock.lock().await;
        for &kind in kinds {
            let job =
                self.state.lock().logs.get_mut(kind).and_then(|it| it.begin_checkpoint(is_forced));
            let Some(job) = job else { continue };
            let done = job.run().await;
            let state = &mut *self.state.lock();
            let Some(log) = state.logs.get_mut(kind) else { continue };
            log.log.finish_checkpoint(done).inspect_err(|_| {
                log.request_checkpoint();
                self.context.activity.note();
            })?;
            self.advance(state);
        }
        Ok(())
    }

    pub(crate) fn is_compacted(&self) -> bool {
        let state = self.state.lock();
        state.config.cleanup_policy.compact && !state.health.is_damaged()
    }

    pub(crate) async fn compact(self: &Arc<Self>) {
        loop {
            let job = {
                let state = &mut *self.state.lock();
                state.trim_delivered(Timestamp::now());
                // Compaction removes the markers that tell a dead letter's fate.
                let end = state.deletable_end().min(state.logs.main.high_watermark());
                state.logs.main.log.begin_compaction(end, Timestamp::now())
            };
            let Some(job) = job else { return };
            if let failed @ Err(_) = self.checkpoint_deliveries().await {
                return self.report_failure("compaction", failed);
            }
            let done = job.run().await;
            let swapped = self.state.lock().logs.main.log.finish_compaction(done);
            if swapped.is_err() {
                return self.report_failure("compaction", swapped);
            }
            self.report_failure("compaction", self.checkpoint().await);
            // A log with more keys than one pass holds gets its next pass at once. A log that is
            // being written does not, or this loop might never end.
            if self.state.lock().logs.main.log.bytes_since_checkpoint() > 0 {
                return;
            }
        }
    }

    /// `Offset::NONE` means the high watermark, as it is now.
    pub async fn await_deletable(
        &self,
        offset: Offset,
        deadline: Instant,
    ) -> Result<Deletable, ApiError> {
        let high_watermark = self.state.lock().logs.main.high_watermark();
        let end = if offset == Offset::NONE { high_watermark } else { offset };
        loop {
            {
                let state = &mut *self.state.lock();
                state.check_may_delete()?;
                if !(Offset::ZERO..=high_watermark).contains(&end) {
                    return Err(ErrorCode::OFFSET_OUT_OF_RANGE.into());
                }
                if end <= state.deletable_end().max(state.log_start()) {
                    return Ok(Deletable(end));
                }
            }
            if Instant::now() >= deadline {
                return Err(ErrorCode::REQUEST_TIMED_OUT
                    .because("those records have dead letters that are not delivered yet"));
            }
            tokio::time::sleep(POLL_PAUSE).await;
        }
    }

    /// Raises the log's start, for good, here and on the followers in the ISR.
    pub async fn delete_records(
        self: &Arc<Self>,
        Deletable(offset): Deletable,
        deadline: Instant,
    ) -> Result<Offset, ApiError> {
        self.state.lock().trim_delivered(Timestamp::now());
        self.checkpoint_deliveries().await?;
        let start = {
            let state = &mut *self.state.lock();
            // The leader or the cleanup policy may have changed since.
            state.check_may_delete()?;
            state.wake_readers();
            state.logs.main.advance_start(offset, Timestamp::now())?
        };
        self.checkpoint().await?;
        while Instant::now() < deadline {
            {
                let state = self.state.lock();
                let leader = state.leader.as_ref().ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
                if leader.all_in_sync(&state.placement, |progress| progress.log_start >= start) {
                    return Ok(state.log_start());
                }
            }
            tokio::time::sleep(POLL_PAUSE).await;
        }
        Err(ErrorCode::REQUEST_TIMED_OUT.into())
    }

    fn report_failure(self: &Arc<Self>, work: &str, outcome: Result<(), StorageError>) {
        if let Err(error) = outcome
            && self.state.lock().is_in_service()
        {
            tracing::error!(partition = %self.name, "{work} failed: {error}");
            if error.is_damage() {
                LogKind::BOTH.into_iter().for_each(|kind| self.confirm_damage(kind, None));
            }
        }
    }
}
