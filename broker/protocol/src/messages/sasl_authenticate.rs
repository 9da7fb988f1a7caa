//! The SaslAuthenticate request and its reply.

use bytes::Bytes;

use crate::{ErrorCode, wire_structs};

wire_structs! {
    SaslAuthenticateRequest {
        auth_bytes: Bytes,
    }

    SaslAuthenticateResponse {
        error_code: ErrorCode,
        error_message: Option<String>,
        auth_bytes: Bytes,
        session_lifetime_ms: i64 [1..],
    }
}
