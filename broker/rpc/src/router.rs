//! The answering side.

use std::collections::HashMap;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;
use tidegate_metadata::FeatureLevel;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Uuid};
use tidegate_storage::Chunk;

use crate::call::{Envelope, Packet, Rpc, not_serving};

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
        self.handler_of(&envelope.method)?(packet).await
    }

    fn handler_of(&self, method: &str) -> Result<Handler, ApiError> {
        let handlers = self.handlers.read();
        match handlers.get(method) {
            Some(handler) => Ok(handler.clone()),
            // The port opens before the metadata is read.
            None if handlers.is_empty() => Err(not_serving("it is still starting")),
            None => Err(not_serving(&format!("it does not serve {method:?}"))),
        }
    }

    pub(crate) fn envelope(&self, to: NodeId, method: &str) -> Envelope {
        Envelope {
            cluster_id: self.cluster_id(),
            from: self.me,
            to,
            method: method.into(),
            supports: self.supported_level,
            needs: self.needed_level(),
        }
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

    pub fn supported_level(&self) -> FeatureLevel {
        self.supported_level
    }

    fn needed_level(&self) -> FeatureLevel {
        FeatureLevel(self.needed_level.load(Relaxed))
    }

    /// From now on, brokers that do not support the level are refused.
    pub fn need_level(&self, level: FeatureLevel) {
        self.needed_level.fetch_max(level.0, Relaxed);
    }

    pub fn cluster_id(&self) -> Uuid {
        self.cluster_id.get().copied().unwrap_or_default()
    }

    /// Sets the cluster id, unless one is set already. Returns the id in force.
    pub fn adopt_cluster_id(&self, id: Uuid) -> Uuid {
        *self.cluster_id.get_or_init(|| id)
    }
}

/// Refuses a broker that is too old. A broker of any release stops when a majority answers with this
/// error code.
pub fn mixed_releases(old: NodeId) -> ApiError {
    ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!(
        "broker {old} runs a release that cannot share a cluster with the newer one; stop every \
         broker, and then start them all on the newer release"
    ))
}

#[test]
fn a_broker_with_no_handlers_yet_says_that_it_is_starting() {
    let refusal = Router::new(NodeId(1)).handler_of("quorum.probe.v1").err().unwrap();
    assert!(refusal.to_string().ends_with("it is still starting"), "{refusal}");
}
