//! Carries a fetch or a write to a partition's leader, which handles it as the caller's own.

use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use serde::{Deserialize, Serialize};
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::Origin;
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic};
use tidegate_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, TopicProduceData,
};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{ApiError, ErrorCode, Offset, ProducerId, TopicPartition};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::Chunk;

use crate::caller::Caller;
use crate::fetch::FetchHandler;
use crate::lookup::unknown_topic;
use crate::produce::ProduceHandler;

const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const COMMIT_TIMEOUT_MS: i32 = 10_000;
/// A fetch that does not wait gets nothing from remote storage.
const REMOTE_WAIT_MS: i32 = 10_000;
/// The last versions that take a topic by its name.
const FETCH_VERSION: i16 = 12;
const PRODUCE_VERSION: i16 = 12;
const READ_COMMITTED: i8 = 1;

/// What ACLs, quotas and rules know of a caller.
#[derive(Serialize, Deserialize)]
struct OnBehalfOf {
    principal: Arc<str>,
    host: Arc<str>,
    client_id: Arc<str>,
    claims: Option<Arc<str>>,
}

impl From<&Caller> for OnBehalfOf {
    fn from(caller: &Caller) -> Self {
        let Caller { principal, host, client_id, .. } = caller.clone();
        Self { principal, host, client_id, claims: caller.claims().cloned() }
    }
}

impl From<OnBehalfOf> for Caller {
    fn from(OnBehalfOf { principal, host, client_id, claims }: OnBehalfOf) -> Self {
        Self { principal, client_id, ..Self::anonymous(host, Origin::Grpc) }.with_claims(claims)
    }
}

/// The reply's body has the batches.
#[derive(Serialize, Deserialize)]
struct Read {
    caller: OnBehalfOf,
    partition: TopicPartition,
    offset: Offset,
    max_bytes: i32,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ReadReply {
    pub log_start: Offset,
    pub last_stable: Offset,
    /// Each aborted transaction's producer and first offset.
    pub aborted: Vec<(ProducerId, Offset)>,
    pub throttle_ms: i32,
}

impl Rpc for Read {
    const METHOD: &'static str = "records.read.v1";
    type Reply = ReadReply;
}

/// Writes the batch in the body.
#[derive(Serialize, Deserialize)]
struct Write(OnBehalfOf, TopicPartition);

impl Rpc for Write {
    const METHOD: &'static str = "records.write.v1";
    type Reply = Offset;
}

pub(crate) struct RecordLeaders {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    fetch: Arc<FetchHandler>,
    produce: Arc<ProduceHandler>,
}

impl RecordLeaders {
    pub fn start(
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        fetch: &Arc<FetchHandler>,
        produce: &Arc<ProduceHandler>,
    ) -> Arc<Self> {
        let leaders = Arc::new(Self {
            network: network.clone(),
            replicas: replicas.clone(),
            fetch: fetch.clone(),
            produce: produce.clone(),
        });
        network.router().serve_with_body(&leaders, |leaders, read, _| leaders.serve_read(read));
        network.router().serve_with_body(&leaders, Self::serve_write);
        leaders
    }

    pub(super) async fn read(
        &self,
        caller: &Caller,
        partition: &TopicPartition,
        offset: Offset,
        max_bytes: i32,
    ) -> Result<(ReadReply, Bytes), ApiError> {
        let read = Read { caller: caller.into(), partition: partition.clone(), offset, max_bytes };
        let (reply, body) = self.call(partition, &read, Vec::new()).await?;
        Ok((reply, joined(body).await?))
    }

    pub(super) async fn write(
        &self,
        caller: &Caller,
        partition: &TopicPartition,
        batch: Bytes,
    ) -> Result<Offset, ApiError> {
        let write = Write(caller.into(), partition.clone());
        Ok(self.call(partition, &write, vec![Chunk::Memory(batch)]).await?.0)
    }

