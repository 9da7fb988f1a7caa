//! Notices at once when another broker's process ends.
//!
//! The kernel closes a dead process's connections, and its port then refuses new ones. Neither
//! happens to a broker that is busy, paused or cut off, so those are left to the timeouts.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::{BrokerEpoch, Revision, RevisionKey};
use tidegate_protocol::NodeId;
use tidegate_rpc::{Dialed, Network};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::control::{Departure, Departures};
use crate::quorum::Quorum;
use crate::replica::ReplicaManager;
use crate::tasks::Tasks;

/// A connection is replaced after this long, since one to a machine that restarted never closes.
const RENEW_AFTER: Duration = Duration::from_secs(60);
const REDIAL_PAUSE: Duration = Duration::from_secs(1);
/// A dying process may close its port a moment after its connections.
const CONFIRMATIONS: usize = 10;
const CONFIRMATION_PAUSE: Duration = Duration::from_millis(5);

pub(crate) struct Lookout {
    pub network: Arc<Network>,
    pub quorum: Arc<Quorum>,
    pub departures: Departures,
    pub tasks: Tasks,
}

impl Lookout {
    /// Watches each other broker that is live. A change of a broker's state starts its watch afresh.
    pub async fn run(self: Arc<Self>, replicas: Arc<ReplicaManager>) {
        let mut watches = BTreeMap::<(NodeId, Revision), JoinHandle<_>>::new();
        let mut revisions = replicas.revisions();
        revisions.mark_changed();
        while revisions.changed().await.is_ok() {
            let image = replicas.image();
            let others = image.live_brokers().filter(|broker| broker.id() != replicas.id());
            let wanted: BTreeMap<_, _> = others
                .map(|it| ((it.id(), image.revision_of(&RevisionKey::Broker(it.id()))), it.epoch))
                .collect();
            let outdated: Vec<_> =
                watches.extract_if(.., |key, _| !wanted.contains_key(key)).collect();
            for ((broker, _), watch) in outdated {
                watch.abort();
                let _ = watch.await;
                self.departures.forget(broker);
            }
            for (key, epoch) in wanted {
                watches
                    .entry(key)
                    .or_insert_with(|| self.tasks.spawn(self.clone().watch(key.0, epoch)));
            }
        }
    }

    /// A refusal counts only right after a close. A firewall that rejects this broker's connections
    /// would otherwise have a live broker fenced again and again.
    async fn watch(self: Arc<Self>, broker: NodeId, epoch: BrokerEpoch) {
        let mut dialed = self.network.dial(broker).await;
        loop {
            let Dialed::Open(closed) = dialed else {
                sleep(REDIAL_PAUSE).await;
                dialed = self.network.dial(broker).await;
                continue;
            };
            self.departures.forget(broker);
            let (opened, has_closed) = (Instant::now(), timeout(RENEW_AFTER, closed).await.is_ok());
            dialed = match has_closed {
                true => self.confirm(broker, epoch).await,
                false => self.network.dial(broker).await,
            };
            if matches!(dialed, Dialed::Open(_)) && opened.elapsed() < CONFIRMATION_PAUSE {
                // Something between the brokers closes connections as fast as they open.
                self.departures.forget(broker);
                sleep(REDIAL_PAUSE).await;
            }
        }
    }

    /// Finds out why a connection has closed.
    async fn confirm(&self, broker: NodeId, epoch: BrokerEpoch) -> Dialed {
        let departure = Departure { epoch, at: Instant::now(), is_confirmed: false };
        self.departures.note(broker, departure);
        for _ in 0..CONFIRMATIONS {
            match self.network.dial(broker).await {
                Dialed::Failed => sleep(CONFIRMATION_PAUSE).await,
                Dialed::Refused => {
                    tracing::info!(%broker, "a broker's process has ended");
                    self.departures.note(broker, Departure { is_confirmed: true, ..departure });
                    self.quorum.succeed(broker).await;
                    return Dialed::Refused;
                }
                open => return open,
            }
        }
        self.departures.forget(broker);
        Dialed::Failed
    }
}
