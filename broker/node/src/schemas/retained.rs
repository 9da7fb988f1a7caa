//! Searches the stored records for one that names a schema. It checks no ACL.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, Partition, ReadSpec, ReplicaManager};
use tidegate_metadata::{Image, PartitionId, Revision, SchemaId, Topic};
use tidegate_protocol::records::{Batches, Record, Records};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, TopicPartition, Uuid};
use tidegate_rpc::{Network, Rpc};
use tidegate_schema::{Framed, KEY_SCHEMA_HEADER, SchemaKey, VALUE_SCHEMA_HEADER};
use tidegate_storage::{Chunk, FirstBatch};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use crate::compression::CompressionPool;

const SETTLE_LIMIT: Duration = Duration::from_secs(5);
const SEARCH_LIMIT: Duration = Duration::from_secs(30);
/// Lets a leader's own timeout arrive first, because it names the cause.
const REPLY_TIME: Duration = Duration::from_secs(2);
const READ_BYTES: usize = 1 << 20;

/// The schemas to search for, and the parts of a record that may have them.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Wanted {
    pub ids: BTreeSet<SchemaId>,
    pub guids: BTreeSet<Uuid>,
    pub in_keys: bool,
    pub in_values: bool,
}

/// Waits until the leader's rules know this revision, and its outboxes have been empty since. What
/// was accepted before is then in some main log.
#[derive(Serialize, Deserialize)]
struct Settle(Vec<PartitionId>, Revision);

impl Rpc for Settle {
    const METHOD: &'static str = "schemas.settle.v1";
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
struct Search(Vec<PartitionId>, Wanted);

impl Rpc for Search {
    const METHOD: &'static str = "schemas.search.v1";
    type Reply = Option<(PartitionId, Offset)>;
}

pub(crate) struct RetainedRecords {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    compression: Arc<CompressionPool>,
    /// A broker runs one search at a time.
    searching: Mutex<()>,
}

impl RetainedRecords {
    pub fn start(
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        compression: &Arc<CompressionPool>,
    ) -> Arc<Self> {
        let service = Arc::new(Self {
            network: network.clone(),
            replicas: replicas.clone(),
            compression: compression.clone(),
            searching: Mutex::default(),
        });
        network.router().serve(&service, Self::serve_settle);
        network.router().serve(&service, Self::serve_search);
        service
    }

