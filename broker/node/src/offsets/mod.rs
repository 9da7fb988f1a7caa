//! Questions about one partition's log.

mod delete;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, Partition};
use tidegate_metadata::{AclOperation, PartitionId};
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp, TopicPartition,
};
use tidegate_rpc::Rpc;
use tidegate_storage::{TimeQuery, TimedOffset};

use crate::admin::unknown_topic;
use crate::{Caller, Node};

/// The times that ask for a log's end and for its start.
pub(crate) const LATEST_TIME: Timestamp = Timestamp(LATEST);
pub(crate) const EARLIEST_TIME: Timestamp = Timestamp(EARLIEST);

const ASK_TIMEOUT: Duration = Duration::from_secs(3);
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;

impl Node {
    /// This broker's replica of a partition of the topic, or of the topic under the view.
    pub fn replica(
        &self,
        caller: &Caller,
        operation: AclOperation,
        name: &str,
        index: i32,
    ) -> Result<Arc<Partition>, ApiError> {
        self.authorize_topic(caller, operation, name)?;
        let snapshot = self.cluster.replicas.snapshot();
        let topic =
            snapshot.image.topic_behind(name).and_then(|topic| snapshot.topic_by_id(topic.id));
        topic.ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?.partition(index).cloned()
    }

    /// Answers a ListOffsets question: a time, or one of Kafka's negative codes.
    pub async fn find_offset(
        partition: &Partition,
        time: Timestamp,
        isolation: Isolation,
        leader_epoch: LeaderEpoch,
    ) -> Result<Option<TimedOffset>, ApiError> {
        let at = |offset, leader_epoch| {
            Ok(Some(TimedOffset { offset, timestamp: Timestamp::NONE, leader_epoch }))
        };
        let query = match time.0 {
            EARLIEST | EARLIEST_LOCAL => {
                let start = partition.bounds(leader_epoch)?.log_start;
                return at(start, partition.epoch_at(start));
            }
            LATEST => {
                let bounds = partition.settled_bounds(leader_epoch)?;
                return at(bounds.end(isolation), bounds.leader_epoch);
            }
            MAX_TIMESTAMP => TimeQuery::Max,
            0.. => TimeQuery::AtOrAfter(time),
            // The other codes ask about tiered storage, which holds nothing here.
            _ => return partition.bounds(leader_epoch).map(|_| None),
        };
        let end = partition.settled_bounds(leader_epoch)?.end(isolation);
        Ok(partition.begin_lookup(query, end)?.run().await?)
    }
}

/// Asks a leader for an offset in each of its partitions.
#[derive(Serialize, Deserialize)]
pub(crate) struct FindOffsets(Vec<PartitionId>, Timestamp);

impl Rpc for FindOffsets {
    const METHOD: &'static str = "offsets.find.v1";
    type Reply = Vec<Result<Option<Offset>, ApiError>>;
}

impl Node {
    /// Like [`Node::find_offset`], for partitions of topics or views anywhere in the cluster. It
    /// does not authorize.
    pub(crate) async fn find_offsets(
        &self,
        partitions: &[TopicPartition],
        time: Timestamp,
    ) -> Vec<Result<Option<Offset>, ApiError>> {
        let image = self.cluster.replicas.image();
        let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, FindOffsets)>::new();
        for (place, TopicPartition { topic, partition: index }) in partitions.iter().enumerate() {
            let Some((topic, state)) = image
                .topic_behind(topic)
                .and_then(|topic| Some((topic.id, topic.partition(*index)?)))
            else {
                continue;
            };
            let (places, question) = by_leader
                .entry(state.leader)
                .or_insert_with(|| (Vec::new(), FindOffsets(Vec::new(), time)));
            places.push(place);
            question.0.push(PartitionId { topic, index: *index });
        }
        let asking = by_leader.iter().map(|(&leader, (_, question))| {
            self.cluster.network.call(leader, question, ASK_TIMEOUT)
        });
        let mut found = vec![Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into()); partitions.len()];
        for ((places, _), answer) in by_leader.values().zip(join_all(asking).await) {
            let answers = answer.unwrap_or_else(|error| vec![Err(error); places.len()]);
            places.iter().zip(answers).for_each(|(&place, answer)| found[place] = answer);
        }
        found
    }

    /// How many offsets lie between the start and the end of a topic's partitions, in all.
    pub async fn count_records(&self, caller: &Caller, name: &str) -> Result<u64, ApiError> {
        self.authorize_topic(caller, AclOperation::Describe, name)?;
        let count = self
            .cluster
            .replicas
            .image()
            .topic_behind(name)
            .ok_or_else(|| unknown_topic(name))?
            .partition_count();
        let partitions: Vec<_> = (0..count).map(|index| TopicPartition::new(name, index)).collect();
        let starts = self.find_offsets(&partitions, EARLIEST_TIME).await;
        let ends = self.find_offsets(&partitions, LATEST_TIME).await;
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

    pub(crate) async fn serve_offsets(
        self: Arc<Self>,
        FindOffsets(partitions, time): FindOffsets,
    ) -> Result<<FindOffsets as Rpc>::Reply, ApiError> {
        let (snapshot, mut found) = (self.cluster.replicas.snapshot(), Vec::new());
        for id in partitions {
            let finding = async {
                Self::find_offset(
                    snapshot.partition(id)?,
                    time,
                    Isolation::ReadUncommitted,
                    LeaderEpoch::NONE,
                )
                .await
            };
            found.push(finding.await.map(|found| found.map(|found| found.offset)));
        }
        Ok(found)
    }
}
