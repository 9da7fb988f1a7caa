//! The ShareAcknowledge request and its reply.

pub use super::fetch::{LeaderIdAndEpoch, NodeEndpoint};
use crate::{ErrorCode, Offset, Uuid, wire_structs};

wire_structs! {
    ShareAcknowledgeRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgeTopic>,
    }

    AcknowledgeTopic {
        topic_id: Uuid,
        partitions: Vec<AcknowledgePartition>,
    }

    AcknowledgePartition {
        partition_index: i32,
        acknowledgement_batches: Vec<AcknowledgementBatch>,
    }

    AcknowledgementBatch {
        first_offset: Offset,
        last_offset: Offset,
        acknowledge_types: Vec<i8>,
    }

    ShareAcknowledgeResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32 [2..],
        responses: Vec<ShareAcknowledgeTopicResponse>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    ShareAcknowledgeTopicResponse {
        topic_id: Uuid,
        partitions: Vec<PartitionData>,
    }

    PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
    }
}