    /// Where a record names a wanted schema. An error means that not all records could be read.
    pub(super) async fn find(
        &self,
        image: &Image,
        topics: &[&Arc<Topic>],
        wanted: &Wanted,
    ) -> Result<Option<(TopicPartition, Offset)>, ApiError> {
        let mut by_leader = BTreeMap::<NodeId, Vec<PartitionId>>::new();
        for topic in topics {
            for (id, state) in topic.indexed_partitions() {
                if !state.leader.is_set() {
                    let cause = format!("partition {}-{} has no leader", topic.name, id.index);
                    return Err(ErrorCode::LEADER_NOT_AVAILABLE.because(cause));
                }
                by_leader.entry(state.leader).or_default().push(id);
            }
        }
        let settle = |partitions| Settle(partitions, image.revision);
        self.ask(&by_leader, settle, SETTLE_LIMIT).await?;
        let search = |partitions| Search(partitions, wanted.clone());
        let found = self.ask(&by_leader, search, SEARCH_LIMIT).await?.into_iter().flatten().next();
        let named = |(id, offset): (PartitionId, Offset)| {
            let topic = image.topic_by_id(id.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
            Ok((TopicPartition { topic: (&*topic.name).into(), partition: id.index }, offset))
        };
        found.map(named).transpose()
    }

    async fn ask<R: Rpc>(
        &self,
        by_leader: &BTreeMap<NodeId, Vec<PartitionId>>,
        question: impl Fn(Vec<PartitionId>) -> R,
        limit: Duration,
    ) -> Result<Vec<R::Reply>, ApiError> {
        let questions: Vec<_> =
            by_leader.iter().map(|(leader, ids)| (*leader, question(ids.clone()))).collect();
        let calls = questions.iter().map(|(to, it)| self.network.call(*to, it, limit + REPLY_TIME));
        try_join_all(calls).await
    }

    async fn serve_settle(self: Arc<Self>, Settle(ids, revision): Settle) -> Result<(), ApiError> {
        let settling = async {
            self.replicas.await_revision(revision, SETTLE_LIMIT).await?;
            let snapshot = self.replicas.snapshot();
            // Later entries are not awaited, or a steady trickle of them would never let it end.
            let deliveries =
                ids.into_iter().map(|id| snapshot.partition(id)?.when_outbox_delivered());
            for delivery in deliveries.collect::<Result<Vec<_>, _>>()? {
                delivery.wait(Instant::now() + 2 * SETTLE_LIMIT).await?;
            }
            Ok(())
        };
        let cause = "dead letters or routed records are still on their way";
        timeout(SETTLE_LIMIT, settling)
            .await
            .map_err(|_| ErrorCode::REQUEST_TIMED_OUT.because(cause))?
    }

    async fn serve_search(
        self: Arc<Self>,
        Search(ids, wanted): Search,
    ) -> Result<Option<(PartitionId, Offset)>, ApiError> {
        let searching = async {
            let (_only_one, snapshot) = (self.searching.lock().await, self.replicas.snapshot());
            for id in ids {
                if let Some(offset) = self.search(snapshot.partition(id)?, &wanted).await? {
                    return Ok(Some((id, offset)));
                }
            }
            Ok(None)
        };
        timeout(SEARCH_LIMIT, searching).await.map_err(|_| {
            ErrorCode::REQUEST_TIMED_OUT
                .because(format!("reading them takes over {SEARCH_LIMIT:?}"))
        })?
    }

    /// Uncommitted and aborted records count, because some consumer may yet read them.
    async fn search(
        &self,
        partition: &Partition,
        wanted: &Wanted,
    ) -> Result<Option<Offset>, ApiError> {
        let (mut next, end) = (Offset::ZERO, partition.bounds(LeaderEpoch::NONE)?.log_end);
        while next < end {
            let spec = ReadSpec {
                offset: next.max(partition.bounds(LeaderEpoch::NONE)?.log_start),
                max_bytes: READ_BYTES,
                first_batch: FirstBatch::AnySize,
                isolation: Isolation::Log,
                leader_epoch: LeaderEpoch::NONE,
            };
            let Some(located) = partition.read(spec, None)?.job.run().await? else { break };
            let bytes = Chunk::File(located.range).into_bytes().await?;
            for batch in Batches::new(&bytes) {
                let batch = batch?;
                batch.verify_crc()?;
                if batch.header.is_control() {
                    continue;
                }
                let codec = batch.header.compression()?;
                let records = self.compression.decompress(codec, &bytes, batch.payload()).await?;
                // A batch may start before the log does.
                let found = (Records::new(&records).flatten().filter(|it| wanted.is_in(it)))
                    .map(|record| record.offset(&batch.header))
                    .find(|offset| *offset >= spec.offset);
                if found.is_some() {
                    return Ok(found);
                }
            }
            next = located.next_offset;
            tokio::task::yield_now().await;
        }
        Ok(None)
    }
}

impl Wanted {
    fn is_in(&self, record: &Record) -> bool {
        self.in_keys && self.is_named(record, KEY_SCHEMA_HEADER, record.key)
            || self.in_values && self.is_named(record, VALUE_SCHEMA_HEADER, record.value)
    }

    /// Deserializers differ on which header counts, and older ones read only the prefix.
    fn is_named(&self, record: &Record, header: &str, payload: Option<&[u8]>) -> bool {
        let Some(payload) = payload else { return false };
        let headers = record.headers().filter(|it| it.key == header.as_bytes());
        let mut named = (headers.map(|it| it.value).chain([None]))
            .filter_map(|header| Framed::parse(header, payload));
        named.any(|framed| match framed.schema {
            SchemaKey::Id(id) => self.ids.contains(&id),
            SchemaKey::Guid(guid) => self.guids.contains(&Uuid(u128::from_be_bytes(guid))),
        })
    }
}
