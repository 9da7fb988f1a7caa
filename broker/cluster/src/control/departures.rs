//! The brokers whose processes seem to have ended, and that the metadata still shows as live.
//!
//! This is a hint. It brings forward a fencing or an election that would be safe at any time.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_metadata::{Broker, BrokerEpoch};
use tidegate_protocol::NodeId;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

/// How long after a departure its failover is taken to be imminent.
const FAILOVER_TIME: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(crate) struct Departure {
    pub epoch: BrokerEpoch,
    /// When its connection closed.
    pub at: Instant,
    /// Its port has refused a new connection since.
    pub is_confirmed: bool,
}

#[derive(Clone, Default)]
pub struct Departures(watch::Sender<BTreeMap<NodeId, Departure>>);

impl Departures {
    pub(crate) fn note(&self, broker: NodeId, departure: Departure) {
        self.0.send_modify(|all| _ = all.insert(broker, departure));
    }

    pub(crate) fn forget(&self, broker: NodeId) {
        self.0.send_if_modified(|all| all.remove(&broker).is_some());
    }

    pub(super) fn changes(&self) -> watch::Receiver<BTreeMap<NodeId, Departure>> {
        self.0.subscribe()
    }

    /// When this run of the broker ended, if that is confirmed.
    pub(super) fn end_of(&self, broker: &Broker) -> Option<Instant> {
        let departure = *self.0.borrow().get(&broker.id())?;
        (departure.is_confirmed && departure.epoch == broker.epoch).then_some(departure.at)
    }

    /// When the last failover that is under way will be overdue.
    pub(super) fn failover_deadline(&self) -> Option<Instant> {
        let latest = self.0.borrow().values().map(|departure| departure.at).max()?;
        Some(latest + FAILOVER_TIME).filter(|&deadline| Instant::now() < deadline)
    }

    /// If a broker has just ended, waits until this one knows its successors, for at most half a
    /// second. A client that is told of a dead leader may not ask again for a second.
    pub async fn await_failover(&self) {
        if let Some(deadline) = self.failover_deadline() {
            let is_over = |all: &BTreeMap<_, Departure>| {
                all.values().all(|departure| departure.at.elapsed() >= FAILOVER_TIME)
            };
            let _ = timeout_at(deadline, self.changes().wait_for(is_over)).await;
        }
    }
}
