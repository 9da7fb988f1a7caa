//! A broker's run: joining, registering, heartbeats, handing over and stopping.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tidegate_metadata::{
    Actor, BrokerEpoch, Command, Endpoint, FolderReport, Image, Intent, Registration, Reply,
};
use tidegate_protocol::{ApiError, ErrorCode, Uuid, millis};
use tidegate_storage::StorageError;
use tokio::time::{Instant, sleep, timeout};

use crate::Cluster;
use crate::controller::Heartbeat;

/// The pause between attempts to join doubles, since a sole voter needs only a moment.
const FIRST_JOIN_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_JOIN_PAUSE: Duration = Duration::from_millis(100);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(5);
const PARALLEL_CLOSES: usize = 64;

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
            incarnation: Uuid::random(),
            listeners,
            rack: Some(self.config.broker.rack.clone()).filter(|rack| !rack.is_empty()),
            software_version: env!("CARGO_PKG_VERSION").into(),
            feature_level: self.network.router().supported_level(),
        };
        let Some(()) = self.keep_trying(|| self.upgrade_folder()).await else { return };
        let cluster = self.clone();
        self.spawn(async move {
            if let Err(error) = cluster.quorum.rejoin(cluster.folder()).await {
                cluster.fail(format!("the metadata quorum stopped: {error}"));
            }
        });
        let Some(epoch) = self.keep_trying(|| self.enter(&registration)).await else { return };
        self.epoch.get_or_init(|| epoch);
        self.spawn(self.clone().follow_metadata(epoch));
        self.spawn(self.clone().keep_up());
        let _ = self.revisions().wait_for(|&revision| revision >= epoch).await;
        self.beat(epoch).await;
    }

    /// Repeats a step of joining. `None` if it can never succeed, which stops the broker.
    async fn keep_trying<T, F>(&self, attempt: impl Fn() -> F) -> Option<T>
    where
        F: Future<Output = Result<T, ApiError>>,
    {
        let (mut last_reported, mut pause) = (None, FIRST_JOIN_PAUSE);
        loop {
            match attempt().await {
                Ok(outcome) => return Some(outcome),
                Err(error) if error.code == ErrorCode::INCONSISTENT_CLUSTER_ID => {
                    self.fail(error.to_string());
                    return None;
                }
                Err(error) if last_reported.as_ref() == Some(&error) => {}
                Err(error) => {
                    tracing::info!("waiting to join the cluster: {}", last_reported.insert(error))
                }
            }
            sleep(pause).await;
            pause = LONGEST_JOIN_PAUSE.min(pause * 2);
        }
    }

    /// A broker that its peers refuse leaves its folder as it was, so that its old binary still starts.
    async fn upgrade_folder(&self) -> Result<(), ApiError> {
        self.quorum.check_peers().await?;
        self.despite_full_disk(|| self.folder().write_identity()).await
    }

    async fn despite_full_disk<F>(&self, attempt: impl Fn() -> F) -> Result<(), ApiError>
    where
        F: Future<Output = Result<(), StorageError>>,
    {
        let outcome = self.quorum.reserve.despite_full_disk(attempt).await;
        outcome.map_err(|error| ErrorCode::KAFKA_STORAGE_ERROR.because(error.to_string()))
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

        let last_run = self.folder().last_run();
        let folder = FolderReport {
            clean_stop: self.folder().stopped_cleanly(),
            last_epoch: self.folder().last_epoch(),
            is_old_copy: self.quorum.is_on_old_copy(),
            is_exact: last_run.is_some_and(|run| run.is_exact),
            held: last_run.is_none().then(|| self.found.keys().copied().collect()),
        };
        let command = Command::Register {
            registration: registration.clone(),
            folder,
            follows: self.quorum.image.borrow().brokers.get(&self.id()).map(|known| known.epoch),
        };
        let Reply::Registered(epoch) =
            self.propose(command, Actor::internal(), Intent::Apply).await?.reply
        else {
            return Err(ErrorCode::UNKNOWN_SERVER_ERROR.into());
        };
        let mut images = self.quorum.image.clone();
        let replayed =
            timeout(Duration::from_secs(60), images.wait_for(|image| image.revision >= epoch))
                .await;
        let image = replayed.ok().and_then(Result::ok).ok_or(ErrorCode::REQUEST_TIMED_OUT)?.clone();
        let cluster_id = image.cluster_id;
        let ours = self.network.router().adopt_cluster_id(cluster_id);
        if ours != cluster_id {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "the data folder belongs to cluster {ours}, not to cluster {cluster_id}"
            )));
        }
        if last_run.map_or(0, |run| run.broker_epoch) < image.recovered_at {
            self.set_unknown_folders_aside(&image).await?;
        }
        self.despite_full_disk(|| self.folder().mark_in_use(cluster_id, epoch)).await?;
        Ok(epoch)
    }

    /// A recovered quorum may have forgotten partitions, so those that it does not know are kept.
    async fn set_unknown_folders_aside(&self, image: &Image) -> Result<(), StorageError> {
        for (&id, name) in &self.found {
            if image.partition(id).is_none_or(|state| !state.replicas.contains(&self.id()))
                && let Some(kept_in) = self.folder().set_unknown_aside(name, id.topic).await?
            {
                tracing::warn!(partition = %name, ?kept_in, "the recovered metadata does not know this replica");
            }
        }
        Ok(())
    }

    /// Why the run with this epoch must end, if it must.
    pub(crate) fn why_deposed(&self, image: &Image, epoch: BrokerEpoch) -> Option<String> {
        let id = self.id();
        match image.brokers.get(&id) {
            _ if image.recovered_at > epoch => Some(
                "the metadata quorum was recovered from another broker; start this one again"
                    .into(),
            ),
            None => Some(format!("broker {id} was removed from the cluster")),
            Some(me) => (me.epoch != epoch)
                .then(|| format!("another process has registered as broker {id}")),
        }
    }

    async fn beat(self: &Arc<Self>, epoch: BrokerEpoch) {
        let config = &self.config.broker;
        let (interval, session) =
            (millis(config.heartbeat_interval_ms), millis(config.session_timeout_ms));
        let mut had_quorum = true;
        *self.quorum_confirmed.lock() = Some(Instant::now());
        loop {
            let image = self.quorum.image.borrow().clone();
            if let Some(reason) = self.why_deposed(&image, epoch) {
                return self.fail(reason);
            }
            if image.is_active(self.id()) && self.is_standalone() {
                return;
            }
            match (std::mem::replace(&mut had_quorum, self.has_quorum()), had_quorum) {
                (true, false) => tracing::error!(
                    voters = ?self.quorum.voters(),
                    "the metadata quorum is lost: this broker reaches no majority of the voters, so \
                     no leader can change"
                ),
                (false, true) => tracing::info!("the metadata quorum is back"),
                _ => {}
            }
            for voter in self.quorum.voters() {
                let cluster = self.clone();
                let beat = Heartbeat {
                    broker: self.id(),
                    epoch,
                    revision: image.revision,
                    wants_work: !self.leaving.is_cancelled(),
                };
                // A slow voter must not delay the others' heartbeats, and a lost one is not missed.
                self.spawn(async move {
                    if cluster.network.call(voter, &beat, session / 2).await == Ok(true) {
                        *cluster.quorum_confirmed.lock() = Some(Instant::now());
                    }
                });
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
