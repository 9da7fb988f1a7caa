//! Replicated partitions and the metadata quorum.
//!
//! A [`Cluster`] is one broker's part in the cluster. It reaches the disk and the other brokers
//! only through traits, so a simulation can run several in one process.

mod cluster;
mod controller;
mod histogram;
mod hosting;
mod lifecycle;
mod partition;
mod quorum;
mod replication;
mod routing;
mod scrub;
mod unsynced;
mod upkeep;
mod watcher;

pub use cluster::{Cluster, ClusterSetup, Health, StartError};
pub use controller::Submitted;
pub use histogram::Histogram;
pub use hosting::{HostedTopic, Snapshot};
pub use partition::{
    Acks, Admission, Appended, Bounds, Commit, Isolation, MarkerEpoch, Partition, Path, Read,
    ReadSpec, ReplicaStatus, TopicKey, TransactionGuard, Write, WriteError,
};
pub use quorum::{QuorumMember, QuorumStatus, Survivor, recover_quorum};
pub use routing::OutboxEntry;
pub use watcher::{Watch, Watcher};
