//! The DeleteShareGroupOffsets request and its reply.

use crate::{ErrorCode, Uuid, wire_structs};

wire_structs! {
    DeleteShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<RequestTopic>,
    }

    RequestTopic {
        topic_name: String,
    }

    DeleteShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<ResponseTopic>,
    }

    ResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
