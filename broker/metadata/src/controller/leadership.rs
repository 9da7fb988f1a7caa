//! Who leads a partition, and who is in its ISR. Every such change goes through `settle`.

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId};

use super::{Draft, Outcome};
use crate::config::{Durability, ReplicationConfig};
use crate::{
    BrokerEpoch, Image, IsrChange, PartitionId, PartitionState, Record, Topic, Withdrawal,
};

impl Draft {
    pub(super) fn partition(&self, id: PartitionId) -> Result<PartitionState, ApiError> {
        (self.image.partition(id).map(|state| PartitionState::clone(state))).ok_or_else(|| {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because("there is no such partition")
        })
    }

    /// Edits every partition. `edit` returns a replica that may have lost committed records.
    pub(super) fn revise_all(
        &mut self,
        edit: impl Fn(&Topic, PartitionId, &ReplicationConfig, &mut PartitionState) -> Option<NodeId>,
    ) {
        for topic in self.image.topics.clone().values() {
            let config = ReplicationConfig::of(&self.image, topic);
            for (id, before) in topic.indexed_partitions() {
                let mut after = PartitionState::clone(before);
                let incomplete = edit(topic, id, &config, &mut after);
                self.settle(id, &config, after, incomplete);
            }
        }
    }

    pub(super) fn revise(&mut self, id: PartitionId, after: PartitionState) {
        let topic = self.image.topic_by_id(id.topic).expect("the caller has read the partition");
        self.settle(id, &ReplicationConfig::of(&self.image, topic), after, None);
    }

    /// Completes an edit: the reassignment, the eligible replicas, the leader and the epochs.
    fn settle(
        &mut self,
        id: PartitionId,
        config: &ReplicationConfig,
        mut after: PartitionState,
        incomplete: Option<NodeId>,
    ) {
        let before = self.image.partition(id).expect("the caller has read the partition").clone();
        finish_reassignment(&mut after, config);
        let (replicas, isr) = (&after.replicas, &after.isr);
        after.eligible.extend(&before.isr);
        after.eligible.sort();
        after.eligible.dedup();
        after
            .eligible
            .retain(|id| replicas.contains(id) && !isr.contains(id) && Some(*id) != incomplete);
        elect(&self.image, &mut after);
        if after.isr.len() >= after.min_isr(config.min_insync_replicas) {
            after.eligible.clear();
        }
        if after == *before {
            return;
        }
        let lost_replica = before.replicas.iter().any(|id| !after.replicas.contains(id));
        if after.leader != before.leader || lost_replica {
            after.leader_epoch = LeaderEpoch(before.leader_epoch.0 + 1);
        }
        after.partition_epoch += 1;
        self.emit(Record::Partition(id, after));
    }

    /// Emits a record that may change `durability` or `min.insync.replicas`. A lower minimum lets
    /// the high watermark move on without the eligible replicas, so they must stop being eligible.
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
        let waiting: Vec<_> = (before.partitions())
            .filter(|(_, _, state)| state.leader.is_set() && !state.eligible.is_empty())
            .map(|(_, id, state)| (id, state.clone()))
            .collect();
        for (id, state) in waiting {
            self.revise(id, state);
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
        let state = self.partition(change.partition)?;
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
            // The leader forgets its proposal only when the partition epoch moves on. Otherwise a
            // delayed copy of this request could succeed after the leader stopped counting on it.
            let partition_epoch = state.partition_epoch + 1;
            self.emit(Record::Partition(
                change.partition,
                PartitionState { partition_epoch, ..state },
            ));
            return Err(ErrorCode::INELIGIBLE_REPLICA.into());
        }
        self.revise(change.partition, PartitionState { isr: change.isr, ..state });
        Ok(())
    }

    pub(super) fn withdraw(
        &mut self,
        broker: NodeId,
        id: PartitionId,
        epoch: LeaderEpoch,
        why: Withdrawal,
    ) -> Result<(), ApiError> {
        let mut state = self.partition(id)?;
        let is_incomplete = why == Withdrawal::Incomplete;
        if state.leader_epoch != epoch || !(is_incomplete || state.isr.contains(&broker)) {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        let leaves = is_incomplete || self.image.can_spare(broker, &state);
        if is_incomplete || !leaves {
            // Under a new epoch, a leader forgets how far this replica once was. If the replica
            // goes on leading, its followers drop what it has lost.
            state.leader_epoch = LeaderEpoch(epoch.0 + 1);
        }
        if leaves {
            state.isr.retain(|&member| member != broker);
        }
        let topic = self.image.topic_by_id(id.topic).expect("the partition was just read");
        self.settle(
            id,
            &ReplicationConfig::of(&self.image, topic),
            state,
            leaves.then_some(broker),
        );
        Ok(())
    }

    pub(super) fn elect_preferred(&mut self, id: PartitionId) -> Result<(), ApiError> {
        let state = self.partition(id)?;
        let preferred = state.replicas[0];
        if state.leader == preferred {
            return Err(ErrorCode::ELECTION_NOT_NEEDED.into());
        }
        if !state.isr.contains(&preferred) || !self.image.is_active(preferred) {
            return Err(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE
                .because(format!("broker {preferred} is not in sync")));
        }
        self.revise(id, PartitionState { leader: preferred, ..state });
        Ok(())
    }

    pub(super) fn elect_survivor(
        &mut self,
        (id, partition_epoch, winner, broker_epoch): (PartitionId, i32, NodeId, BrokerEpoch),
    ) -> Result<(), ApiError> {
        let state = self.partition(id)?;
        if state.leader.is_set() {
            return Err(ErrorCode::ELECTION_NOT_NEEDED.into());
        }
        let is_current =
            self.broker_at(winner, broker_epoch).is_ok_and(|broker| broker.is_active());
        if state.partition_epoch != partition_epoch || !is_current {
            return Err(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.into());
        }
        let (isr, eligible) = (vec![winner], Vec::new());
        self.revise(id, PartitionState { leader: winner, isr, eligible, ..state });
        Ok(())
    }
}

/// Keeps a leader that is in the ISR. Otherwise takes the first complete replica that is active.
fn elect(image: &Image, state: &mut PartitionState) {
    if state.isr.contains(&state.leader) {
        return;
    }
    let first_active_of = |members: &[NodeId]| {
        state.replicas.iter().copied().find(|id| members.contains(id) && image.is_active(*id))
    };
    // A sole replica has no better log to wait for.
    let sole = if state.replicas.len() == 1 { &state.replicas[..] } else { &[] };
    let complete = first_active_of(&state.isr).or_else(|| first_active_of(&state.eligible));
    state.leader = complete.or_else(|| first_active_of(sole)).unwrap_or(NodeId::NONE);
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
    let is_ready = state.adding.iter().all(|id| state.isr.contains(id)) && staying.len() >= needed;
    if state.is_reassigning() && is_ready {
        (state.replicas, state.isr) = (target, staying);
        state.adding.clear();
        state.removing.clear();
    }
}
