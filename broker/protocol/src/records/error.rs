use super::Compression;
use crate::{ApiError, ErrorCode};

/// Why bytes are not a valid record batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the record batch needs {needed} bytes, but only {available} are there")]
    Truncated { needed: usize, available: usize },
    #[error("the record batch states a length of {0}, which is less than its header")]
    BadLength(i32),
    #[error("the batch's offsets do not follow those before it")]
    BadOffsets,
    #[error("record format v{0} is not supported; only v2 is")]
    UnsupportedMagic(i8),
    #[error("the record batch states CRC {stated:#010x}, but its bytes give {computed:#010x}")]
    BadCrc { stated: u32, computed: u32 },
    #[error("compression codec {0} is unknown")]
    UnknownCodec(i16),
    #[error("the {codec} data is damaged: {reason}")]
    BadCompression { codec: Compression, reason: String },
    #[error("the record batch decompresses to more than {limit_bytes} bytes")]
    TooLarge { limit_bytes: usize },
    #[error("the record at byte {position} of the batch's records is malformed")]
    BadRecord { position: usize },
    #[error("the control batch holds no readable control record")]
    BadControlRecord,
}

impl BatchError {
    /// The Kafka error code that a producer gets for this error.
    pub const fn code(&self) -> ErrorCode {
        match self {
            Self::Truncated { .. }
            | Self::BadLength(_)
            | Self::BadOffsets
            | Self::BadCrc { .. } => ErrorCode::CORRUPT_MESSAGE,
            Self::UnknownCodec(_) => ErrorCode::UNSUPPORTED_COMPRESSION_TYPE,
            Self::TooLarge { .. } => ErrorCode::MESSAGE_TOO_LARGE,
            Self::UnsupportedMagic(_)
            | Self::BadCompression { .. }
            | Self::BadRecord { .. }
            | Self::BadControlRecord => ErrorCode::INVALID_RECORD,
        }
    }
}

impl From<BatchError> for ApiError {
    fn from(error: BatchError) -> Self {
        error.code().because(error.to_string())
    }
}
