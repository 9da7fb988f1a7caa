//! The calls that listing and replaying make to the leaders of partitions. They check no ACL.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, ReadSpec, ReplicaManager};
use tidegate_coordinator::share::Place;
use tidegate_metadata::{Origin, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::{Chunk, FirstBatch};
use tokio::time::Instant;

use crate::caller::Caller;
use crate::coordinators::{GetLastReplayed, call_coordinator};
use crate::dead_letters::{CALL_TIMEOUT, LastReplayed, call_leader};
use crate::produce::{ProduceHandler, Replay};

const READ_BYTES: usize = 1 << 20;
/// The client id that rules see in a replay.
const CLIENT_ID: &str = "tidegate-replay";

/// Reads a dead-letter topic's committed batches. The reply's body has them, if there are any.
#[derive(Serialize, Deserialize)]
pub(super) struct Read(pub PartitionId, pub Offset);

impl Rpc for Read {
    const METHOD: &'static str = "dead-letters.read.v1";
    /// The offset after the batches, and the high watermark.
    type Reply = (Offset, Offset);
}

/// Writes the batch in the body through the topic's rules.
#[derive(Serialize, Deserialize)]
pub(super) struct Write {
    pub partition: PartitionId,
    pub dead_letter_topic: String,
    /// The source id of the dead letters, and the place of the first.
    pub from: (i32, Place),
    pub principal: String,
    pub filters: String,
}

impl Rpc for Write {
    const METHOD: &'static str = "dead-letters.replay.v1";
    /// How many records were diverted again.
    type Reply = usize;
}

pub(super) struct Leaders {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    produce: Arc<ProduceHandler>,
    /// Held from the check of what has been replayed until the write.
    writing: tokio::sync::Mutex<()>,
}

impl Leaders {
    pub fn start(
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        produce: &Arc<ProduceHandler>,
    ) -> Arc<Self> {
        let leaders = Arc::new(Self {
            network: network.clone(),
            replicas: replicas.clone(),
            produce: produce.clone(),
            writing: Default::default(),
        });
        network.router().serve_with_body(&leaders, |leaders, read, _| leaders.serve_read(read));
        network.router().serve(&leaders, Self::serve_last_replayed);
        network.router().serve_with_body(&leaders, Self::serve_write);
        leaders
    }

    /// Makes a call to the leader of `partition`, and returns its reply with its body.
    pub async fn call<R: Rpc>(
        &self,
        partition: PartitionId,
        request: &R,
        body: Option<Bytes>,
    ) -> Result<(R::Reply, Bytes), ApiError> {
        let (reply, body) =
            call_leader(&self.replicas, &self.network, partition, request, body).await?;
        Ok((reply, first_chunk(body).await?))
    }

    /// `None` if the share group no longer reads the partition.
    pub async fn last_redelivered(&self, call: GetLastReplayed) -> Result<Option<Place>, ApiError> {
        call_coordinator(&self.replicas, &self.network, &call.0.group_id, &call).await
    }

    async fn serve_read(
        self: Arc<Self>,
        Read(id, offset): Read,
    ) -> Result<((Offset, Offset), Vec<Chunk>), ApiError> {
        let partition = self.replicas.snapshot().partition(id)?.clone();
        let bounds = partition.settled_bounds(LeaderEpoch::NONE)?;
        let spec = ReadSpec {
            offset: offset.max(bounds.log_start),
            max_bytes: READ_BYTES,
            first_batch: FirstBatch::AnySize,
            isolation: Isolation::ReadUncommitted,
            leader_epoch: LeaderEpoch::NONE,
        };
        let read = partition.read(spec, None)?;
        let end = read.bounds.high_watermark;
        Ok(match read.job.run().await? {
            Some(located) => ((located.next_offset, end), vec![Chunk::File(located.range)]),
            None => ((end, end), Vec::new()),
        })
    }

    async fn serve_last_replayed(
        self: Arc<Self>,
        LastReplayed(id, source): LastReplayed,
    ) -> Result<Place, ApiError> {
        let partition = self.replicas.snapshot().partition(id)?.clone();
        partition.last_committed_from(source, Instant::now() + CALL_TIMEOUT / 2).await
    }

    async fn serve_write(
        self: Arc<Self>,
        write: Write,
        body: Vec<Chunk>,
    ) -> Result<(usize, Vec<Chunk>), ApiError> {
        let (snapshot, batch) = (self.replicas.snapshot(), first_chunk(body).await?);
        let topic =
            snapshot.topic_by_id(write.partition.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        let (_only_one, (source, first)) = (self.writing.lock().await, write.from);
        if self.clone().serve_last_replayed(LastReplayed(write.partition, source)).await? >= first {
            return Err(ErrorCode::DUPLICATE_SEQUENCE_NUMBER.because("another replay is running"));
        }
        let first_producer = Caller {
            principal: write.principal.into(),
            client_id: CLIENT_ID.into(),
            ..Caller::anonymous("".into(), Origin::Internal)
        };
        let replay = Replay { topic: &write.dead_letter_topic, filters: &write.filters };
        let replaying =
            self.produce.replay(&first_producer, replay, (topic, write.partition.index), &batch);
        Ok((replaying.await?, Vec::new()))
    }
}

async fn first_chunk(body: Vec<Chunk>) -> Result<Bytes, ApiError> {
    match body.into_iter().next() {
        Some(chunk) => chunk.into_bytes().await,
        None => Ok(Bytes::new()),
    }
}
