//! The Produce request and its reply.

use crate::wire::RecordSet;
use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp, Uuid, wire_structs};

wire_structs! {
    ProduceRequest {
        transactional_id: Option<String>,
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData>,
    }

    TopicProduceData {
        name: String [..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<PartitionProduceData>,
    }

    PartitionProduceData {
        index: i32,
        records: RecordSet,
    }

    ProduceResponse {
        responses: Vec<TopicProduceResponse>,
        throttle_time_ms: i32,
    } + tagged {
        0 => node_endpoints: Vec<NodeEndpoint> [10..],
    }

    TopicProduceResponse {
        name: String [..=12],
        topic_id: Uuid [13..],
        partition_responses: Vec<PartitionProduceResponse>,
    }

    PartitionProduceResponse {
        index: i32,
        error_code: ErrorCode,
        base_offset: Offset,
        log_append_time_ms: Timestamp,
        log_start_offset: Offset [5..],
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<String> [8..],
    } + tagged {
        0 => current_leader: LeaderIdAndEpoch [10..],
    }

    BatchIndexAndErrorMessage {
        batch_index: i32,
        batch_index_error_message: Option<String>,
    }

    LeaderIdAndEpoch {
        leader_id: NodeId,
        leader_epoch: LeaderEpoch,
    }

    NodeEndpoint {
        node_id: NodeId,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
