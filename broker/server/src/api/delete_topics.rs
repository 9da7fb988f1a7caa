//! DeleteTopics, by name or by id.

use tidegate_metadata::Intent;
use tidegate_protocol::messages::delete_topics::*;
use tidegate_protocol::{ErrorCode, TopicId};

use super::{Api, Session, distinct, repeated};

/// Older clients do not know `TOPIC_DELETION_DISABLED`.
const FIRST_VERSION_WITH_DISABLED: i16 = 3;
const FIRST_VERSION_WITH_QUOTA_ERROR: i16 = 5;

impl Api for DeleteTopicsRequest {
    async fn handle(self, session: &mut Session) -> DeleteTopicsResponse {
        let (node, caller) = (session.node(), &session.caller);
        let by_name = self.topic_names.into_iter().map(|name| (Some(name), TopicId::ZERO));
        let asked: Vec<_> = by_name
            .chain(self.topics.into_iter().map(|topic| (topic.name, topic.topic_id)))
            .collect();
        let (repeats, mut responses) = (repeated(asked.clone()), Vec::new());
        for key in distinct(asked, Clone::clone) {
            let (mut name, mut topic_id) = key.clone();
            session.await_mutation_quota(FIRST_VERSION_WITH_QUOTA_ERROR).await;
            let outcome = match &key.0 {
                _ if repeats.contains(&key) => {
                    Err(ErrorCode::INVALID_REQUEST.because("Duplicate topic."))
                }
                _ if name.is_some() == topic_id.is_set() => Err(ErrorCode::INVALID_REQUEST
                    .because("Give a topic's name or its id, and not both.")),
                Some(name) => node
                    .topic_admin
                    .delete(caller, name, None, Intent::Apply)
                    .await
                    .map(|id| topic_id = id),
                None => {
                    let outcome;
                    (name, outcome) = node.topic_admin.delete_by_id(caller, topic_id).await;
                    outcome
                }
            };
            let mut error = outcome.err().unwrap_or_default();
            if error.code == ErrorCode::TOPIC_DELETION_DISABLED
                && session.version < FIRST_VERSION_WITH_DISABLED
            {
                error.code = ErrorCode::INVALID_REQUEST;
            }
            responses.push(DeletableTopicResult {
                name,
                topic_id,
                error_code: error.code,
                error_message: error.message,
            });
        }
        let throttle_time_ms =
            session.mutation_throttle_ms(responses.iter().map(|it| it.error_code));
        DeleteTopicsResponse { throttle_time_ms, responses }
    }
}
