//! Joins the metadata quorum, and registers with the controller.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{
    Actor, BrokerEpoch, Command, Endpoint, FolderReport, Image, Intent, Registration, Reply,
};
use tidegate_protocol::{ApiError, ErrorCode, Uuid};
use tidegate_rpc::Network;
use tidegate_storage::{DataFolder, StorageError};
use tokio::time::{sleep, timeout};

use crate::control::ControllerClient;
use crate::quorum::Quorum;
use crate::replica::FoundReplicas;
use crate::tasks::Tasks;

/// The pause between attempts starts short and doubles, since a sole voter needs only a moment.
const FIRST_JOIN_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_JOIN_PAUSE: Duration = Duration::from_millis(100);
const REPLAY_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct Joiner {
    config: Arc<StaticConfig>,
    folder: Arc<DataFolder>,
    network: Arc<Network>,
    quorum: Arc<Quorum>,
    controller: Arc<ControllerClient>,
    tasks: Tasks,
}

impl Joiner {
    pub fn new(
        config: &Arc<StaticConfig>,
        folder: &Arc<DataFolder>,
        network: &Arc<Network>,
        quorum: &Arc<Quorum>,
        controller: &Arc<ControllerClient>,
        tasks: &Tasks,
    ) -> Self {
        Self {
            config: config.clone(),
            folder: folder.clone(),
            network: network.clone(),
            quorum: quorum.clone(),
            controller: controller.clone(),
            tasks: tasks.clone(),
        }
    }

    /// Returns this run's broker epoch, or `None` if the broker can never join.
    pub async fn join(
        self,
        listeners: BTreeMap<String, Endpoint>,
        found: &FoundReplicas,
    ) -> Option<BrokerEpoch> {
        let registration = Registration {
            id: self.quorum.id(),
            folder_id: self.folder.id(),
            incarnation: Uuid::random(),
            listeners,
            rack: Some(self.config.broker.rack.clone()).filter(|rack| !rack.is_empty()),
            software_version: env!("CARGO_PKG_VERSION").into(),
            feature_level: self.network.router().supported_level(),
        };
        self.keep_trying(|| self.upgrade_folder()).await?;
        let (quorum, folder, tasks) =
            (self.quorum.clone(), self.folder.clone(), self.tasks.clone());
        self.tasks.spawn(async move {
            if let Err(error) = quorum.rejoin(&folder).await {
                tasks.fail(format!("the metadata quorum stopped: {error}"));
            }
        });
        self.keep_trying(|| async {
            self.join_quorum().await?;
            let epoch = self.register(&registration, found).await?;
            self.claim_folder(epoch, found).await.map(|()| epoch)
        })
        .await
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
                    self.tasks.fail(error.to_string());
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

    /// Checks with the peers first. If they refuse this broker, its old binary can still use the folder.
    async fn upgrade_folder(&self) -> Result<(), ApiError> {
        self.quorum.check_peers().await?;
        self.despite_full_disk(|| self.folder.write_identity()).await
    }

    async fn despite_full_disk<F>(&self, attempt: impl Fn() -> F) -> Result<(), ApiError>
    where
        F: Future<Output = Result<(), StorageError>>,
    {
        let outcome = self.quorum.reserve().despite_full_disk(attempt).await;
        outcome.map_err(|error| ErrorCode::KAFKA_STORAGE_ERROR.because(error.to_string()))
    }

    async fn join_quorum(&self) -> Result<(), ApiError> {
        let config = &self.config.broker;
        let own = if config.cluster_advertise.is_empty() {
            &config.cluster_listen
        } else {
            &config.cluster_advertise
        };
        let listed = self.network.configured_voters().any(|voter| voter == self.quorum.id());
        let address = self.network.address_of(self.quorum.id()).filter(|_| listed);
        self.quorum.join(address.as_deref().unwrap_or(own)).await?;
        self.quorum.learn_addresses();
        Ok(())
    }

    async fn register(
        &self,
        registration: &Registration,
        found: &FoundReplicas,
    ) -> Result<BrokerEpoch, ApiError> {
        let last_run = self.folder.last_run();
        let folder = FolderReport {
            clean_stop: self.folder.stopped_cleanly(),
            last_epoch: self.folder.last_epoch(),
            is_old_copy: self.quorum.is_on_old_copy(),
            is_exact: last_run.is_some_and(|run| run.is_exact),
            held: last_run.is_none().then(|| found.keys().copied().collect()),
        };
        let command = Command::Register {
            registration: registration.clone(),
            folder,
            follows: self.quorum.image().brokers.get(&self.quorum.id()).map(|known| known.epoch),
        };
        match self.controller.propose(command, Actor::internal(), Intent::Apply).await?.reply {
            Reply::Registered(epoch) => Ok(epoch),
            _ => Err(ErrorCode::UNKNOWN_SERVER_ERROR.into()),
        }
    }

    /// Records in the data folder that this run, in this cluster, is using it.
    async fn claim_folder(
        &self,
        epoch: BrokerEpoch,
        found: &FoundReplicas,
    ) -> Result<(), ApiError> {
        let mut images = self.quorum.images();
        let replayed = timeout(REPLAY_TIMEOUT, images.wait_for(|it| it.revision >= epoch)).await;
        let image = replayed.ok().and_then(Result::ok).ok_or(ErrorCode::REQUEST_TIMED_OUT)?.clone();
        let cluster_id = image.cluster_id;
        let ours = self.network.router().adopt_cluster_id(cluster_id);
        if ours != cluster_id {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "the data folder belongs to cluster {ours}, not to cluster {cluster_id}"
            )));
        }
        if self.folder.last_run().map_or(0, |run| run.broker_epoch) < image.recovered_at {
            self.set_unknown_folders_aside(&image, found).await?;
        }
        self.despite_full_disk(|| self.folder.mark_in_use(cluster_id, epoch)).await
    }

    /// A recovered quorum may have forgotten partitions, so their folders are kept and not deleted.
    async fn set_unknown_folders_aside(
        &self,
        image: &Image,
        found: &FoundReplicas,
    ) -> Result<(), StorageError> {
        for (&id, name) in found {
            if image.partition(id).is_none_or(|state| !state.replicas.contains(&self.quorum.id()))
                && let Some(kept_in) = self.folder.set_unknown_aside(name, id.topic).await?
            {
                tracing::warn!(partition = %name, ?kept_in, "the recovered metadata does not know this replica");
            }
        }
        Ok(())
    }
}
