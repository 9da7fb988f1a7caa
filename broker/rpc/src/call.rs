//! The parts of a call. Its head is JSON, so that a later release can add fields. Its body is a list
//! of chunks, so that records travel without a copy.

use async_trait::async_trait;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_metadata::FeatureLevel;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Uuid};
use tidegate_storage::Chunk;

/// A request or a reply.
#[derive(Clone, Debug, Default)]
pub struct Packet {
    pub head: Bytes,
    pub body: Vec<Chunk>,
}

impl Packet {
    pub(crate) fn new(head: &impl Serialize, body: Vec<Chunk>) -> Self {
        Self { head: serde_json::to_vec(head).expect("calls have a JSON form").into(), body }
    }

    pub(crate) fn parse_head<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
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
    /// The lowest level that the caller can work with, which is its cluster's level.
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

    /// Opens a connection that carries nothing, to learn when the other process ends.
    async fn dial(&self, address: &str, to: NodeId) -> Dialed;
}

/// The outcome of [`Peers::dial`].
pub enum Dialed {
    /// The future holds the connection, and completes when the other side closes it.
    Open(BoxFuture<'static, ()>),
    /// The host answers that nothing listens on the port.
    Refused,
    /// Any other failure, which says nothing about the process.
    Failed,
}

/// A kind of call.
pub trait Rpc: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Ends in a version. A change that an older broker would misread needs a new method.
    const METHOD: &'static str;
    type Reply: Serialize + DeserializeOwned + Send;
}

pub(crate) fn not_serving(why: &str) -> ApiError {
    ErrorCode::BROKER_NOT_AVAILABLE.because(format!("the broker is not available: {why}"))
}
