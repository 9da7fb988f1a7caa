use serde::{Deserialize, Serialize};
use tidegate_protocol::{Offset, Timestamp};

/// The part of a partition's log that is in remote storage. Its segments are listed there, so this
/// has the same size however many there are.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemoteLog {
    /// Counts the leaders' changes, for their compare-and-set.
    pub version: u64,
    /// The name of the object that lists the segments. `None` until there is one.
    pub manifest: Option<String>,
    /// The records below this are deleted, in both tiers. It may be past `end`.
    pub start: Offset,
    pub end: Offset,
    /// The start that the manifest has. DeleteRecords raises only `start`.
    pub listed_start: Offset,
    /// Below this, the local logs may have empty batches in place of the records, as after a restore.
    pub stand_ins_end: Offset,
    pub size_bytes: u64,
    /// No record there has a later one.
    pub max_timestamp: Timestamp,
    /// When an upload last left nothing that was due.
    pub uploads_done_at: Timestamp,
    /// The size and the latest time of the oldest segment, which tell when retention is due.
    pub oldest: Option<(u64, Timestamp)>,
}
