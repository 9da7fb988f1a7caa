//! What a partition's mutex guards. Nothing here waits, or knows of the mutex.

mod delivery;
mod health;
mod kind;
mod leader;
mod link;
mod log;
mod logs;

use std::sync::Arc;

pub(super) use health::{Damage, ReplicaHealth};
pub use kind::LogKind;
pub(super) use leader::{FollowerProgress, LeaderState};
pub use link::{Fate, Link};
pub(super) use log::ReplicatedLog;
pub(super) use logs::Logs;
use tidegate_metadata::PartitionState;
use tidegate_metadata::config::TopicConfig;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp};
use tokio::time::Instant;

use crate::watcher::Watches;

pub(super) struct State {
    /// The leader, the epochs and the ISR, as the metadata has them.
    pub placement: Arc<PartitionState>,
    pub config: Arc<TopicConfig>,
    pub logs: Logs,
    /// `None` on a follower.
    pub leader: Option<LeaderState>,
    pub health: ReplicaHealth,
    pub consumer_watches: Watches,
    pub follower_watches: Watches,
    /// The offsets that consumers wait for from remote storage.
    pub cold_reads: std::collections::BTreeSet<Offset>,
    /// When a consumer last read from this replica as a follower.
    pub follower_read_at: Option<Instant>,
    /// Set while the replica has yet to take the role that `placement` gives it.
    pub awaits_role_since: Option<Instant>,
    /// Set for good when the replica is deleted or the broker stops.
    pub is_retired: bool,
}

impl State {
    /// Stops leading, and fails every write that is waiting with `reason`.
    pub fn step_down(&mut self, reason: ErrorCode) {
        if let Some(mut leader) = self.leader.take() {
            leader.delivery.fail_waiters(reason);
        }
        self.logs.iter_mut().for_each(|log| log.fail_commits(reason));
        self.wake_readers();
    }

    pub fn wake_readers(&mut self) {
        self.consumer_watches.fire();
        self.follower_watches.fire();
    }

    pub fn is_under_min_isr(&self) -> bool {
        self.placement.isr.len() < self.placement.min_isr(self.config.min_insync_replicas)
    }

    pub fn is_in_service(&self) -> bool {
        !self.health.is_damaged() && !self.is_retired
    }

    /// A log whose write has failed is reopened, unless it has lost records. Then it is copied from
    /// a peer instead.
    pub fn must_reopen(&self) -> bool {
        self.logs.has_failed() && !self.health.is_incomplete()
    }

    /// Checks that this broker leads, and in the epoch that the caller believes, if it names one.
    pub fn check_leader(&self, believed: LeaderEpoch) -> Result<(), ApiError> {
        let actual = self.placement.leader_epoch;
        if believed.is_set() && believed < actual {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        if believed > actual {
            return Err(ErrorCode::UNKNOWN_LEADER_EPOCH.into());
        }
        if self.leader.is_some() {
            return Ok(());
        }
        if !self.is_retired {
            self.logs.main.log.check_writable()?;
        }
        Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into())
    }

    /// Like [`Self::check_leader`], but also passes on a follower that is in sync.
    pub fn check_in_sync(&self, me: NodeId, believed: LeaderEpoch) -> Result<(), ApiError> {
        let PartitionState { leader, leader_epoch, isr, .. } = &*self.placement;
        let follows = || {
            leader.is_set()
                && *leader != me
                && isr.contains(&me)
                && self.check_follower(*leader_epoch).is_ok()
        };
        match self.check_leader(believed) {
            Err(error) if error.code == ErrorCode::NOT_LEADER_OR_FOLLOWER && follows() => Ok(()),
            outcome => outcome,
        }
    }

    /// The first offset in either tier.
    pub fn log_start(&self) -> Offset {
        let local = self.logs.main.log.start_offset();
        let Some(remote) = &self.placement.remote else { return local };
        let start =
            self.leader.as_ref().map_or(remote.start, |it| it.source_start.max(remote.start));
        // If there is a gap between the two tiers, it was deleted, and so is all before it.
        if remote.end >= local { start } else { start.max(local) }
    }