    async fn call<R: Rpc>(
        &self,
        TopicPartition { topic, partition }: &TopicPartition,
        request: &R,
        body: Vec<Chunk>,
    ) -> Result<(R::Reply, Vec<Chunk>), ApiError> {
        let image = self.replicas.image();
        let state = image.topic_behind(topic).and_then(|it| it.partition(*partition));
        let leader = state.ok_or_else(|| unknown_topic(topic))?.leader;
        if !leader.is_set() {
            return Err(ErrorCode::LEADER_NOT_AVAILABLE.because("the partition has no leader"));
        }
        let calling = self.network.call_with_body(leader, request, body, CALL_TIMEOUT);
        self.replicas.unless_fenced(leader, calling).await
    }

    async fn serve_read(self: Arc<Self>, read: Read) -> Result<(ReadReply, Vec<Chunk>), ApiError> {
        let partitions = vec![FetchPartition {
            partition: read.partition.partition,
            fetch_offset: read.offset,
            partition_max_bytes: read.max_bytes,
            ..Default::default()
        }];
        let topic = read.partition.topic.to_string();
        let image = self.replicas.image();
        let state =
            image.topic_behind(&topic).and_then(|it| it.partition(read.partition.partition));
        let is_uploaded =
            state.and_then(|it| it.remote.as_ref()).is_some_and(|it| read.offset < it.end);
        let request = FetchRequest {
            max_wait_ms: if is_uploaded { REMOTE_WAIT_MS } else { 0 },
            min_bytes: is_uploaded.into(),
            isolation_level: READ_COMMITTED,
            topics: vec![FetchTopic { topic, partitions, ..Default::default() }],
            wants_skip_markers: true,
            ..Default::default()
        };
        let caller = read.caller.into();
        let fetched = self.fetch.handle(&caller, FETCH_VERSION, request, async {}).await;
        let mut partitions = fetched.response.responses.into_iter().flat_map(|it| it.partitions);
        let data = partitions.next().ok_or(fetched.response.error_code)?;
        if !data.error_code.is_ok() {
            return Err(ApiError { code: data.error_code, message: data.error_message });
        }
        let aborted = data.aborted_transactions.into_iter().flatten();
        let reply = ReadReply {
            log_start: data.log_start_offset,
            last_stable: data.last_stable_offset,
            aborted: aborted.map(|it| (it.producer_id, it.first_offset)).collect(),
            throttle_ms: fetched.response.throttle_time_ms,
        };
        Ok((reply, fetched.records.into_iter().flatten().collect()))
    }

    async fn serve_write(
        self: Arc<Self>,
        Write(caller, TopicPartition { topic, partition }): Write,
        body: Vec<Chunk>,
    ) -> Result<(Offset, Vec<Chunk>), ApiError> {
        let records = RecordSet::Inline(joined(body).await?);
        let data = TopicProduceData {
            name: topic.to_string(),
            partition_data: vec![PartitionProduceData { index: partition, records }],
            ..Default::default()
        };
        let request = ProduceRequest {
            acks: -1,
            timeout_ms: COMMIT_TIMEOUT_MS,
            topic_data: vec![data],
            ..Default::default()
        };
        let pending = self.produce.handle(&caller.into(), PRODUCE_VERSION, request).await;
        let topics = pending.settle().await.responses.into_iter();
        let reply = topics.flat_map(|it| it.partition_responses).next();
        let reply = reply.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
        if reply.error_code.is_ok() {
            return Ok((reply.base_offset, Vec::new()));
        }
        let reason = reply.record_errors.into_iter().find_map(|it| it.batch_index_error_message);
        Err(ApiError { code: reply.error_code, message: reason.or(reply.error_message) })
    }
}

async fn joined(body: Vec<Chunk>) -> Result<Bytes, ApiError> {
    let mut all = BytesMut::new();
    for chunk in body {
        all.extend_from_slice(&chunk.into_bytes().await?);
    }
    Ok(all.freeze())
}
