//! The ListConfigResources request and its reply.

use crate::{ErrorCode, wire_structs};

wire_structs! {
    ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<ConfigResource>,
    }

    ConfigResource {
        resource_name: String,
        resource_type: i8 [1..] = 16,
    }
}
