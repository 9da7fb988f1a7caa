//! What a replica does when its log fails: it repairs the log, and gives way to sound replicas.

use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{Image, PartitionState, Withdrawal};
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset};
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
        if !self.state.lock().needs_repair() {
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
        let (end_before, promised) = (lane.log.end_offset(), lane.promised_end(&config));
        lane.log.finish_repair(done).inspect_err(|_| self.host.activity.note())?;
        lane.truncating_to = Offset::MAX;
        lane.clamp_to_log();
        let end = lane.log.end_offset();
        if end < promised {
            tracing::error!(partition = %self.name, ?kind, %end, %promised, "the replica has lost records");
            state.is_incomplete = true;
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

    /// What to tell the controller, if the replica has lost records, cannot write or read, or has
    /// stepped down while the metadata names it the leader.
    pub(crate) fn must_withdraw(&self, image: &Image) -> Option<(LeaderEpoch, Withdrawal)> {
        let state = self.state.lock();
        let (me, placement) = (self.host.me, &state.placement);
        if state.is_incomplete {
            return Some((placement.leader_epoch, Withdrawal::Incomplete));
        }
        let has_stepped_down =
            placement.leader == me && state.leadership.is_none() && !state.retired;
        let gives_way = (state.leadership.as_ref().and_then(|it| it.gives_way_until))
            .is_some_and(|until| Instant::now() < until);
        (if gives_way || state.needs_repair() {
            image.can_spare(me, placement)
        } else {
            has_stepped_down
        })
        .then_some((placement.leader_epoch, Withdrawal::Failed))
    }

    /// A loss is settled by a new leader epoch that does not count on this replica, or that has no
    /// other. The caller holds the turn, and is about to start that epoch.
    pub(super) async fn settle_loss(&self, next: &PartitionState) {
        let is_settled = !next.counts_on(self.host.me) || next.replicas.len() == 1;
        if is_settled && self.state.lock().is_incomplete {
            // A repair makes a folder that was removed again, but with no label. Until now, that
            // would have shown the loss to the next start.
            let labelled = self.host.folder.prepare_partition(&self.name, self.id.topic).await;
            self.report("labelling the folder", labelled.map(drop));
            self.state.lock().is_incomplete = false;
        }
    }
}

impl State {
    pub(super) fn needs_repair(&self) -> bool {
        LaneKind::BOTH.iter().filter_map(|&kind| self.lane(kind)).any(|it| it.log.needs_repair())
    }
}
