//! Followers fetch from leaders, in sessions that name only what has changed.

mod fetcher;
mod sessions;

use std::time::Duration;

pub(super) use fetcher::Fetchers;
use serde::{Deserialize, Serialize};
pub(crate) use sessions::FollowerSessions;
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{ApiError, NodeId};
use tidegate_rpc::Rpc;

use crate::partition::{LogFetchResult, Position};

/// How long a leader holds a fetch that finds nothing.
const MAX_WAIT: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Serialize, Deserialize)]
struct ReplicaFetch {
    follower: NodeId,
    broker_epoch: BrokerEpoch,
    /// A higher number starts a new session, which the follower does after any failed request.
    session: u64,
    /// Counts the session's requests.
    request: u64,
    moved: Vec<(PartitionId, Position)>,
    /// Set while some partitions wait to be tried again.
    #[serde(rename = "hurry")]
    short_wait: bool,
}

impl Rpc for ReplicaFetch {
    const METHOD: &'static str = "replica.fetch.v2";
    /// After a result that the follower must act on, the leader leaves the partition out until the
    /// follower sends its new position.
    type Reply = Vec<(PartitionId, Result<[LogFetchResult; 2], ApiError>)>;
}
