//! The AlterShareGroupOffsets request and its reply.

use crate::{ErrorCode, Offset, Uuid, wire_structs};

wire_structs! {
    AlterShareGroupOffsetsRequest {
        group_id: String,
        topics: Vec<RequestTopic>,
    }

    RequestTopic {
        topic_name: String,
        partitions: Vec<RequestPartition>,
    }

    RequestPartition {
        partition_index: i32,
        start_offset: Offset,
    }

    AlterShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        responses: Vec<ResponseTopic>,
    }

    ResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        partitions: Vec<ResponsePartition>,
    }

    ResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
