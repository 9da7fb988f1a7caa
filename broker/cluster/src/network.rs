//! Calls between brokers. A call has a JSON head, so that a later release can add fields, and a
//! body of chunks, so that records travel without a copy.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_metadata::FeatureLevel;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Uuid};
use tidegate_storage::FileRange;

/// Bytes on their way to a socket.
#[derive(Clone, Debug)]
pub enum Chunk {
    Memory(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }

    pub async fn into_bytes(self) -> Result<Bytes, ApiError> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::File(range) => range.read().await.map_err(ApiError::from),
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Packet {
    pub head: Bytes,
    pub body: Vec<Chunk>,
}

impl Packet {
    fn new(head: &impl Serialize, body: Vec<Chunk>) -> Self {
        Self { head: serde_json::to_vec(head).expect("calls have a JSON form").into(), body }
    }

    fn parse_head<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.head)
            .map_err(|fault| ErrorCode::INVALID_REQUEST.because(format!("malformed call: {fault}")))
    }
}

/// Says whom a call is meant for, so that one that reaches the wrong broker is refused.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Envelope {
    /// Not set while the caller has yet to join a cluster.
    pub cluster_id: Uuid,
    pub from: NodeId,
    pub to: NodeId,
    pub method: String,
    /// The highest feature level that the caller supports.
    #[serde(default)]
    pub supports: FeatureLevel,
    /// The lowest that it can work with: its cluster's, as far as it knows.
    #[serde(default)]
    pub needs: FeatureLevel,
}

/// Carries calls to other brokers.
#[async_trait]
pub trait Peers: Send + Sync + 'static {
    /// Fails with `BROKER_NOT_AVAILABLE` only if the call certainly did not run.
    async fn call(
        &self,
        address: &str,
        envelope: Envelope,
        packet: Packet,
    ) -> Result<Packet, ApiError>;
}

/// A kind of call.
pub trait Rpc: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Ends in a version. A change that an older broker would misread needs a new method.
    const METHOD: &'static str;
    type Reply: Serialize + DeserializeOwned + Send;
}

type Handler = Arc<dyn Fn(Packet) -> BoxFuture<'static, Result<Packet, ApiError>> + Send + Sync>;

/// Hands incoming calls to their handlers.
pub struct Router {
    me: NodeId,
    cluster_id: OnceLock<Uuid>,
    supported_level: FeatureLevel,
    needed_level: AtomicU32,
    handlers: RwLock<HashMap<&'static str, Handler>>,
}

impl Router {
    pub fn new(me: NodeId) -> Arc<Self> {
        Self::supporting(me, FeatureLevel::SUPPORTED)
    }

    /// For a broker that acts as one of another release, as in a simulation.
    pub fn supporting(me: NodeId, supported_level: FeatureLevel) -> Arc<Self> {
        let ((cluster_id, handlers), needed_level) =
            (Default::default(), FeatureLevel::OLDEST_PEER.0.into());
        Arc::new(Self { me, cluster_id, supported_level, needed_level, handlers })
    }

    /// Serves `R` for as long as `owner` lives.
    pub fn serve<O, R, F>(&self, owner: &Arc<O>, handle: fn(Arc<O>, R) -> F)
    where
        O: Send + Sync + 'static,
        R: Rpc,
        F: Future<Output = Result<R::Reply, ApiError>> + Send + 'static,
    {
        self.serve_with_body::<O, R, _>(owner, move |owner, request, _| {
            handle(owner, request).map(|reply| Ok((reply?, Vec::new())))
        });
    }

    pub fn serve_with_body<O, R, F>(
        &self,
        owner: &Arc<O>,
        handle: impl Fn(Arc<O>, R, Vec<Chunk>) -> F + Send + Sync + 'static,
    ) where
        O: Send + Sync + 'static,
        R: Rpc,
        F: Future<Output = Result<(R::Reply, Vec<Chunk>), ApiError>> + Send + 'static,
    {
        let owner: Weak<O> = Arc::downgrade(owner);
        let handler = move |packet: Packet| {
            let running = (owner.upgrade().ok_or_else(|| not_serving("it is stopping")))
                .and_then(|owner| Ok(handle(owner, packet.parse_head()?, packet.body)));
            async move { running?.await.map(|(reply, body)| Packet::new(&reply, body)) }.boxed()
        };
        self.handlers.write().insert(R::METHOD, Arc::new(handler));
    }

