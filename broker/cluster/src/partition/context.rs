//! What all of a broker's partitions share.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicU64};

use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::NodeId;
use tidegate_remote::RemoteStore;
use tidegate_storage::DataFolder;
use tokio::sync::mpsc;

use super::Partition;
use super::delivery::DeliveryClaim;
use super::producers::RefusedBatches;
use super::sync::OwedSync;
use super::unsynced::UnsyncedBudget;
use crate::histogram::Histogram;

pub(crate) struct ReplicaContext {
    pub me: NodeId,
    pub folder: Arc<DataFolder>,
    pub config: Arc<StaticConfig>,
    pub remote: Option<Arc<RemoteStore>>,
    pub sync_times: Histogram,
    pub refused_batches: RefusedBatches,
    pub activity: Activity,
    pub damage_found: AtomicU64,
    pub repairs: AtomicU64,
    pub(super) unsynced: UnsyncedBudget,
    pub(super) isr_proposals: mpsc::UnboundedSender<Arc<Partition>>,
    pub(super) deliveries: mpsc::UnboundedSender<DeliveryClaim>,
    pub(super) syncs: mpsc::UnboundedSender<OwedSync>,
}

/// The partitions that need the disk, or a call to another broker. These queues need no limit,
/// because a partition is queued once per sync, ISR proposal or pending delivery.
pub(crate) struct ReplicaQueues {
    pub isr_proposals: mpsc::UnboundedReceiver<Arc<Partition>>,
    pub deliveries: mpsc::UnboundedReceiver<DeliveryClaim>,
    pub syncs: mpsc::UnboundedReceiver<OwedSync>,
}

impl ReplicaContext {
    pub fn new(
        folder: Arc<DataFolder>,
        config: Arc<StaticConfig>,
        remote: Option<Arc<RemoteStore>>,
    ) -> (Arc<Self>, ReplicaQueues) {
        let (isr_proposals, isr_queue) = mpsc::unbounded_channel();
        let (deliveries, delivery_queue) = mpsc::unbounded_channel();
        let (syncs, sync_queue) = mpsc::unbounded_channel();
        let unsynced = UnsyncedBudget::new(config.broker.unsynced_max_bytes);
        let journal_bytes = config.broker.journal_bytes as u64;
        folder.journal().set_limit(journal_bytes.min(unsynced.journal_share_bytes()));
        let context = Self {
            me: NodeId(config.broker.node_id),
            unsynced,
            folder,
            config,
            remote,
            sync_times: Histogram::default(),
            refused_batches: RefusedBatches::default(),
            activity: Activity::default(),
            damage_found: AtomicU64::new(0),
            repairs: AtomicU64::new(0),
            isr_proposals,
            deliveries,
            syncs,
        };
        (
            Arc::new(context),
            ReplicaQueues {
                isr_proposals: isr_queue,
                deliveries: delivery_queue,
                syncs: sync_queue,
            },
        )
    }
}

/// Whether any partition has changed since each timer loop last asked. Without it, an idle broker
/// would visit every partition at every tick.
#[derive(Default)]
pub(crate) struct Activity(AtomicU8);

impl Activity {
    const FOR_MAINTENANCE: u8 = 1;
    const FOR_HEALTH_CHECK: u8 = 2;

    /// Writes only if a flag is clear, so that busy cores do not contend for the cache line.
    pub fn note(&self) {
        let both = Self::FOR_MAINTENANCE | Self::FOR_HEALTH_CHECK;
        if self.0.load(Relaxed) != both {
            self.0.store(both, Relaxed);
        }
    }

    pub fn take_for_maintenance(&self) -> bool {
        self.take(Self::FOR_MAINTENANCE)
    }

    pub fn take_for_health_check(&self) -> bool {
        self.take(Self::FOR_HEALTH_CHECK)
    }

    fn take(&self, flag: u8) -> bool {
        self.0.fetch_and(!flag, Relaxed) & flag != 0
    }
}
