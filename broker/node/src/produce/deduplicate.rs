//! Stage 3: recognizes the retry of a stored batch before any slow work.
//!
//! This is the first of three duplicate checks. It keeps retries away from plugins, which might
//! refuse them now. The second is in `Partition::append`, and is the only atomic one. The third is
//! in `refuse`.

use tidegate_cluster::ProducerCheck;
use tidegate_protocol::ApiError;

use super::parse::ParsedBatch;
use super::resolve::ProduceContext;
use crate::plugins::{ProducerLock, TopicRules};

/// On a topic with plugins, waits until no other batch of this producer is being written.
pub(super) async fn lock_producer<'a>(
    produce: &ProduceContext<'_>,
    rules: Option<&'a TopicRules>,
    parsed: &ParsedBatch<'_>,
) -> Result<Option<ProducerLock<'a>>, ApiError> {
    let producer = parsed.batch.header.producer_id;
    let Some(rules) = rules.filter(|_| producer.is_set()) else { return Ok(None) };
    let locks = &rules.produce_state.producer_locks;
    locks.lock(producer, parsed.partition.id().index, produce.deadline).await.map(Some)
}

/// Checks the producer's sequence if plugins or a transaction apply. Otherwise stage 8 suffices.
pub(super) fn deduplicate(
    produce: &ProduceContext<'_>,
    rules: Option<&TopicRules>,
    parsed: &ParsedBatch<'_>,
) -> Result<ProducerCheck, ApiError> {
    let header = &parsed.batch.header;
    if rules.is_none() && !header.is_transactional() {
        return Ok(ProducerCheck::New(None));
    }
    parsed.partition.check_producer(header, produce.acks)
}
