use tidegate_protocol::wire::DecodeError;

use crate::{HttpError, TlsError};

/// Why a connection or a call failed.
#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    #[error("cannot talk to the broker at {address}: {cause}")]
    Io { address: String, cause: std::io::Error },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Token(HttpError),
    #[error("the broker refused the login: {0}")]
    Authentication(String),
    #[error("the broker speaks no version of {0} that this client does")]
    Unsupported(&'static str),
    #[error("the broker's reply is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("the broker answered request {actual} in place of request {expected}")]
    OutOfOrder { expected: i32, actual: i32 },
}
