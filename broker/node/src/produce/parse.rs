//! Stage 2: checks a batch's header, without looking at its records.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_cluster::{HostedTopic, Partition};
use tidegate_metadata::{AclOperation, ResourceType};
use tidegate_protocol::records::{Batch, InvalidBatch, check_produced};
use tidegate_protocol::{ApiError, ErrorCode};

use super::resolve::ProduceContext;
use crate::auth::Authorizer;

/// A batch with a valid header and CRC, which the caller may write.
#[derive(Clone, Copy)]
pub(super) struct ParsedBatch<'a> {
    pub topic: &'a HostedTopic,
    pub partition: &'a Arc<Partition>,
    pub batch: Batch<'a>,
    /// The buffer that `batch` is a slice of.
    pub source: &'a Bytes,
}

/// Finds the partition, checks the header and the CRC, and authorizes the transactional id.
pub(super) fn parse<'a>(
    authorizer: &Authorizer,
    produce: &ProduceContext<'_>,
    topic: &'a HostedTopic,
    index: i32,
    source: &'a Bytes,
) -> Result<ParsedBatch<'a>, InvalidBatch> {
    let partition = topic.partition(index)?;
    let batch = check_produced(source)?;
    if batch.header.is_transactional() {
        let id = produce
            .transactional_id
            .ok_or(ApiError::from(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED))?;
        authorizer.authorize(
            produce.caller,
            AclOperation::Write,
            ResourceType::TransactionalId,
            id,
        )?;
    }
    Ok(ParsedBatch { topic, partition, batch, source })
}
