//! Decides who leads a partition and who is in its ISR. Every such change goes through
//! `finish_change`.

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId};

use super::{Draft, Outcome};
use crate::config::{Durability, ReplicationConfig};
use crate::{
    BrokerEpoch, ElectedReplica, Image, IsrChange, PartitionId, PartitionState, Record, Topic,
};

/// What happens to the replicas that have left the ISR.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LeftIsr {
    /// They stay eligible to lead until the leader releases them. If the rest of the ISR has also
    /// failed, and nobody has noticed yet, they are still known to be complete.
    Eligible,
    /// Like `Eligible`, except for this replica, which may lack committed records.
    Except(NodeId),
    /// They stop being eligible if the ISR is large enough, so records can be committed without
    /// them.
    Released,
}

impl Draft {
    pub(super) fn partition(&self, id: PartitionId) -> Result<PartitionState, ApiError> {
        (self.image.partition(id).map(|state| PartitionState::clone(state))).ok_or_else(|| {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because("there is no such partition")
        })
    }

    pub(super) fn change_all_partitions(
        &mut self,
        edit: impl Fn(&Topic, PartitionId, &ReplicationConfig, &mut PartitionState) -> LeftIsr,
    ) {
        for topic in self.image.topics.clone().values() {
            let config = ReplicationConfig::of(&self.image, topic);
            for (id, before) in topic.indexed_partitions() {
                let mut after = PartitionState::clone(before);
                let left_isr = edit(topic, id, &config, &mut after);
                self.finish_change(&config, id, after, left_isr);
            }
        }
    }

    pub(super) fn change_partition(&mut self, id: PartitionId, after: PartitionState) {
        self.change_partition_with(id, after, LeftIsr::Eligible);
    }

    pub(super) fn change_partition_with(
        &mut self,
        id: PartitionId,
        after: PartitionState,
        left_isr: LeftIsr,
    ) {
        let topic = self.image.topic_by_id(id.topic).expect("the caller has read the partition");
        self.finish_change(&ReplicationConfig::of(&self.image, topic), id, after, left_isr);
    }

    /// Completes an edit of a partition and emits it. This finishes a reassignment that is ready,
    /// updates the eligible replicas, elects a leader if one is needed, and raises the epochs.
    fn finish_change(
        &mut self,
        config: &ReplicationConfig,
        id: PartitionId,
        mut after: PartitionState,
        left_isr: LeftIsr,
    ) {
        let before = self.image.partition(id).expect("the caller has read the partition").clone();
        finish_reassignment(&mut after, config);
        let (replicas, isr) = (&after.replicas, &after.isr);
        after.eligible.extend(&before.isr);
        after.eligible.sort();
        after.eligible.dedup();
        after.eligible.retain(|id| {
            replicas.contains(id) && !isr.contains(id) && left_isr != LeftIsr::Except(*id)
        });
        elect(&self.image, &mut after);
        if left_isr == LeftIsr::Released
            && after.isr.len() >= after.min_isr(config.min_insync_replicas)
        {
            after.eligible.clear();
        }
        after.unverified =
            after.eligible.iter().copied().filter(|id| after.unverified.contains(id)).collect();
        after.damage.retain(|damage| after.replicas.contains(&damage.broker));
        if after == *before {
            return;
        }
        let lost_replica = before.replicas.iter().any(|id| !after.replicas.contains(id));
        if after.leader != before.leader || lost_replica || after.mirroring != before.mirroring {
            after.leader_epoch = after.leader_epoch.max(LeaderEpoch(before.leader_epoch.0 + 1));
        }
        after.partition_epoch += 1;
        self.emit(Record::Partition(id, after));
    }

    /// Emits a record that may change `durability`, and notes each topic that now begins to sync
    /// every write.
    pub(super) fn reconfigure(&mut self, record: Record) {
        let before = self.image.clone();
        let only = if let Record::Topic { id, .. } = record { Some(id) } else { None };
        self.emit(record);
        for topic in before.topics.values().filter(|topic| only.is_none_or(|id| id == topic.id)) {
            let durability =
                |image: &Image| ReplicationConfig::of(image, &image.topics[&topic.name]).durability;
            if durability(&before) == Durability::Write
                && durability(&self.image) != Durability::Write
            {
                self.emit(Record::SyncedSince(topic.id, self.image.revision));
            }
        }
    }

    pub(super) fn alter_isrs(
        &mut self,
        leader: NodeId,
        epoch: BrokerEpoch,
        changes: Vec<IsrChange>,
    ) -> Outcome {
        self.broker_at(leader, epoch)?;
        self.each(changes, |draft, change| draft.alter_isr(leader, change))
    }

