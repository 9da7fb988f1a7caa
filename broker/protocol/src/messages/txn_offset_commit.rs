//! The TxnOffsetCommit request and its reply.

use crate::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Uuid, wire_structs};

wire_structs! {
    TxnOffsetCommitRequest {
        transactional_id: String,
        group_id: String,
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
        generation_id_or_member_epoch: i32 [3..] = -1,
        member_id: String [3..],
        group_instance_id: Option<String> [3..],
        topics: Vec<TxnOffsetCommitRequestTopic>,
    }

    TxnOffsetCommitRequestTopic {
        name: String [..=5],
        topic_id: Uuid [6..],
        partitions: Vec<TxnOffsetCommitRequestPartition>,
    }

    TxnOffsetCommitRequestPartition {
        partition_index: i32,
        committed_offset: Offset,
        committed_leader_epoch: LeaderEpoch [2..],
        committed_metadata: Option<String>,
    }

    TxnOffsetCommitResponse {
        throttle_time_ms: i32,
        topics: Vec<TxnOffsetCommitResponseTopic>,
    }

    TxnOffsetCommitResponseTopic {
        name: String [..=5],
        topic_id: Uuid [6..],
        partitions: Vec<TxnOffsetCommitResponsePartition>,
    }

    TxnOffsetCommitResponsePartition {
        partition_index: i32,
        error_code: ErrorCode,
    }
}
