use imbl::OrdMap;
use tidegate_protocol::NodeId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaCount {
    /// The partitions that have the broker as their preferred leader.
    pub leads: usize,
    pub holds: usize,
}

/// How many replicas each broker has, so that placing one more need not visit every partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ReplicaCounts(OrdMap<NodeId, ReplicaCount>);

impl ReplicaCounts {
    pub fn of(&self, broker: NodeId) -> ReplicaCount {
        self.0.get(&broker).copied().unwrap_or_default()
    }

    /// The number of partitions in the cluster.
    pub fn partitions(&self) -> usize {
        self.0.values().map(|count| count.leads).sum()
    }

    /// Counts a partition's `new` replicas in place of its `old` ones.
    pub(crate) fn replace(&mut self, old: &[NodeId], new: &[NodeId]) {
        if old == new {
            return;
        }
        for (place, &broker) in new.iter().enumerate() {
            let count = self.0.entry(broker).or_default();
            count.leads += usize::from(place == 0);
            count.holds += 1;
        }
        for (place, broker) in old.iter().enumerate() {
            let count = self.0.get_mut(broker).expect("the old replicas were counted");
            count.leads -= usize::from(place == 0);
            count.holds -= 1;
            if count.holds == 0 {
                self.0.remove(broker);
            }
        }
    }
}
