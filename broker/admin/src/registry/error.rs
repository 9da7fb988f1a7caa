//! Confluent's error codes.

use axum::http::StatusCode;
use serde_json::{Value, json};
use tidegate_metadata::{RegistryFault, RegistryRefusal};
use tidegate_node::RegistryError;
use tidegate_protocol::ApiError;
use tonic::Code;

use crate::status::status;

pub(super) type Outcome<T = Value> = Result<T, HttpError>;

pub(super) const INVALID_SCHEMA: u32 = 42201;
pub(super) const INVALID_VERSION: u32 = 42202;
pub(super) const INVALID_COMPATIBILITY: u32 = 42203;
pub(super) const INVALID_MODE: u32 = 42204;

pub(super) struct HttpError {
    /// An HTTP status, which may be followed by two more digits.
    code: u32,
    message: String,
}

impl HttpError {
    pub fn new(code: u32, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }

    pub fn status(&self) -> StatusCode {
        let status = if self.code > 999 { self.code / 100 } else { self.code };
        StatusCode::from_u16(status as u16).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }

    pub fn body(&self) -> Value {
        json!({"error_code": self.code, "message": self.message})
    }
}

impl From<RegistryRefusal> for HttpError {
    fn from(RegistryRefusal { fault, message }: RegistryRefusal) -> Self {
        let code = match fault {
            RegistryFault::NoSubject => 40401,
            RegistryFault::NoVersion => 40402,
            RegistryFault::NoSchema => 40403,
            RegistryFault::SubjectSoftDeleted => 40404,
            RegistryFault::SubjectNotSoftDeleted => 40405,
            RegistryFault::VersionSoftDeleted => 40406,
            RegistryFault::VersionNotSoftDeleted => 40407,
            RegistryFault::NoSubjectConfig => 40408,
            RegistryFault::NoSubjectMode => 40409,
            RegistryFault::Incompatible => 409,
            RegistryFault::InvalidSchema => INVALID_SCHEMA,
            RegistryFault::NotPermitted => 42205,
            RegistryFault::StillReferenced => 42206,
            RegistryFault::InvalidSubject => 42208,
        };
        Self { code, message }
    }
}

impl From<ApiError> for HttpError {
    fn from(error: ApiError) -> Self {
        let status = status(error);
        let code = match status.code() {
            Code::Unauthenticated => 401,
            Code::PermissionDenied => 40301,
            Code::FailedPrecondition => 42205,
            // A timeout, which clients retry.
            Code::Unavailable | Code::Aborted => 50002,
            _ => 50001,
        };
        Self::new(code, status.message())
    }
}

impl From<RegistryError> for HttpError {
    fn from(error: RegistryError) -> Self {
        match error {
            RegistryError::Refused(refusal) => refusal.into(),
            RegistryError::Failed(error) => error.into(),
        }
    }
}
