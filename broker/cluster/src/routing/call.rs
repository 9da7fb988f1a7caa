//! The call that hands routed batches to the leaders of their destinations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::PartitionId;
use tidegate_protocol::records::OutboxPosition;
use tidegate_protocol::{ApiError, LeaderEpoch, NodeId, Offset, TopicId};
use tidegate_rpc::Rpc;
use tidegate_storage::Chunk;
use tokio::time::Instant;

use super::entry::Parcels;
use crate::Cluster;

const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
/// After writing this much, a delivery lets other work run.
const YIELD_BYTES: usize = 128 << 10;

/// The body holds one batch for each item: a destination, and its entry's source, epoch and offset.
#[derive(Serialize, Deserialize)]
pub(super) struct Deliver {
    topic: TopicId,
    items: Vec<(i32, i32, LeaderEpoch, Offset)>,
}

impl Rpc for Deliver {
    const METHOD: &'static str = "route.deliver.v2";
    /// The destinations that have committed their batches.
    type Reply = Vec<i32>;
}

impl Cluster {
    /// Makes one call to each leader, and returns the destinations that are done.
    pub(super) async fn send_parcels<'a>(
        &self,
        topic: TopicId,
        parcels: impl Iterator<Item = &'a Parcels>,
    ) -> BTreeSet<i32> {
        let image = self.image();
        let mut calls = BTreeMap::<NodeId, (Deliver, Vec<Chunk>)>::new();
        for (&index, batches) in parcels.flatten() {
            let Some(state) = image.partition(PartitionId { topic, index }) else { continue };
            let (call, body) = calls
                .entry(state.leader)
                .or_insert_with(|| (Deliver { topic, items: Vec::new() }, Vec::new()));
            for (mark, batch) in batches {
                call.items.push((index, mark.source, mark.leader_epoch, mark.offset));
                body.push(Chunk::Memory(batch.clone()));
            }
        }
        let sending = calls.into_iter().map(|(leader, (call, body))| async move {
            let calling = self.network.call_with_body(leader, &call, body, COMMIT_TIMEOUT);
            self.unless_fenced(leader, calling).await.map(|(done, _)| done).unwrap_or_default()
        });
        join_all(sending).await.into_iter().flatten().collect()
    }

    pub(super) async fn receive_parcels(
        self: Arc<Self>,
        Deliver { topic, items }: Deliver,
        body: Vec<Chunk>,
    ) -> Result<(Vec<i32>, Vec<Chunk>), ApiError> {
        let mut parcels = Parcels::new();
        for ((index, source, leader_epoch, offset), chunk) in items.into_iter().zip(body) {
            let mark = OutboxPosition { source, leader_epoch, offset };
            parcels.entry(index).or_default().push((mark, chunk.into_bytes().await?));
        }
        let snapshot = self.snapshot();
        let (mut commits, mut written_bytes) = (Vec::new(), 0);
        for (index, batches) in parcels {
            if written_bytes >= YIELD_BYTES {
                tokio::task::yield_now().await;
                written_bytes = 0;
            }
            let partition = snapshot.partition(PartitionId { topic, index });
            if let Ok(commit) = partition.and_then(|partition| partition.take_delivery(&batches)) {
                commits.push((index, commit));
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
}
