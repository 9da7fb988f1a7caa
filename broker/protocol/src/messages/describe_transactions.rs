//! The DescribeTransactions request and its reply.

use crate::{ErrorCode, ProducerEpoch, ProducerId, Timestamp, wire_structs};

wire_structs! {
    DescribeTransactionsRequest {
        transactional_ids: Vec<String>,
    }

    DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<TransactionState>,
    }

    TransactionState {
        error_code: ErrorCode,
        transactional_id: String,
        transaction_state: String,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: Timestamp,
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
        topics: Vec<TopicData>,
    }

    TopicData {
        topic: String,
        partitions: Vec<i32>,
    }
}
