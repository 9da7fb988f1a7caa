//! The DescribeProducers request and its reply.

use crate::{ErrorCode, Offset, ProducerId, Timestamp, wire_structs};

wire_structs! {
    DescribeProducersRequest {
        topics: Vec<TopicRequest>,
    }

    TopicRequest {
        name: String,
        partition_indexes: Vec<i32>,
    }

    DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResponse>,
    }

    TopicResponse {
        name: String,
        partitions: Vec<PartitionResponse>,
    }

    PartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        active_producers: Vec<ProducerState>,
    }

    ProducerState {
        producer_id: ProducerId,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: Timestamp,
        coordinator_epoch: i32,
        current_txn_start_offset: Offset,
    }
}
