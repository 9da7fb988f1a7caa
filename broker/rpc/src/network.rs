//! The calling side.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::RwLock;
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_storage::Chunk;

use crate::call::{Dialed, Packet, Peers, Rpc, not_serving};
use crate::router::Router;

/// One broker's way to call any broker, itself included.
pub struct Network {
    router: Arc<Router>,
    peers: Arc<dyn Peers>,
    /// These win over learned addresses, so that copied data folders can start on new hosts.
    configured: BTreeMap<NodeId, Arc<str>>,
    learned: RwLock<BTreeMap<NodeId, Arc<str>>>,
}

impl Network {
    pub fn new(
        router: Arc<Router>,
        peers: Arc<dyn Peers>,
        configured: BTreeMap<NodeId, Arc<str>>,
    ) -> Self {
        Self { router, peers, configured, learned: RwLock::default() }
    }

    pub fn router(&self) -> &Arc<Router> {
        &self.router
    }

    pub fn configured_voters(&self) -> impl Iterator<Item = NodeId> {
        self.configured.keys().copied()
    }

    /// The brokers whose address is known.
    pub fn known_brokers(&self) -> impl Iterator<Item = NodeId> {
        let learned: Vec<_> = self.learned.read().keys().copied().collect();
        self.configured_voters().chain(learned)
    }

    pub fn learn(&self, node: NodeId, address: &str) {
        if self.learned.read().get(&node).is_none_or(|known| **known != *address) {
            self.learned.write().insert(node, address.into());
        }
    }

    pub fn address_of(&self, node: NodeId) -> Option<Arc<str>> {
        self.configured.get(&node).cloned().or_else(|| self.learned.read().get(&node).cloned())
    }

    pub async fn dial(&self, to: NodeId) -> Dialed {
        match self.address_of(to) {
            Some(address) => self.peers.dial(&address, to).await,
            None => Dialed::Failed,
        }
    }

    pub async fn call<R: Rpc>(
        &self,
        to: NodeId,
        request: &R,
        timeout: Duration,
    ) -> Result<R::Reply, ApiError> {
        Ok(self.call_with_body(to, request, Vec::new(), timeout).await?.0)
    }

    pub async fn call_with_body<R: Rpc>(
        &self,
        to: NodeId,
        request: &R,
        body: Vec<Chunk>,
        timeout: Duration,
    ) -> Result<(R::Reply, Vec<Chunk>), ApiError> {
        let envelope = self.router.envelope(to, R::METHOD);
        let packet = Packet::new(request, body);
        let calling = async {
            if to == envelope.from {
                return self.router.dispatch(&envelope, packet).await;
            }
            let address =
                self.address_of(to).ok_or_else(|| not_serving("its address is unknown"))?;
            self.peers.call(&address, envelope, packet).await
        };
        let reply = tokio::time::timeout(timeout, calling).await.map_err(|_| {
            ErrorCode::REQUEST_TIMED_OUT
                .because(format!("broker {to} did not answer within {timeout:?}"))
        })??;
        Ok((reply.parse_head()?, reply.body))
    }
}
