//! The CreateAcls request and its reply.

use crate::{ErrorCode, wire_structs};

wire_structs! {
    CreateAclsRequest {
        creations: Vec<AclCreation>,
    }

    AclCreation {
        resource_type: i8,
        resource_name: String,
        resource_pattern_type: i8 = 3,
        principal: String,
        host: String,
        operation: i8,
        permission_type: i8,
    }

    CreateAclsResponse {
        throttle_time_ms: i32,
        results: Vec<AclCreationResult>,
    }

    AclCreationResult {
        error_code: ErrorCode,
        error_message: Option<String>,
    }
}
