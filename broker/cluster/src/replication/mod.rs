//! Followers fetch from leaders, in sessions that name only what has changed.

mod fetcher;
mod sessions;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
pub(crate) use sessions::FollowerSessions;
use tidegate_metadata::{Actor, BrokerEpoch, Command, Intent, PartitionId};
use tidegate_protocol::{ApiError, NodeId};
use tidegate_rpc::Rpc;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::partition::{LaneNews, Position};
use crate::{Cluster, Partition};

/// How long a leader holds a fetch that finds nothing.
const MAX_WAIT: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct ReplicaFetch {
    follower: NodeId,
    broker_epoch: BrokerEpoch,
    /// A higher number starts a new session. The follower does so after any doubt.
    session: u64,
    /// Counts the session's requests.
    request: u64,
    moved: Vec<(PartitionId, Position)>,
    /// Set while some partitions wait to be tried again.
    hurry: bool,
}

impl Rpc for ReplicaFetch {
    const METHOD: &'static str = "replica.fetch.v2";
    /// A partition that has anything but plain news leaves the session until it is named again.
    type Reply = Vec<(PartitionId, Result<[LaneNews; 2], ApiError>)>;
}

pub(crate) fn start(cluster: &Arc<Cluster>, isr_proposals: UnboundedReceiver<Arc<Partition>>) {
    if !cluster.is_standalone() {
        cluster
            .network
            .router()
            .serve_with_body(cluster, |cluster, fetch, _| cluster.serve_replica_fetch(fetch));
        cluster.spawn(cluster.clone().run_fetchers());
    }
    cluster.spawn(cluster.clone().send_isr_proposals(isr_proposals));
}

impl Cluster {
    /// Sends proposals in batches, each until the metadata shows that it was settled.
    async fn send_isr_proposals(self: Arc<Self>, mut queue: UnboundedReceiver<Arc<Partition>>) {
        let mut pending = BTreeMap::new();
        loop {
            if pending.is_empty() {
                let Some(partition) = queue.recv().await else { return };
                pending.insert(partition.id(), partition);
            }
            while let Ok(partition) = queue.try_recv() {
                pending.insert(partition.id(), partition);
            }
            let changes: Vec<_> =
                pending.values().filter_map(|partition| partition.isr_proposal()).collect();
            if let Some(epoch) = self.broker_epoch().filter(|_| !changes.is_empty()) {
                let command = Command::AlterIsr { leader: self.id(), epoch, changes };
                if let Err(error) = self.submit(command, Actor::internal(), Intent::Apply).await {
                    tracing::warn!(%error, "cannot change ISRs");
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
            pending.retain(|_, partition| partition.isr_proposal().is_some());
        }
    }
}
