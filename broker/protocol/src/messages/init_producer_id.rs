//! The InitProducerId request and its reply.

use crate::{ErrorCode, ProducerEpoch, ProducerId, wire_structs};

wire_structs! {
    InitProducerIdRequest {
        transactional_id: Option<String>,
        transaction_timeout_ms: i32,
        producer_id: ProducerId [3..],
        producer_epoch: ProducerEpoch [3..],
    }

    InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
    }
}
