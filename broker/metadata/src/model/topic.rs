use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, TopicId};

use crate::{Configs, Revision};

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";
/// This can never change, because it is also the size of a block of source ids, and logs store
/// those.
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

/// Identifies a partition. A topic that is deleted and created again gets different ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

// With `Eq`, two `Arc`s of the same topic compare equal without a look at its partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    /// Rises when the configs or the partition count change, but not when a leader or an ISR does.
    pub revision: Revision,
    /// Only the configs that are set on the topic itself.
    pub configs: Configs,
    /// The revision at which the topic's durability last changed from `write` to `sync`, or 0.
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

    /// Only a topic's own config turns tiered storage on, so the controller knows it too.
    pub fn is_tiered(&self) -> bool {
        crate::config::enables_remote_storage(&self.configs)
    }

    pub fn replication_factor(&self) -> usize {
        self.partitions.front().map_or(0, |partition| partition.target_replicas().len())
    }

    pub fn indexed_partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<PartitionState>)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }
}

/// What is wrong with a replica. It is cleared when the replica has caught up with a leader again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Damage {
    pub broker: NodeId,
    pub cause: String,
    /// A comparison of logs cannot resolve this damage, so it stays until an operator accepts a
    /// loss.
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
    /// Replicas that have left the ISR, but that the leader has not released yet. The high
    /// watermark does not advance while there are any. So they have every committed record, and may
    /// lead (KIP-966).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub eligible: Vec<NodeId>,
    /// The eligible replicas that cannot prove that their disks kept every record, as after a
    /// crash. Such a replica leads only after its log has been compared with another's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unverified: Vec<NodeId>,
    pub leader: NodeId,
    pub leader_epoch: LeaderEpoch,
    /// Counts every change, for the ISR's compare-and-set.
    pub partition_epoch: i32,
    /// During a reassignment, the replicas that are being added and removed. Both are in
    /// `replicas`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub adding: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub removing: Vec<NodeId>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub damage: Vec<Damage>,
    /// How many damaged replicas have been repaired.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repairs: u32,
    /// Set from an operator's acceptance of a loss until the election that follows it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub loss_accepted: bool,
    /// The last leader epoch that began with an unclean election. Followers may drop records that
    /// were committed before it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unclean_epoch: Option<LeaderEpoch>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub mirroring: Option<crate::Mirroring>,
    /// A change of this alone raises no epoch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remote: Option<Box<crate::RemoteLog>>,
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

    /// The new replicas that are to stay. One that a later target has dropped is in both `adding`
    /// and `removing`.
    pub fn incoming(&self) -> Vec<NodeId> {
        self.adding.iter().copied().filter(|id| !self.removing.contains(id)).collect()
    }

    /// The effective `min.insync.replicas`. As in Kafka, it is capped at the number of replicas.
    pub fn min_isr(&self, configured: i32) -> usize {
        let settled = self.replicas.len() - self.adding.len().max(self.removing.len());
        (configured as usize).min(settled).max(1)
    }

    /// Whether the controller relies on the replica to hold every committed record.
    pub fn counts_on(&self, replica: NodeId) -> bool {
        self.isr.contains(&replica) || self.eligible.contains(&replica)
    }

    pub fn is_last_complete(&self, replica: NodeId) -> bool {
        self.counts_on(replica) && self.isr.iter().chain(&self.eligible).all(|&id| id == replica)
    }

    pub fn damage_of(&self, replica: NodeId) -> Option<&Damage> {
        self.damage.iter().find(|damage| damage.broker == replica)
    }

    /// How many logs must be compared to elect one of `eligible` unverified replicas. One disk may
    /// have failed unnoticed, so the better of two logs is complete.
    pub fn logs_to_compare(eligible: usize) -> usize {
        eligible.clamp(1, 2)
    }

    /// Takes the replica out of the ISR, and marks it unverified in case it stays eligible.
    pub(crate) fn mark_unverified(&mut self, replica: NodeId) {
        self.isr.retain(|&member| member != replica);
        self.unverified.push(replica);
    }

    /// Whether no replica is known to hold every committed record.
    pub fn needs_recovery(&self) -> bool {
        !self.leader.is_set() && self.isr.is_empty() && self.eligible.is_empty()
    }
}
