//! Limits the bytes of replicas that are catching up. One that is in sync is never held back.

use parking_lot::Mutex;
use tidegate_metadata::config::{Layers, ReplicationRates, StaticConfig};
use tidegate_metadata::{PartitionId, Revision};
use tidegate_protocol::NodeId;
use tokio::time::Instant;

use crate::replica::snapshot::Snapshot;

/// A throttled replica is sent this many seconds' worth at a time, and no more can be saved up.
const BURST_SECONDS: f64 = 0.1;
/// So that a reply that also serves replicas in sync stays small.
const MAX_GRANT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy)]
pub(super) struct Limit {
    bytes_per_second: f64,
    /// Whether the partition's new records come on top, so that a move always ends.
    pub spares_inflow: bool,
}

impl Limit {
    pub fn grant_bytes(self) -> usize {
        ((self.bytes_per_second * BURST_SECONDS) as usize).clamp(1, MAX_GRANT_BYTES)
    }
}

/// For all that a broker sends, or all that it fetches.
#[derive(Default)]
pub(in crate::replica) struct Throttle {
    rates: Mutex<Option<(Revision, ReplicationRates)>>,
    /// The bytes that may be sent, as of a time. It is negative after a burst.
    credit: Mutex<Option<(f64, Instant)>>,
}

impl Throttle {
    fn rates(&self, snapshot: &Snapshot, config: &StaticConfig) -> ReplicationRates {
        let (rates, image) = (&mut *self.rates.lock(), &snapshot.image);
        rates.take_if(|(revision, _)| *revision != image.revision);
        rates
            .get_or_insert_with(|| (image.revision, Layers::new(image, config).replication_rates()))
            .1
    }

    pub(super) fn for_sending(
        &self,
        snapshot: &Snapshot,
        config: &StaticConfig,
        id: PartitionId,
        follower: NodeId,
    ) -> Option<Limit> {
        let topic = snapshot.topic_by_id(id.topic)?;
        let state = topic.topic.partition(id.index).filter(|it| !it.isr.contains(&follower))?;
        let rates = self.rates(snapshot, config);
        match rates.leader.filter(|_| topic.config.throttled_leaders.has(id.index, state.leader)) {
            Some(bytes_per_second) => Some(Limit { bytes_per_second, spares_inflow: false }),
            None => state
                .adding
                .contains(&follower)
                .then_some(Limit { bytes_per_second: rates.moves, spares_inflow: true }),
        }
    }

    pub(super) fn for_fetching(
        &self,
        snapshot: &Snapshot,
        config: &StaticConfig,
        id: PartitionId,
    ) -> Option<Limit> {
        let (topic, me) = (snapshot.topic_by_id(id.topic)?, NodeId(config.broker.node_id));
        let is_throttled = topic.config.throttled_followers.has(id.index, me)
            && !topic.topic.partition(id.index)?.isr.contains(&me);
        Some(Limit {
            bytes_per_second: is_throttled.then(|| self.rates(snapshot, config).follower)??,
            spares_inflow: false,
        })
    }

    pub(super) fn is_open(&self, Limit { bytes_per_second, .. }: Limit) -> bool {
        let (credit, now) = (&mut *self.credit.lock(), Instant::now());
        let (bytes, since) = credit.unwrap_or((0.0, now));
        let bytes = (bytes + (now - since).as_secs_f64() * bytes_per_second)
            .min(bytes_per_second * BURST_SECONDS);
        credit.insert((bytes, now)).0 >= 0.0
    }

    pub(super) fn charge(&self, bytes: f64) {
        self.credit.lock().iter_mut().for_each(|(credit, _)| *credit -= bytes);
    }
}
