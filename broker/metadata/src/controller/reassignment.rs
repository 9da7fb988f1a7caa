//! Moves replicas between brokers. A move completes by itself once the new replicas are in the ISR.

use std::collections::BTreeMap;

use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use super::placement::{Placer, check_replicas};
use super::{Draft, Outcome};
use crate::{Action, PartitionId, PartitionState, Reply, Subject};

impl Draft {
    pub(super) fn reassign(
        &mut self,
        id: PartitionId,
        target: Option<Vec<NodeId>>,
        keep_replica_count: bool,
    ) -> Result<(), ApiError> {
        let state = self.partition(id)?;
        let target = match target {
            Some(target) => {
                check_replicas(&self.image, &target)?;
                if keep_replica_count && target.len() != state.target_replicas().len() {
                    return Err(ErrorCode::INVALID_REPLICATION_FACTOR
                        .because("the reassignment would change the replication factor"));
                }
                self.move_to(id, state, target.clone());
                target
            }
            None => self.cancel_move(id, state)?,
        };
        let detail = format!("partition {} is assigned to {}", id.index, join(&target));
        let name = self.image.names[&id.topic].clone();
        self.audit(Subject::Topic, Action::Updated, name, detail).map(drop)
    }

    /// Drops the incoming replicas at once, and returns the replicas that stay.
    fn cancel_move(
        &mut self,
        id: PartitionId,
        mut state: PartitionState,
    ) -> Result<Vec<NodeId>, ApiError> {
        if !state.is_reassigning() {
            return Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS.into());
        }
        let replicas = without(&state.replicas, &state.adding);
        state.isr = without(&state.isr, &state.adding);
        // A partition that has a leader must keep one, so a replica that is down does not count.
        let can_take_over = |id: &NodeId| {
            state.eligible.contains(id) && (self.image.is_active(*id) || !state.leader.is_set())
        };
        if state.isr.is_empty() && !replicas.iter().any(can_take_over) {
            return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(format!(
                "cannot go back to {}, as none of them is up with every committed record",
                join(&replicas)
            )));
        }
        state.adding.clear();
        state.removing.clear();
        self.change_partition(id, PartitionState { replicas: replicas.clone(), ..state });
        Ok(replicas)
    }

    fn move_to(&mut self, id: PartitionId, state: PartitionState, target: Vec<NodeId>) {
        let removing = without(&state.replicas, &target);
        let replicas = [target, removing.clone()].concat();
        // A newcomer that this target drops is in both lists, so that a cancel does not keep it.
        let adding = without(&replicas, &without(&state.replicas, &state.adding));
        self.change_partition(id, PartitionState { replicas, adding, removing, ..state });
    }

    pub(super) fn move_replicas_off(&mut self, broker: NodeId) -> Result<(), ApiError> {
        let before = self.image.clone();
        let mut placer = Placer::new(&before);
        for (topic, id, state) in before.partitions() {
            let current = state.target_replicas();
            if !current.contains(&broker) {
                continue;
            }
            // An internal topic's replication factor follows the number of brokers, down as well as
            // up.
            let is_internal = crate::is_internal_topic(&topic.name);
            let most = if is_internal { placer.broker_count().max(1) } else { usize::MAX };
            let staying = without(&current, &[broker]);
            let mut target =
                placer.fill(staying, current.len().min(most), &[broker]).map_err(|_| {
                    ErrorCode::INVALID_REPLICATION_FACTOR.because(format!(
                        "topic {} has {} replicas, and too few other brokers are left to hold them",
                        topic.name,
                        current.len()
                    ))
                })?;
            // Put the new replica where the old one was in the list, so that it also takes over as
            // preferred leader.
            if let Some(index) = current
                .iter()
                .position(|&id| id == broker)
                .filter(|_| target.len() == current.len())
            {
                target[index..].rotate_right(1);
            }
            self.move_to(id, state.clone(), target);
        }
        Ok(())
    }

    pub(super) fn grow_internal_topics(&mut self, wanted: BTreeMap<String, usize>) -> Outcome {
        let usable = self.image.brokers.values().filter(|broker| !broker.draining).count();
        let mut placer = None;
        for (name, replication_factor) in wanted {
            let Some(topic) = self.image.topics.get(&*name).cloned() else { continue };
            let count = replication_factor.min(usable);
            for (id, state) in topic.indexed_partitions() {
                if state.replicas.len() < count && !state.is_reassigning() {
                    let placer = placer.get_or_insert_with(|| Placer::new(&self.image));
                    let target = placer.fill(state.replicas.clone(), count, &[])?;
                    self.move_to(id, PartitionState::clone(state), target);
                }
            }
        }
        Ok(Reply::Done)
    }
}

fn without(all: &[NodeId], some: &[NodeId]) -> Vec<NodeId> {
    all.iter().copied().filter(|id| !some.contains(id)).collect()
}

fn join(ids: &[NodeId]) -> String {
    ids.iter().map(NodeId::to_string).collect::<Vec<_>>().join(",")
}
