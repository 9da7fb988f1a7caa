//! Compares a partition with its source. The partition's leader does so in short steps, each of
//! which returns the state for the next.

mod comparison;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, Partition, ReadSpec, ReplicaManager};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{MirrorPhase, PartitionId};
use tidegate_protocol::messages::fetch::FetchPartition;
use tidegate_protocol::{
    ApiError, ErrorCode, LeaderEpoch, Offset, Timestamp, TopicId, TopicPartition,
};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::FirstBatch;
use tokio::time::{Instant, sleep};

use self::comparison::Comparison;
pub use self::comparison::{Difference, DifferenceKind, Verification};
use super::source::{Source, Wanted};
use crate::offsets::{EARLIEST_TIME, LATEST_TIME};

const STEP_TIME: Duration = Duration::from_secs(3);
const CALL_LIMIT: Duration = Duration::from_secs(60);
const READ_BYTES: usize = 2 << 20;
/// How long a running copy may stand still before the records that it lacks count as missing.
const COPY_PATIENCE: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(20);
const ATTEMPTS: usize = 10;
const RETRY_PAUSE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct Compare(PartitionId, Option<Comparison>);

impl Rpc for Compare {
    const METHOD: &'static str = "mirrors.compare.v1";
    type Reply = Comparison;
}

pub(crate) struct Verifier {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    decompressed_max_bytes: usize,
}

/// One partition at the source.
struct Original<'a> {
    source: Source,
    leader: &'a str,
    leader_epoch: LeaderEpoch,
    at: &'a TopicPartition,
    topic_id: TopicId,
}

fn unavailable(reason: impl Into<String>) -> ApiError {
    ErrorCode::BROKER_NOT_AVAILABLE.because(reason.into())
}

impl Verifier {
    pub fn start(
        config: &StaticConfig,
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
    ) -> Arc<Self> {
        let decompressed_max_bytes = config.broker.decompressed_max_bytes as usize;
        let verifier = Arc::new(Self {
            network: network.clone(),
            replicas: replicas.clone(),
            decompressed_max_bytes,
        });
        network.router().serve(&verifier, Self::step);
        verifier
    }

