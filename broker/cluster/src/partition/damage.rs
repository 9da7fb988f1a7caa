//! What a replica does about damage: it confirms it, remembers it, and tells the controller.
//!
//! A damaged replica follows no leader. `hosting` replaces it once the controller has released it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_metadata::{Image, ReplicaFailure};
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset};
use tidegate_storage::{Condition, ReplicaKey, ReplicaPoints, Scrubbed, StorageError};
use tokio::time::Instant;

use super::{LaneKind, Partition, State};

/// A leader whose log is busy for this long lets another replica lead.
const ROLE_PATIENCE: Duration = Duration::from_secs(3);

pub(super) struct Damage {
    pub cause: String,
    /// Its log ends too early, so it must not lead.
    pub is_incomplete: bool,
    /// Until this epoch has ended, its leader may count on what it last reported.
    found_in: LeaderEpoch,
}

impl Damage {
    /// What an earlier run had found.
    pub fn remembered(condition: Condition) -> Option<Self> {
        let is_incomplete = condition == Condition::Incomplete;
        let cause = "it was found damaged before the broker restarted".into();
        (is_incomplete || condition == Condition::Unreadable).then_some(Self {
            cause,
            is_incomplete,
            found_in: LeaderEpoch::NONE,
        })
    }
}

impl Partition {
    pub(super) fn key(&self) -> ReplicaKey {
        (self.id.topic, self.id.index)
    }

    /// Makes the log report the reads that fail, whoever makes them.
    pub(super) fn watch_for_damage(self: &Arc<Self>, state: &State, kind: LaneKind) {
        let partition = Arc::downgrade(self);
        state.lane(kind).inspect(|lane| {
            lane.log.on_damage(move |offset| {
                partition.upgrade().inspect(|partition| partition.investigate(kind, offset));
            })
        });
    }

    /// Checks the files, and the batches at `offset`. A failed read may only have met retention.
    pub(crate) fn investigate(self: &Arc<Self>, kind: LaneKind, offset: Option<Offset>) {
        let partition = self.clone();
        tokio::spawn(async move {
            let Ok(_only_one) = partition.investigating[kind as usize].try_lock() else { return };
            partition.check_files(kind).await;
            if let Some(offset) = offset {
                partition.scrub(kind, offset).await;
            }
        });
    }

    pub(crate) async fn check_files(self: &Arc<Self>, kind: LaneKind) -> Option<()> {
        let job = self.state.lock().lane_to_check(kind)?.log.begin_file_check()?;
        let done = job.run().await;
        let state = &mut *self.state.lock();
        let lane = state.lane_mut(kind)?;
        let outcome = lane.log.finish_file_check(done)?;
        if matches!(outcome, Ok(false)) {
            tracing::error!(partition = %self.name, ?kind, "the checkpoint is damaged, and is written again");
            lane.wants_checkpoint = true;
            self.host.activity.note();
        }
        self.take_finding(state, outcome).map(drop)
    }

    /// Checks some batches from `offset` on. `None` at the log's end, and after any failure.
    pub(crate) async fn scrub(
        self: &Arc<Self>,
        kind: LaneKind,
        offset: Offset,
    ) -> Option<Scrubbed> {
        let job = self.state.lock().lane_to_check(kind)?.log.begin_scrub(offset)?;
        let done = job.run().await;
        let state = &mut *self.state.lock();
        let outcome = state.lane(kind)?.log.finish_scrub(done)?;
        self.take_finding(state, outcome)
    }

    /// Reads all of a replica that an earlier run found unreadable, since someone may have put its
    /// files back. Where another replica leads, it is copied from there instead.
    pub(super) async fn recheck(self: Arc<Self>) -> Option<()> {
        for kind in LaneKind::BOTH.into_iter().filter(|&kind| self.end_of(kind) > Offset::ZERO) {
            let job = self.state.lock().lane(kind)?.log.begin_file_check()?;
            let done = job.run().await;
            self.state.lock().lane_mut(kind)?.log.finish_file_check(done)?.ok()?;
            let mut offset = Offset::ZERO;
            loop {
                let Some(job) = self.state.lock().lane(kind)?.log.begin_scrub(offset) else {
                    break;
                };
                let done = job.run().await;
                offset = self.state.lock().lane(kind)?.log.finish_scrub(done)?.ok()?.next_offset;
            }
        }
        let state = &mut *self.state.lock();
        if !state.retired && !state.is_incomplete() && !state.needs_repair() {
            tracing::info!(partition = %self.name, "the replica's files are sound again");
            (state.damage, state.recorded.condition) = (None, Condition::Sound);
            self.host.folder.recovery_points().raise_replica(self.key(), state.recorded);
        }
        Some(())
    }

    fn take_finding<T>(&self, state: &mut State, outcome: Result<T, StorageError>) -> Option<T> {
        match outcome {
            Err(error) if error.is_damage() => self.note_damage(state, error.to_string(), false),
            Err(error) => tracing::warn!(partition = %self.name, "cannot check the log: {error}"),
            Ok(found) => return Some(found),
        }
        None
    }

    pub(super) fn note_damage(&self, state: &mut State, cause: String, is_incomplete: bool) {
        if state.retired
            || state.damage.as_ref().is_some_and(|it| it.is_incomplete >= is_incomplete)
        {
            return;
        }
        tracing::error!(partition = %self.name, "the replica is damaged: {cause}");
        self.host.damage_found.fetch_add(state.damage.is_none().into(), Relaxed);
        state.damage =
            Some(Damage { cause, is_incomplete, found_in: state.placement.leader_epoch });
        if is_incomplete {
            state.step_down(ErrorCode::KAFKA_STORAGE_ERROR);
        }
        state.recorded.condition =
            if is_incomplete { Condition::Incomplete } else { Condition::Unreadable };
        self.host.folder.recovery_points().raise_replica(self.key(), state.recorded);
        self.host.activity.note();
    }

