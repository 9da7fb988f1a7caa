//! Runs the group and transaction coordinators on the partitions that this broker leads.

use std::sync::Arc;

use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};

use crate::Node;

#[derive(Default)]
pub struct Coordinators {}

pub(crate) fn start(_node: &Arc<Node>) {}

impl Node {
    /// Has the coordinator confirm that the batch's transaction includes `partition`. From Produce
    /// v12 on, this is what adds it. The error is the one for the producer.
    pub(crate) async fn verify_transaction(
        &self,
        _transactional_id: &str,
        _header: &BatchHeader,
        _partition: &TopicPartition,
        _produce_version: i16,
    ) -> Result<(), ApiError> {
        Err(ErrorCode::INVALID_TXN_STATE.into())
    }

    /// Every offset committed in the groups that this broker coordinates, for the lag metric.
    pub(crate) fn committed_offsets(&self) -> Vec<(String, TopicPartition, Offset)> {
        Vec::new()
    }
}
