//! Finds the offset for a time, in a local replica or through the leader. It checks no ACL.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, Partition, ReadSpec, ReplicaManager};
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::{BatchHeader, TimestampType};
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp, TopicPartition,
};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::{FirstBatch, TimeQuery, TimedOffset};

/// The times that ask for a log's end and for its start.
pub(crate) const LATEST_TIME: Timestamp = Timestamp(LATEST);
pub(crate) const EARLIEST_TIME: Timestamp = Timestamp(EARLIEST);

/// A lookup by time may wait for several calls to remote storage.
pub(super) const CONCURRENT_LOOKUPS: usize = 32;
const ASK_TIMEOUT: Duration = Duration::from_secs(3);
const LATEST: i64 = -1;
const EARLIEST: i64 = -2;
const MAX_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

/// Asks a leader for an offset in each of its partitions.
#[derive(Serialize, Deserialize)]
struct FindOffsets(Vec<PartitionId>, Timestamp);

impl Rpc for FindOffsets {
    const METHOD: &'static str = "offsets.find.v1";
    type Reply = Vec<Result<Option<Offset>, ApiError>>;
}

/// Asks a leader when the batch at an offset was written.
#[derive(Serialize, Deserialize)]
struct FindTime(PartitionId, Offset);

impl Rpc for FindTime {
    const METHOD: &'static str = "offsets.time.v1";
    type Reply = Option<Timestamp>;
}

pub(crate) struct OffsetFinder {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
}

impl OffsetFinder {
    pub fn start(network: &Arc<Network>, replicas: &Arc<ReplicaManager>) -> Arc<Self> {
        let service = Arc::new(Self { network: network.clone(), replicas: replicas.clone() });
        network.router().serve(&service, Self::serve_offsets);
        network.router().serve(&service, Self::serve_time);
        service
    }

    /// The timestamp of the first batch that reaches `offset`, in a partition of a topic or a view.
    pub async fn time_at(&self, partition: &TopicPartition, offset: Offset) -> Option<Timestamp> {
        let image = self.replicas.image();
        let (topic, index) = (image.topic_behind(&partition.topic)?, partition.partition);
        let question = FindTime(PartitionId { topic: topic.id, index }, offset);
        self.network.call(topic.partition(index)?.leader, &question, ASK_TIMEOUT).await.ok()?
    }

    async fn serve_time(
        self: Arc<Self>,
        FindTime(id, offset): FindTime,
    ) -> Result<Option<Timestamp>, ApiError> {
        let partition = self.replicas.snapshot().partition(id)?.clone();
        let spec = ReadSpec {
            offset: offset.max(partition.bounds(LeaderEpoch::NONE)?.log_start),
            max_bytes: 1,
            first_batch: FirstBatch::AnySize,
            isolation: Isolation::ReadUncommitted,
            leader_epoch: LeaderEpoch::NONE,
        };
        let Some(located) = partition.read(spec, None)?.job.run().await? else { return Ok(None) };
        let header = BatchHeader::parse(&located.range.slice(0, BatchHeader::SIZE).read().await?)?;
        let is_own = header.timestamp_type() == TimestampType::CreateTime
            && header.delete_horizon().is_none();
        Ok(Some(if is_own { header.base_timestamp } else { header.max_timestamp }))
    }

    /// Asks the leader of each partition, which may be of a topic or of a view.
    pub async fn find(
        &self,
        partitions: &[TopicPartition],
        time: Timestamp,
    ) -> Vec<Result<Option<Offset>, ApiError>> {
        let image = self.replicas.image();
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
        let asking = by_leader
            .iter()
            .map(|(&leader, (_, question))| self.network.call(leader, question, ASK_TIMEOUT));
        let mut found = vec![Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into()); partitions.len()];
        for ((places, _), answer) in by_leader.values().zip(join_all(asking).await) {
            let answers = answer.unwrap_or_else(|error| vec![Err(error); places.len()]);
            places.iter().zip(answers).for_each(|(&place, answer)| found[place] = answer);
        }
        found
    }

    async fn serve_offsets(
        self: Arc<Self>,
        FindOffsets(partitions, time): FindOffsets,
    ) -> Result<<FindOffsets as Rpc>::Reply, ApiError> {
        let snapshot = &self.replicas.snapshot();
        let finding = stream::iter(partitions).map(|id| async move {
            let (partition, isolation) = (snapshot.partition(id)?, Isolation::ReadUncommitted);
            let found = find_offset(partition, time, isolation, LeaderEpoch::NONE).await?;
            Ok(found.map(|found| found.offset))
        });
        Ok(finding.buffered(CONCURRENT_LOOKUPS).collect().await)
    }
}

/// Finds an offset in a local replica. `time` is a timestamp, or one of ListOffsets' negative
/// codes.
pub(crate) async fn find_offset(
    partition: &Partition,
    time: Timestamp,
    isolation: Isolation,
    leader_epoch: LeaderEpoch,
) -> Result<Option<TimedOffset>, ApiError> {
    let at = |offset, leader_epoch| {
        Ok(Some(TimedOffset { offset, timestamp: Timestamp::NONE, leader_epoch }))
    };
    let query = match time.0 {
        EARLIEST_LOCAL | LATEST_TIERED | EARLIEST_PENDING_UPLOAD => {
            partition.bounds(leader_epoch)?;
            let offset = match (time.0, partition.tiers()) {
                (EARLIEST_LOCAL, (local_start, _)) => Some(local_start),
                (LATEST_TIERED, (_, remote)) => remote.map(|it| it.end + -1),
                (_, (_, remote)) => remote.map(|it| it.end),
            };
            return offset.map_or(Ok(None), |offset| at(offset, partition.epoch_at(offset)));
        }
        EARLIEST => {
            let start = partition.bounds(leader_epoch)?.log_start;
            return at(start, partition.epoch_at(start));
        }
        LATEST => {
            let bounds = partition.settled_bounds(leader_epoch)?;
            return at(bounds.end(isolation), bounds.leader_epoch);
        }
        MAX_TIMESTAMP => TimeQuery::Max,
        0.. => TimeQuery::AtOrAfter(time),

        _ => return partition.bounds(leader_epoch).map(|_| None),
    };
    let end = partition.settled_bounds(leader_epoch)?.end(isolation);
    partition.lookup(query, end).await
}
