//! One broker's part in the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use arc_swap::ArcSwap;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{BrokerEpoch, Endpoint, Image, PartitionId, Revision};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicPartition, millis};
use tidegate_rpc::{Network, Peers, Router, Rpc};
use tidegate_storage::{DataFolder, StorageError};
use tokio::sync::watch;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::controller::Controller;
use crate::partition::Host;
use crate::quorum::Quorum;
use crate::replication::FollowerSessions;
use crate::{Histogram, QuorumStatus, Snapshot};

/// How often a call that waits looks whether its broker has been fenced.
const FENCE_CHECK_INTERVAL: Duration = Duration::from_millis(100);

const QUORUM_LOST_AFTER_ELECTIONS: u32 = 10;

pub struct ClusterSetup {
    pub config: Arc<StaticConfig>,
    pub folder: DataFolder,
    pub router: Arc<Router>,
    pub peers: Arc<dyn Peers>,
    /// Advertised Kafka addresses, by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("{0}")]
    Refused(String),
}

/// A broker's counts of damage since its start.
#[derive(Clone, Copy, Debug)]
pub struct Health {
    pub damage_found: u64,
    pub repairs: u64,
    pub scrubbed_bytes: u64,
}

pub struct Cluster {
    pub(crate) config: Arc<StaticConfig>,
    pub(crate) host: Arc<Host>,
    pub(crate) network: Arc<Network>,
    pub(crate) quorum: Arc<Quorum>,
    pub(crate) controller: Controller,
    pub(crate) follower_sessions: FollowerSessions,
    /// The replicas that had a folder at the start.
    pub(crate) found: BTreeMap<PartitionId, TopicPartition>,
    pub(crate) snapshot: ArcSwap<Snapshot>,
    /// The revision of `snapshot`.
    pub(crate) revision: watch::Sender<Revision>,
    pub(crate) epoch: OnceLock<BrokerEpoch>,
    /// When a controller last said that a majority follows it.
    pub(crate) quorum_confirmed: parking_lot::Mutex<Option<Instant>>,
    pub(crate) failure: watch::Sender<Option<String>>,
    /// Set when the broker starts to hand its work over.
    pub(crate) leaving: CancellationToken,
    /// Ends every background task.
    pub(crate) stopped: CancellationToken,
}

#[derive(Serialize, Deserialize)]
struct AwaitRevision(Revision);

impl Rpc for AwaitRevision {
    const METHOD: &'static str = "metadata.await.v1";
    type Reply = ();
}

impl Cluster {
    /// Opens the metadata log, and joins the cluster in the background. See [`Cluster::serving`].
    pub async fn start(setup: ClusterSetup) -> Result<Arc<Self>, StartError> {
        let ClusterSetup { config, folder, router, peers, listeners } = setup;
        if let Some(id) = folder.cluster_id() {
            router.adopt_cluster_id(id);
        }
        let found = (folder.partitions().await?.into_iter())
            .map(|(name, topic)| (PartitionId { topic, index: name.partition }, name))
            .collect();
        let network = Arc::new(Network::new(router, peers, parse_voters(&config)?));
        let quorum = Quorum::start(&folder, network.clone(), &config.broker).await?;
        let (host, chores) = Host::new(folder, config.clone());
        let cluster = Arc::new(Self {
            config,
            host,
            network,
            quorum,
            controller: Controller::default(),
            follower_sessions: FollowerSessions::default(),
            found,
            snapshot: ArcSwap::default(),
            revision: watch::Sender::default(),
            epoch: OnceLock::new(),
            quorum_confirmed: Default::default(),
            failure: watch::Sender::default(),
            leaving: CancellationToken::new(),
            stopped: CancellationToken::new(),
        });
        cluster.network.router().serve(&cluster, |cluster, AwaitRevision(revision)| async move {
            cluster.await_revision(revision, Duration::from_secs(30)).await
        });
        cluster.spawn(cluster.quorum.reserve.clone().keep_whole());
        crate::controller::start(&cluster);
        crate::replication::start(&cluster, chores.isr_proposals);
        crate::routing::start(&cluster, chores.deliveries);
        cluster.spawn(cluster.clone().live(listeners));
        Ok(cluster)
    }

    pub fn id(&self) -> NodeId {
        self.host.me
    }

    pub fn config(&self) -> &Arc<StaticConfig> {
        &self.config
    }

    pub fn folder(&self) -> &DataFolder {
        &self.host.folder
    }

    pub fn network(&self) -> &Arc<Network> {
        &self.network
    }

