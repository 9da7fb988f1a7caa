//! Stored bytes that have not been read yet.

use std::io;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use bytes::Bytes;
use tidegate_protocol::ApiError;

use crate::{File, Result};

/// Whole batches in a segment. The bytes never change. After a truncation or a deletion, a read
/// either returns the old bytes or fails.
#[derive(Clone, Debug)]
pub struct FileRange {
    pub file: Arc<dyn File>,
    pub position: u64,
    pub len: usize,
}

impl FileRange {
    /// The `len` bytes that start `skip` bytes into the range.
    pub fn slice(&self, skip: usize, len: usize) -> Self {
        assert!(skip + len <= self.len, "a slice lies within its range");
        Self { file: self.file.clone(), position: self.position + skip as u64, len }
    }

    /// Brings the range into the page cache, so that [`FileRange::copy_to`] and
    /// [`FileRange::send_to`] do not block. This may allocate a buffer as long as the range.
    pub async fn warm(&self) -> Result<()> {
        if self.file.is_probably_cached(self.position, self.len) {
            return Ok(());
        }
        self.file.load(self.position, self.len).await
    }

    pub async fn read(&self) -> Result<Bytes> {
        self.file.read_at(self.position, self.len).await.map(Bytes::from)
    }

    /// Appends the range to `out`. Call [`FileRange::warm`] first.
    pub fn copy_to(&self, out: &mut Vec<u8>) -> Result<()> {
        self.file.copy_to(out, self.position, self.len)
    }

    /// Sends the range with `sendfile`, skipping the first `sent` bytes. Returns how many bytes the
    /// socket took, or `WouldBlock` if it is full. Call [`FileRange::warm`] first.
    pub fn send_to(&self, socket: BorrowedFd<'_>, sent: usize) -> io::Result<usize> {
        self.file.send_to(socket, self.position + sent as u64, self.len - sent)
    }
}

/// Bytes on their way to a socket.
#[derive(Clone, Debug)]
pub enum Chunk {
    Memory(Bytes),
    File(FileRange),
}

impl Chunk {
    pub fn size_bytes(&self) -> usize {
        match self {
            Self::Memory(bytes) => bytes.len(),
            Self::File(range) => range.len,
        }
    }

    pub async fn into_bytes(self) -> Result<Bytes, ApiError> {
        match self {
            Self::Memory(bytes) => Ok(bytes),
            Self::File(range) => range.read().await.map_err(ApiError::from),
        }
    }
}
