//! What a replica knows of its own damage, and its slot in the broker's recovery points.

use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{PartitionState, ReplicaFailure};
use tidegate_protocol::{LeaderEpoch, NodeId, Offset};
use tidegate_storage::{Condition, DataFolder, RecoveryPoint, ReplicaKey, ReplicaPoints};
use tokio::time::Instant;

use super::kind::LogKind;
use super::logs::Logs;
use crate::log_report::Committed;

/// One failed read may only have met retention or compaction. A read that keeps failing for this
/// long has met damage.
const READ_FAILURE_LIMIT: Duration = Duration::from_secs(3);
/// A failed read is retried sooner than this. So if there is no new failure by then, it has passed.
const FAILURE_LIFETIME: Duration = Duration::from_secs(10);
/// The pause before a leader yields again. Without it, replicas that are all damaged would pass the
/// leadership round all the time.
const YIELD_PAUSE: Duration = Duration::from_secs(60);

pub struct ReplicaHealth {
    folder: Arc<DataFolder>,
    key: ReplicaKey,
    /// A copy of the replica's slot in the recovery points.
    points: ReplicaPoints,
    damage: Option<Damage>,
    /// Why the replica refuses to follow the current leader, which lacks committed records.
    divergence: Option<String>,
    failed_read: Option<FailedRead>,
}

pub struct Damage {
    pub cause: String,
    /// The log ends too early, so the replica must not lead.
    pub is_incomplete: bool,
    /// Until this epoch has ended, its leader may count on the position that was last reported.
    pub found_in: LeaderEpoch,
}

struct FailedRead {
    place: (LogKind, Offset),
    yield_at: Instant,
}

impl ReplicaHealth {
    /// Starts with what an earlier run recorded.
    pub fn new(folder: Arc<DataFolder>, key: ReplicaKey) -> Self {
        let points = folder.recovery_points().replica(key);
        let is_incomplete = points.condition == Condition::Incomplete;
        let damage = (is_incomplete || points.condition == Condition::Unreadable).then(|| Damage {
            cause: "it was found damaged before the broker restarted".into(),
            is_incomplete,
            found_in: LeaderEpoch::NONE,
        });
        Self { folder, key, points, damage, divergence: None, failed_read: None }
    }

    pub fn points(&self) -> &ReplicaPoints {
        &self.points
    }

    pub fn is_damaged(&self) -> bool {
        self.damage.is_some()
    }

    pub fn is_incomplete(&self) -> bool {
        self.damage.as_ref().is_some_and(|damage| damage.is_incomplete)
    }

    /// Whether the replica is being copied again from the leader, after damage.
    pub fn is_recopying(&self) -> bool {
        self.points.condition == Condition::Recopying
    }

    /// Records the damage, so that it is remembered after a restart.
    pub fn set_damaged(&mut self, damage: Damage) {
        self.points.condition =
            if damage.is_incomplete { Condition::Incomplete } else { Condition::Unreadable };
        self.damage = Some(damage);
        self.record();
    }

    pub fn set_sound(&mut self) {
        (self.damage, self.points.condition) = (None, Condition::Sound);
        self.record();
    }

    /// Forgets the offsets that a salvage gave up, once the replica leads without them.
    pub fn clear_given_up(&mut self) {
        self.points.given_up = 0;
        self.record();
    }

    pub fn divergence(&self) -> Option<&str> {
        self.divergence.as_deref()
    }

    pub fn set_divergence(&mut self, cause: Option<String>) {
        self.divergence = cause;
    }

    /// Whether the replica is damaged, and no leader can still count on its last reported position.
    pub fn awaits_repair(&self, placement: &PartitionState) -> bool {
        (self.damage.as_ref()).is_some_and(|damage| {
            damage.found_in < placement.leader_epoch || placement.loss_accepted
        })
    }

    /// The damage, if the controller does not know of it or has yet to act on it.
    pub fn damage_to_report(
        &self,
        me: NodeId,
        placement: &PartitionState,
        can_replace: bool,
    ) -> Option<ReplicaFailure> {
        let Damage { cause, is_incomplete, found_in } = self.damage.as_ref()?;
        let is_due = if placement.isr.contains(&me) {
            *is_incomplete || can_replace || placement.replicas.len() == 1
        } else {
            *found_in == placement.leader_epoch
                || placement.counts_on(me) && !placement.is_last_complete(me)
        };
        let failure =
            if *is_incomplete { ReplicaFailure::Incomplete } else { ReplicaFailure::Unreadable };
        (is_due || placement.damage_of(me).is_none()).then(|| failure(cause.clone()))
    }

    /// Notes that the leader cannot read at `place`. If that has gone on for long enough, it returns
    /// until when the leader is to offer its leadership to another replica.
    pub fn note_failed_read(&mut self, place: (LogKind, Offset), now: Instant) -> Option<Instant> {
        match &mut self.failed_read {
            Some(failed) if now < failed.yield_at => None,
            // A failure elsewhere does not restart the clock, or two would keep resetting each other.
            Some(failed) if now < failed.yield_at + FAILURE_LIFETIME => (failed.place == place)
                .then(|| {
                    failed.yield_at = now + YIELD_PAUSE;
                    now + FAILURE_LIFETIME
                }),
            failed => {
                *failed = Some(FailedRead { place, yield_at: now + READ_FAILURE_LIMIT });
                None
            }
        }
    }

    /// Records how far the logs are synced and committed. Call it before anyone is told either.
    #[inline]
    pub fn record_progress(&mut self, logs: &Logs) {
        let synced = logs.offsets(|it| it.log.synced_offset());
        let committed = logs.offsets(|it| it.high_watermark().min(it.log.synced_offset()));
        let is_recorded = synced == self.points.synced.map(|point| point.end_offset)
            && committed == self.points.committed.map(|offset| offset.max(Offset::ZERO));
        // During a truncation the logs hold more than may be recorded, and after a loss less.
        if is_recorded || logs.iter().any(|it| it.is_truncating()) || self.is_incomplete() {
            return;
        }
        let point = |kind| logs.get(kind).map(|it| it.log.recovery_point()).unwrap_or_default();
        let last_committed = committed[LogKind::Main as usize] + -1;
        self.points = ReplicaPoints {
            synced: LogKind::BOTH.map(point),
            committed,
            committed_epoch: logs.main.log.epoch_at(last_committed).unwrap_or_default(),
            ..self.points
        };
        self.record();
    }

    /// Keeps what was committed before a log lost records, so that an election looks for them.
    pub fn remember_committed(&mut self, kind: LogKind, (epoch, end): Committed) {
        self.points.committed[kind as usize] = end;
        if kind == LogKind::Main {
            self.points.committed_epoch = epoch;
        }
    }

    /// The points that must be durable before the log is truncated to `end`. Otherwise a crash
    /// would leave a log that falls short of its recovery point, which counts as damage.
    pub fn lower_for_truncation(&mut self, kind: LogKind, end: Offset) -> ReplicaPoints {
        self.points.synced[kind as usize] = RecoveryPoint::default();
        if self.points.committed[kind as usize] > end {
            self.points.committed[kind as usize] = Offset::ZERO;
        }
        self.points
    }

    fn record(&self) {
        self.folder.recovery_points().raise_replica(self.key, self.points);
    }
}
