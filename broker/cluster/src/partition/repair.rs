//! What a replica does when a write, a sync or a read fails: it repairs the log, or gives way.

use std::sync::Arc;
use std::time::Duration;

use tidegate_protocol::{ErrorCode, Offset};
use tidegate_storage::{RepairJob, StorageError};
use tokio::time::Instant;

use super::{LaneKind, Partition, State};

/// One failed read may only have met retention or compaction. One that fails for this long has not.
const READ_PATIENCE: Duration = Duration::from_secs(3);
/// A read that fails is tried again sooner than this, so an older failure has passed.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);
/// Replicas that all have damage would otherwise pass the leadership round without a pause.
const GIVE_WAY_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct FailedRead {
    place: (LaneKind, Offset),
    give_way_at: Instant,
}

impl Partition {
    /// Notes that the leader cannot read what a follower or a delivery needs next.
    pub(super) fn note_failed_read(&self, state: &mut State, place: (LaneKind, Offset)) {
        let (Some(leadership), now) = (&mut state.leadership, Instant::now()) else { return };
        match &mut state.failed_read {
            Some(failed) if now < failed.give_way_at => {}
            Some(failed) if now < failed.give_way_at + FAILURE_LIFETIME => {
                // Failures in two places must not keep taking each other's turn.
                if failed.place != place {
                    return;
                }
                let (kind, offset) = place;
                tracing::error!(partition = %self.name, ?kind, %offset, "the log cannot be read, so another replica is to lead if one can");
                failed.give_way_at = now + GIVE_WAY_PAUSE;
                leadership.gives_way_until = Some(now + FAILURE_LIFETIME);
                self.host.activity.note();
            }
            failed => *failed = Some(FailedRead { place, give_way_at: now + READ_PATIENCE }),
        }
    }

    pub(super) async fn repair(self: &Arc<Self>) -> Result<(), StorageError> {
        if !self.state.lock().can_be_repaired() {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        for kind in LaneKind::BOTH {
            let job = self.state.lock().lane_mut(kind).and_then(|lane| lane.log.begin_repair());
            if let Some(job) = job {
                self.run_repair(kind, job).await?;
                tracing::info!(partition = %self.name, "the log has recovered");
            }
        }
        Ok(())
    }

    /// The caller holds the turn.
    pub(super) async fn run_repair(
        self: &Arc<Self>,
        kind: LaneKind,
        job: RepairJob,
    ) -> Result<(), StorageError> {
        let done = job.run().await;
        let state = &mut *self.state.lock();
        let config = state.config.clone();
        let Some(lane) = state.lane_mut(kind) else { return Ok(()) };
        let committed =
            (lane.log.epoch_at(lane.high_watermark + -1).unwrap_or_default(), lane.high_watermark);
        let (end_before, promised) = (lane.log.end_offset(), lane.promised_end(&config));
        if let Err(error) = lane.log.finish_repair(done) {
            self.host.activity.note();
            if error.is_damage() {
                self.note_damage(state, error.to_string(), true);
            }
            return Err(error);
        }
        // A truncation into a gap that compaction left ends before the gap, and loses nothing.
        let may_end_early = std::mem::replace(&mut lane.truncating_to, Offset::MAX) != Offset::MAX
            && config.cleanup_policy.compact
            && lane.log.recovery().cut_bytes == 0;
        lane.clamp_to_log();
        let end = lane.log.end_offset();
        if end < promised && !may_end_early {
            state.recorded.committed[kind as usize] = committed.1;
            if kind == LaneKind::Main {
                state.recorded.committed_epoch = committed.0;
            }
            let cause = format!(
                "after a failed write, the records from offset {end} up to {promised} are gone"
            );
            self.note_damage(state, cause, true);
        }
        if end < end_before {
            // Followers may hold what was lost, so its offsets cannot be used again in this epoch.
            state.step_down(ErrorCode::KAFKA_STORAGE_ERROR);
        } else if state.leadership.is_some() {
            let epoch = state.placement.leader_epoch;
            state.lanes_mut().for_each(|(_, lane)| lane.log.assign_epoch(epoch));
        }
        self.advance(state);
        Ok(())
    }
}

impl State {
    pub(super) fn needs_repair(&self) -> bool {
        self.lanes().any(|lane| lane.log.needs_repair())
    }

    /// A log that has lost records is mended from a peer instead.
    pub(super) fn can_be_repaired(&self) -> bool {
        self.needs_repair() && !self.is_incomplete()
    }
}
