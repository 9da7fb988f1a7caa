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
        timestamp: Timestamp,
        offset: Offset,
        leader_epoch: LeaderEpoch [4..],
    }
}
