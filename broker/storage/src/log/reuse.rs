//! Writing over the files of discarded segments, for a log whose batches are dropped within moments.
//!
//! Such a file has its pages and its blocks already, and a sync need not record a new size. But it
//! holds old bytes after its last batch, and recovery must take none of them for a new batch:
//!
//! - An old batch has a lower offset. Only a recovery takes offsets back, and it also removes every
//!   discarded file.
//! - A client may have put a whole batch inside a record. And a torn write may give an old batch a
//!   new offset, which its CRC does not cover. So each batch's base timestamp is its offset plus a
//!   secret, and all of a segment's batches have the same secret.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{BatchHeader, with_crc};

use super::Log;
use super::index::Boundary;
use super::scan::Scanner;
use crate::{File, Result, StorageError};

/// What a batch's base timestamp adds to its offset. Each leader's process has its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Secret(i64);

impl Secret {
    #[inline]
    pub fn of(header: &BatchHeader) -> Self {
        Self(header.base_timestamp.0.wrapping_sub(header.base_offset.0))
    }
}

/// Seals a batch that has its offset, with this process's secret.
pub(super) fn with_secret(header: BatchHeader, payload: &[u8]) -> BatchHeader {
    static OWN: LazyLock<i64> = LazyLock::new(|| RandomState::new().hash_one(0) as i64);
    let base_timestamp = Timestamp(OWN.wrapping_add(header.base_offset.0));
    with_crc(BatchHeader { base_timestamp, ..header }, payload)
}

impl Log {
    /// A file that waits to be deleted, under the name `path`, or else a new one.
    pub(super) fn reuse_or_create(&mut self, path: &Path) -> Result<Arc<dyn File>> {
        // A reader was promised the old bytes, and a write to part of an evicted page waits for the disk.
        let is_spare = |file: &Arc<dyn File>| {
            Arc::strong_count(file) == 1
                && file.size_bytes().is_ok_and(|size| file.is_cached(0, size as usize))
        };
        if self.config.reuses_files
            && let Some(place) = self.trash.iter().rposition(|(_, file)| is_spare(file))
        {
            self.trash[place].1.rename(path)?;
            return Ok(self.trash.remove(place).1);
        }
        self.home.disk.create(path)
    }

    /// Whether the batch may share the last segment with those that are in it.
    #[inline]
    pub(super) fn shares_secret(&self, header: &BatchHeader) -> bool {
        !self.config.reuses_files || self.last_secret == Some(Secret::of(header))
    }
}

/// Finds where a segment's own batches end, in a file that may have been reused.
pub(super) struct OwnBatches {
    path: PathBuf,
    secret: Option<Secret>,
}

impl OwnBatches {
    /// The file's first header lies in one sector, so it is the broker's: all old, or all new.
    pub async fn of(file: &dyn File) -> Result<Self> {
        let first = file.read_at(0, BatchHeader::SIZE.min(file.size_bytes()? as usize)).await?;
        let secret = BatchHeader::parse(&first).ok().as_ref().map(Secret::of);
        Ok(Self { path: file.path(), secret })
    }

    /// Like [`Scanner::header`], but a header that is not sound is taken for old bytes, and ends it.
    pub async fn header(&self, scanner: &mut Scanner) -> Result<Option<BatchHeader>> {
        match scanner.header().await {
            Ok(Some(header)) if Some(Secret::of(&header)) != self.secret => {}
            Err(StorageError::Damaged { .. }) => {}
            found => return found,
        }
        let Boundary { position, offset } = scanner.at;
        tracing::info!(segment = ?self.path, position, %offset, "dropping what follows the last batch");
        Ok(None)
    }
}
