use std::io;
use std::path::{Path, PathBuf};

use tidegate_protocol::records::BatchError;
use tidegate_protocol::{ApiError, ErrorCode, Offset};

pub type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Why the store could not do something.
#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {path:?}: {cause}")]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error("the disk is full: cannot {action} {path:?}")]
    Full { action: &'static str, path: PathBuf },
    #[error("{path:?} is damaged at byte {position}, offset {offset}: {reason}")]
    Damaged { path: PathBuf, position: u64, offset: Offset, reason: String },
    #[error(
        "the log in {folder:?} lacks synced records, from offset {from} up to {until}: {reason}"
    )]
    Lost { folder: PathBuf, from: Offset, until: Offset, reason: String },
    /// A checkpoint or a snapshot is damaged.
    #[error("{path:?} {problem}")]
    Corrupt { path: PathBuf, problem: String },
    /// A file or folder is not damaged, but cannot be used.
    #[error("{path:?} {problem}")]
    Unusable { path: PathBuf, problem: String },
    #[error("the log in {folder:?} is unavailable: {reason}")]
    Unavailable { folder: PathBuf, reason: String },
    #[error("offset {offset} is outside the log, which runs from {start} to {end}")]
    OutOfRange { offset: Offset, start: Offset, end: Offset },
    #[error("a batch at offset {offset} cannot follow a log that ends at {end}")]
    OutOfOrder { offset: Offset, end: Offset },
    #[error(transparent)]
    BadBatch(#[from] BatchError),
}

impl StorageError {
    pub(crate) fn io(action: &'static str, path: &Path, cause: impl Into<io::Error>) -> Self {
        let (cause, path) = (cause.into(), path.to_owned());
        match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::Full { action, path }
            }
            _ => Self::Io { action, path, cause },
        }
    }

    pub(crate) fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable { path: path.to_owned(), problem: problem.into() }
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }

    /// Whether stored bytes are gone or changed, so that trying again will not help.
    pub fn is_damage(&self) -> bool {
        match self {
            Self::Damaged { .. } | Self::Lost { .. } | Self::Corrupt { .. } => true,
            Self::Io { action, cause, .. } => {
                let is_bad_sector = *action == "read" && cause.raw_os_error() == Some(libc::EIO);
                is_bad_sector
                    || matches!(
                        cause.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                    )
            }
            _ => false,
        }
    }

    /// The Kafka error code for this error.
    pub fn code(&self) -> ErrorCode {
        match self {
            Self::OutOfRange { .. } => ErrorCode::OFFSET_OUT_OF_RANGE,
            Self::BadBatch(error) => error.code(),
            _ => ErrorCode::KAFKA_STORAGE_ERROR,
        }
    }
}

impl From<StorageError> for ApiError {
    fn from(error: StorageError) -> Self {
        error.code().because(error.to_string())
    }
}

impl From<StorageError> for io::Error {
    fn from(error: StorageError) -> Self {
        Self::other(error)
    }
}

/// Turns "not found" into `None`.
pub(crate) fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_not_found() => Ok(None),
        other => other.map(Some),
    }
}
