//! Hands out producer ids, from blocks that the controller allots to this broker.

use std::ops::Range;

use tidegate_cluster::Cluster;
use tidegate_metadata::{Actor, Command, Intent, Reply};
use tidegate_protocol::{ErrorCode, ProducerId};
use tokio::sync::Mutex;

/// The rest of the current block.
#[derive(Default)]
pub(super) struct ProducerIds(Mutex<Range<i64>>);

impl ProducerIds {
    pub async fn next(&self, cluster: &Cluster) -> Result<ProducerId, ErrorCode> {
        let mut block = self.0.lock().await;
        if block.is_empty() {
            let allocating = cluster.writer.submit(
                Command::AllocateProducerIds,
                Actor::internal(),
                Intent::Apply,
            );
            if let Ok(Reply::ProducerIds(first, end)) =
                allocating.await.map(|submitted| submitted.reply)
            {
                *block = first.0..end.0;
            }
        }
        block.next().map(ProducerId).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }
}
