//! The UnregisterBroker request and its reply.

use crate::{ErrorCode, NodeId, wire_structs};

wire_structs! {
    UnregisterBrokerRequest {
        broker_id: NodeId,
    }

    UnregisterBrokerResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
