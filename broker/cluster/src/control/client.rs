//! How a broker reaches the controller, wherever that runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::config::BrokerConfig;
use tidegate_metadata::{Actor, BrokerEpoch, Command, Image, Intent, Origin};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, millis};
use tidegate_rpc::Network;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::controller::{COMMIT_TIMEOUT, Submit, Submitted, unknown_outcome};
use super::sessions::Heartbeat;
use crate::quorum::{Quorum, QuorumStatus};

/// How long a command may wait for there to be a controller.
const CONTROLLER_TIMEOUT: Duration = Duration::from_secs(15);
const RETRY_PAUSE: Duration = Duration::from_millis(50);
/// How long a controller that has been replaced may still take to answer a broker's own command.
const LATE_ANSWER_TIMEOUT: Duration = Duration::from_millis(500);
const QUORUM_LOST_AFTER_ELECTIONS: u32 = 10;

pub struct ControllerClient {
    quorum: Arc<Quorum>,
    network: Arc<Network>,
    heartbeat_timeout: Duration,
    quorum_lost_after: Duration,
    /// When a controller last said that a majority follows it.
    quorum_confirmed: Mutex<Option<Instant>>,
}

impl ControllerClient {
    pub(crate) fn new(
        quorum: &Arc<Quorum>,
        network: &Arc<Network>,
        config: &BrokerConfig,
    ) -> Arc<Self> {
        Arc::new(Self {
            quorum: quorum.clone(),
            network: network.clone(),
            heartbeat_timeout: millis(config.session_timeout_ms) / 2,
            quorum_lost_after: millis(config.election_timeout_ms) * QUORUM_LOST_AFTER_ELECTIONS,
            quorum_confirmed: Mutex::new(None),
        })
    }

    /// `None` during an election, and while the quorum is lost.
    pub fn controller_id(&self) -> Option<NodeId> {
        self.quorum.leader().filter(|_| self.has_quorum())
    }

    /// Whether this broker has lately reached a controller that a majority of the voters follows.
    /// It stays true through an ordinary change of controller.
    pub fn has_quorum(&self) -> bool {
        self.quorum_confirmed.lock().is_some_and(|at| at.elapsed() < self.quorum_lost_after)
            || self.quorum.has_majority()
    }

    /// The quorum as its leader sees it.
    pub async fn quorum_status(&self) -> Result<QuorumStatus, ApiError> {
        self.quorum.leader_status().await
    }

    /// Which of the brokers answer now.
    pub async fn reachable(&self, brokers: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        self.quorum.reachable(brokers).await
    }

    /// The newest metadata. It may be ahead of the partitions on this broker.
    pub(crate) fn newest_image(&self) -> Arc<Image> {
        self.quorum.image()
    }

    pub(crate) fn images(&self) -> watch::Receiver<Arc<Image>> {
        self.quorum.images()
    }

    pub(crate) fn voters(&self) -> Vec<NodeId> {
        self.quorum.voters()
    }

    pub(crate) fn confirm_quorum(&self) {
        *self.quorum_confirmed.lock() = Some(Instant::now());
    }

    /// Returns why this broker must stop, if the voter says that it must.
    pub(crate) async fn send_heartbeat(
        &self,
        voter: NodeId,
        heartbeat: Heartbeat,
    ) -> Option<String> {
        let outcome = self.network.call(voter, &heartbeat, self.heartbeat_timeout).await;
        if outcome == Ok(true) {
            self.confirm_quorum();
        }
        let is_removed = outcome.is_err_and(|it| it.code == ErrorCode::BROKER_ID_NOT_REGISTERED);
        is_removed.then(|| removal_of(heartbeat.broker))
    }

    /// Has the controller decide `command`. This broker may not act on the outcome yet.
    pub(crate) async fn propose(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let request = Submit { command, actor, intent };
        let deadline = Instant::now() + CONTROLLER_TIMEOUT;
        loop {
            let outcome = self.call_controller(&request).await;
            match outcome.as_ref().map_err(|error| error.code) {
                // Only these two codes promise that nothing was done, so only they are retried.
                Err(ErrorCode::NOT_CONTROLLER | ErrorCode::BROKER_NOT_AVAILABLE) => {}
                Err(ErrorCode::NETWORK_EXCEPTION) => return Err(unknown_outcome()),
                _ => return outcome,
            }
            if Instant::now() >= deadline {
                return Err(ErrorCode::REQUEST_TIMED_OUT.because(
                    "the metadata quorum has no leader; a majority of its voters must be running",
                ));
            }
            sleep(RETRY_PAUSE).await;
        }
    }

    async fn call_controller(&self, request: &Submit) -> Result<Submitted, ApiError> {
        let controller = self.quorum.leader().ok_or(ErrorCode::NOT_CONTROLLER)?;
        // A controller that is cut off never answers. A broker repeats its own commands, such as
        // the report of a damaged replica, so those do not wait out the timeout.
        let replaced = async {
            while self.quorum.leader().is_none_or(|now| now == controller) {
                sleep(RETRY_PAUSE).await;
            }
            sleep(LATE_ANSWER_TIMEOUT).await;
        };
        tokio::select! {
            outcome = self.network.call(controller, request, COMMIT_TIMEOUT * 2) => outcome,
            () = replaced, if request.actor.origin == Origin::Internal => Err(unknown_outcome()),
        }
    }
}

/// Why the process that registered as `broker` with `epoch` must stop, if it must.
pub(crate) fn why_deposed(image: &Image, broker: NodeId, epoch: BrokerEpoch) -> Option<String> {
    match image.brokers.get(&broker) {
        _ if image.recovered_at > epoch => Some(
            "the metadata quorum was recovered from another broker; start this one again".into(),
        ),
        None => Some(removal_of(broker)),
        Some(known) => (known.epoch != epoch)
            .then(|| format!("another process has registered as broker {broker}")),
    }
}

fn removal_of(broker: NodeId) -> String {
    format!("broker {broker} was removed from the cluster")
}
