//! The AlterClientQuotas request and its reply.

use crate::{ErrorCode, wire_structs};

wire_structs! {
    AlterClientQuotasRequest {
        entries: Vec<EntryData>,
        validate_only: bool,
    }

    EntryData {
        entity: Vec<EntityData>,
        ops: Vec<OpData>,
    }

    EntityData {
        entity_type: String,
        entity_name: Option<String>,
    }

    OpData {
        key: String,
        value: f64,
        remove: bool,
    }

    AlterClientQuotasResponse {
        throttle_time_ms: i32,
        entries: Vec<ResponseEntryData>,
    }

    ResponseEntryData {
        error_code: ErrorCode,
        error_message: Option<String>,
        entity: Vec<EntityData>,
    }
}
