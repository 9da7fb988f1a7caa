//! The AddOffsetsToTxn request and its reply.

use crate::{ErrorCode, ProducerEpoch, ProducerId, wire_structs};

wire_structs! {
    AddOffsetsToTxnRequest {
        transactional_id: String,
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
        group_id: String,
    }

    AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
