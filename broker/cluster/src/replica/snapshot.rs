//! The replicas on this broker, as of one revision of the metadata.

use std::collections::BTreeSet;
use std::sync::Arc;

use imbl::{HashMap, OrdSet};
use tidegate_metadata::config::TopicConfig;
use tidegate_metadata::{Image, PartitionId, Topic};
use tidegate_protocol::{ApiError, ErrorCode, TopicId};
use tokio::time::Instant;

use crate::partition::Partition;

/// The metadata at one revision, with the partitions that already act on it. Its maps share
/// structure with the last snapshot's, so a change costs no more for the topics that it leaves alone.
#[derive(Default)]
pub struct Snapshot {
    pub image: Arc<Image>,
    pub(super) topics: HashMap<TopicId, Arc<HostedTopic>>,
    /// The topics that are not [settled](HostedTopic::is_settled).
    pub(super) unsettled: OrdSet<TopicId>,
}

/// A topic, whether or not this broker holds any of it.
pub struct HostedTopic {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// By index.
    pub(super) replicas: Vec<Option<Replica>>,
    /// All of the topic's replicas on this broker are open.
    pub(super) is_settled: bool,
}

#[derive(Clone)]
pub(super) enum Replica {
    Open(Arc<Partition>),
    /// A job is opening or repairing it.
    Opening,
    Failed(Arc<OpenFailure>),
}

/// Why a replica's log does not open.
pub(super) struct OpenFailure {
    pub error: ApiError,
    /// Trying again helps only if someone puts the files back.
    pub is_damage: bool,
    pub at: Instant,
}

impl Replica {
    pub fn open(&self) -> Option<&Arc<Partition>> {
        if let Self::Open(partition) = self { Some(partition) } else { None }
    }
}

impl HostedTopic {
    /// This broker's replica, which may be a follower.
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>, ApiError> {
        match usize::try_from(index).ok().and_then(|index| self.replicas.get(index)) {
            Some(Some(Replica::Open(partition))) => Ok(partition),
            Some(Some(Replica::Failed(failure))) => Err(failure.error.clone()),
            Some(_) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into()),
            None => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into()),
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.replicas.iter().flatten().filter_map(Replica::open)
    }

    pub(super) fn indexed_replicas(&self) -> impl Iterator<Item = (PartitionId, &Replica)> {
        let ids = (0..).map(|index| PartitionId { topic: self.topic.id, index });
        ids.zip(&self.replicas).filter_map(|(id, replica)| Some((id, replica.as_ref()?)))
    }

    pub(super) fn opening_count(&self) -> usize {
        self.replicas.iter().flatten().filter(|it| matches!(it, Replica::Opening)).count()
    }

    pub fn is_opening(&self) -> bool {
        !self.is_settled && self.opening_count() > 0
    }
}

impl Snapshot {
    pub fn topic(&self, name: &str) -> Option<&Arc<HostedTopic>> {
        self.topics.get(&self.image.topics.get(name)?.id)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<HostedTopic>> {
        self.topics.get(&id)
    }

    pub fn partition(&self, id: PartitionId) -> Result<&Arc<Partition>, ApiError> {
        self.topic_by_id(id.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.partition(id.index)
    }

    /// Every replica on this broker whose log is open.
    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.topics.values().flat_map(|topic| topic.partitions())
    }

    pub(super) fn replica(&self, id: PartitionId) -> Option<&Replica> {
        self.topic_by_id(id.topic)?.replicas.get(usize::try_from(id.index).ok()?)?.as_ref()
    }

    /// The replicas on this broker whose logs cannot be opened.
    pub fn failed_partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.failures().map(|(id, _)| id)
    }

    pub(super) fn failures(&self) -> impl Iterator<Item = (PartitionId, &OpenFailure)> {
        let unsettled = self.unsettled.iter().filter_map(|id| self.topics.get(id));
        unsettled.flat_map(|topic| topic.indexed_replicas()).filter_map(|(id, replica)| {
            match replica {
                Replica::Failed(failure) => Some((id, &**failure)),
                _ => None,
            }
        })
    }

    pub(super) fn has_unsettled_topics(&self) -> bool {
        !self.unsettled.is_empty()
    }

    /// The topics whose replicas may have to change for this snapshot to act on `image`.
    pub(super) fn outdated_by(&self, image: &Image) -> BTreeSet<TopicId> {
        image.topics_changed_since(&self.image).chain(self.unsettled.iter().copied()).collect()
    }
}
