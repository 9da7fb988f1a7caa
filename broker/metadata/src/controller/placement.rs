//! Spreads replicas over racks and brokers.

use std::collections::BTreeMap;

use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use crate::{Image, ReplicaCount};

/// Picks the least loaded brokers for new replicas, counting the replicas that it has already
/// placed.
pub(super) struct Placer {
    candidates: Vec<Candidate>,
    racks: BTreeMap<NodeId, String>,
}

struct Candidate {
    id: NodeId,
    active: bool,
    /// How many partitions have this broker as their preferred leader, and how many replicas it
    /// holds.
    leads: usize,
    holds: usize,
    /// The same counts for this placer's choices alone, so that each topic is spread evenly by
    /// itself.
    new_leads: usize,
    new_holds: usize,
}

impl Placer {
    pub fn new(image: &Image) -> Self {
        let candidates = image.brokers.values().filter(|broker| !broker.draining).map(|broker| {
            let (id, active) = (broker.id(), broker.is_active());
            let ReplicaCount { leads, holds } = image.replica_counts.of(id);
            Candidate { id, active, leads, holds, new_leads: 0, new_holds: 0 }
        });
        let racks = (image.brokers.values())
            .filter_map(|broker| Some((broker.id(), broker.registration.rack.clone()?)));
        Self { candidates: candidates.collect(), racks: racks.collect() }
    }

    pub fn broker_count(&self) -> usize {
        self.candidates.len()
    }

    /// Adds brokers to `replicas` until there are `count`, none of them in `avoid`.
    pub fn fill(
        &mut self,
        mut replicas: Vec<NodeId>,
        count: usize,
        avoid: &[NodeId],
    ) -> Result<Vec<NodeId>, ApiError> {
        let usable = self.broker_count();
        while replicas.len() < count {
            let racks = &self.racks;
            let rack_mates = |id: NodeId| {
                let rack = racks.get(&id);
                replicas.iter().filter(|other| rack.is_some() && racks.get(other) == rack).count()
            };
            let is_first = replicas.is_empty();
            let best = (self.candidates.iter_mut())
                .filter(|broker| !replicas.contains(&broker.id) && !avoid.contains(&broker.id))
                .min_by_key(|broker| {
                    let leads = if is_first { (broker.new_leads, broker.leads) } else { (0, 0) };
                    (!broker.active, rack_mates(broker.id), leads, broker.new_holds, broker.holds)
                })
                .ok_or_else(|| {
                    ErrorCode::INVALID_REPLICATION_FACTOR.because(format!(
                        "The target replication factor of {count} cannot be reached because only \
                         {usable} broker(s) are registered and take replicas."
                    ))
                })?;
            best.new_leads += usize::from(is_first);
            best.new_holds += 1;
            replicas.push(best.id);
        }
        Ok(replicas)
    }
}

/// Checks a list of replicas that a user chose.
pub(super) fn check_replicas(image: &Image, replicas: &[NodeId]) -> Result<(), ApiError> {
    let invalid = |fault: String| Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(fault));
    if replicas.is_empty() {
        return invalid("a partition's list of replicas is empty".into());
    }
    for (index, id) in replicas.iter().enumerate() {
        if !image.brokers.contains_key(id) {
            return invalid(format!("the assignment names broker {id}, which is not registered"));
        }
        if replicas[..index].contains(id) {
            return invalid(format!("the assignment names broker {id} twice for one partition"));
        }
    }
    Ok(())
}
