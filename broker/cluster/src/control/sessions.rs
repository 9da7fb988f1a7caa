//! Tells live brokers from dead ones.
//!
//! Brokers send their heartbeats to every voter. A new controller then already knows who is
//! silent, and need not wait a whole session after its election. A session also ends at once
//! when the broker's process is seen to end.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{BrokerEpoch, BrokerState, Command, Image, Revision, RevisionKey};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, millis};
use tidegate_rpc::{Network, Rpc};
use tokio::time::{Instant, timeout_at};

use super::controller::Controller;
use super::departures::Departures;
use crate::quorum::Quorum;
use crate::tasks::Tasks;

/// A broker that is behind on the metadata and replays nothing for this long has stalled. One that
/// is only slow keeps replaying.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// A broker without peers has nobody to fence, so it seldom looks.
const STANDALONE_INTERVAL: Duration = Duration::from_secs(1);
/// How often an ended session is looked at again. The controller may have failed to fence the
/// broker, or this voter may be about to become the controller.
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
const FAILOVER_RETRY_INTERVAL: Duration = Duration::from_millis(5);
/// A heartbeat that comes this long after a broker seemed to end suggests that it has not.
const LATEST_HEARTBEAT: Duration = Duration::from_millis(100);
/// That heartbeat was only late if this many more fail to come.
const MISSED_HEARTBEATS: u32 = 3;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Heartbeat {
    pub broker: NodeId,
    pub epoch: BrokerEpoch,
    /// How far the broker has replayed the metadata. Its partitions may be further behind, because
    /// opening logs can take long.
    pub revision: Revision,
    /// Whether its logs are open, and it is not stopping.
    pub wants_work: bool,
}

impl Rpc for Heartbeat {
    const METHOD: &'static str = "controller.heartbeat.v2";
    /// Whether the voter is the controller, and a majority follows it. Such a voter answers a broker
    /// that has been removed with `BROKER_ID_NOT_REGISTERED`.
    type Reply = bool;
}

#[derive(Default)]
struct Sessions(Mutex<BTreeMap<NodeId, Session>>);

struct Session {
    epoch: BrokerEpoch,
    heard: Instant,
    revision: Revision,
    /// When a heartbeat first showed `revision` to be out of date.
    behind_since: Option<Instant>,
}

impl Session {
    fn has_ended(&self, seemed_to_at: Instant, heartbeat_interval: Duration) -> bool {
        self.heard < seemed_to_at + LATEST_HEARTBEAT
            || self.heard.elapsed() > heartbeat_interval * MISSED_HEARTBEATS
    }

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

    fn renew(&self, heartbeat: &Heartbeat, newest: Revision) {
        let mut all = self.0.lock();
        let session = Self::of(&mut all, (heartbeat.broker, heartbeat.epoch));
        session.heard = Instant::now();
        if heartbeat.revision > session.revision {
            (session.revision, session.behind_since) = (heartbeat.revision, None);
        }
        if session.revision < newest {
            session.behind_since.get_or_insert(session.heard);
        }
    }

    /// When the next session ends, unless a heartbeat renews it.
    fn next_expiry(&self, timeout: Duration) -> Option<Instant> {
        let all = self.0.lock();
        all.values().map(|session| session.heard + timeout).filter(|&at| at > Instant::now()).min()
    }

    /// Gives every broker a whole new session.
    fn reset(&self) {
        self.0.lock().clear();
    }
}

/// Fences the brokers whose sessions end, and activates those that come back.
pub(super) struct Fencer {
    controller: Arc<Controller>,
    quorum: Arc<Quorum>,
    session_timeout: Duration,
    heartbeat_interval: Duration,
    departures: Departures,
    tasks: Tasks,
    sessions: Sessions,
}

impl Fencer {
    pub fn start(
        controller: &Arc<Controller>,
        quorum: &Arc<Quorum>,
        network: &Network,
        config: &StaticConfig,
        departures: &Departures,
        tasks: &Tasks,
    ) {
        let fencer = Arc::new(Self {
            controller: controller.clone(),
            quorum: quorum.clone(),
            session_timeout: millis(config.broker.session_timeout_ms),
            heartbeat_interval: millis(config.broker.heartbeat_interval_ms),
            departures: departures.clone(),
            tasks: tasks.clone(),
            sessions: Sessions::default(),
        });
        network.router().serve(&fencer, Self::receive_heartbeat);
        let interval = match config.cluster_listener {
            Some(_) => fencer.heartbeat_interval,
            None => STANDALONE_INTERVAL,
        };
        tasks.spawn(fencer.fence_silent_brokers(interval));
    }

