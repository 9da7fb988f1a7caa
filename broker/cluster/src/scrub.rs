//! Reads all that a broker stores, slowly, so that damage is found while peers can still mend it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_protocol::{Offset, millis};
use tokio::time::{Instant, sleep, sleep_until};

use crate::partition::LaneKind;
use crate::{Cluster, Partition};

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// A scrub is followed by a pause this many times as long, up to `log.scrub.interval.ms`.
const PAUSE_FACTOR: u32 = 100;
/// What a look at a replica's files counts as, so that many empty ones are paced too.
const VISIT_BYTES: u64 = 64 << 10;

impl Cluster {
    pub(crate) async fn scrub(self: Arc<Self>) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            sleep(pause.min(millis(self.config.broker.scrub_interval_ms))).await;
            let began = Instant::now();
            if let Err(error) = async {
                self.folder().mend().await?;
                self.quorum.mend().await
            }
            .await
            {
                tracing::error!("cannot check the metadata's files: {error}");
            }
            let mut ids: Vec<_> =
                self.snapshot().partitions().map(|partition| partition.id()).collect();
            // So that a broker which restarts often does not check the same few each time.
            fastrand::shuffle(&mut ids);
            for id in ids {
                if let Ok(partition) = self.snapshot().partition(id).cloned() {
                    self.scrub_replica(&partition).await;
                }
            }
            pause = SHORTEST_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        }
    }

    async fn scrub_replica(&self, partition: &Arc<Partition>) {
        let rate = self.config.broker.scrub_bytes_per_second as f64;
        let time_for = |bytes: u64| Duration::from_secs_f64(bytes as f64 / rate);
        sleep(time_for(VISIT_BYTES)).await;
        for kind in LaneKind::BOTH {
            partition.check_files(kind).await;
            // Producers may outrun the scrub, so it ends where the log ends now.
            let (mut offset, end) = (Offset::ZERO, partition.end_of(kind));
            while offset < end {
                let began = Instant::now();
                let Some(scrubbed) = partition.scrub(kind, offset).await else { break };
                self.host.scrubbed_bytes.fetch_add(scrubbed.bytes, Relaxed);
                offset = scrubbed.next_offset;
                sleep_until(began + time_for(scrubbed.bytes)).await;
            }
        }
    }
}
