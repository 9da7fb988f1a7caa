//! The SaslHandshake request and its reply.

use crate::{ErrorCode, wire_structs};

wire_structs! {
    SaslHandshakeRequest {
        mechanism: String,
    }

    SaslHandshakeResponse {
        error_code: ErrorCode,
        mechanisms: Vec<String>,
    }
}
