//! The DescribeUserScramCredentials request and its reply.

use crate::{ErrorCode, wire_structs};

wire_structs! {
    DescribeUserScramCredentialsRequest {
        users: Option<Vec<UserName>>,
    }

    UserName {
        name: String,
    }

    DescribeUserScramCredentialsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        results: Vec<DescribeUserScramCredentialsResult>,
    }

    DescribeUserScramCredentialsResult {
        user: String,
        error_code: ErrorCode,
        error_message: Option<String>,
        credential_infos: Vec<CredentialInfo>,
    }

    CredentialInfo {
        mechanism: i8,
        iterations: i32,
    }
}
