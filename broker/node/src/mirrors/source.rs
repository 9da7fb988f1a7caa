//! The calls to a mirror's source. They need only a client's rights. An error is text for an operator.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tidegate_client::{Brokers, ClientConfig, broker_address};
use tidegate_cluster::Isolation;
use tidegate_metadata::controller::copied_producer_id;
use tidegate_metadata::{Configs, Image, Mirror};
use tidegate_protocol::messages::fetch::{FetchPartition, FetchTopic, PartitionData};
use tidegate_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsTopic};
use tidegate_protocol::messages::metadata::{MetadataRequestTopic, MetadataResponseTopic};
use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchResponse, OffsetFetchResponseGroup,
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use tidegate_protocol::messages::{FetchRequest, ListOffsetsRequest, MetadataRequest};
use tidegate_protocol::records::{
    Attributes, BatchError, BatchHeader, Batches, OutboxPosition, with_crc,
};
use tidegate_protocol::{
    ErrorCode, LeaderEpoch, Offset, Request, Timestamp, TopicId, TopicPartition,
};

const CALL_LIMIT: Duration = Duration::from_secs(15);
const LAST_FETCH_BY_NAME: i16 = 12;
const FIRST_FETCH_BY_ID: i16 = 13;
const FIRST_OFFSET_FETCH_FOR_MANY: i16 = 8;
const GROUPS_PER_CALL: usize = 200;

pub(super) struct Source {
    brokers: Brokers,
    /// Empty until the mirror is created.
    cluster_id: String,
}

#[derive(Default)]
pub(super) struct Layout {
    pub cluster_id: String,
    pub brokers: Vec<String>,
    pub topics: BTreeMap<String, Result<SourceTopic, ErrorCode>>,
}

pub(super) struct SourceTopic {
    pub id: TopicId,
    pub replication_factor: i32,
    /// For each partition: its leader's address, if it has a leader, and the leader epoch.
    pub leaders: Vec<(Option<String>, LeaderEpoch)>,
}

impl Layout {
    pub fn topic(&self, name: &str) -> Result<&SourceTopic, ErrorCode> {
        let found = self.topics.get(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        found.as_ref().map_err(|code| *code)
    }

    pub fn leader_of(&self, at: &TopicPartition) -> Option<(&str, LeaderEpoch)> {
        let (leader, epoch) = self.topic(&at.topic).ok()?.leaders.get(at.partition as usize)?;
        Some((leader.as_deref()?, *epoch))
    }
}

impl SourceTopic {
    /// Whether it has been deleted and created again since it had the id `known`.
    pub fn is_other_than(&self, known: TopicId) -> bool {
        known.is_set() && self.id.is_set() && known != self.id
    }
}

/// One partition of a fetch.
pub(super) struct Wanted<'a> {
    pub at: &'a TopicPartition,
    pub topic_id: TopicId,
    pub request: FetchPartition,
}

impl Source {
    pub fn of(mirror: &Mirror) -> Result<Self, String> {
        let client_id = format!("tidegate-mirror-{}", mirror.name);
        let mut properties = Configs::from([("client.id".into(), client_id)]);
        properties.extend(mirror.client_properties.0.clone());
        let config =
            ClientConfig { timeout: CALL_LIMIT, ..ClientConfig::from_properties(&properties)? };
        let brokers = Brokers::new(&mirror.settings.source, config);
        Ok(Self { brokers, cluster_id: mirror.source_cluster_id.clone() })
    }

    pub async fn call<R: Request>(
        &mut self,
        broker: &str,
        request: &R,
        max_version: i16,
    ) -> Result<R::Response, String> {
        self.brokers
            .call_up_to(broker, request, max_version)
            .await
            .map_err(|error| error.to_string())
    }

    pub async fn call_any<R: Request>(&mut self, request: &R) -> Result<R::Response, String> {
        self.brokers.call_any(request).await.map_err(|error| error.to_string())
    }

