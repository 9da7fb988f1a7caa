//! What an operator is told of a mirror.

use serde::{Deserialize, Serialize};
use tidegate_metadata::{MirrorSettings, Revision};
use tidegate_protocol::Offset;

#[derive(Clone, Debug, Default)]
pub struct MirrorReport {
    pub name: String,
    pub revision: Revision,
    pub settings: MirrorSettings,
    /// Why the source cannot be followed at the moment, or empty.
    pub problem: String,
    pub topics: Vec<MirroredTopicReport>,
    pub groups: Vec<MirroredGroup>,
    pub omissions: Vec<Omission>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MirrorState {
    Copying,
    Paused,
    Stopped,
    Promoting,
    Promoted,
}

#[derive(Clone, Debug)]
pub struct MirroredTopicReport {
    pub name: String,
    pub state: MirrorState,
    /// What holds it up, or empty.
    pub problem: String,
    pub partitions: Vec<MirroredPartition>,
}

impl MirroredTopicReport {
    /// The offsets that the source has and the copy lacks. `None` if an end is not known.
    pub fn lag(&self) -> Option<i64> {
        self.partitions.iter().map(|it| Some((it.source_end? - it.copied_end?).max(0))).sum()
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MirroredPartition {
    pub copied_end: Option<Offset>,
    /// As it was last seen.
    pub source_end: Option<Offset>,
    /// Whether the source has given that end for this report.
    pub is_source_end_current: bool,
    pub aborted_transactions: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MirroredGroup {
    pub name: String,
    pub readiness: GroupReadiness,
    /// What it waits for, or empty.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GroupReadiness {
    /// It has members at the source.
    Active,
    /// Its offsets here are not yet those at the source.
    Behind,
    /// Started here, it goes on exactly where it was.
    SafeToMove,
    /// It has members or commits here.
    Moved,
}

/// Something at the source that does not come over.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Omission {
    /// Such as `topic` or `user`.
    pub kind: String,
    pub name: String,
    pub reason: String,
}

impl Omission {
    pub(super) fn new(kind: &str, name: impl ToString, reason: impl ToString) -> Self {
        Self { kind: kind.into(), name: name.to_string(), reason: reason.to_string() }
    }
}
