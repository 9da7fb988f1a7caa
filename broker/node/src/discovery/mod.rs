//! The requests by which a Kafka client finds brokers, topics and leaders. Addresses are those of
//! the listener that the client connected to.

mod describe_cluster;
mod describe_topic_partitions;
mod metadata;

use std::sync::Arc;

use tidegate_cluster::{ControllerClient, Departures, ReplicaManager};
use tidegate_metadata::config::StaticConfig;
use tidegate_metadata::{
    AclOperation, CLUSTER_RESOURCE, Image, PartitionState, ResourceType, check_name,
};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};

use crate::admin::TopicAdmin;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::{endpoint_of, unknown_topic};

pub struct Discovery {
    config: Arc<StaticConfig>,
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    controller: Arc<ControllerClient>,
    departures: Departures,
    changes: Arc<Changes>,
    topics: Arc<TopicAdmin>,
}

impl Discovery {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        controller: &Arc<ControllerClient>,
        departures: &Departures,
        changes: &Arc<Changes>,
        topics: &Arc<TopicAdmin>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            controller: controller.clone(),
            departures: departures.clone(),
            changes: changes.clone(),
            topics: topics.clone(),
        })
    }

    /// Whether a client meant to reach another broker or cluster. ApiVersions asks before any
    /// login.
    pub fn is_misdirected(&self, broker: NodeId, cluster_id: Option<&str>) -> bool {
        broker.is_set() && broker != self.replicas.id()
            || cluster_id.is_some_and(|id| id != self.replicas.image().cluster_id.to_string())
    }

    /// The names of the topics and views that the caller may describe, sorted.
    fn visible_topics(&self, caller: &Caller, image: &Image) -> Vec<Arc<str>> {
        let names = image.topics.keys().chain(image.views.keys());
        let mut names: Vec<_> = names
            .filter(|name| self.authorizer.may_describe_topic(caller, name))
            .cloned()
            .collect();
        names.sort();
        names
    }

    /// Checks that the caller may describe the topic or view, and that it exists.
    fn check_visible(&self, caller: &Caller, image: &Image, name: &str) -> Result<(), ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Describe, name)?;
        check_name("Topic", name)?;
        image.id_of(name).map(drop).ok_or_else(|| unknown_topic(name))
    }

    /// Any broker accepts admin requests, so this one is named while the controller is out of
    /// reach.
    fn controller_for_clients(&self, caller: &Caller, image: &Image) -> NodeId {
        let is_reachable = |&id: &NodeId| endpoint_of(image, &caller.listener, id).is_some();
        self.controller.controller_id().filter(is_reachable).unwrap_or(self.replicas.id())
    }

    fn cluster_operations(&self, caller: &Caller, is_wanted: bool) -> i32 {
        match self.authorizer.allows_cluster(caller, AclOperation::Describe) {
            _ if !is_wanted => i32::MIN,
            true => self.authorizer.authorized_operations(
                caller,
                ResourceType::Cluster,
                CLUSTER_RESOURCE,
            ),
            false => 0,
        }
    }
}

fn leader_of(image: &Image, listener: &str, state: &PartitionState) -> (ErrorCode, NodeId) {
    match endpoint_of(image, listener, state.leader) {
        Some(_) => (ErrorCode::NONE, state.leader),
        None if state.leader.is_set() => (ErrorCode::LISTENER_NOT_FOUND, NodeId::NONE),
        None => (ErrorCode::LEADER_NOT_AVAILABLE, NodeId::NONE),
    }
}

fn offline_replicas(image: &Image, listener: &str, state: &PartitionState) -> Vec<NodeId> {
    state
        .replicas
        .iter()
        .copied()
        .filter(|&replica| endpoint_of(image, listener, replica).is_none())
        .collect()
}