    /// With `None`, it has every topic that is not internal and that the mirror may describe.
    pub async fn layout(&mut self, names: Option<Vec<String>>) -> Result<Layout, String> {
        let asked = |name| MetadataRequestTopic { name: Some(name), ..Default::default() };
        let topics = names.map(|names| names.into_iter().map(asked).collect());
        let reply = self
            .call_any(&MetadataRequest {
                topics,
                allow_auto_topic_creation: false,
                ..Default::default()
            })
            .await?;
        let cluster_id = reply.cluster_id.unwrap_or_default();
        if reply.brokers.is_empty() {
            return Err("the source lists no brokers".into());
        }
        if !self.cluster_id.is_empty() && cluster_id != self.cluster_id {
            return Err(format!(
                "another cluster, {cluster_id:?}, answers at the source's address"
            ));
        }
        let brokers: BTreeMap<_, _> = reply
            .brokers
            .iter()
            .map(|it| (it.node_id, broker_address(&it.host, it.port)))
            .collect();
        brokers.values().for_each(|address| self.brokers.learn(address.clone()));
        let describe = |mut topic: MetadataResponseTopic| {
            topic.partitions.sort_by_key(|it| it.partition_index);
            let replicas = topic.partitions.iter().map(|it| it.replica_nodes.len() as i32).min();
            let leaders = topic
                .partitions
                .iter()
                .map(|it| (brokers.get(&it.leader_id).cloned(), it.leader_epoch));
            let found = match (topic.error_code, replicas) {
                (ErrorCode::NONE, Some(replication_factor)) => Ok(SourceTopic {
                    id: topic.topic_id,
                    replication_factor,
                    leaders: leaders.collect(),
                }),
                (ErrorCode::NONE, None) => Err(ErrorCode::LEADER_NOT_AVAILABLE),
                (code, _) => Err(code),
            };
            (topic.name.unwrap_or_default(), found)
        };
        let topics = reply.topics.into_iter().filter(|it| !it.is_internal).map(describe).collect();
        Ok(Layout { cluster_id, brokers: brokers.into_values().collect(), topics })
    }

    /// Asks one leader for the offsets at `time`. A partition that fails is left out.
    pub async fn offsets_at(
        &mut self,
        leader: &str,
        partitions: &[(&TopicPartition, LeaderEpoch)],
        time: Timestamp,
        isolation: Isolation,
    ) -> Result<BTreeMap<TopicPartition, Offset>, String> {
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for &(at, current_leader_epoch) in partitions {
            let asked = ListOffsetsPartition {
                partition_index: at.partition,
                current_leader_epoch,
                timestamp: time,
                ..Default::default()
            };
            by_topic.entry(at.topic.to_string()).or_default().push(asked);
        }
        let topics = by_topic
            .into_iter()
            .map(|(name, partitions)| ListOffsetsTopic { name, partitions })
            .collect();
        let isolation_level = i8::from(isolation == Isolation::ReadCommitted);
        let reply = self
            .call(
                leader,
                &ListOffsetsRequest { isolation_level, topics, ..Default::default() },
                i16::MAX,
            )
            .await?;
        let found = reply.topics.iter().flat_map(|topic| {
            let answered =
                topic.partitions.iter().filter(|it| it.error_code.is_ok() && it.offset.is_set());
            answered.map(|it| (TopicPartition::new(&*topic.name, it.partition_index), it.offset))
        });
        Ok(found.collect())
    }

    /// [`Self::offsets_at`] for all of these topics' partitions, from whichever leaders answer.
    pub async fn offsets(
        &mut self,
        layout: &Layout,
        topics: impl Iterator<Item = &str>,
        time: Timestamp,
        isolation: Isolation,
    ) -> BTreeMap<TopicPartition, Offset> {
        let count = |name| layout.topic(name).map_or(0, |it| it.leaders.len() as i32);
        let all: Vec<_> = topics
            .flat_map(|name| (0..count(name)).map(move |index| TopicPartition::new(name, index)))
            .collect();
        let (mut by_leader, mut found) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for (at, (leader, epoch)) in all.iter().filter_map(|at| Some((at, layout.leader_of(at)?))) {
            by_leader.entry(leader).or_default().push((at, epoch));
        }
        for (leader, partitions) in by_leader {
            found.extend(
                self.offsets_at(leader, &partitions, time, isolation).await.unwrap_or_default(),
            );
        }
        found
    }

    /// All the stable offsets of these groups, from their coordinator.
    pub async fn group_offsets(
        &mut self,
        coordinator: &str,
        mut names: &[&str],
    ) -> Result<BTreeMap<String, OffsetFetchResponseGroup>, String> {
        let mut found = BTreeMap::new();
        while let Some(&first) = names.first() {
            let groups = names.iter().take(GROUPS_PER_CALL).map(|&name| OffsetFetchRequestGroup {
                group_id: name.into(),
                topics: None,
                ..Default::default()
            });
            // A source before Kafka 3.0 is asked only for the first.
            let request = OffsetFetchRequest {
                group_id: first.into(),
                topics: None,
                groups: groups.collect(),
                require_stable: true,
            };
            let reply = self.call(coordinator, &request, FIRST_OFFSET_FETCH_FOR_MANY).await?;
            let (count, groups) = match reply.groups.is_empty() {
                true => (1, vec![sole_group(first, reply)]),
                false => (request.groups.len(), reply.groups),
            };
            found.extend(groups.into_iter().map(|it| (it.group_id.clone(), it)));
            names = &names[count..];
        }
        Ok(found)
    }

