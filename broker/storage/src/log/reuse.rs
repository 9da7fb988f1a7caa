//! Overwrites the files of discarded segments, for a log whose batches are dropped within moments.
//!
//! A reused file already has its pages and blocks, and a sync need not record a new size. But the
//! file holds old bytes after its last batch, and recovery must not mistake them for a new batch:
//!
//! - An old batch has a lower offset than any new one. Only a recovery lowers the end offset, and
//!   it also removes every discarded file.
//! - A client may have put a whole batch inside a record. A torn write may also give an old batch a
//!   new offset, which its CRC does not cover. To detect both, each batch's base timestamp is set
//!   to its offset plus a secret, and all the batches of a segment have the same secret.

use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use tidegate_protocol::Timestamp;
use tidegate_protocol::records::{Attributes, BatchHeader, with_crc};

use super::Log;
use super::index::Boundary;
use super::scan::Scanner;
use crate::{File, Result, StorageError};

/// A batch's base timestamp minus its base offset. Each leader process picks its own at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Secret(i64);

impl Secret {
    #[inline]
    pub fn of(header: &BatchHeader) -> Self {
        Self(header.base_timestamp.0.wrapping_sub(header.base_offset.0))
    }
}

/// A batch's CRC leaves out its leader epoch, and a wrong epoch would make a destination repeat or
/// skip deliveries. So these attribute bits hold a checksum of it. They are 0 in older batches.
const EPOCH_CHECK_BITS: i16 = 0x3f80;

fn epoch_check(header: &BatchHeader) -> i16 {
    (header.leader_epoch.0.rem_euclid(127) as i16 + 1) << EPOCH_CHECK_BITS.trailing_zeros()
}

fn has_its_epoch(header: &BatchHeader) -> bool {
    [0, epoch_check(header)].contains(&(header.attributes.0 & EPOCH_CHECK_BITS))
}

/// Puts this process's secret in a batch that already has its offset, and recomputes the CRC.
pub(super) fn with_secret(header: BatchHeader, payload: &[u8]) -> BatchHeader {
    static OWN: LazyLock<i64> = LazyLock::new(|| RandomState::new().hash_one(0) as i64);
    let base_timestamp = Timestamp(OWN.wrapping_add(header.base_offset.0));
    let attributes = Attributes(header.attributes.0 & !EPOCH_CHECK_BITS | epoch_check(&header));
    with_crc(BatchHeader { base_timestamp, attributes, ..header }, payload)
}

impl Log {
    /// Renames a discarded file to `path` if one can be reused, and otherwise creates a new file.
    pub(super) fn reuse_or_create(&mut self, path: &Path) -> Result<Arc<dyn File>> {
        // Skip a file that a reader still holds. Also skip one that has left the page cache,
        // because writing part of an evicted page waits for the disk.
        let is_spare = |file: &Arc<dyn File>| {
            Arc::strong_count(file) == 1
                && file.size_bytes().is_ok_and(|size| file.is_probably_cached(0, size as usize))
        };
        if self.config.reuses_files
            && let Some(index) = self.trash.iter().rposition(|trash| is_spare(&trash.file))
        {
            self.trash[index].file.rename(path)?;
            return Ok(self.trash.remove(index).file);
        }
        Ok(self.context.for_appends(self.context.disk.create(path)?))
    }

    /// Whether the batch has the last segment's secret, or needs none.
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
    /// Reads the segment's secret from its first header. That header lies in one sector, so it is
    /// wholly old or wholly new, and the broker wrote it either way.
    pub async fn of(file: &dyn File) -> Result<Self> {
        let first = file.read_at(0, BatchHeader::SIZE.min(file.size_bytes()? as usize)).await?;
        let secret = BatchHeader::parse(&first).ok().as_ref().map(Secret::of);
        Ok(Self { path: file.path(), secret })
    }

    /// Like [`Scanner::header`], but treats a damaged header or a wrong secret as old bytes, and so
    /// as the end of the segment.
    pub async fn header(&self, scanner: &mut Scanner) -> Result<Option<BatchHeader>> {
        match scanner.header().await {
            Ok(Some(header))
                if Some(Secret::of(&header)) != self.secret || !has_its_epoch(&header) => {}
            Err(StorageError::Damaged { .. }) => {}
            found => return found,
        }
        let Boundary { position, offset } = scanner.at;
        tracing::info!(segment = ?self.path, position, %offset, "dropping what follows the last batch");
        Ok(None)
    }
}
