//! Turns the node's errors, which carry Kafka's codes, into gRPC statuses.

use tidegate_protocol::{ApiError, ErrorCode};
use tonic::{Code, Status};

pub(crate) fn status(error: ApiError) -> Status {
    let code = match error.code {
        ErrorCode::INVALID_CONFIG
        | ErrorCode::INVALID_GROUP_ID
        | ErrorCode::INVALID_PARTITIONS
        | ErrorCode::INVALID_REPLICA_ASSIGNMENT
        | ErrorCode::INVALID_REPLICATION_FACTOR
        | ErrorCode::INVALID_REQUEST
        | ErrorCode::INVALID_TOPIC_EXCEPTION
        | ErrorCode::UNACCEPTABLE_CREDENTIAL => Code::InvalidArgument,
        ErrorCode::BROKER_ID_NOT_REGISTERED
        | ErrorCode::GROUP_ID_NOT_FOUND
        | ErrorCode::RESOURCE_NOT_FOUND
        | ErrorCode::UNKNOWN_TOPIC_ID
        | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION => Code::NotFound,
        ErrorCode::DUPLICATE_RESOURCE | ErrorCode::TOPIC_ALREADY_EXISTS => Code::AlreadyExists,
        ErrorCode::NON_EMPTY_GROUP
        | ErrorCode::POLICY_VIOLATION
        | ErrorCode::REASSIGNMENT_IN_PROGRESS
        | ErrorCode::SECURITY_DISABLED
        | ErrorCode::UNSUPPORTED_VERSION
        | ErrorCode::TOPIC_DELETION_DISABLED => Code::FailedPrecondition,
        ErrorCode::INVALID_UPDATE_VERSION => Code::Aborted,
        ErrorCode::THROTTLING_QUOTA_EXCEEDED => Code::ResourceExhausted,
        ErrorCode::OFFSET_OUT_OF_RANGE => Code::OutOfRange,
        ErrorCode::SASL_AUTHENTICATION_FAILED => Code::Unauthenticated,
        ErrorCode::CLUSTER_AUTHORIZATION_FAILED
        | ErrorCode::GROUP_AUTHORIZATION_FAILED
        | ErrorCode::TOPIC_AUTHORIZATION_FAILED => Code::PermissionDenied,
        ErrorCode::BROKER_NOT_AVAILABLE
        | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
        | ErrorCode::COORDINATOR_NOT_AVAILABLE
        | ErrorCode::KAFKA_STORAGE_ERROR
        | ErrorCode::LEADER_NOT_AVAILABLE
        | ErrorCode::NETWORK_EXCEPTION
        | ErrorCode::NOT_CONTROLLER
        | ErrorCode::NOT_COORDINATOR
        | ErrorCode::NOT_ENOUGH_REPLICAS
        | ErrorCode::NOT_LEADER_OR_FOLLOWER
        | ErrorCode::OFFSET_NOT_AVAILABLE
        | ErrorCode::REQUEST_TIMED_OUT => Code::Unavailable,
        _ => Code::Internal,
    };
    // The message travels in a header, and clients limit those to a few KiB.
    let mut message = error.to_string();
    message.truncate(message.floor_char_boundary(2048));
    Status::new(code, message)
}

pub(crate) fn invalid(fault: impl Into<String>) -> ApiError {
    ErrorCode::INVALID_REQUEST.because(fault)
}

/// Unwraps a field that proto3 lets a client leave out.
pub(crate) fn required<T>(field: Option<T>, name: &str) -> Result<T, ApiError> {
    field.ok_or_else(|| invalid(format!("the field `{name}` is required")))
}
