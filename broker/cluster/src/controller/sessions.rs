//! Tells live brokers from dead ones.
//!
//! Brokers send their heartbeats to every voter. A new controller then already knows who is
//! silent, and need not wait a whole session after its election.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, BrokerState, Command, Image, Revised, Revision};
use tidegate_protocol::{ApiError, NodeId, millis};
use tidegate_rpc::Rpc;
use tokio::time::Instant;

use crate::Cluster;

/// How long a broker may lack a change of metadata and replay none. A slow one does replay some.
const STALL_LIMIT: Duration = Duration::from_secs(30);

#[derive(Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    /// How far it has replayed the metadata. Its partitions may take long to follow, and rightly.
    pub revision: Revision,
    /// Whether its logs are open, and it is not stopping.
    pub wants_work: bool,
}

impl Rpc for Heartbeat {
    const METHOD: &'static str = "controller.heartbeat.v2";
    /// Whether the voter is the controller, and a majority follows it.
    type Reply = bool;
}

#[derive(Default)]
pub(super) struct Sessions(Mutex<BTreeMap<NodeId, Session>>);

struct Session {
    epoch: BrokerEpoch,
    heard: Instant,
    revision: Revision,
    /// When a heartbeat first showed `revision` to be out of date.
    behind_since: Option<Instant>,
}

impl Session {
    fn is_stalled(&self, limit: Duration) -> bool {
        self.behind_since.is_some_and(|since| self.heard - since > limit)
    }
}

impl Sessions {
    fn of(
        all: &mut BTreeMap<NodeId, Session>,
        (broker, epoch): (NodeId, BrokerEpoch),
    ) -> &mut Session {
        let new = || Session { epoch, heard: Instant::now(), revision: 0, behind_since: None };
        let session = all.entry(broker).or_insert_with(new);
        if session.epoch != epoch {
            *session = new();
        }
        session
    }

    fn hear(&self, beat: &Heartbeat, newest: Revision) {
        let mut all = self.0.lock();
        let session = Self::of(&mut all, (beat.broker, beat.epoch));
        session.heard = Instant::now();
        if beat.revision > session.revision {
            (session.revision, session.behind_since) = (beat.revision, None);
        }
        if session.revision < newest {
            session.behind_since.get_or_insert(session.heard);
        }
    }

    /// After this process was itself held up, silence says nothing about the others.
    pub fn forgive_all(&self) {
        self.0.lock().clear();
    }
}

impl Cluster {
    pub(super) async fn hear_heartbeat(self: Arc<Self>, beat: Heartbeat) -> Result<bool, ApiError> {
        let Heartbeat { broker, epoch, revision, wants_work } = beat;
        let image = self.quorum.image.borrow().clone();
        let Some(known) = image.brokers.get(&broker).filter(|known| known.epoch == epoch) else {
            return Ok(false);
        };
        self.controller.sessions.hear(&beat, image.revision);
        // One that has not read of its own fencing would not read of its leaderships either.
        let knows_its_state = revision >= image.revision_of(&Revised::Broker(broker));
        if wants_work
            && knows_its_state
            && known.state == BrokerState::Fenced
            && self.quorum.own_term().is_some()
        {
            let cluster = self.clone();
            self.spawn(async move {
                cluster.order(Command::Activate { broker, epoch }).await;
            });
        }
        Ok(self.quorum.has_majority())
    }

    /// Commands that fence the brokers that are silent, or whose metadata has stalled.
    pub(super) fn expired_sessions(&self, image: &Image) -> Vec<Command> {
        let (now, limit) = (Instant::now(), millis(self.config.broker.session_timeout_ms));
        let mut sessions = self.controller.sessions.0.lock();
        let others = image.live_brokers().filter(|broker| broker.id() != self.id());
        others
            .filter_map(|broker| {
                let (broker, epoch) = (broker.id(), broker.epoch);
                let session = Sessions::of(&mut sessions, (broker, epoch));
                let is_stalled = session.is_stalled(STALL_LIMIT.max(limit));
                if is_stalled && self.quorum.own_term().is_some() {
                    tracing::warn!(%broker, revision = session.revision, "fencing a broker whose metadata has stalled");
                }
                (is_stalled || now - session.heard > limit).then_some(Command::Fence { broker, epoch })
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_broker_that_is_always_behind_has_stalled_only_if_it_replays_nothing() {
        for (seconds_per_change, stalls) in [(25, false), (35, true)] {
            let (sessions, mut has_stalled) = (Sessions::default(), false);
            for second in 0..300 {
                let revision = 1 + second / seconds_per_change;
                let beat = Heartbeat { broker: NodeId(1), epoch: 1, revision, wants_work: true };
                sessions.hear(&beat, 1000 + second);
                has_stalled |= sessions.0.lock()[&NodeId(1)].is_stalled(STALL_LIMIT);
                tokio::time::advance(Duration::from_secs(1)).await;
            }
            assert_eq!(has_stalled, stalls);
        }
    }
}
