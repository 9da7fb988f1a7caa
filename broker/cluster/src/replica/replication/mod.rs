//! Followers fetch from leaders, in sessions that name only what has changed.

mod fetcher;
mod sessions;
mod throttle;

use std::time::Duration;

pub(super) use fetcher::Fetchers;
use serde::{Deserialize, Serialize};
pub(crate) use sessions::FollowerSessions;
use tidegate_metadata::{BrokerEpoch, PartitionId, Revision};
use tidegate_protocol::{ApiError, NodeId};
use tidegate_rpc::Rpc;

use crate::partition::{LogFetchResult, Position};

/// How long a leader holds a fetch that has nothing to copy, but a high watermark to pass on.
const MAX_WAIT: Duration = Duration::from_millis(500);
/// How long it holds one that has nothing at all. An older follower gives up after 5.5 s.
const IDLE_WAIT: Duration = Duration::from_secs(4);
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
    /// Set if some partitions are new to the session: the metadata in which the follower found them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    revision: Option<Revision>,
}

/// Has the leader answer a [`ReplicaFetch`] now, so that the next one can name more partitions.
#[derive(Serialize, Deserialize)]
struct EndWait {
    follower: NodeId,
    broker_epoch: BrokerEpoch,
    session: u64,
    request: u64,
}

impl Rpc for EndWait {
    const METHOD: &'static str = "replica.end-wait.v1";
    type Reply = ();
}

impl Rpc for ReplicaFetch {
    const METHOD: &'static str = "replica.fetch.v2";
    /// After a result that the follower must act on, the leader leaves the partition out until the
    /// follower sends its new position.
    type Reply = Vec<(PartitionId, Result<[LogFetchResult; 2], ApiError>)>;
}
