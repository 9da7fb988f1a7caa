//! What brokers ask of the controller about tiered storage.

use serde::{Deserialize, Serialize};
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp, TopicId};

use crate::model::{PartitionId, RemoteLog};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RemoteCommand {
    /// Replaces the log's last version, if the leader is still in this epoch.
    Put(PartitionId, LeaderEpoch, RemoteLog),
    RaiseStart(PartitionId, Offset),
    /// Has the topic's objects deleted at this time, unless it exists by then. With `None`, they
    /// are gone.
    Discard(TopicId, Option<Timestamp>),
}
