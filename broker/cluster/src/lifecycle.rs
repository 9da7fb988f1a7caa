//! A broker's run: joining, registering, heartbeats, handing over and stopping.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tidegate_metadata::{Actor, BrokerEpoch, Command, Endpoint, Registration, Reply};
use tidegate_protocol::{ApiError, ErrorCode, Uuid};
use tidegate_storage::{DataFolder, StorageError};
use tokio::time::{sleep, timeout};

use crate::controller::Heartbeat;
use crate::{Cluster, Intent, StartError, millis, random_uuid};

const CLUSTER_ID_FILE: &str = "cluster-id";
/// The pause between attempts to join doubles, since a sole voter needs only a moment.
const FIRST_JOIN_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_JOIN_PAUSE: Duration = Duration::from_millis(100);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);
const PARALLEL_CLOSES: usize = 64;

pub(crate) async fn stored_cluster_id(folder: &DataFolder) -> Result<Option<Uuid>, StartError> {
    let path = folder.path().join(CLUSTER_ID_FILE);
    let Some(text) = folder.disk().read_file(&path).await? else { return Ok(None) };
    let id = String::from_utf8_lossy(&text).trim().parse();
    id.map(Some).map_err(|fault| StartError::Refused(format!("{}: {fault}", path.display())))
}

impl Cluster {
    /// Returns once the broker is active and its logs are open.
    pub async fn serving(&self) {
        let is_active =
            |_: &_| self.image().brokers.get(&self.id()).is_some_and(|me| me.is_active());
        // The sender lives as long as `self`.
        let _ = self.revisions().wait_for(is_active).await;
    }

    /// Whether the broker is active, and in the ISR of every partition of its own that has a leader.
    pub fn has_caught_up(&self) -> bool {
        let (image, me) = (self.image(), self.id());
        let lags = |state: &tidegate_metadata::PartitionState| {
            state.leader.is_set()
                && state.replicas.contains(&me)
                && !state.adding.contains(&me)
                && !state.isr.contains(&me)
        };
        image.is_active(me) && !image.partitions().any(|(_, _, state)| lags(state))
    }

    /// Returns, with the reason, if the broker cannot go on.
    pub async fn failed(&self) -> String {
        let mut failure = self.failure.subscribe();
        let reason = failure.wait_for(Option::is_some).await;
        reason.ok().and_then(|reason| reason.clone()).unwrap_or_default()
    }

    pub(crate) fn fail(&self, reason: String) {
        self.failure.send_modify(|first| *first = first.take().or(Some(reason)));
    }

