//! Replicated partitions and the metadata quorum.
//!
//! [`Cluster`] starts and stops one broker's services. They reach the disk and the other brokers
//! only through traits, so a simulation can run several brokers in one process.

mod cluster;
mod control;
mod error;
mod histogram;
mod lifecycle;
mod log_report;
mod outbox;
mod partition;
mod quorum;
mod replica;
mod scrub;
mod tasks;
mod tiering;
mod watcher;

pub use cluster::{Cluster, ClusterSetup};
pub use control::{ControllerClient, Departures, Submitted};
pub use error::StartError;
pub use histogram::Histogram;
pub use outbox::{Destination, Destinations, OutboxEntry, deliver_batch};
pub use partition::{
    Aborted, Acks, Appended, Bounds, Commit, Copies, Deletable, Isolation, LinkedEntry, LogKind,
    MarkerEpoch, Partition, PendingRead, ProducerCheck, Read, ReadSpec, ReplicaStatus, TopicKey,
    TransactionGuard, Write,
};
pub use quorum::{QuorumMember, QuorumStatus, Survivor, recover_quorum};
pub use replica::{HostedTopic, MetadataWriter, ReplicaManager, Snapshot};
pub use scrub::{DamageCounts, Scrubber};
pub use tasks::Tasks;
pub use tiering::upload_backlogs;
pub use watcher::{Watch, Watcher};
