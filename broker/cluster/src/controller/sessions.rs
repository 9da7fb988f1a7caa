//! Tells live brokers from dead ones.
//!
//! Brokers send their heartbeats to every voter. A new controller then already knows who is
//! silent, and need not wait a whole session after its election.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, BrokerState, Command, Image};
use tidegate_protocol::{ApiError, NodeId};
use tokio::time::Instant;

use crate::{Cluster, Rpc, millis};

#[derive(Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    /// Whether its logs are open, and it is not stopping.
    pub wants_work: bool,
}

impl Rpc for Heartbeat {
    const METHOD: &'static str = "controller.heartbeat.v1";
    type Reply = ();
}

#[derive(Default)]
pub(super) struct Sessions(Mutex<BTreeMap<NodeId, (BrokerEpoch, Instant)>>);

impl Sessions {
    /// After this process was itself held up, silence says nothing about the others.
    pub fn forgive_all(&self) {
        self.0.lock().clear();
    }
}

impl Cluster {
    pub(super) async fn hear_heartbeat(self: Arc<Self>, beat: Heartbeat) -> Result<(), ApiError> {
        let Heartbeat { broker, epoch, wants_work } = beat;
        let known = self.quorum.image.borrow().brokers.get(&broker).cloned();
        let Some(known) = known.filter(|known| known.epoch == epoch) else { return Ok(()) };
        self.controller.sessions.0.lock().insert(broker, (epoch, Instant::now()));
        if wants_work && known.state == BrokerState::Fenced && self.quorum.own_term().is_some() {
            let cluster = self.clone();
            self.spawn(async move { cluster.order(Command::Activate { broker, epoch }).await });
        }
        Ok(())
    }

    /// Commands that fence the brokers whose sessions have run out.
    pub(super) fn expired_sessions(&self, image: &Image) -> Vec<Command> {
        let (now, limit) = (Instant::now(), millis(self.config.broker.session_timeout_ms));
        let mut sessions = self.controller.sessions.0.lock();
        let others = image.live_brokers().filter(|broker| broker.id() != self.id());
        others
            .filter_map(|broker| {
                let (epoch, heard) = sessions.entry(broker.id()).or_insert((broker.epoch, now));
                if *epoch != broker.epoch {
                    (*epoch, *heard) = (broker.epoch, now);
                }
                (now - *heard > limit)
                    .then(|| Command::Fence { broker: broker.id(), epoch: *epoch })
            })
            .collect()
    }
}
