//! Reads the batches of a segment's file in order.

use std::fmt::Display;
use std::sync::Arc;

use tidegate_protocol::Offset;
use tidegate_protocol::records::{Batch, BatchHeader};

use super::index::Boundary;
use super::verify::Unchecked;
use crate::{File, Result, StorageError};

/// Spans the usual distance between two index entries.
pub(super) const SHORT_READ_BYTES: usize = 4096 + BatchHeader::SIZE;
pub(super) const LONG_READ_BYTES: usize = 256 << 10;

pub(super) struct Scanner {
    file: Arc<dyn File>,
    /// Where the current batch starts.
    pub at: Boundary,
    end_position: u64,
    read_bytes: usize,
    window: Vec<u8>,
    window_position: u64,
    /// If set, the scan adds to it the ranges that it reads from the device.
    pub unchecked: Option<Unchecked>,
}

impl Scanner {
    pub fn new(file: Arc<dyn File>, from: Boundary, end_position: u64, read_bytes: usize) -> Self {
        Self {
            file,
            at: from,
            end_position,
            read_bytes,
            window: Vec::new(),
            window_position: 0,
            unchecked: None,
        }
    }

    pub fn damage(&self, reason: impl Display) -> StorageError {
        let Boundary { position, offset } = self.at;
        StorageError::Damaged {
            path: self.file.path(),
            position,
            offset,
            reason: reason.to_string(),
        }
    }

    fn remaining_bytes(&self) -> usize {
        (self.end_position - self.at.position) as usize
    }

    async fn fill(&mut self, length: usize) -> Result<()> {
        if self.at.position + length as u64 > self.window_position + self.window.len() as u64 {
            let length = length.max(self.read_bytes).min(self.remaining_bytes());
            if let Some(unchecked) = &self.unchecked {
                let range = self.at.position..self.at.position + length as u64;
                unchecked.note_read(&*self.file, range, self.end_position);
            }
            self.window = self.file.read_at(self.at.position, length).await?;
            self.window_position = self.at.position;
        }
        Ok(())
    }

    fn buffered(&self) -> &[u8] {
        &self.window[(self.at.position - self.window_position) as usize..]
    }

    /// The current batch's header, or `None` at the end.
    pub async fn header(&mut self) -> Result<Option<BatchHeader>> {
        if self.remaining_bytes() == 0 {
            return Ok(None);
        }
        self.fill(BatchHeader::SIZE).await?;
        let header = BatchHeader::parse(self.buffered()).map_err(|error| self.damage(error))?;
        if header.size_bytes > self.remaining_bytes() {
            return Err(
                self.damage(format!("a batch of {} bytes runs past the end", header.size_bytes))
            );
        }
        if header.base_offset < self.at.offset || header.last_offset_delta < 0 {
            return Err(
                self.damage(format!("the batch there claims offset {}", header.base_offset))
            );
        }
        Ok(Some(header))
    }

    /// Reads the whole current batch and checks its CRC, for [`Scanner::batch`].
    pub async fn load(&mut self, header: &BatchHeader) -> Result<()> {
        self.fill(header.size_bytes).await?;
        self.batch().verify_crc().map_err(|error| self.damage(error))
    }

    /// The base offset of the batch after the current one, unchecked. `None` if there is none.
    pub async fn next_base_offset(&mut self, header: &BatchHeader) -> Result<Option<Offset>> {
        let field = header.size_bytes..header.size_bytes + size_of::<i64>();
        if field.end > self.remaining_bytes() {
            return Ok(None);
        }
        self.fill(field.end).await?;
        Ok(self.buffered()[field].first_chunk().map(|bytes| Offset(i64::from_be_bytes(*bytes))))
    }

    /// The position at which the current batch says that it ends, even if the batch is damaged.
    pub async fn claimed_end(&mut self) -> Result<Option<u64>> {
        const LENGTH_FIELD: std::ops::Range<usize> = 8..12;
        self.fill(LENGTH_FIELD.end).await?;
        let length = self.buffered().get(LENGTH_FIELD).and_then(|bytes| bytes.first_chunk());
        let length = length.map(|bytes| u64::from(u32::from_be_bytes(*bytes)));
        Ok(length.filter(|&it| it > 0).map(|it| self.at.position + LENGTH_FIELD.end as u64 + it))
    }

    /// The batch that was loaded.
    pub fn batch(&self) -> Batch<'_> {
        Batch::parse(self.buffered()).expect("the batch was loaded")
    }

    pub fn skip(&mut self, header: &BatchHeader) {
        self.at = Boundary {
            position: self.at.position + header.size_bytes as u64,
            offset: header.next_offset(),
        };
    }
}
