//! Holds a fetch back until its partitions have `MinBytes` to give.

use std::time::Duration;

use tidegate_cluster::ReadSpec;
use tidegate_protocol::{ApiError, Offset};
use tidegate_storage::FirstBatch;

use super::partitions::isolation_of;
use super::session::ShareSession;
use super::{PartitionKey, ShareHandler};
use crate::caller::Caller;

/// It looks again after this long. To wait for `has_work` would take the wake-up from a consumer
/// that asks for less.
const POLL: Duration = Duration::from_millis(10);

impl ShareHandler {
    /// Also returns on an error, which the fetch then meets and reports.
    pub(super) async fn await_min_bytes(
        &self,
        caller: &Caller,
        session: &ShareSession,
        wanted: &[PartitionKey],
        min_bytes: usize,
    ) {
        loop {
            let mut lacking = min_bytes;
            for &key in wanted {
                let waiting = self.waiting_bytes(caller, session, key, lacking).await;
                lacking = waiting.map_or(0, |bytes| lacking.saturating_sub(bytes));
                if lacking == 0 {
                    return;
                }
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Counts up to `most_bytes`. For a view, it counts what the filters have yet to see.
    async fn waiting_bytes(
        &self,
        caller: &Caller,
        session: &ShareSession,
        key: PartitionKey,
        most_bytes: usize,
    ) -> Result<usize, ApiError> {
        let image = self.replicas.image();
        self.authorize(caller, &image, key)?;
        let loaded = self.attach(session, key).await?;
        let next = loaded.inspect(|machine, limits| machine.next_to_read(Offset::ZERO, limits));
        let Some(offset) = next else { return Ok(0) };
        let isolation = isolation_of(&loaded.settings(&image));
        let spec = ReadSpec {
            offset,
            max_bytes: most_bytes,
            first_batch: FirstBatch::AnySize,
            isolation,
            leader_epoch: loaded.leader_epoch,
        };
        let read = loaded.log.read_for_consumer(spec, None)?;
        Ok(match read.job.run().await? {
            Some(found) if found.next_offset < read.bounds.end(isolation) => most_bytes,
            found => found.map_or(0, |it| it.range.len),
        })
    }
}