    pub async fn dispatch(&self, envelope: &Envelope, packet: Packet) -> Result<Packet, ApiError> {
        let (ours, theirs) = (self.cluster_id(), envelope.cluster_id);
        if ours.is_set() && theirs.is_set() && ours != theirs {
            return Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
                "broker {} belongs to cluster {theirs}, and broker {} to cluster {ours}",
                envelope.from, self.me
            )));
        }
        self.check_levels(envelope)?;
        if envelope.to != self.me {
            return Err(not_serving(&format!("broker {} has its address", self.me)));
        }
        let handler = self.handlers.read().get(&*envelope.method).cloned();
        handler.ok_or_else(|| not_serving(&format!("it does not serve {:?}", envelope.method)))?(
            packet,
        )
        .await
    }

    fn check_levels(&self, envelope: &Envelope) -> Result<(), ApiError> {
        let (old, supported, needed) = match envelope {
            Envelope { from, supports, .. } if *supports < FeatureLevel::OLDEST_PEER => {
                return Err(mixed_releases(*from));
            }
            Envelope { from, supports, .. } if *supports < self.needed_level() => {
                (*from, *supports, self.needed_level())
            }
            Envelope { needs, .. } if self.supported_level < *needs => {
                (self.me, self.supported_level, *needs)
            }
            _ => return Ok(()),
        };
        Err(ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
            "the cluster is at feature level {needed}, and broker {old} supports only {supported}; \
             start a newer release there"
        )))
    }

    pub(crate) fn supported_level(&self) -> FeatureLevel {
        self.supported_level
    }

    fn needed_level(&self) -> FeatureLevel {
        FeatureLevel(self.needed_level.load(Relaxed))
    }

    /// From now on, brokers that do not support the level are refused.
    pub(crate) fn need_level(&self, level: FeatureLevel) {
        self.needed_level.fetch_max(level.0, Relaxed);
    }

    pub(crate) fn cluster_id(&self) -> Uuid {
        self.cluster_id.get().copied().unwrap_or_default()
    }

    /// Returns the id in force, which is an earlier one if there was one.
    pub(crate) fn adopt_cluster_id(&self, id: Uuid) -> Uuid {
        *self.cluster_id.get_or_init(|| id)
    }
}

/// The code is the one that makes a broker of any release stop, if a majority answers with it.
pub(crate) fn mixed_releases(old: NodeId) -> ApiError {
    ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
        "broker {old} runs a release that cannot share a cluster with the newer one; stop every \
         broker, and then start them all on the newer release"
    ))
}

fn not_serving(why: &str) -> ApiError {
    ErrorCode::BROKER_NOT_AVAILABLE.because(format!("the broker is not available: {why}"))
}

/// One broker's way to call any broker, itself included.
pub struct Network {
    router: Arc<Router>,
    peers: Arc<dyn Peers>,
    /// These win over learned addresses, so that copied data folders can start on new hosts.
    configured: BTreeMap<NodeId, Arc<str>>,
    learned: RwLock<BTreeMap<NodeId, Arc<str>>>,
}

impl Network {
    pub(crate) fn new(
        router: Arc<Router>,
        peers: Arc<dyn Peers>,
        configured: BTreeMap<NodeId, Arc<str>>,
    ) -> Self {
        Self { router, peers, configured, learned: RwLock::default() }
    }

    pub fn router(&self) -> &Arc<Router> {
        &self.router
    }

    pub(crate) fn configured_voters(&self) -> impl Iterator<Item = NodeId> {
        self.configured.keys().copied()
    }

    /// Those that have an address.
    pub(crate) fn known_brokers(&self) -> impl Iterator<Item = NodeId> {
        let learned: Vec<_> = self.learned.read().keys().copied().collect();
        self.configured_voters().chain(learned)
    }

    pub(crate) fn learn(&self, node: NodeId, address: &str) {
        if self.learned.read().get(&node).is_none_or(|known| **known != *address) {
            self.learned.write().insert(node, address.into());
        }
    }

    pub fn address_of(&self, node: NodeId) -> Option<Arc<str>> {
        self.configured.get(&node).cloned().or_else(|| self.learned.read().get(&node).cloned())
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
        let (from, cluster_id) = (self.router.me, self.router.cluster_id());
        let (supports, needs) = (self.router.supported_level, self.router.needed_level());
        let envelope = Envelope { cluster_id, from, to, method: R::METHOD.into(), supports, needs };
        let packet = Packet::new(request, body);
        let calling = async {
            if to == from {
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
