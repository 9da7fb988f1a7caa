//! The call that hands an outbox's batches to the leaders of their destinations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::OutboxPosition;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, TopicId};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::Chunk;
use tokio::time::Instant;

use super::entry::OutboxBatches;
use crate::replica::ReplicaManager;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// After writing this much, a delivery lets other work run.
const YIELD_BYTES: usize = 128 << 10;

/// The call's body holds one batch for each item.
#[derive(Serialize, Deserialize)]
pub(super) struct Deliver {
    /// The topic of the destinations.
    topic: TopicId,
    /// A destination's index, and the source id, leader epoch and offset of the batch's entry.
    items: Vec<(i32, i32, LeaderEpoch, Offset)>,
}

impl Rpc for Deliver {
    const METHOD: &'static str = "route.deliver.v2";
    /// The destinations that have committed their batches.
    type Reply = Vec<i32>;
}

/// Makes one call for each leader and topic, and returns the destinations that are done.
pub(super) async fn send<'a>(
    replicas: &ReplicaManager,
    network: &Network,
    batches: impl Iterator<Item = &'a OutboxBatches>,
) -> BTreeSet<PartitionId> {
    let image = replicas.image();
    let mut calls = BTreeMap::<(NodeId, TopicId), (Deliver, Vec<Chunk>)>::new();
    for (&destination, batches) in batches.flatten() {
        let Some(state) = image.partition(destination) else { continue };
        let PartitionId { topic, index } = destination;
        let (call, body) = calls
            .entry((state.leader, topic))
            .or_insert_with(|| (Deliver { topic, items: Vec::new() }, Vec::new()));
        for (position, batch) in batches {
            call.items.push((index, position.source, position.leader_epoch, position.offset));
            body.push(Chunk::Memory(batch.clone()));
        }
    }
    let sending = calls.into_iter().map(|((leader, topic), (call, body))| async move {
        let calling = network.call_with_body(leader, &call, body, COMMIT_TIMEOUT);
        let (done, _) = replicas.unless_fenced(leader, calling).await.unwrap_or_default();
        done.into_iter().map(move |index| PartitionId { topic, index })
    });
    join_all(sending).await.into_iter().flatten().collect()
}

/// Delivers a batch for a source that keeps its own record of what it has to send. Returns once
/// `to` has committed a batch at this position, now or earlier.
pub async fn deliver_batch(
    replicas: &ReplicaManager,
    network: &Network,
    to: PartitionId,
    position: OutboxPosition,
    batch: Bytes,
) -> Result<(), ApiError> {
    let batches = OutboxBatches::from([(to, vec![(position, batch)])]);
    if send(replicas, network, std::iter::once(&batches)).await.is_empty() {
        return Err(ErrorCode::LEADER_NOT_AVAILABLE.because("the partition takes no writes now"));
    }
    Ok(())
}

pub(super) async fn receive(
    replicas: Arc<ReplicaManager>,
    Deliver { topic, items }: Deliver,
    body: Vec<Chunk>,
) -> Result<(Vec<i32>, Vec<Chunk>), ApiError> {
    let mut received = OutboxBatches::new();
    for ((index, source, leader_epoch, offset), chunk) in items.into_iter().zip(body) {
        let position = OutboxPosition { source, leader_epoch, offset };
        let batches = received.entry(PartitionId { topic, index }).or_default();
        batches.push((position, chunk.into_bytes().await?));
    }
    let snapshot = replicas.snapshot();
    let (mut commits, mut written_bytes) = (Vec::new(), 0);
    for (id, batches) in received {
        if written_bytes >= YIELD_BYTES {
            tokio::task::yield_now().await;
            written_bytes = 0;
        }
        if let Ok(commit) = snapshot.partition(id).and_then(|it| it.append_delivered(&batches)) {
            commits.push((id.index, commit));
        }
        written_bytes += batches.iter().map(|(_, batch)| batch.len()).sum::<usize>();
    }
    let (mut done, deadline) = (Vec::new(), Instant::now() + COMMIT_TIMEOUT / 2);
    for (index, commit) in commits {
        if commit.wait(deadline).await.is_ok() {
            done.push(index);
        }
    }
    Ok((done, Vec::new()))
}
