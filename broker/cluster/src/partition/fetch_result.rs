//! What a follower and its leader tell each other about one partition.

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset};
use tidegate_storage::Chunk;

/// Where a follower's logs stand.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Position {
    pub leader_epoch: LeaderEpoch,
    /// For each log: its end, and the epoch of the batch before it.
    pub ends: [(Offset, Option<LeaderEpoch>); 2],
    pub log_start: Offset,
    /// Consumers read from the follower, so it wants each new high watermark at once.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_consumers: bool,
    /// Set while the follower is throttled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_bytes: Option<usize>,
}

/// What a follower is to do with one of its logs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Step {
    Nothing,
    /// Append the next chunk of the reply.
    Append,
    /// The logs agree no further than the end of this epoch on the leader (KIP-101, KIP-279).
    Truncate(LeaderEpoch, Offset),
    /// Start again at this offset, with the next chunk of the reply as the producers' state.
    Reset(Offset),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LogFetchResult {
    pub step: Step,
    pub high_watermark: Offset,
    pub log_start: Offset,
}

impl LogFetchResult {
    /// Takes this result's chunk from the reply's chunks, if its step comes with one.
    pub async fn take_body(
        &self,
        chunks: &mut impl Iterator<Item = Chunk>,
    ) -> Result<Bytes, ApiError> {
        match self.step {
            Step::Append | Step::Reset(_) => {
                chunks.next().ok_or(ErrorCode::INVALID_REQUEST)?.into_bytes().await
            }
            Step::Nothing | Step::Truncate(..) => Ok(Bytes::new()),
        }
    }
}
