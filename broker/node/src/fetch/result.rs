//! What one partition adds to a fetch reply.

use std::ops::Range;
use std::sync::Arc;

use tidegate_metadata::PartitionId;
use tidegate_protocol::messages::fetch::PartitionData;
use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tidegate_storage::Chunk;

use super::open::FetchContext;
use crate::views::NextRead;

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;

#[derive(Default)]
pub(super) struct PartitionResult {
    pub data: PartitionData,
    pub chunks: Vec<Chunk>,
    /// The offsets that the read has covered.
    pub offsets: Range<Offset>,
    /// Whether the reply should be sent without waiting for more bytes.
    pub is_urgent: bool,
    /// Set for an error that waits until the fetch ends. If it were sent at once, clients would
    /// fetch again in a tight loop.
    pub is_delayed: bool,
    /// Whether the partition has more records that did not fit.
    pub has_more: bool,
    /// Set if those records are a view's.
    pub next_read: Option<Box<NextRead>>,
    /// While tracing is on: the name that the client used, and the partition.
    pub traced: Option<(Arc<str>, PartitionId)>,
}

impl PartitionResult {
    pub fn failed(fetch: &FetchContext<'_>, error: ApiError) -> Self {
        let is_delayed = error.code == ErrorCode::KAFKA_STORAGE_ERROR;
        let error_code = if is_delayed && fetch.version < FIRST_VERSION_WITH_STORAGE_ERROR {
            ErrorCode::NOT_LEADER_OR_FOLLOWER
        } else {
            error.code
        };
        let error_message = error.message.filter(|_| is_delayed && fetch.wants_skip_markers);
        let data = PartitionData { error_code, error_message, ..Default::default() };
        Self { data, is_urgent: !is_delayed, is_delayed, ..Self::default() }
    }

    pub fn size_bytes(&self) -> usize {
        self.chunks.iter().map(Chunk::size_bytes).sum()
    }
}
