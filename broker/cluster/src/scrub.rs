//! Reads all that a broker stores, slowly, so that damage is found while peers can still repair it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_protocol::{Offset, millis};
use tokio::time::{Instant, sleep, sleep_until};

use crate::partition::{LogKind, Partition, ReplicaContext};
use crate::quorum::Quorum;
use crate::replica::ReplicaManager;

const SHORTEST_PAUSE: Duration = Duration::from_secs(10);
/// A scrub is followed by a pause this many times as long, up to `log.scrub.interval.ms`.
const PAUSE_FACTOR: u32 = 100;
/// Each replica counts as at least this many bytes, so that many empty ones are paced too.
const VISIT_BYTES: u64 = 64 << 10;

/// Counts since the broker's start, for the metadata and the partitions together.
#[derive(Clone, Copy, Debug)]
pub struct DamageCounts {
    pub damage_found: u64,
    pub repairs: u64,
    pub scrubbed_bytes: u64,
}

pub struct Scrubber {
    context: Arc<ReplicaContext>,
    replicas: Arc<ReplicaManager>,
    quorum: Arc<Quorum>,
    scrubbed_bytes: AtomicU64,
}

impl Scrubber {
    pub(crate) fn new(
        context: &Arc<ReplicaContext>,
        replicas: &Arc<ReplicaManager>,
        quorum: &Arc<Quorum>,
    ) -> Arc<Self> {
        Arc::new(Self {
            context: context.clone(),
            replicas: replicas.clone(),
            quorum: quorum.clone(),
            scrubbed_bytes: AtomicU64::new(0),
        })
    }

    /// Includes the damage that readers and restarts have found.
    pub fn counts(&self) -> DamageCounts {
        let metadata_repairs = self.quorum.repairs();
        DamageCounts {
            damage_found: self.context.damage_found.load(Relaxed) + metadata_repairs,
            repairs: self.context.repairs.load(Relaxed) + metadata_repairs,
            scrubbed_bytes: self.scrubbed_bytes.load(Relaxed),
        }
    }

    pub(crate) async fn run(self: Arc<Self>) {
        let mut pause = SHORTEST_PAUSE;
        loop {
            sleep(pause.min(millis(self.context.config.broker.scrub_interval_ms))).await;
            let began = Instant::now();
            if let Err(error) = self.scrub_metadata().await {
                tracing::error!("cannot check the metadata's files: {error}");
            }
            let mut ids: Vec<_> =
                self.replicas.snapshot().partitions().map(|partition| partition.id()).collect();
            // Otherwise a broker that restarts often would check the same few replicas each time.
            fastrand::shuffle(&mut ids);
            for id in ids {
                if let Ok(partition) = self.replicas.snapshot().partition(id).cloned() {
                    self.scrub_replica(&partition).await;
                }
            }
            pause = SHORTEST_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        }
    }

    async fn scrub_metadata(&self) -> std::io::Result<()> {
        self.context.folder.rewrite_damaged_files().await?;
        self.quorum.rewrite_damaged_files().await
    }

    async fn scrub_replica(&self, partition: &Arc<Partition>) {
        let rate = self.context.config.broker.scrub_bytes_per_second as f64;
        let time_for = |bytes: u64| Duration::from_secs_f64(bytes as f64 / rate);
        sleep(time_for(VISIT_BYTES)).await;
        for kind in LogKind::BOTH {
            partition.check_files(kind).await;
            // Producers may outrun the scrub, so it ends where the log ends now.
            let (mut offset, end) = (Offset::ZERO, partition.end_of(kind));
            while offset < end {
                let began = Instant::now();
                let Some(scrubbed) = partition.scrub(kind, offset).await else { break };
                self.scrubbed_bytes.fetch_add(scrubbed.bytes, Relaxed);
                offset = scrubbed.next_offset;
                sleep_until(began + time_for(scrubbed.bytes)).await;
            }
        }
    }
}