    async fn fence_silent_brokers(self: Arc<Self>, interval: Duration) {
        let (mut departures, mut pause) = (self.departures.changes(), interval);
        loop {
            let tick = self.tasks.next_tick(pause);
            let due =
                self.sessions.next_expiry(self.session_timeout).map_or(tick, |at| at.min(tick));
            let _ = timeout_at(due, departures.changed()).await;
            // Silence says nothing if this process was itself held up, or gets no heartbeats.
            let was_held_up = due.elapsed() > self.session_timeout / 4;
            if was_held_up || !self.quorum.voters().contains(&self.quorum.id()) {
                self.sessions.reset();
            }
            let fences = self.expired_sessions(&self.quorum.image());
            pause = match self.departures.failover_deadline() {
                _ if fences.is_empty() => interval,
                Some(_) => FAILOVER_RETRY_INTERVAL,
                None => RETRY_INTERVAL.min(interval),
            };
            if self.quorum.own_term().is_some() {
                for fence in fences {
                    self.controller.execute_own(fence).await;
                }
            }
        }
    }

    async fn receive_heartbeat(self: Arc<Self>, heartbeat: Heartbeat) -> Result<bool, ApiError> {
        let Heartbeat { broker, epoch, revision, wants_work } = heartbeat;
        let image = self.quorum.image();
        // A removed broker no longer gets the metadata log, and may have missed its removal.
        if !image.brokers.contains_key(&broker)
            && image.revision > revision
            && self.quorum.has_majority()
        {
            return Err(ErrorCode::BROKER_ID_NOT_REGISTERED.into());
        }
        let Some(known) = image.brokers.get(&broker).filter(|known| known.epoch == epoch) else {
            return Ok(false);
        };
        self.sessions.renew(&heartbeat, image.revision);
        // A broker that has not replayed its own fencing would not learn of its leaderships either.
        let knows_its_state = revision >= image.revision_of(&RevisionKey::Broker(broker));
        if wants_work
            && knows_its_state
            && known.state == BrokerState::Fenced
            && self.quorum.own_term().is_some()
        {
            let controller = self.controller.clone();
            self.tasks.spawn(async move {
                controller.execute_own(Command::Activate { broker, epoch }).await;
            });
        }
        Ok(self.quorum.has_majority())
    }

    /// Commands that fence the brokers that have ended or are silent, or whose metadata has stalled.
    fn expired_sessions(&self, image: &Image) -> Vec<Command> {
        let (now, limit) = (Instant::now(), self.session_timeout);
        let mut sessions = self.sessions.0.lock();
        let others = image.live_brokers().filter(|broker| broker.id() != self.quorum.id());
        others
            .filter_map(|broker| {
                let ended_at = self.departures.end_of(broker);
                let (broker, epoch) = (broker.id(), broker.epoch);
                let session = Sessions::of(&mut sessions, (broker, epoch));
                let is_stalled = session.is_stalled(STALL_LIMIT.max(limit));
                if is_stalled && self.quorum.own_term().is_some() {
                    tracing::warn!(%broker, revision = session.revision, "fencing a broker whose metadata has stalled");
                }
                let has_ended = ended_at.is_some_and(|at| session.has_ended(at, self.heartbeat_interval));
                (is_stalled || has_ended || now - session.heard >= limit).then_some(Command::Fence { broker, epoch })
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_late_heartbeat_delays_the_end_of_a_session_and_does_not_cancel_it() {
        let (closed, interval) = (Instant::now(), Duration::from_millis(500));
        tokio::time::advance(2 * LATEST_HEARTBEAT).await;
        let session = Session { epoch: 1, heard: Instant::now(), revision: 0, behind_since: None };
        for has_ended in [false, true] {
            tokio::time::advance(2 * interval).await;
            assert_eq!(session.has_ended(closed, interval), has_ended);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_broker_that_is_always_behind_has_stalled_only_if_it_replays_nothing() {
        for (seconds_per_change, stalls) in [(25, false), (35, true)] {
            let (sessions, mut has_stalled) = (Sessions::default(), false);
            for second in 0..300 {
                let revision = 1 + second / seconds_per_change;
                let heartbeat =
                    Heartbeat { broker: NodeId(1), epoch: 1, revision, wants_work: true };
                sessions.renew(&heartbeat, 1000 + second);
                has_stalled |= sessions.0.lock()[&NodeId(1)].is_stalled(STALL_LIMIT);
                tokio::time::advance(Duration::from_secs(1)).await;
            }
            assert_eq!(has_stalled, stalls);
        }
    }
}
