//! One connection's state, and the cluster as it looks from that connection's listener.

use std::io;
use std::sync::Arc;

use tidegate_budget::Share;
use tidegate_metadata::config::Listener;
use tidegate_metadata::{
    AclOperation, CLUSTER_RESOURCE, Endpoint, Image, PartitionState, ResourceType,
};
use tidegate_node::{Caller, Node};
use tidegate_protocol::{ErrorCode, NodeId};
use tidegate_storage::Chunk;

use crate::KafkaServer;
use crate::sasl::Login;

/// What the requests of one connection share.
pub(crate) struct Session {
    pub server: Arc<KafkaServer>,
    pub listener: Arc<Listener>,
    pub caller: Caller,
    pub login: Login,
    /// The version of the request in hand.
    pub version: i16,
    /// How long the connection pauses after the reply, for a quota.
    pub throttle_ms: i32,
    /// What the request in hand has reserved. One that waits for other clients gives it back
    /// first, since they may need it.
    pub request_memory: Option<Share>,
    /// Set by SaslHandshake v0.
    pub(super) sends_bare_tokens: bool,
    /// The bytes of the reply's deferred record sets.
    pub(super) records: Vec<Vec<Chunk>>,
}

impl Session {
    pub fn new(server: Arc<KafkaServer>, listener: Arc<Listener>, caller: Caller) -> Self {
        let login = if listener.sasl_mechanisms.is_empty() {
            Login::Done
        } else {
            Login::AwaitingHandshake
        };
        Self {
            server,
            listener,
            caller,
            login,
            version: 0,
            throttle_ms: 0,
            request_memory: None,
            sends_bare_tokens: false,
            records: Vec::new(),
        }
    }

    pub fn node(&self) -> &Arc<Node> {
        &self.server.node
    }

    /// Completes when the broker stops or the login is revoked, and so nothing should wait longer.
    pub async fn until_ending(&self) {
        self.server.draining.run_until_cancelled(self.caller.until_revoked()).await;
    }

    pub fn check_login(&self) -> io::Result<()> {
        self.node().check_session(&self.caller).map_err(io::Error::other)
    }

    /// A live broker's address on the listener that this client came in by.
    pub(super) fn endpoint_of<'a>(&self, image: &'a Image, broker: NodeId) -> Option<&'a Endpoint> {
        image
            .brokers
            .get(&broker)
            .filter(|broker| broker.is_live())?
            .registration
            .listeners
            .get(&self.listener.name)
    }

    pub(super) fn leader_of(&self, image: &Image, state: &PartitionState) -> (ErrorCode, NodeId) {
        match self.endpoint_of(image, state.leader) {
            Some(_) => (ErrorCode::NONE, state.leader),
            None if state.leader.is_set() => (ErrorCode::LISTENER_NOT_FOUND, NodeId::NONE),
            None => (ErrorCode::LEADER_NOT_AVAILABLE, NodeId::NONE),
        }
    }

    pub(super) fn offline_replicas(&self, image: &Image, state: &PartitionState) -> Vec<NodeId> {
        state
            .replicas
            .iter()
            .copied()
            .filter(|&replica| self.endpoint_of(image, replica).is_none())
            .collect()
    }

    /// Any broker takes admin requests, so this one stands in while the controller is out of reach.
    pub(super) fn controller_for_clients(&self, image: &Image) -> NodeId {
        let cluster = self.node().cluster();
        cluster
            .controller
            .controller_id()
            .filter(|&id| self.endpoint_of(image, id).is_some())
            .unwrap_or(cluster.replicas.id())
    }

    pub(super) fn cluster_operations(&self, is_wanted: bool) -> i32 {
        match self.node().allows_cluster(&self.caller, AclOperation::Describe) {
            _ if !is_wanted => i32::MIN,
            true => self.node().authorized_operations(
                &self.caller,
                ResourceType::Cluster,
                CLUSTER_RESOURCE,
            ),
            false => 0,
        }
    }
}
