//! Replicated partitions and the metadata quorum.
//!
//! A [`Cluster`] is one broker's part in the cluster. It reaches the disk and the other brokers
//! only through traits, so a simulation can run several in one process.

mod cluster;
mod controller;
mod histogram;
mod hosting;
mod lifecycle;
mod network;
mod partition;
mod quorum;
mod replication;
mod routing;
mod scrub;
mod unsynced;
mod upkeep;
mod watcher;

use std::time::{SystemTime, UNIX_EPOCH};

pub use cluster::{Cluster, ClusterSetup, Health, StartError};
pub use controller::{Intent, Submitted};
pub use histogram::Histogram;
pub use hosting::{HostedTopic, Snapshot};
pub use network::{Chunk, Envelope, Network, Packet, Peers, Router, Rpc};
pub use partition::{
    Acks, Admission, Appended, Bounds, Commit, Isolation, MarkerEpoch, Partition, Path, Read,
    ReadSpec, ReplicaStatus, TopicKey, TransactionGuard, Write, WriteError,
};
pub use quorum::{QuorumMember, QuorumStatus, Survivor, recover_quorum};
pub use routing::OutboxEntry;
use tidegate_protocol::scram::secure_random;
use tidegate_protocol::{Timestamp, Uuid};
pub use watcher::{Watch, Watcher};

/// The wall clock, for timestamps. Timeouts use tokio's clock, which tests can pause.
pub fn now() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |age| age.as_millis() as i64))
}

pub fn random_uuid() -> Uuid {
    Uuid::from_random(u128::from_ne_bytes(secure_random()))
}

/// A setting or a request's field as a duration. A negative one is no time at all.
pub fn millis(ms: impl Into<i64>) -> std::time::Duration {
    std::time::Duration::from_millis(ms.into().max(0) as u64)
}