    pub(crate) async fn live(self: Arc<Self>, listeners: BTreeMap<String, Endpoint>) {
        let registration = Registration {
            id: self.id(),
            folder_id: self.folder().id(),
            incarnation: random_uuid(),
            listeners,
            rack: Some(self.config.broker.rack.clone()).filter(|rack| !rack.is_empty()),
            software_version: env!("CARGO_PKG_VERSION").into(),
        };
        let (mut last_reported, mut pause) = (None, FIRST_JOIN_PAUSE);
        let epoch = loop {
            match self.enter(&registration).await {
                Ok(epoch) => break *self.epoch.get_or_init(|| epoch),
                Err(error) if error.code == ErrorCode::INCONSISTENT_CLUSTER_ID => {
                    return self.fail(error.to_string());
                }
                Err(error) if last_reported.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::info!("waiting to join the cluster: {}", last_reported.insert(error))
                }
            }
            sleep(pause).await;
            pause = LONGEST_JOIN_PAUSE.min(pause * 2);
        };
        self.spawn(self.clone().follow_metadata(epoch));
        self.spawn(self.clone().keep_up());
        let _ = self.revisions().wait_for(|&revision| revision >= epoch).await;
        self.beat(epoch).await;
    }

    async fn enter(&self, registration: &Registration) -> Result<BrokerEpoch, ApiError> {
        let config = &self.config.broker;
        let own = if config.cluster_advertise.is_empty() {
            &config.cluster_listen
        } else {
            &config.cluster_advertise
        };
        let listed = self.network.configured_voters().any(|voter| voter == self.id());
        let address = self.network.address_of(self.id()).filter(|_| listed);
        self.quorum.join(address.as_deref().unwrap_or(own)).await?;
        self.quorum.learn_addresses();

        let command = Command::Register {
            registration: registration.clone(),
            clean_stop: self.folder().stopped_cleanly(),
            held: self.found.keys().copied().collect(),
            follows: self.quorum.image.borrow().brokers.get(&self.id()).map(|known| known.epoch),
        };
        let Reply::Registered(epoch) =
            self.propose(command, Actor::internal(), Intent::Apply).await?.reply
        else {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR.into());
        };
        let mut image = self.quorum.image.clone();
        let replayed =
            timeout(Duration::from_secs(60), image.wait_for(|image| image.revision >= epoch)).await;
        let cluster_id =
            replayed.ok().and_then(Result::ok).ok_or(ErrorCode::REQUEST_TIMED_OUT)?.cluster_id;
        if !self.network.router().cluster_id().is_set() {
            let path = self.folder().path().join(CLUSTER_ID_FILE);
            let text = format!("{cluster_id}\n");
            self.folder().disk().replace_file(&path, text.as_bytes()).await?;
        }
        let ours = self.network.router().adopt_cluster_id(cluster_id);
        if ours != cluster_id {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "the data folder belongs to cluster {ours}, not to cluster {cluster_id}"
            )));
        }
        self.folder().mark_in_use().await?;
        Ok(epoch)
    }

    async fn beat(self: &Arc<Self>, epoch: BrokerEpoch) {
        let config = &self.config.broker;
        let (interval, session) =
            (millis(config.heartbeat_interval_ms), millis(config.session_timeout_ms));
        loop {
            let me = self.quorum.image.borrow().brokers.get(&self.id()).cloned();
            match me {
                None => {
                    return self.fail(format!("broker {} was removed from the cluster", self.id()));
                }
                Some(me) if me.epoch != epoch => {
                    return self
                        .fail(format!("another process has registered as broker {}", self.id()));
                }
                Some(me) if me.is_active() && self.is_standalone() => return,
                Some(_) => {}
            }
            for voter in self.quorum.voters() {
                let network = self.network.clone();
                let beat = Heartbeat {
                    broker: self.id(),
                    epoch,
                    revision: self.quorum.image.borrow().revision,
                    wants_work: !self.leaving.is_cancelled(),
                };
                // A slow voter must not delay the others' heartbeats, and a lost one is not missed.
                self.spawn(async move { drop(network.call(voter, &beat, session / 2).await) });
            }
            sleep(interval).await;
        }
    }

    /// Moves this broker's leaderships to others. It goes on answering, with the new leaders.
    pub async fn hand_over(&self) {
        self.leaving.cancel();
        let others = self.image().live_brokers().filter(|broker| broker.id() != self.id()).count();
        let Some(epoch) = self.broker_epoch().filter(|_| others > 0) else { return };
        let handing_over = async {
            let command = Command::ShutDown { broker: self.id(), epoch };
            let revision = self.submit(command, Actor::internal(), Intent::Apply).await?.revision;
            self.await_everywhere(revision).await?;
            self.submit(
                Command::Fence { broker: self.id(), epoch },
                Actor::internal(),
                Intent::Apply,
            )
            .await
        };
        if !matches!(timeout(HAND_OVER_TIMEOUT, handing_over).await, Ok(Ok(_))) {
            tracing::warn!("stopping without a confirmed hand-over of leadership");
        }
        self.quorum.step_down().await;
    }

    /// Stops all work, and makes every log durable.
    pub async fn stop(&self) -> Result<(), StorageError> {
        self.abandon().await;
        // Without a snapshot of its own, this run has synced no log, and the last one may not have.
        if *self.revision.borrow() == 0 {
            return Ok(());
        }
        let partitions: Vec<_> = self.snapshot().partitions().cloned().collect();
        let closing = futures_util::stream::iter(partitions)
            .map(|partition| async move { partition.close().await });
        let outcomes: Vec<_> = closing.buffer_unordered(PARALLEL_CLOSES).collect().await;
        if outcomes.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&false) {
            tracing::warn!("a log has not recovered, so this stop counts as a crash");
            return Ok(());
        }
        self.folder().mark_clean_stop().await
    }

    /// Stops all work and syncs nothing, as a crash would.
    pub async fn abandon(&self) {
        self.stopped.cancel();
        if let Err(error) = self.quorum.raft.shutdown().await {
            tracing::warn!(%error, "the metadata quorum did not stop cleanly");
        }
        let snapshot = self.snapshot();
        join_all(snapshot.partitions().map(|partition| partition.resign())).await;
    }
}
