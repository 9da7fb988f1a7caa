//! Hands out producer ids, from blocks that the controller allots to this broker.

use std::ops::Range;
use std::sync::Arc;

use tidegate_cluster::MetadataWriter;
use tidegate_metadata::{Command, Reply};
use tidegate_protocol::{ErrorCode, ProducerId};
use tokio::sync::Mutex;

pub(super) struct ProducerIds {
    writer: Arc<MetadataWriter>,
    /// The unused ids of the current block.
    block: Mutex<Range<i64>>,
}

impl ProducerIds {
    pub fn new(writer: &Arc<MetadataWriter>) -> Self {
        Self { writer: writer.clone(), block: Mutex::default() }
    }

    pub async fn next(&self) -> Result<ProducerId, ErrorCode> {
        let mut block = self.block.lock().await;
        if block.is_empty() {
            let allocating = self.writer.submit_own(Command::AllocateProducerIds);
            if let Ok(Reply::ProducerIds(first, end)) =
                allocating.await.map(|submitted| submitted.reply)
            {
                *block = first.0..end.0;
            }
        }
        block.next().map(ProducerId).ok_or(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }
}
