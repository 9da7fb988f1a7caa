//! Sizes, rates and recent history for people, gathered from the live brokers.

mod health;
mod history;
mod local;
mod topics;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::Feature;
use tidegate_protocol::{ApiError, NodeId};
use tidegate_rpc::{Network, Rpc};

pub use self::health::{Health, Trouble, TroubleKind};
pub use self::history::Sample;
pub(crate) use self::local::LocalFigures;
pub use self::local::PartitionFigures;
pub use self::topics::TopicFigures;
use crate::auth::Authorizer;

/// A page must not wait long for a broker that has stalled.
const CALL_TIMEOUT: Duration = Duration::from_secs(3);

pub struct Monitor {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    network: Arc<Network>,
}

impl Monitor {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        network: &Arc<Network>,
    ) -> Arc<Self> {
        let (authorizer, replicas) = (authorizer.clone(), replicas.clone());
        Arc::new(Self { authorizer, replicas, network: network.clone() })
    }

    /// Each live broker, with its reply if it gave one.
    async fn ask_all<R: Rpc>(&self, call: &R) -> Result<Vec<(NodeId, Option<R::Reply>)>, ApiError> {
        let image = self.replicas.image();
        image.require(Feature::BROWSING)?;
        let live = image.brokers.iter().filter(|(_, broker)| broker.is_live());
        let ids: Vec<_> = live.map(|(id, _)| *id).collect();
        let replies = join_all(ids.iter().map(|&id| self.network.call(id, call, CALL_TIMEOUT)));
        let replies = replies.await.into_iter().map(Result::ok);
        Ok(ids.iter().copied().zip(replies).collect())
    }
}
