//! The DeleteGroups request and its reply.

use crate::{ErrorCode, wire_structs};

wire_structs! {
    DeleteGroupsRequest {
        groups_names: Vec<String>,
    }

    DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    DeletableGroupResult {
        group_id: String,
        error_code: ErrorCode,
        error_message: Option<String> [3..],
    }
}