    /// After a salvage, the replica either leads or copies the leader, which may have what it gave up.
    pub(super) fn settle_salvage(&self, state: &mut State) {
        if state.recorded.given_up == 0 || !state.placement.leader.is_set() {
            return;
        }
        if state.placement.leader == self.host.me {
            state.recorded.given_up = 0;
            self.host.folder.recovery_points().raise_replica(self.key(), state.recorded);
        } else {
            self.note_damage(
                state,
                "it has given up records that the leader may have".into(),
                true,
            );
        }
    }

    /// Whether it is damaged, and no leader can still count on an earlier report of its position.
    pub(crate) fn awaits_mending(&self) -> bool {
        let state = self.state.lock();
        state.damage.as_ref().is_some_and(|damage| {
            damage.found_in < state.placement.leader_epoch || state.placement.loss_accepted
        })
    }

    /// What to tell the controller, if the replica is damaged, cannot write or read, or has stepped
    /// down while the metadata names it the leader.
    pub(crate) fn must_withdraw(&self, image: &Image) -> Option<(LeaderEpoch, ReplicaFailure)> {
        let state = self.state.lock();
        let (me, placement) = (self.host.me, &state.placement);
        let (epoch, known) = (placement.leader_epoch, placement.damage_of(me));
        let can_spare = image.can_spare(me, placement);
        if state.retired {
            return None;
        }
        if let Some(Damage { cause, is_incomplete, found_in }) = &state.damage {
            let is_due = match placement.isr.contains(&me) {
                true => *is_incomplete || can_spare || placement.replicas.len() == 1,
                false => {
                    *found_in == epoch || placement.counts_on(me) && !placement.is_last_complete(me)
                }
            };
            let why = if *is_incomplete {
                ReplicaFailure::Incomplete
            } else {
                ReplicaFailure::Unreadable
            };
            if is_due || known.is_none() {
                return Some((epoch, why(cause.clone())));
            }
        }
        if let Some(cause) = &state.divergence {
            let is_known = known.is_some_and(|damage| damage.needs_operator);
            return (!is_known).then(|| (epoch, ReplicaFailure::Diverged(cause.clone())));
        }
        let gives_way = (state.leadership.as_ref().and_then(|it| it.gives_way_until))
            .is_some_and(|until| Instant::now() < until);
        let is_withdrawing = match state.awaits_role_since {
            Some(since) => placement.leader == me && can_spare && since.elapsed() > ROLE_PATIENCE,
            None if gives_way || state.needs_repair() => can_spare,
            None => placement.leader == me && state.leadership.is_none(),
        };
        is_withdrawing.then_some((epoch, ReplicaFailure::Failed))
    }

    /// Records how far the logs are synced and committed. Call it before anyone is told either.
    #[inline]
    pub(super) fn record_progress(&self, state: &mut State) {
        let ends = LaneKind::BOTH.map(|kind| {
            state.lane(kind).map_or((Offset::ZERO, Offset::ZERO), |lane| {
                let synced = lane.log.synced_offset();
                (synced, lane.high_watermark.min(synced))
            })
        });
        let ReplicaPoints { synced, committed, .. } = &state.recorded;
        let is_recorded =
            |at: usize| ends[at] == (synced[at].end_offset, committed[at].max(Offset::ZERO));
        if is_recorded(0) && is_recorded(1)
            // In these two cases, the logs in memory say more or less than the record must.
            || state.lanes().any(|lane| lane.truncating_to != Offset::MAX)
            || state.is_incomplete()
        {
            return;
        }
        let point =
            |kind| state.lane(kind).map(|lane| lane.log.recovery_point()).unwrap_or_default();
        state.recorded = ReplicaPoints {
            synced: LaneKind::BOTH.map(point),
            committed: ends.map(|(_, committed)| committed),
            committed_epoch: state.main.log.epoch_at(ends[0].1 + -1).unwrap_or_default(),
            ..state.recorded
        };
        self.host.folder.recovery_points().raise_replica(self.key(), state.recorded);
    }

    /// Lets go of the damaged copy, as far as the leader's records have taken its place.
    pub(super) async fn release_damaged_copy(&self) -> Result<(), StorageError> {
        let (is_whole, copied_until) = {
            let state = self.state.lock();
            if state.recorded.condition != Condition::Recopying {
                return Ok(());
            }
            let is_whole = state.placement.isr.contains(&self.host.me);
            (is_whole, state.main.log.synced_offset().min(state.main.high_watermark))
        };
        if !is_whole {
            return self.host.folder.trim_damaged(self.key(), copied_until).await;
        }
        self.host.folder.delete_damaged(self.key()).await?;
        let state = &mut *self.state.lock();
        if state.recorded.condition == Condition::Recopying && !state.retired {
            tracing::info!(partition = %self.name, "the replica is repaired");
            self.host.repairs.fetch_add(1, Relaxed);
            state.recorded.condition = Condition::Sound;
            self.host.folder.recovery_points().raise_replica(self.key(), state.recorded);
        }
        Ok(())
    }
}

impl State {
    pub(super) fn is_incomplete(&self) -> bool {
        self.damage.as_ref().is_some_and(|damage| damage.is_incomplete)
    }

    fn lane_to_check(&self, kind: LaneKind) -> Option<&super::Lane> {
        self.lane(kind).filter(|_| self.is_in_service())
    }

    pub(super) fn is_in_service(&self) -> bool {
        self.damage.is_none() && !self.retired
    }
}
