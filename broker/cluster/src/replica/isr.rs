//! Sends the leaders' ISR proposals to the controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{BrokerEpoch, Command};
use tidegate_protocol::NodeId;
use tokio::sync::mpsc::UnboundedReceiver;

use super::writer::MetadataWriter;
use crate::partition::Partition;

const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// Sends proposals in batches, and repeats each until the metadata shows that it was settled.
pub(super) async fn send_proposals(
    mut queue: UnboundedReceiver<Arc<Partition>>,
    writer: Arc<MetadataWriter>,
    (leader, epoch): (NodeId, BrokerEpoch),
) {
    let mut pending = BTreeMap::new();
    loop {
        if pending.is_empty() {
            let Some(partition) = queue.recv().await else { return };
            pending.insert(partition.id(), partition);
        }
        while let Ok(partition) = queue.try_recv() {
            pending.insert(partition.id(), partition);
        }
        let changes: Vec<_> = pending.values().filter_map(|it| it.isr_proposal()).collect();
        for change in &changes {
            tracing::debug!(partition = %pending[&change.partition].name(), isr = ?change.isr, "proposing an ISR");
        }
        if !changes.is_empty()
            && let Err(error) =
                writer.submit_own(Command::AlterIsr { leader, epoch, changes }).await
        {
            tracing::warn!(%error, "cannot change ISRs");
        }
        tokio::time::sleep(RETRY_PAUSE).await;
        pending.retain(|_, partition| partition.isr_proposal().is_some());
    }
}