    /// Reads uncommitted records too. Each answer comes with its partition's place in `wanted`.
    pub async fn fetch(
        &mut self,
        leader: &str,
        wanted: &[Wanted<'_>],
        max_bytes: i32,
        max_wait_ms: i32,
    ) -> Result<Vec<(usize, PartitionData)>, String> {
        // The order is kept, because the source fills the reply from the front.
        let topics =
            wanted.chunk_by(|one, next| one.at.topic == next.at.topic).map(|run| FetchTopic {
                topic: run[0].at.topic.to_string(),
                topic_id: run[0].topic_id,
                partitions: run.iter().map(|it| it.request.clone()).collect(),
            });
        let request = FetchRequest {
            max_wait_ms,
            min_bytes: 1,
            max_bytes,
            topics: topics.collect(),
            ..Default::default()
        };
        let has_ids = wanted.iter().all(|it| it.topic_id.is_set());
        let reply = self
            .call(leader, &request, if has_ids { FIRST_FETCH_BY_ID } else { LAST_FETCH_BY_NAME })
            .await?;
        self.brokers.throttle(leader, reply.throttle_time_ms);
        if !reply.error_code.is_ok() {
            return Err(format!("the source answers {}", reply.error_code));
        }
        let names: BTreeMap<_, _> = wanted.iter().map(|it| (it.topic_id, &*it.at.topic)).collect();
        let places: BTreeMap<_, _> = wanted
            .iter()
            .enumerate()
            .map(|(place, it)| ((&*it.at.topic, it.at.partition), place))
            .collect();
        let mut answers = Vec::with_capacity(wanted.len());
        for topic in reply.responses {
            let name = names
                .get(&topic.topic_id)
                .copied()
                .filter(|_| topic.topic.is_empty())
                .unwrap_or(&topic.topic);
            let placed = topic
                .partitions
                .into_iter()
                .filter_map(|it| Some((*places.get(&(name, it.partition_index))?, it)));
            answers.extend(placed);
        }
        Ok(answers)
    }
}

fn sole_group(name: &str, reply: OffsetFetchResponse) -> OffsetFetchResponseGroup {
    let topics = reply.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.into_iter().map(|it| OffsetFetchResponsePartitions {
            partition_index: it.partition_index,
            committed_offset: it.committed_offset,
            committed_leader_epoch: it.committed_leader_epoch,
            metadata: it.metadata,
            error_code: it.error_code,
        });
        let (name, partitions) = (topic.name, partitions.collect());
        OffsetFetchResponseTopics { name, partitions, ..Default::default() }
    });
    let (group_id, error_code) = (name.into(), reply.error_code);
    OffsetFetchResponseGroup { group_id, topics: topics.collect(), error_code }
}

/// The whole batches of a fetch, with their CRCs checked and their headers as they are stored here.
pub(super) fn batches_of<'a>(
    image: &Image,
    records: &'a Bytes,
) -> Result<Vec<(BatchHeader, &'a [u8])>, BatchError> {
    let mut batches = Vec::<(BatchHeader, _)>::new();
    for batch in Batches::new(records) {
        // Sums of offsets must not overflow, and a gap is bounded only among rising ones.
        let least = batches.last().map_or(Offset::ZERO, |(header, _)| header.next_offset());
        let is_in_order = |it: &BatchHeader| {
            (least..OutboxPosition::MAX_OFFSET).contains(&it.base_offset)
                && it.last_offset_delta >= 0
        };
        let batch = batch.and_then(|it| {
            if is_in_order(&it.header) { Ok(it) } else { Err(BatchError::BadOffsets) }
        });
        match batch.and_then(|batch| batch.verify_crc().map(|()| batch)) {
            Ok(batch) => {
                batches.push((stored_header(image, batch.header, batch.payload()), batch.payload()))
            }
            // Kafka cuts the last batch at the fetch's limit.
            Err(BatchError::Truncated { .. }) => break,
            Err(error) if batches.is_empty() => return Err(error),
            Err(_) => break,
        }
    }
    Ok(batches)
}

/// Takes out what would be mistaken here for this cluster's own: a producer id that it has given
/// out, and the notes that another Tidegate's outboxes leave in a header.
fn stored_header(image: &Image, sent: BatchHeader, payload: &[u8]) -> BatchHeader {
    let BatchHeader { producer_id, producer_epoch, base_sequence, .. } =
        if OutboxPosition::of(&sent).is_some() { BatchHeader::default() } else { sent };
    let producer_id = copied_producer_id(image, producer_id);
    let attributes = sent.attributes.without(Attributes::HAS_LINKED_ENTRY);
    let stored = BatchHeader { attributes, producer_id, producer_epoch, base_sequence, ..sent };
    if stored == sent { sent } else { with_crc(stored, payload) }
}
