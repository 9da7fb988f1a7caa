//! The EndTxn request and its reply.

use crate::{ErrorCode, ProducerEpoch, ProducerId, wire_structs};

wire_structs! {
    EndTxnRequest {
        transactional_id: String,
        producer_id: ProducerId,
        producer_epoch: ProducerEpoch,
        committed: bool,
    }

    EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: ProducerId [5..],
        producer_epoch: ProducerEpoch [5..],
    }
}