    pub(super) async fn verify(&self, id: PartitionId) -> Result<Verification, ApiError> {
        let (mut call, mut failures) = (Compare(id, None), 0);
        loop {
            let leader =
                self.replicas.image().partition(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.leader;
            match self.network.call(leader, &call, CALL_LIMIT).await {
                Ok(comparison) if comparison.is_done => return Ok(comparison.into_result()),
                Ok(comparison) => (call.1, failures) = (Some(comparison), 0),
                Err(error) if failures == ATTEMPTS => return Err(error),
                Err(_) => {
                    failures += 1;
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    async fn step(self: Arc<Self>, Compare(id, state): Compare) -> Result<Comparison, ApiError> {
        let snapshot = self.replicas.snapshot();
        let (image, partition) = (&snapshot.image, snapshot.partition(id)?);
        let mirrored = image.mirrored.get(&id.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        let (mirror, at) = (&image.mirrors[&mirrored.mirror], partition.name());
        let promoted_end = match &mirrored.phase {
            MirrorPhase::Promoted(ends) => {
                Some(ends.get(id.index as usize).map_or(Offset::ZERO, |it| it.copied_end))
            }
            _ => None,
        };
        let bounds = partition.settled_bounds(LeaderEpoch::NONE)?;
        let (start, end) = (bounds.log_start, promoted_end.unwrap_or(bounds.high_watermark));

        let mut source = Source::of(mirror).map_err(unavailable)?;
        let layout = source.layout(Some(vec![at.topic.to_string()])).await.map_err(unavailable)?;
        match layout.topic(&at.topic) {
            Ok(topic) if !topic.is_other_than(mirrored.source_id) => {}
            Ok(_) | Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION) => {
                return Ok(Comparison::without_source(at, start..end));
            }
            Err(code) => return Err(unavailable(format!("the source answers {code} for {at}"))),
        }
        let (leader, leader_epoch) = layout
            .leader_of(at)
            .ok_or_else(|| unavailable(format!("{at} has no leader at the source")))?;
        let mut original =
            Original { source, leader, leader_epoch, at, topic_id: mirrored.source_id };
        let (source_start, source_end) =
            (original.offset(EARLIEST_TIME).await?, original.offset(LATEST_TIME).await?);
        let is_compacted =
            snapshot.topic_by_id(id.topic).is_some_and(|it| it.config.cleanup_policy.compact);
        let mut comparison = state.unwrap_or_else(|| {
            Comparison::new(
                at,
                start..end,
                source_start..source_end,
                is_compacted,
                promoted_end.is_some(),
            )
        });
        comparison.skip_to(start.max(source_start));

        let is_copied = mirrored.phase.is_copied() && !mirror.settings.is_paused;
        let deadline = Instant::now() + STEP_TIME;
        while !comparison.is_done && Instant::now() < deadline {
            let Some(offset) = comparison.next_offset(source_end) else { break };
            let patience = if is_copied { COPY_PATIENCE } else { Duration::ZERO };
            let Some(here) = read_copy(partition, offset, promoted_end, patience).await? else {
                comparison.give_up();
                break;
            };
            let (there, image, limit_bytes) =
                (original.read(offset).await?, image.clone(), self.decompressed_max_bytes);
            let comparing = tokio::task::spawn_blocking(move || {
                comparison.compare(&image, here, there, limit_bytes)
            });
            comparison = comparing.await.map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)??;
        }
        Ok(comparison)
    }
}

/// Batches from `offset`, and the end of the copy. `None` if the copy does not get past `offset`.
async fn read_copy(
    partition: &Partition,
    offset: Offset,
    promoted_end: Option<Offset>,
    patience: Duration,
) -> Result<Option<(Bytes, Offset)>, ApiError> {
    let (deadline, leader_epoch) = (Instant::now() + patience, LeaderEpoch::NONE);
    let end = loop {
        match promoted_end.unwrap_or(partition.bounds(leader_epoch)?.high_watermark) {
            end if end > offset => break end,
            _ if Instant::now() >= deadline => return Ok(None),
            _ => sleep(POLL).await,
        }
    };
    let spec = ReadSpec {
        offset,
        max_bytes: READ_BYTES,
        first_batch: FirstBatch::AnySize,
        isolation: Isolation::ReadUncommitted,
        leader_epoch,
    };
    Ok(Some(match partition.read(spec, None)?.job.run().await? {
        Some(located) => (located.range.read().await?, end),
        None => (Bytes::new(), end),
    }))
}

impl Original<'_> {
    async fn offset(&mut self, time: Timestamp) -> Result<Offset, ApiError> {
        let found = self
            .source
            .offsets_at(
                self.leader,
                &[(self.at, self.leader_epoch)],
                time,
                Isolation::ReadUncommitted,
            )
            .await;
        found.map_err(unavailable)?.remove(self.at).ok_or_else(|| {
            unavailable(format!("the source does not give the offsets of {}", self.at))
        })
    }

    /// Batches from `offset`, and the end of the source's log.
    async fn read(&mut self, fetch_offset: Offset) -> Result<(Bytes, Offset), ApiError> {
        let request = FetchPartition {
            partition: self.at.partition,
            current_leader_epoch: self.leader_epoch,
            fetch_offset,
            partition_max_bytes: READ_BYTES as i32,
            ..Default::default()
        };
        let wanted = [Wanted { at: self.at, topic_id: self.topic_id, request }];
        match self
            .source
            .fetch(self.leader, &wanted, READ_BYTES as i32, 0)
            .await
            .map_err(unavailable)?
            .pop()
        {
            Some((_, answer))
                if answer.error_code.is_ok() && answer.high_watermark > fetch_offset =>
            {
                Ok((answer.records.into_bytes(), answer.high_watermark))
            }
            answer => {
                let code = answer
                    .map(|(_, it)| it.error_code)
                    .filter(|code| !code.is_ok())
                    .unwrap_or(ErrorCode::OFFSET_NOT_AVAILABLE);
                Err(unavailable(format!("the source answers {code} for {}", self.at)))
            }
        }
    }
}
