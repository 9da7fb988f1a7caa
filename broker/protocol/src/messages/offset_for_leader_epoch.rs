//! The OffsetForLeaderEpoch request and its reply.

use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, wire_structs};

wire_structs! {
    OffsetForLeaderEpochRequest {
        replica_id: NodeId [3..] = NodeId(-2),
        topics: Vec<OffsetForLeaderTopic>,
    }

    OffsetForLeaderTopic {
        topic: String,
        partitions: Vec<OffsetForLeaderPartition>,
    }

    OffsetForLeaderPartition {
        partition: i32,
        current_leader_epoch: LeaderEpoch,
        leader_epoch: LeaderEpoch,
    }

    OffsetForLeaderEpochResponse {
        throttle_time_ms: i32,
        topics: Vec<OffsetForLeaderTopicResult>,
    }

    OffsetForLeaderTopicResult {
        topic: String,
        partitions: Vec<EpochEndOffset>,
    }

    EpochEndOffset {
        error_code: ErrorCode,
        partition: i32,
        leader_epoch: LeaderEpoch,
        end_offset: Offset,
    }
}