    /// The metadata, with the partitions of this broker as it describes them.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.load_full()
    }

    pub fn image(&self) -> Arc<Image> {
        self.snapshot.load().image.clone()
    }

    /// Changes whenever [`Cluster::snapshot`] does.
    pub fn revisions(&self) -> watch::Receiver<Revision> {
        self.revision.subscribe()
    }

    /// `None` during an election, and while the quorum is lost.
    pub fn controller_id(&self) -> Option<NodeId> {
        self.quorum.leader().filter(|_| self.has_quorum())
    }

    /// Whether this broker has lately reached a controller that a majority of the voters follows.
    /// It stays true through an ordinary change of controller.
    pub fn has_quorum(&self) -> bool {
        let limit = millis(self.config.broker.election_timeout_ms) * QUORUM_LOST_AFTER_ELECTIONS;
        self.quorum_confirmed.lock().is_some_and(|at| at.elapsed() < limit)
            || self.quorum.has_majority()
    }

    /// Those of the brokers that answer now.
    pub async fn reachable(&self, brokers: &BTreeSet<NodeId>) -> BTreeSet<NodeId> {
        self.quorum.reachable(brokers).await
    }

    pub fn health(&self) -> Health {
        let (host, metadata_repairs) = (&self.host, self.quorum.repairs.load(Relaxed));
        Health {
            damage_found: host.damage_found.load(Relaxed) + metadata_repairs,
            repairs: host.repairs.load(Relaxed) + metadata_repairs,
            scrubbed_bytes: host.scrubbed_bytes.load(Relaxed),
        }
    }

    pub async fn quorum_status(&self) -> Result<QuorumStatus, ApiError> {
        self.quorum.leader_status().await
    }

    pub fn sync_times(&self) -> &Histogram {
        &self.host.sync_times
    }

    /// Runs `task` until the broker stops.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.spawn_joinable(task);
    }

    pub(crate) fn spawn_joinable(
        &self,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> tokio::task::JoinHandle<Option<()>> {
        tokio::spawn(self.stopped.clone().run_until_cancelled_owned(task))
    }

    /// Gives up on a call to `broker` once that is fenced. One that loses power or freezes closes no
    /// connection, and its successor would stand idle until the call's timeout.
    pub async fn unless_fenced<T>(
        &self,
        broker: NodeId,
        call: impl Future<Output = Result<T, ApiError>>,
    ) -> Result<T, ApiError> {
        let mut call = std::pin::pin!(call);
        loop {
            if let Ok(outcome) = tokio::time::timeout(FENCE_CHECK_INTERVAL, &mut call).await {
                return outcome;
            }
            if !self.image().brokers.get(&broker).is_some_and(|it| it.is_live()) {
                let cause = format!("broker {broker} was fenced before it answered");
                return Err(ErrorCode::REQUEST_TIMED_OUT.because(cause));
            }
        }
    }

    pub async fn await_revision(
        &self,
        revision: Revision,
        limit: Duration,
    ) -> Result<(), ApiError> {
        let mut revisions = self.revisions();
        let reached = tokio::time::timeout(limit, revisions.wait_for(|&now| now >= revision)).await;
        reached.map(drop).map_err(|_| {
            ErrorCode::REQUEST_TIMED_OUT.because(format!(
                "the change was made, but broker {} has not applied it yet",
                self.id()
            ))
        })
    }

    /// Returns once every live broker acts on `revision`. One that dies meanwhile is not waited for.
    pub async fn await_everywhere(&self, revision: Revision) -> Result<(), ApiError> {
        let image = self.image();
        let waits = image.live_brokers().map(|broker| async move {
            let mut outcome = Ok(());
            for _ in 0..20 {
                let pause = tokio::time::sleep(Duration::from_millis(500));
                outcome = self
                    .network
                    .call(broker.id(), &AwaitRevision(revision), Duration::from_secs(1))
                    .await;
                if outcome.is_ok() || !self.image().is_active(broker.id()) {
                    return Ok(());
                }
                pause.await;
            }
            outcome.map_err(|_| {
                ErrorCode::REQUEST_TIMED_OUT.because(format!(
                    "the change was made, but broker {} has not confirmed it",
                    broker.id()
                ))
            })
        });
        join_all(waits).await.into_iter().collect()
    }

    pub(crate) fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.epoch.get().copied()
    }

    /// Whether no other broker can reach this one.
    pub(crate) fn is_standalone(&self) -> bool {
        self.config.cluster_listener.is_none()
    }
}

pub(crate) fn parse_voters(
    config: &StaticConfig,
) -> Result<BTreeMap<NodeId, Arc<str>>, StartError> {
    let refuse = |fault: String| StartError::Refused(format!("controller.quorum.voters: {fault}"));
    let mut voters = BTreeMap::new();
    for entry in &config.broker.voters {
        let (id, address) = (entry.split_once('@'))
            .and_then(|(id, address)| {
                Some((NodeId(id.parse().ok()?), address.parse::<Endpoint>().ok()?))
            })
            .ok_or_else(|| refuse(format!("{entry:?} is not ID@HOST:PORT")))?;
        if voters.insert(id, address.to_string().into()).is_some() {
            return Err(refuse(format!("id {id} is there twice")));
        }
    }
    if config.cluster_listener.is_none() && !voters.is_empty() {
        return Err(refuse("a broker in a cluster needs --cluster-listen too".into()));
    }
    Ok(voters)
}
