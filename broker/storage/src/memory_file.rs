//! Lets batches in memory be served as a segment's are.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use bytes::Bytes;

use crate::{File, Result, StorageError};

/// A send copies, unlike a segment's. With no more than this at a time, it keeps no other client waiting.
const SEND_BYTES: usize = 128 << 10;

/// It can only be read, and only within its bytes.
#[derive(Debug)]
pub struct MemoryFile(pub Bytes);

impl MemoryFile {
    fn range(&self, position: u64, length: usize) -> &[u8] {
        &self.0[position as usize..][..length]
    }

    fn refuse(&self) -> Result<()> {
        Err(StorageError::unusable(&self.path(), "cannot be changed"))
    }
}

#[async_trait]
impl File for MemoryFile {
    fn path(&self) -> PathBuf {
        "(memory)".into()
    }

    fn size_bytes(&self) -> Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn write_at(&self, _: &mut [IoSlice<'_>], _: u64) -> Result<()> {
        self.refuse()
    }

    fn truncate(&self, _: u64) -> Result<()> {
        self.refuse()
    }

    fn rename(&self, _: &Path) -> Result<()> {
        self.refuse()
    }

    fn detach(&self) {}

    fn detach_open(&self) {}

    fn is_cached_now(&self, _: u64, _: usize) -> bool {
        true
    }

    fn copy_to(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<()> {
        out.extend_from_slice(self.range(position, length));
        Ok(())
    }

    fn send_to(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize> {
        Ok(rustix::io::write(socket, self.range(position, length.min(SEND_BYTES)))?)
    }

    fn is_in_memory(&self) -> bool {
        true
    }

    async fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>> {
        Ok(self.range(position, length).into())
    }

    async fn sync(&self) -> Result<()> {
        self.refuse()
    }
}