    /// The offsets below this are read from remote storage.
    pub fn local_start(&self) -> Offset {
        let recorded = self.placement.remote.as_ref().map_or(Offset::ZERO, |it| it.stand_ins_end);
        let own = self.leader.as_ref().map_or(Offset::ZERO, |it| it.stand_ins_end);
        self.logs.main.log.start_offset().max(recorded).max(own)
    }

    /// Checks that this broker leads, with enough replicas for `acks=all`.
    pub fn check_can_commit(&self, believed: LeaderEpoch) -> Result<(), ApiError> {
        self.check_leader(believed)?;
        if self.is_under_min_isr() {
            return Err(ErrorCode::NOT_ENOUGH_REPLICAS.because(format!(
                "{} replica(s) are in sync, and min.insync.replicas is {}",
                self.placement.isr.len(),
                self.config.min_insync_replicas
            )));
        }
        Ok(())
    }

    pub fn check_follower(&self, epoch: LeaderEpoch) -> Result<(), ApiError> {
        if self.is_retired || self.leader.is_some() || self.placement.leader_epoch != epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        if self.health.is_damaged()
            || self.health.divergence().is_some()
            || self.logs.may_have_orphans
        {
            return Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into());
        }
        Ok(())
    }

    /// Checks that this broker leads, and that the topic takes DeleteRecords.
    pub fn check_may_delete(&self) -> Result<(), ApiError> {
        self.check_leader(LeaderEpoch::NONE)?;
        if !self.config.cleanup_policy.delete && self.config.cleanup_policy.compact {
            return Err(ErrorCode::POLICY_VIOLATION
                .because("the topic's cleanup.policy does not include delete"));
        }
        Ok(())
    }

    /// Raises the outbox's start to what this leader has delivered.
    pub fn trim_delivered(&mut self, now: Timestamp) {
        if let (Some(leader), Some(outbox)) = (&self.leader, self.logs.get_mut(LogKind::Outbox))
            && leader.delivery.delivered() > outbox.log.start_offset()
        {
            // A log that has failed refuses this, and maintenance reopens it.
            let _ = outbox.advance_start(leader.delivery.delivered(), now);
        }
    }

    /// Records below this may be deleted without harm to the dead letters in the outbox.
    pub fn deletable_end(&mut self) -> Offset {
        let delivery = self.leader.as_ref().map(|leader| &leader.delivery);
        let next =
            delivery.and_then(|it| it.first_blocked()).map_or(Offset::ZERO, |it| it.base_offset);
        self.logs.settled_links_end(delivery.map(|it| it.delivered())).max(next)
    }

    /// On a leader: whether the entry with this link is to be delivered.
    pub fn fate_of(&mut self, Link { leader_epoch, base_offset, transaction }: Link) -> Fate {
        let Some(leader) = &self.leader else { return Fate::Undecided };
        if (self.log_start()..self.local_start()).contains(&base_offset) {
            return Fate::Remote;
        }
        let (high_watermark, log) = (self.logs.main.high_watermark(), &mut self.logs.main.log);
        if base_offset < log.start_offset() {
            // An earlier leader has dealt with the entry, or the batch could not have been deleted.
            return if transaction.is_set() { Fate::Discard } else { Fate::Deliver };
        }
        if log.epoch_at(base_offset) != Some(leader_epoch) {
            // Another replica may still have the batch, until all that can lead have matched this log.
            let is_final =
                self.placement.eligible.is_empty() && leader.all_in_sync(&self.placement, |_| true);
            return if is_final { Fate::Discard } else { Fate::Undecided };
        }
        if !transaction.is_set() {
            return if base_offset < high_watermark { Fate::Deliver } else { Fate::Undecided };
        }
        if base_offset >= log.last_stable_offset(high_watermark) {
            return Fate::Undecided;
        }
        let aborted = log.aborted_transactions(base_offset, base_offset + 1);
        if aborted.iter().any(|it| it.producer_id == transaction) {
            Fate::Discard
        } else {
            Fate::Deliver
        }
    }

    /// What a leader has yet to deliver from its outbox, including what earlier leaders left.
    pub fn backlog_bytes(&self) -> u64 {
        let pending = self.leader.as_ref().zip(self.logs.outbox());
        pending
            .map_or(0, |(leader, outbox)| outbox.log.size_bytes_from(leader.delivery.delivered()))
    }
}
