//! The DeleteTopics request and its reply.

use crate::{ErrorCode, Uuid, wire_structs};

wire_structs! {
    DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<String> [..=5],
        timeout_ms: i32,
    }

    DeleteTopicState {
        name: Option<String>,
        topic_id: Uuid,
    }

    DeleteTopicsResponse {
        throttle_time_ms: i32,
        responses: Vec<DeletableTopicResult>,
    }

    DeletableTopicResult {
        name: Option<String> [..] null 6,
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<String> [5..],
    }
}
