//! Produce: each batch is checked, walked once, put before its plugins and appended.

mod batch;
mod leader_hints;
mod pending;
mod producer_locks;
mod refusal_log;
mod rules;
mod seal;

use std::sync::Arc;

pub(crate) use leader_hints::LeaderHints;
pub use pending::PendingProduce;
pub(crate) use producer_locks::ProducerLocks;
use tidegate_cluster::{Acks, HostedTopic, Snapshot, TopicKey};
use tidegate_metadata::{AclOperation, is_internal_topic};
use tidegate_protocol::messages::produce::{
    PartitionProduceResponse, TopicProduceData, TopicProduceResponse,
};
use tidegate_protocol::messages::{ProduceRequest, ProduceResponse};
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp, millis};
use tokio::time::Instant;

use crate::admin::writable_topic;
use crate::quotas::Quota;
use crate::{Caller, Node};

/// The longest that a reply waits for replicas, whatever the request allows.
const MAX_WAIT_MS: i32 = 300_000;
const FIRST_VERSION_WITH_LEADER_HINTS: i16 = 10;
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// Libraries that report -1 for every record when a batch's offset is -1. Java's `hasOffset`, which
/// MirrorMaker goes by, takes any other number for a real offset.
const KNOW_UNKNOWN_OFFSET: [&str; 3] = ["apache-kafka-java", "kafka-python", "kgo"];

/// What the batches of one request share.
struct Produce<'a> {
    caller: &'a Caller,
    snapshot: &'a Snapshot,
    version: i16,
    transactional_id: Option<&'a str>,
    acks: Acks,
    now: Timestamp,
    deadline: Instant,
}

impl Node {
    /// Appends the batches. The reply may still have to wait for disks and replicas.
    pub async fn produce(
        &self,
        caller: &Caller,
        version: i16,
        request: ProduceRequest,
    ) -> PendingProduce {
        let snapshot = self.cluster.replicas.snapshot();
        let produce = Produce {
            caller,
            snapshot: &snapshot,
            version,
            transactional_id: request.transactional_id.as_deref(),
            acks: if request.acks == -1 { Acks::All } else { Acks::Leader },
            now: Timestamp::now(),
            deadline: Instant::now() + millis(request.timeout_ms.min(MAX_WAIT_MS)),
        };
        let responses = Vec::with_capacity(request.topic_data.len());
        let mut pending = PendingProduce::new(
            ProduceResponse { responses, ..Default::default() },
            produce.deadline,
            (version >= FIRST_VERSION_WITH_LEADER_HINTS).then(|| LeaderHints::new(self, caller)),
        );
        let quota = self.produce_quota(&snapshot.image, caller);
        // With acks=0 a refusal would lose the records, so the connection has waited instead.
        let is_overdrawn = request.acks != 0 && quota.as_ref().is_some_and(Quota::is_overdrawn);
        let mut bytes = 0;
        for data in request.topic_data {
            let topic = self.writable(&produce, &data).and_then(|topic| match request.acks {
                // A retriable code that even old clients know.
                -1..=1 if is_overdrawn => Err(ErrorCode::REQUEST_TIMED_OUT
                    .because("the client is too far over its producer_byte_rate")),
                -1..=1 => Ok(topic),
                _ => Err(ErrorCode::INVALID_REQUIRED_ACKS.into()),
            });
            let TopicProduceData { name, topic_id, partition_data } = data;
            let partition_responses = Vec::with_capacity(partition_data.len());
            pending.open_topic(TopicProduceResponse { name, topic_id, partition_responses });
            for partition in partition_data {
                let (index, records) = (partition.index, partition.records.into_bytes());
                bytes += records.len();
                let outcome = match &topic {
                    Ok(topic) => self.produce_batch(&produce, topic, index, &records).await,
                    Err(error) => Err(error.clone().into()),
                };
                match outcome {
                    Ok(mut written) => {
                        if !written.appended.base_offset.is_set() {
                            written.appended.base_offset = unknown_offset(caller, &records);
                        }
                        pending.add_written(index, written)
                    }
                    Err(refusal) => {
                        let named = pending.current_topic();
                        let name =
                            snapshot.image.names.get(&named.topic_id).map_or(&*named.name, |it| it);
                        refusal_log::log_refusal(caller, name, index, &refusal);
                        let key = if version >= FIRST_VERSION_WITH_IDS {
                            TopicKey::Id(named.topic_id)
                        } else {
                            TopicKey::Name(named.name[..named.name.floor_char_boundary(256)].into())
                        };
                        // A caller without rights must not be able to block another's producer.
                        let may_write = refusal.error.code != ErrorCode::TOPIC_AUTHORIZATION_FAILED;
                        if let Some(header) =
                            BatchHeader::parse(&records).ok().filter(|_| may_write)
                        {
                            self.cluster.replicas.note_refusal(key, index, &header);
                        }
                        pending.add_refused(PartitionProduceResponse {
                            index,
                            ..pending::refused(refusal)
                        });
                    }
                }
            }
        }
        pending.name_leaders();
        self.metrics.produced_bytes.add(bytes);
        if let Some(quota) = quota {
            pending.throttle(quota.throttle_ms(if is_overdrawn { 0 } else { bytes }));
        }
        pending
    }

    fn writable<'a>(
        &self,
        produce: &Produce<'a>,
        data: &TopicProduceData,
    ) -> Result<&'a Arc<HostedTopic>, ApiError> {
        let image = &produce.snapshot.image;
        let name = match produce.version {
            FIRST_VERSION_WITH_IDS.. => {
                image.names.get(&data.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?
            }
            _ => data.name.as_str(),
        };
        self.authorize_topic(produce.caller, AclOperation::Write, name)?;
        if is_internal_topic(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION
                .because(format!("Cannot append to internal topic {name}")));
        }
        produce
            .snapshot
            .topic(name)
            .ok_or_else(|| writable_topic(image, name, None).err().unwrap_or_default())
    }
}

/// The offset in the reply for a routed batch, whose records went to other partitions. Most clients
/// count up from it, so it is low enough for every record's to be negative.
fn unknown_offset(caller: &Caller, batch: &[u8]) -> Offset {
    if KNOW_UNKNOWN_OFFSET.contains(&&*caller.software_name) {
        return Offset::NONE;
    }
    BatchHeader::parse(batch)
        .map_or(Offset::NONE, |header| Offset(-i64::from(header.record_count.max(1))))
}
