//! Logs refused batches, since many clients show their application only an error code.

use std::sync::LazyLock;

use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::InvalidBatch;

use crate::{Caller, LogLimiter};

/// Denials have a line of their own, and the others are a part of every change of leader.
const UNLOGGED: [ErrorCode; 5] = [
    ErrorCode::TOPIC_AUTHORIZATION_FAILED,
    ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
];

pub(super) fn log_refusal(caller: &Caller, topic: &str, partition: i32, refusal: &InvalidBatch) {
    static LIMITER: LazyLock<LogLimiter> = LazyLock::new(LogLimiter::default);
    let (code, topic) = (refusal.error.code, &topic[..topic.floor_char_boundary(256)]);
    if UNLOGGED.contains(&code) {
        return;
    }
    if let Some(suppressed) = LIMITER.admit((&caller.principal, &caller.host), (topic, code)) {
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
