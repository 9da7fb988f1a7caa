//! Builds, starts and stops one broker's part in the cluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{Endpoint, PartitionId};
use tidegate_remote::RemoteStore;
use tidegate_rpc::{Network, Peers, Router};
use tidegate_storage::{DataFolder, StorageError};

use crate::control::{Controller, ControllerClient, Departures};
use crate::error::StartError;
use crate::lifecycle::{Joiner, Lookout, Session};
use crate::outbox::{self, Destinations};
use crate::partition::ReplicaContext;
use crate::quorum::{Quorum, parse_voters};
use crate::replica::{self, FoundReplicas, MetadataWriter, ReplicaManager};
use crate::scrub::Scrubber;
use crate::tasks::Tasks;

pub struct ClusterSetup {
    pub config: Arc<StaticConfig>,
    pub folder: DataFolder,
    pub router: Arc<Router>,
    pub peers: Arc<dyn Peers>,
    /// Advertised Kafka addresses, by listener name.
    pub listeners: BTreeMap<String, Endpoint>,
}

/// The running services. Hand each user the ones that it needs, and never the whole.
pub struct Cluster {
    pub config: Arc<StaticConfig>,
    pub folder: Arc<DataFolder>,
    pub network: Arc<Network>,
    pub tasks: Tasks,
    pub controller: Arc<ControllerClient>,
    pub departures: Departures,
    pub replicas: Arc<ReplicaManager>,
    pub writer: Arc<MetadataWriter>,
    pub destinations: Destinations,
    pub scrubber: Arc<Scrubber>,
    pub remote: Option<Arc<RemoteStore>>,
    quorum: Arc<Quorum>,
    session: Arc<Session>,
}

impl Cluster {
    /// Opens the metadata log, and joins the cluster in the background. See [`Cluster::serving`].
    pub async fn start(setup: ClusterSetup) -> Result<Arc<Self>, StartError> {
        let ClusterSetup { config, folder, router, peers, listeners } = setup;
        let (folder, tasks) = (Arc::new(folder), Tasks::default());
        let remote = RemoteStore::open(&config.broker).map_err(StartError::Refused)?;
        if let Some(id) = folder.cluster_id() {
            router.adopt_cluster_id(id);
        }
        let found: FoundReplicas = (folder.partitions().await?.into_iter())
            .map(|(name, topic)| (PartitionId { topic, index: name.partition }, name))
            .collect();
        let network = Arc::new(Network::new(router, peers, parse_voters(&config)?));

        let quorum = Quorum::start(&folder, network.clone(), &config.broker, &tasks).await?;
        let departures = Departures::default();
        Controller::start(&quorum, &network, &config, &departures, &tasks);
        let controller = ControllerClient::new(&quorum, &network, &config.broker);

        let (context, queues) = ReplicaContext::new(folder.clone(), config.clone(), remote.clone());
        let replicas = ReplicaManager::new(context.clone(), controller.images());
        replica::start_syncs(queues.syncs, &replicas, &tasks);
        replica::FollowerSessions::start(&replicas, &network, &tasks);
        let writer = MetadataWriter::start(&controller, &replicas, &network);
        let max_backlog_bytes = config.broker.route_backlog_bytes as usize;
        outbox::start(queues.deliveries, &replicas, &network, &tasks, max_backlog_bytes);
        if let Some(store) = &remote {
            crate::tiering::start(store, &replicas, &writer, &controller, &tasks);
        }
        let scrubber = Scrubber::new(&context, &replicas, &quorum);

        let lookout = Lookout {
            network: network.clone(),
            quorum: quorum.clone(),
            departures: departures.clone(),
            tasks: tasks.clone(),
        };
        tasks.spawn(Arc::new(lookout).run(replicas.clone()));
        let session = Session::new(&config, &controller, &replicas, &writer, &tasks);
        let joiner = Joiner::new(&config, &folder, &network, &quorum, &controller, &tasks);
        let cluster = Arc::new(Self {
            destinations: Destinations::new(&replicas, &writer),
            config,
            folder,
            network,
            tasks,
            controller,
            departures,
            replicas,
            writer,
            scrubber,
            remote,
            quorum,
            session,
        });

        let joining = cluster.clone();
        cluster.tasks.spawn(async move {
            let Some(epoch) = joiner.join(listeners, &found).await else { return };
            let Self { replicas, writer, controller, network, tasks, .. } = &*joining;
            let run = replica::Run { epoch, found, isr_proposals: queues.isr_proposals };
            run.start(replicas, writer, controller, network, tasks);
            tasks.spawn(joining.scrubber.clone().run());
            joining.session.send_heartbeats(epoch).await;
        });
        Ok(cluster)
    }

    /// Returns once the broker is active and its logs are open.
    pub async fn serving(&self) {
        let is_active = |_: &_| self.replicas.image().is_active(self.replicas.id());
        // The wait cannot fail, because its sender lives as long as `self`.
        let _ = self.replicas.revisions().wait_for(is_active).await;
    }

    /// Returns, with the reason, if the broker cannot go on.
    pub async fn failed(&self) -> String {
        self.tasks.failed().await
    }

    /// Moves this broker's leaderships to others. The broker goes on answering, so that clients
    /// learn of the new leaders.
    pub async fn controlled_shutdown(&self) {
        if self.session.give_up_partitions().await {
            self.quorum.step_down().await;
        }
    }

    /// Stops all work, and makes every log durable.
    pub async fn stop(&self) -> Result<(), StorageError> {
        self.abandon().await;
        if self.replicas.close_all().await? { self.folder.mark_clean_stop().await } else { Ok(()) }
    }

    /// Stops all work and syncs nothing, as a crash would.
    pub async fn abandon(&self) {
        self.tasks.stop();
        self.quorum.shut_down().await;
        self.replicas.retire_all().await;
    }
}
