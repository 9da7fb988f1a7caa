//! The replicas on this broker: opening them as the metadata says, replicating and maintaining them.

mod election;
mod folder;
mod health;
mod isr;
mod maintenance;
mod manager;
mod reconcile;
mod replication;
mod snapshot;
mod syncs;
mod writer;

use std::sync::Arc;

use tidegate_metadata::BrokerEpoch;
use tidegate_rpc::Network;
use tokio::sync::mpsc::UnboundedReceiver;

use self::election::ElectionResponder;
pub use self::manager::ReplicaManager;
pub(crate) use self::reconcile::FoundReplicas;
use self::reconcile::Reconciler;
use self::replication::Fetchers;
pub(crate) use self::replication::FollowerSessions;
pub use self::snapshot::{HostedTopic, Snapshot};
pub(crate) use self::syncs::start_syncs;
pub use self::writer::MetadataWriter;
use crate::control::ControllerClient;
use crate::partition::Partition;
use crate::tasks::Tasks;

/// The work on replicas that begins once the broker has registered.
pub(crate) struct Run {
    pub epoch: BrokerEpoch,
    pub found: FoundReplicas,
    pub isr_proposals: UnboundedReceiver<Arc<Partition>>,
}

impl Run {
    pub fn start(
        self,
        replicas: &Arc<ReplicaManager>,
        writer: &Arc<MetadataWriter>,
        controller: &Arc<ControllerClient>,
        network: &Arc<Network>,
        tasks: &Tasks,
    ) {
        let Self { epoch, found, isr_proposals } = self;
        let reconciler = Reconciler::new(replicas.context(), controller);
        tasks.spawn(reconciler.run(replicas.clone(), epoch, found));
        ElectionResponder::start(replicas, controller, network, epoch, tasks);
        let fetchers = Fetchers {
            throttle: Default::default(),
            replicas: replicas.clone(),
            network: network.clone(),
            tasks: tasks.clone(),
            broker_epoch: epoch,
        };
        tasks.spawn(Arc::new(fetchers).run());
        tasks.spawn(isr::send_proposals(isr_proposals, writer.clone(), (replicas.id(), epoch)));
        tasks.spawn(health::watch_replicas(replicas.clone(), writer.clone(), tasks.clone()));
        maintenance::start(replicas, tasks);
    }
}
