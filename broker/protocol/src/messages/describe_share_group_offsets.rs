//! The DescribeShareGroupOffsets request and its reply.

use crate::{ErrorCode, LeaderEpoch, Offset, Uuid, wire_structs};

wire_structs! {
    DescribeShareGroupOffsetsRequest {
        groups: Vec<RequestGroup>,
    }

    RequestGroup {
        group_id: String,
        topics: Option<Vec<RequestTopic>>,
    }

    RequestTopic {
        topic_name: String,
        partitions: Vec<i32>,
    }

    DescribeShareGroupOffsetsResponse {
        throttle_time_ms: i32,
        groups: Vec<ResponseGroup>,
    }

    ResponseGroup {
        group_id: String,
        topics: Vec<ResponseTopic>,
        error_code: ErrorCode,
        error_message: Option<String>,
    }

    ResponseTopic {
        topic_name: String,
        topic_id: Uuid,
        partitions: Vec<ResponsePartition>,
    }

    ResponsePartition {
        partition_index: i32,
        start_offset: Offset,
        leader_epoch: LeaderEpoch,
        lag: i64 [1..] = -1,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
