//! What the controller asks of the replicas when it compares their logs, and what they answer.

use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{LeaderEpoch, NodeId, Offset};
use tidegate_rpc::Rpc;

/// The end of what a replica knows to be committed, with the epoch of the record before that end.
pub(crate) type Committed = (LeaderEpoch, Offset);

/// The part of a log that may differ between replicas.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct LogTail {
    pub high_watermark: Offset,
    /// The leader epochs from the last committed record on, each with its first offset from there.
    pub epochs: Vec<(LeaderEpoch, Offset)>,
    pub end: Offset,
    /// How many offsets the replica has just emptied, after an accepted loss.
    pub given_up: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum LogReport {
    /// The main log and the outbox.
    Sound([LogTail; 2]),
    /// The replica cannot lead, but remembers how much of the main log was committed.
    Damaged(Committed),
    /// The replica will be able to answer soon.
    Busy,
}

/// Asks how far a broker's logs go, for partitions at the given partition epochs.
#[derive(Serialize, Deserialize)]
pub(crate) struct LogEnds(pub Vec<(PartitionId, i32)>);

impl Rpc for LogEnds {
    const METHOD: &'static str = "controller.log-ends.v2";
    type Reply = (BrokerEpoch, Vec<Option<LogReport>>);
}

/// Asks the replica that is about to lead to copy the outbox entries that only another one has.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopyOutbox {
    pub partition: PartitionId,
    pub from: NodeId,
}

impl Rpc for CopyOutbox {
    const METHOD: &'static str = "controller.copy-outbox.v1";
    type Reply = ();
}
