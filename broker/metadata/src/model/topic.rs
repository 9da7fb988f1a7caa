use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, TopicId};

use crate::{Configs, Revision};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// It is also the size of a block of source ids, which logs store. So it cannot change.
pub(crate) const MAX_PARTITIONS_PER_TOPIC: i32 = 10_000;
const MAX_NAME_CHARS: usize = 249;

pub fn is_internal_topic(name: &str) -> bool {
    name == OFFSETS_TOPIC || name == TRANSACTIONS_TOPIC
}

/// Kafka's rule for topic names. Views and plugins follow it too.
pub fn check_name(kind: &str, name: &str) -> Result<(), ApiError> {
    let fault = if name.is_empty() {
        "it is empty"
    } else if name == "." || name == ".." {
        "it cannot be '.' or '..'"
    } else if name.len() > MAX_NAME_CHARS {
        "it is longer than 249 characters"
    } else if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte)) {
        "it contains characters other than ASCII alphanumerics, '.', '_' and '-'"
    } else {
        return Ok(());
    };
    Err(ErrorCode::INVALID_TOPIC_EXCEPTION
        .because(format!("{kind} name {name:?} is invalid: {fault}")))
}

/// Names a partition across deletion and re-creation of its topic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Moves with the configs and the partition count, not with leaders or the ISR.
    pub revision: Revision,
    /// Only those set on the topic itself.
    pub configs: Configs,
    /// The revision at which its durability last went from `write` to `sync`, or 0.
    #[serde(default)]
    pub synced_since: Revision,
    pub partitions: imbl::Vector<Arc<PartitionState>>,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Arc<PartitionState>> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn partition_count(&self) -> i32 {
        self.partitions.len() as i32
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.front().map_or(0, |partition| partition.target_replicas().len())
    }

    pub fn indexed_partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<PartitionState>)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }
}

/// What is wrong with a replica. It stands until the replica has caught up with a leader again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub broker: NodeId,
    pub cause: String,
    /// No comparison of logs can settle it, so it stands until an operator accepts a loss.
    pub needs_operator: bool,
}

impl Damage {
    pub const MAX_CAUSE_BYTES: usize = 512;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PartitionState {
    /// The first is the preferred leader.
    pub replicas: Vec<NodeId>,
    pub isr: Vec<NodeId>,
    /// Replicas that have left the ISR, and that the leader has not given up yet. The high watermark
    /// stands still while there are any, so they had every committed record and may lead (KIP-966).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub eligible: Vec<NodeId>,
    /// Those of `eligible` that cannot prove that their disks kept it all, as after a crash. One
    /// leads only after its log was compared with another's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<NodeId>,
    pub leader: NodeId,
    pub leader_epoch: LeaderEpoch,
    /// Counts every change, for the ISR's compare-and-set.
    pub partition_epoch: i32,
    /// During a reassignment, the replicas that are coming and going. Both are in `replicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adding: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<Damage>,
    /// How many damaged replicas have been repaired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repairs: u32,
    /// From an operator's acceptance of a loss until the election that follows it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loss_accepted: bool,
    /// The last leader epoch that began with an unclean election. What was committed before it may
    /// be dropped.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unclean_epoch: Option<LeaderEpoch>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl PartitionState {
    pub fn is_reassigning(&self) -> bool {
        !self.adding.is_empty() || !self.removing.is_empty()
    }

    /// The replicas once any reassignment is complete.
    pub fn target_replicas(&self) -> Vec<NodeId> {
        self.replicas.iter().copied().filter(|id| !self.removing.contains(id)).collect()
    }

    /// As in Kafka, `min.insync.replicas` asks for no more replicas than there are.
    pub fn min_isr(&self, configured: i32) -> usize {
        let settled = self.replicas.len() - self.adding.len().max(self.removing.len());
        (configured as usize).min(settled).max(1)
    }

    /// Whether the replica is taken to hold every committed record.
    pub fn counts_on(&self, replica: NodeId) -> bool {
        self.isr.contains(&replica) || self.eligible.contains(&replica)
    }

    pub fn is_last_complete(&self, replica: NodeId) -> bool {
        self.counts_on(replica) && self.isr.iter().chain(&self.eligible).all(|&id| id == replica)
    }

    pub fn damage_of(&self, replica: NodeId) -> Option<&Damage> {
        self.damage.iter().find(|damage| damage.broker == replica)
    }

    /// How many of so many unverified replicas must show their logs. One disk may be bad unnoticed,
    /// so the better of two is complete.
    pub fn logs_to_compare(eligible: usize) -> usize {
        eligible.clamp(1, 2)
    }

    /// Takes the replica out of the ISR. If it stays eligible, it is unverified.
    pub(crate) fn distrust(&mut self, replica: NodeId) {
        self.isr.retain(|&member| member != replica);
        self.unverified.push(replica);
    }

    /// Whether no replica is known to hold every committed record.
    pub fn needs_recovery(&self) -> bool {
        !self.leader.is_set() && self.isr.is_empty() && self.eligible.is_empty()
    }
}
