//! The ListOffsets request and its reply.

use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp, wire_structs};

wire_structs! {
    ListOffsetsRequest {
        replica_id: NodeId,
        isolation_level: i8 [2..],
        topics: Vec<ListOffsetsTopic>,
        timeout_ms: i32 [10..],
    }

    ListOffsetsTopic {
        name: String,
        partitions: Vec<ListOffsetsPartition>,
    }

    ListOffsetsPartition {
        partition_index: i32,
        current_leader_epoch: LeaderEpoch [4..],
        timestamp: Timestamp,
        max_num_offsets: i32 [..=0] = 1,
    }

    ListOffsetsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<ListOffsetsTopicResponse>,
    }

    ListOffsetsTopicResponse {
        name: String,
        partitions: Vec<ListOffsetsPartitionResponse>,
    }

    ListOffsetsPartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        old_style_offsets: Vec<Offset> [..=0],
        timestamp: Timestamp [1..],
        offset: Offset [1..],
        leader_epoch: LeaderEpoch [4..],
    }
}
