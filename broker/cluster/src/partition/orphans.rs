//! Truncates the batches whose [linked entry](super::state::Link) a crash or a failed sync has lost.

use std::sync::Arc;

use tidegate_protocol::records::{Attributes, Batches};
use tidegate_protocol::{ErrorCode, Offset};
use tidegate_storage::{FirstBatch, ReadRequest, StorageError};

use super::Partition;
use super::state::LogKind;

const READ_BYTES: usize = 1 << 20;

impl Partition {
    /// The caller holds `role_lock`, or has just opened the replica.
    pub(super) async fn truncate_orphans(self: &Arc<Self>) -> Result<(), StorageError> {
        if !self.state.lock().logs.may_have_orphans {
            return Ok(());
        }
        if let Some(end) = self.find_first_orphan().await? {
            tracing::warn!(partition = %self.name, %end, "dropping uncommitted batches whose outbox entries were lost");
            let points = {
                let state = &mut *self.state.lock();
                state.step_down(ErrorCode::KAFKA_STORAGE_ERROR);
                state.logs.main.plan_truncation(end);
                state.health.lower_for_truncation(LogKind::Main, end)
            };
            self.context.folder.recovery_points().lower_replica(self.key(), points).await?;
            let job = self.state.lock().logs.main.log.begin_truncate(end);
            if let Some(job) = job {
                self.reopen(LogKind::Main, job).await?;
            }
        }
        self.state.lock().logs.may_have_orphans = false;
        Ok(())
    }

    /// A committed batch had its entry, so only the log past the high watermark is read.
    async fn find_first_orphan(&self) -> Result<Option<Offset>, StorageError> {
        let (mut offset, end_offset, last_linked) = {
            let logs = &self.state.lock().logs;
            let from = logs.main.high_watermark().max(logs.main.log.start_offset());
            (from, logs.main.log.end_offset(), logs.last_link().map(|link| link.batch))
        };
        loop {
            let first_batch = FirstBatch::AnySize;
            let request = ReadRequest { offset, max_bytes: READ_BYTES, end_offset, first_batch };
            let job = self.state.lock().logs.main.log.begin_read(request)?;
            let Some(located) = job.run().await? else { return Ok(None) };
            for batch in Batches::new(&located.range.read().await?) {
                let header = batch?.header;
                if header.attributes.has(Attributes::HAS_LINKED_ENTRY)
                    && Some((header.leader_epoch, header.base_offset)) > last_linked
                {
                    return Ok(Some(header.base_offset));
                }
            }
            offset = located.next_offset;
        }
    }
}
