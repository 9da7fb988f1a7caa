//! One replica of a partition.
//!
//! A [`Partition`] is one mutex around its [`State`]. The mutex is never held across an await, a
//! plugin call or a sync. The parts of the state are in `state`, and each guards its own fields.
//! The rules of idempotence are in `producers`. Every other file holds one kind of operation.

mod advance;
mod append;
mod commit;
mod context;
mod damage;
mod delivery;
mod empty_batches;
mod fetch_result;
mod follower;
mod leader;
mod maintenance;
mod mirrored;
mod orphans;
mod producers;
mod read;
mod remote;
mod reopen;
mod role;
mod state;
mod sync;
mod unsynced;

use std::sync::Arc;

pub use append::{Acks, Appended, LinkedEntry, ProducerCheck, Write};
pub use commit::Commit;
pub(crate) use context::ReplicaContext;
pub(crate) use delivery::DeliveryClaim;
pub(crate) use fetch_result::{LogFetchResult, Position, Step};
pub use maintenance::Deletable;
pub(crate) use maintenance::MaintenanceDue;
pub use mirrored::Copies;
use parking_lot::Mutex;
pub use producers::{MarkerEpoch, TopicKey, TransactionGuard};
pub use read::{Aborted, Bounds, Isolation, PendingRead, Read, ReadSpec, ReplicaStatus};
pub(crate) use remote::TierState;
pub use state::LogKind;
use state::State;
pub(crate) use state::{Fate, Link};
pub(crate) use sync::OwedSync;
use tidegate_metadata::PartitionId;
use tidegate_protocol::{LeaderEpoch, TopicPartition};
use tidegate_storage::ReplicaKey;

pub struct Partition {
    id: PartitionId,
    name: TopicPartition,
    own: std::sync::Weak<Self>,
    context: Arc<ReplicaContext>,
    state: Mutex<State>,
    /// Held while the role changes and while a log is opened, truncated or reopened, so that a new
    /// leader never finds its log halfway through one of those.
    role_lock: tokio::sync::Mutex<()>,
    checkpoint_lock: tokio::sync::Mutex<()>,
    /// For each log, held while a report of damage is being checked.
    damage_check_locks: [tokio::sync::Mutex<()>; 2],
}

impl Partition {
    pub fn id(&self) -> PartitionId {
        self.id
    }

    pub fn name(&self) -> &TopicPartition {
        &self.name
    }

    /// What the data folder calls this replica.
    fn key(&self) -> ReplicaKey {
        (self.id.topic, self.id.index)
    }

    /// The epoch in which this broker leads the partition, if it does.
    pub fn leader_epoch(&self) -> Option<LeaderEpoch> {
        let state = self.state.lock();
        state.leader.as_ref().map(|_| state.placement.leader_epoch)
    }
}
