//! Operations on the offsets of a partition's log.

mod delete;
mod finder;
mod list;

use std::sync::Arc;

use tidegate_cluster::{Partition, ReplicaManager};
use tidegate_metadata::AclOperation;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, ProducerId, TopicPartition};
use tidegate_storage::ProducerEntry;

pub(crate) use self::finder::{EARLIEST_TIME, LATEST_TIME, OffsetFinder, find_offset};
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::unknown_topic;
use crate::plugins::TopicPolicies;

pub struct Offsets {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    policies: Arc<TopicPolicies>,
    finder: Arc<OffsetFinder>,
}

impl Offsets {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        policies: &Arc<TopicPolicies>,
        finder: &Arc<OffsetFinder>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            policies: policies.clone(),
            finder: finder.clone(),
        })
    }

    /// Returns the largest leader epoch that is not above `epoch`, and its end offset (KIP-320).
    pub fn end_of_epoch(
        &self,
        caller: &Caller,
        name: &str,
        index: i32,
        epoch: LeaderEpoch,
        current_epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, ApiError> {
        self.replica(caller, AclOperation::Describe, name, index)?
            .end_of_epoch(epoch, current_epoch)
    }

    /// Lists the producers that this broker's replica knows.
    pub fn describe_producers(
        &self,
        caller: &Caller,
        name: &str,
        index: i32,
    ) -> Result<Vec<(ProducerId, ProducerEntry)>, ApiError> {
        Ok(self.replica(caller, AclOperation::Read, name, index)?.producers())
    }

    /// Adds up the offsets between the start and the end of each of a topic's partitions.
    pub async fn count_records(&self, caller: &Caller, name: &str) -> Result<u64, ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Describe, name)?;
        let count = self
            .replicas
            .image()
            .topic_behind(name)
            .ok_or_else(|| unknown_topic(name))?
            .partition_count();
        let partitions: Vec<_> = (0..count).map(|index| TopicPartition::new(name, index)).collect();
        let starts = self.finder.find(&partitions, EARLIEST_TIME).await;
        let ends = self.finder.find(&partitions, LATEST_TIME).await;
        let lengths =
            partitions.iter().zip(starts).zip(ends).map(|((partition, start), end)| {
                match (start, end) {
                    (Ok(Some(start)), Ok(Some(end))) => Ok((end - start).max(0).cast_unsigned()),
                    _ => Err(ErrorCode::LEADER_NOT_AVAILABLE.because(format!(
                        "{partition} is unavailable, so its records cannot be counted"
                    ))),
                }
            });
        lengths.sum()
    }

    /// Authorizes the caller, and finds this broker's replica. For a view, that is the replica of
    /// the underlying topic.
    fn replica(
        &self,
        caller: &Caller,
        operation: AclOperation,
        name: &str,
        index: i32,
    ) -> Result<Arc<Partition>, ApiError> {
        self.authorizer.authorize_topic(caller, operation, name)?;
        let snapshot = self.replicas.snapshot();
        let topic =
            snapshot.image.topic_behind(name).and_then(|topic| snapshot.topic_by_id(topic.id));
        topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.partition(index).cloned()
    }
}
