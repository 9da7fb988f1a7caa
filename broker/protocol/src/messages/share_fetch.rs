//! The ShareFetch request and its reply.

pub use super::fetch::{LeaderIdAndEpoch, NodeEndpoint};
use super::share_acknowledge::AcknowledgeTopic;
use crate::wire::RecordSet;
use crate::{ErrorCode, Offset, Uuid, wire_structs};

wire_structs! {
    ShareFetchRequest {
        group_id: Option<String>,
        member_id: Option<String>,
        share_session_epoch: i32,
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        max_records: i32,
        batch_size: i32,
        share_acquire_mode: i8 [2..],
        is_renew_ack: bool [2..],
        topics: Vec<AcknowledgeTopic>,
        forgotten_topics_data: Vec<ForgottenTopic>,
    }

    ForgottenTopic {
        topic_id: Uuid,
        partitions: Vec<i32>,
    }

    ShareFetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acquisition_lock_timeout_ms: i32,
        responses: Vec<ShareFetchableTopicResponse>,
        node_endpoints: Vec<NodeEndpoint>,
    }

    ShareFetchableTopicResponse {
        topic_id: Uuid,
        partitions: Vec<PartitionData>,
    }

    PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        acknowledge_error_code: ErrorCode,
        acknowledge_error_message: Option<String>,
        current_leader: LeaderIdAndEpoch,
        records: RecordSet,
        acquired_records: Vec<AcquiredRecords>,
    }

    AcquiredRecords {
        first_offset: Offset,
        last_offset: Offset,
        delivery_count: i16,
    }
}
