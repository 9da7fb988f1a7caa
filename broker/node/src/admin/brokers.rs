//! Describes the brokers, and adds, drains and removes them.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{ControllerClient, QuorumStatus, ReplicaManager};
use tidegate_metadata::{
    AclOperation, Broker, Command, FeatureLevel, Intent, Revision, RevisionKey,
};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicPartition, Uuid};

use super::Balancer;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::data_dir::DataDir;

const JOIN_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Clone, Debug)]
pub struct ClusterReport {
    pub cluster_id: Uuid,
    /// `None` if no controller answered.
    pub controller: Option<NodeId>,
    pub revision: Revision,
    pub feature_level: FeatureLevel,
    pub is_quorum_lost: bool,
    /// Sorted by id.
    pub brokers: Vec<BrokerReport>,
    pub under_replicated_partitions: u32,
    pub unavailable_partitions: u32,
    pub damaged_replicas: u32,
}

#[derive(Clone, Debug)]
pub struct BrokerReport {
    pub broker: Arc<Broker>,
    pub revision: Revision,
    /// `None` if no controller answered.
    pub is_voter: Option<bool>,
    /// It is tested only while the quorum is lost.
    pub is_reachable: Option<bool>,
    pub replicas: u32,
    pub leaders: u32,
}

/// This broker's data folder, as DescribeLogDirs shows it.
#[derive(Clone, Debug)]
pub struct LogDir {
    pub path: PathBuf,
    /// The size of the file system, and its free bytes.
    pub space: Option<(u64, u64)>,
    /// Each replica with its size in bytes.
    pub replicas: Vec<(TopicPartition, u64)>,
}

pub struct BrokerAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    controller: Arc<ControllerClient>,
    changes: Arc<Changes>,
    data_dir: Arc<DataDir>,
    balancer: Arc<Balancer>,
}

impl BrokerAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        controller: &Arc<ControllerClient>,
        changes: &Arc<Changes>,
        data_dir: &Arc<DataDir>,
        balancer: &Arc<Balancer>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            controller: controller.clone(),
            changes: changes.clone(),
            data_dir: data_dir.clone(),
            balancer: balancer.clone(),
        })
    }

    /// It also works without a quorum, which is when an operator needs it most.
    pub async fn describe_cluster(&self, caller: &Caller) -> Result<ClusterReport, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.replicas.image();
        let quorum = self.controller.quorum_status().await.ok();
        let reachable = match quorum.is_none() && !self.controller.has_quorum() {
            true => Some(self.controller.reachable(&image.brokers.keys().copied().collect()).await),
            false => None,
        };
        let describe = |(&id, broker): (&NodeId, &Arc<Broker>)| {
            let is_voter =
                |quorum: &QuorumStatus| quorum.members.iter().any(|it| it.id == id && it.is_voter);
            let report = BrokerReport {
                broker: broker.clone(),
                revision: image.revision_of(&RevisionKey::Broker(id)),
                is_voter: quorum.as_ref().map(is_voter),
                is_reachable: reachable.as_ref().map(|ids| ids.contains(&id)),
                replicas: 0,
                leaders: 0,
            };
            (id, report)
        };
        let mut brokers: BTreeMap<_, _> = image.brokers.iter().map(describe).collect();
        let (mut under_replicated_partitions, mut unavailable_partitions) = (0, 0);
        for (_, _, state) in image.partitions() {
            under_replicated_partitions +=
                u32::from(state.isr.len() < state.replicas.len() - state.adding.len());
            unavailable_partitions += u32::from(!state.leader.is_set());
            for &id in &state.replicas {
                brokers.entry(id).and_modify(|broker| {
                    broker.replicas += 1;
                    broker.leaders += u32::from(id == state.leader);
                });
            }
        }
        Ok(ClusterReport {
            cluster_id: image.cluster_id,
            controller: quorum.map(|quorum| quorum.leader),
            revision: image.revision,
            feature_level: image.feature_level,
            is_quorum_lost: reachable.is_some(),
            brokers: brokers.into_values().collect(),
            under_replicated_partitions,
            unavailable_partitions,
            damaged_replicas: image.partitions().map(|(_, _, it)| it.damage.len() as u32).sum(),
        })
    }

    pub async fn describe_quorum(&self, caller: &Caller) -> Result<QuorumStatus, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        self.controller.quorum_status().await
    }

    /// `wanted` names partitions by topic and index. `None` stands for all.
    pub fn describe_log_dir<'a>(
        &self,
        caller: &Caller,
        wanted: Option<impl Iterator<Item = (&'a str, i32)>>,
    ) -> Result<LogDir, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let snapshot = self.replicas.snapshot();
        let replicas: Vec<_> = match wanted {
            None => snapshot.partitions().collect(),
            Some(wanted) => wanted
                .filter_map(|(topic, index)| snapshot.topic(topic)?.partition(index).ok())
                .collect(),
        };
        let path = self.data_dir.path();
        Ok(LogDir {
            path: std::path::absolute(path).unwrap_or_else(|_| path.into()),
            space: self.data_dir.space(),
            replicas: replicas
                .iter()
                .map(|it| (it.name().clone(), it.status().size_bytes))
                .collect(),
        })
    }

    /// Waits for a started broker to join, and lets it take replicas if it was drained.
    pub async fn add(
        &self,
        caller: &Caller,
        broker: NodeId,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let mut revisions = self.replicas.revisions();
        let joining = revisions.wait_for(|_| self.replicas.image().is_active(broker));
        if tokio::time::timeout(JOIN_TIMEOUT, joining).await.is_err() {
            return Err(ErrorCode::BROKER_ID_NOT_REGISTERED.because(format!(
                "broker {broker} has not joined; start it with --node-id {broker}, --cluster-listen and this cluster's --voters"
            )));
        }
        self.drain(caller, broker, false, expected, intent).await
    }

    /// Starts to move every replica off the broker. If `draining` is false, lets it take replicas
    /// again.
    pub async fn drain(
        &self,
        caller: &Caller,
        broker: NodeId,
        draining: bool,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        if draining {
            self.balancer.check_room_to_drain(broker).await?;
        }
        self.changes
            .submit(caller, Command::Drain { broker, draining, expected }, intent)
            .await
            .map(drop)
    }

    /// Removes a broker that holds no replicas from the cluster and from the quorum. If that broker
    /// is running, it stops.
    pub async fn remove(
        &self,
        caller: &Caller,
        broker: NodeId,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        if broker == self.replicas.id() {
            return Err(ErrorCode::INVALID_REQUEST
                .because("a broker cannot remove itself; call another one"));
        }
        self.changes
            .submit(caller, Command::RemoveBroker { broker, expected }, intent)
            .await
            .map(drop)
    }
}
