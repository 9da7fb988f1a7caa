//! What happens to a batch that any stage refuses.

use std::sync::LazyLock;

use bytes::Bytes;
use tidegate_cluster::{ProducerCheck, ReplicaManager, TopicKey};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::produce::TopicProduceResponse;
use tidegate_protocol::records::{BatchHeader, InvalidBatch};

use super::append::Written;
use super::parse::ParsedBatch;
use super::resolve::{FIRST_VERSION_WITH_IDS, ProduceContext};
use crate::caller::{Caller, shortened};
use crate::log_limiter::LogLimiter;
use crate::telemetry::ProduceTrace;

/// The authorizer logs denials itself. The other codes are normal during a change of leader.
const UNLOGGED: [ErrorCode; 5] = [
    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
];

/// One batch of a request, with what the stages have learned that its refusal would need.
pub(super) struct Attempt<'a> {
    pub index: i32,
    pub bytes: &'a Bytes,
    /// Set after stage 3. Until then the caller may lack rights, or the header may be corrupt.
    pub parsed: Option<ParsedBatch<'a>>,
    pub trace: Option<ProduceTrace>,
}

impl<'a> Attempt<'a> {
    pub fn new(index: i32, bytes: &'a Bytes) -> Self {
        Self { index, bytes, parsed: None, trace: None }
    }
}

/// Logs a refusal, and tells the partition of it. Returns `Ok` if the batch is already stored.
pub(super) fn refuse(
    replicas: &ReplicaManager,
    produce: &ProduceContext<'_>,
    topic: &TopicProduceResponse,
    attempt: Attempt<'_>,
    refusal: InvalidBatch,
) -> Result<Written, InvalidBatch> {
    let Attempt { index, bytes, parsed, trace } = attempt;
    trace.inspect(|trace| trace.fail(refusal.error.code));
    // The retry of a stored batch must succeed, even if the topic's settings have changed since.
    if let Some(ParsedBatch { partition, batch, .. }) = parsed
        && let Ok(ProducerCheck::Duplicate(original)) =
            partition.check_producer(&batch.header, produce.acks)
    {
        return Ok(Written::untraced(original));
    }
    let name = produce.snapshot.image.names.get(&topic.topic_id).map_or(&*topic.name, |it| it);
    log_refusal(produce.caller, name, index, &refusal);
    // A caller without rights must not be able to block someone else's producer.
    if refusal.error.code != ErrorCode::TOPIC_AUTHORIZATION_FAILED
        && let Ok(header) = BatchHeader::parse(bytes)
    {
        let key = if produce.version >= FIRST_VERSION_WITH_IDS {
            TopicKey::Id(topic.topic_id)
        } else {
            TopicKey::Name(shortened(&topic.name).into())
        };
        replicas.note_refusal(key, index, &header);
    }
    Err(refusal)
}

/// The broker logs the reason, because many clients show their application only an error code.
fn log_refusal(caller: &Caller, topic: &str, partition: i32, refusal: &InvalidBatch) {
    static LIMITER: LazyLock<LogLimiter> = LazyLock::new(LogLimiter::default);
    let (code, topic) = (refusal.error.code, shortened(topic));
    if UNLOGGED.contains(&code) {
        return;
    }
    if let Some(suppressed) = LIMITER.allow((&caller.principal, &caller.host), (topic, code)) {
        let who = caller.actor();
        let reason = refusal
            .records
            .first()
            .map_or_else(|| refusal.error.to_string(), |it| it.message.clone());
        tracing::warn!(
            principal = who.principal,
            host = who.host,
            client_id = who.client_id,
            topic,
            partition,
            %code,
            reason,
            suppressed,
            "refused a batch"
        );
    }
}
