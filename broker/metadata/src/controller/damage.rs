//! Replicas that have failed or lost records, and the operator's acceptance of a loss.

use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId};

use super::leadership::LeftIsr;
use super::{Draft, Outcome};
use crate::{Action, Damage, Feature, PartitionId, PartitionState, ReplicaFailure, Reply, Subject};

impl Draft {
    pub(super) fn handle_replica_failure(
        &mut self,
        broker: NodeId,
        id: PartitionId,
        epoch: LeaderEpoch,
        why: ReplicaFailure,
    ) -> Result<(), ApiError> {
        let mut state = self.partition(id)?;
        if state.leader_epoch != epoch || !state.replicas.contains(&broker) {
            return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
        }
        let can_replace = self.image.can_replace(broker, &state);
        match why {
            ReplicaFailure::Failed if !state.isr.contains(&broker) => {
                return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
            }
            ReplicaFailure::Failed if can_replace => state.mark_unverified(broker),
            // No other replica can take over. Raise the epoch, so that the followers truncate any
            // records that this replica has lost.
            ReplicaFailure::Failed => state.leader_epoch = LeaderEpoch(epoch.0 + 1),
            // No other replica can take over yet. This one keeps serving what it can read, so that
            // the followers catch up.
            ReplicaFailure::Unreadable(cause)
                if state.isr.contains(&broker) && !can_replace && state.replicas.len() > 1 =>
            {
                self.note_damage(id, &mut state, broker, cause)
            }
            ReplicaFailure::Unreadable(cause) | ReplicaFailure::Incomplete(cause) => {
                return self.drop_damaged(id, state, broker, cause);
            }
            // No record can have been committed without this replica, so it is the leader that has
            // lost records.
            ReplicaFailure::Diverged(cause) if state.counts_on(broker) && state.leader.is_set() => {
                let leader = state.leader;
                return self.drop_damaged(id, state, leader, cause);
            }
            ReplicaFailure::Diverged(cause) => {
                self.note_damage(id, &mut state, broker, cause);
                state.damage.iter_mut().for_each(|it| it.needs_operator |= it.broker == broker);
            }
        }
        self.change_partition(id, state);
        Ok(())
    }

    fn drop_damaged(
        &mut self,
        id: PartitionId,
        mut state: PartitionState,
        broker: NodeId,
        cause: String,
    ) -> Result<(), ApiError> {
        self.note_damage(id, &mut state, broker, cause);
        // Raise the epoch, so that the leader forgets how far this replica had fetched.
        state.leader_epoch = LeaderEpoch(state.leader_epoch.0 + 1);
        // The last complete replica stays eligible, in case an operator restores its files.
        let is_last = state.is_last_complete(broker);
        state.mark_unverified(broker);
        self.change_partition_with(
            id,
            state,
            if is_last { LeftIsr::Eligible } else { LeftIsr::Except(broker) },
        );
        Ok(())
    }

    fn note_damage(
        &mut self,
        id: PartitionId,
        state: &mut PartitionState,
        broker: NodeId,
        mut cause: String,
    ) {
        cause.truncate(cause.floor_char_boundary(Damage::MAX_CAUSE_BYTES));
        if state.damage_of(broker).is_none() {
            self.audit_partition(id, format!("is damaged on broker {broker}: {cause}"));
            state.damage.push(Damage { broker, cause, needs_operator: false });
        }
    }

    /// Clears the damage of the replicas that have caught up and rejoined the ISR.
    pub(super) fn note_repairs(
        &mut self,
        id: PartitionId,
        state: &mut PartitionState,
        joined: &[NodeId],
    ) {
        for Damage { broker, .. } in state.damage.extract_if(.., |it| joined.contains(&it.broker)) {
            state.repairs += 1;
            self.audit_partition(id, format!("is repaired on broker {broker}"));
        }
    }

    pub(super) fn accept_loss(&mut self, partitions: Vec<PartitionId>) -> Outcome {
        self.image.require(Feature::ACCEPT_LOSS)?;
        for id in partitions {
            let mut state = self.partition(id)?;
            if !self.image.awaits_operator(&state) {
                continue;
            }
            // Take the partition offline. Without a leader the logs do not change, so they can be
            // salvaged and compared.
            std::mem::take(&mut state.isr)
                .into_iter()
                .for_each(|member| state.mark_unverified(member));
            state.unverified = [state.unverified, state.eligible.clone()].concat();
            state.loss_accepted = true;
            self.audit_partition(id, "may go on without its lost records".into());
            self.change_partition(id, state);
        }
        Ok(Reply::Done)
    }

    fn audit_partition(&mut self, id: PartitionId, what: String) {
        let (name, detail) =
            (self.image.names[&id.topic].clone(), format!("partition {} {what}", id.index));
        let _ = self.audit(Subject::Topic, Action::Updated, name, detail);
    }
}