    fn alter_isr(&mut self, leader: NodeId, change: IsrChange) -> Result<(), ApiError> {
        let mut state = self.partition(change.partition)?;
        if state.leader != leader || state.leader_epoch != change.leader_epoch {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        if state.partition_epoch != change.partition_epoch {
            return Err(ErrorCode::INVALID_UPDATE_VERSION.into());
        }
        if !change.isr.contains(&leader) || change.isr.iter().any(|id| !state.replicas.contains(id))
        {
            return Err(ErrorCode::INVALID_REQUEST.into());
        }
        let may_join = |id: &NodeId| {
            let broker = self.image.brokers.get(id).filter(|broker| broker.is_active());
            broker.is_some_and(|broker| change.joining.contains(&(*id, broker.epoch)))
        };
        if !change.isr.iter().all(|id| state.isr.contains(id) || may_join(id)) {
            // Raise the partition epoch even though the change is refused, because only that makes
            // the leader drop its proposal. Otherwise a delayed copy of this request could succeed
            // after the leader had stopped expecting it to.
            let partition_epoch = state.partition_epoch + 1;
            self.emit(Record::Partition(
                change.partition,
                PartitionState { partition_epoch, ..state },
            ));
            return Err(ErrorCode::INELIGIBLE_REPLICA.into());
        }
        let joined: Vec<_> =
            change.isr.iter().copied().filter(|id| !state.isr.contains(id)).collect();
        self.note_repairs(change.partition, &mut state, &joined);
        // The leader waits for the partition epoch to rise, so raise it even if nothing else
        // changed.
        let before = state.partition_epoch;
        self.change_partition_with(
            change.partition,
            PartitionState { isr: change.isr, ..state },
            LeftIsr::Released,
        );
        let after = self.partition(change.partition)?;
        if after.partition_epoch == before {
            let state = PartitionState { partition_epoch: before + 1, ..after };
            self.emit(Record::Partition(change.partition, state));
        }
        Ok(())
    }

    pub(super) fn elect_preferred(&mut self, id: PartitionId) -> Result<(), ApiError> {
        let state = self.partition(id)?;
        let preferred = state.replicas[0];
        if state.leader == preferred {
            return Err(ErrorCode::ELECTION_NOT_NEEDED.into());
        }
        let is_sound = state.isr.contains(&preferred) && state.damage_of(preferred).is_none();
        if !is_sound || !self.image.is_active(preferred) {
            return Err(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE
                .because(format!("broker {preferred} is not in sync")));
        }
        self.change_partition(id, PartitionState { leader: preferred, ..state });
        Ok(())
    }

    pub(super) fn elect_best_log(&mut self, winner: ElectedReplica) -> Result<(), ApiError> {
        let ElectedReplica { partition: id, broker, is_unclean, .. } = winner;
        let mut state = self.partition(id)?;
        if state.leader.is_set() {
            return Err(ErrorCode::ELECTION_NOT_NEEDED.into());
        }
        let is_current =
            self.broker_at(broker, winner.broker_epoch).is_ok_and(|broker| broker.is_active());
        if state.partition_epoch != winner.partition_epoch || !is_current {
            return Err(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.into());
        }
        // The losers of a clean election stay eligible, because the winner's disk may fail next.
        let keeps_others = !is_unclean && state.eligible.contains(&broker);
        state.eligible.retain(|id| keeps_others && state.damage.iter().all(|it| it.broker != *id));
        state.damage.retain(|damage| damage.broker != broker);
        state.damage.iter_mut().for_each(|damage| damage.needs_operator = false);
        if is_unclean {
            state.unclean_epoch = Some(LeaderEpoch(state.leader_epoch.0 + 1));
            // The winner may lack the uploaded records, or have others at their offsets.
            state.remote.iter_mut().for_each(|log| log.stand_ins_end = log.end);
        }
        state.leader = broker;
        state.isr = vec![broker];
        state.loss_accepted = false;
        self.change_partition(id, state);
        Ok(())
    }
}

/// Keeps the leader if it is in the ISR. Otherwise elects the first active replica that is known to
/// be complete, if there is one.
fn elect(image: &Image, state: &mut PartitionState) {
    if state.isr.contains(&state.leader) {
        return;
    }
    let first_active_of = |members: &[NodeId]| {
        state.replicas.iter().copied().find(|id| members.contains(id) && image.is_active(*id))
    };
    // A sole replica has no other log to be compared with.
    let is_trusted = |id: &NodeId| {
        state.damage_of(*id).is_none()
            && (state.replicas.len() == 1 || !state.unverified.contains(id))
    };
    let trusted: Vec<_> = state
        .eligible
        .iter()
        .copied()
        .filter(|id| is_trusted(id) && !state.loss_accepted)
        .collect();
    let leader = first_active_of(&state.isr).or_else(|| first_active_of(&trusted));
    state.leader = leader.unwrap_or(NodeId::NONE);
    if state.leader.is_set() && !state.isr.contains(&state.leader) {
        state.isr.push(state.leader);
        state.eligible.retain(|&id| id != state.leader);
    }
}

/// Drops the outgoing replicas once the incoming ones are in sync and the ISR can spare them.
fn finish_reassignment(state: &mut PartitionState, config: &ReplicationConfig) {
    let target = state.target_replicas();
    let staying: Vec<_> = state.isr.iter().copied().filter(|id| target.contains(id)).collect();
    let needed = (config.min_insync_replicas as usize).min(target.len());
    let is_ready =
        state.incoming().iter().all(|id| state.isr.contains(id)) && staying.len() >= needed;
    if state.is_reassigning() && is_ready {
        (state.replicas, state.isr) = (target, staying);
        state.adding.clear();
        state.removing.clear();
    }
}
