//! Steps through a log, and gathers what a view's filters keep of each batch.

use std::sync::Arc;

use tidegate_cluster::{Partition, ReadSpec};
use tidegate_protocol::records::{BatchHeader, Batches};
use tidegate_protocol::{ApiError, Offset, TopicPartition};
use tidegate_storage::{Chunk, FileRange, FirstBatch, StorageError};
use tokio::time::Instant;

use super::filter::{Filtered, Filters, Kept};
use super::prepared::Results;
use super::read::ViewScanner;
use super::shared::{Audience, Key, Shared};

/// The most of one partition's log that one fetch filters.
const SCAN_BYTES: usize = 16 << 20;
/// How much of the log is read at a time.
pub(super) const STEP_BYTES: usize = 512 << 10;

pub(super) struct Scan<'a> {
    pub filters: Filters<'a>,
    pub audience: Audience,
    pub spec: ReadSpec,
    pub until: Instant,
    pub chunks: Vec<Chunk>,
    pub size_bytes: usize,
    pub next_offset: Offset,
    /// The last batch, if it was dropped.
    pub dropped: Option<BatchHeader>,
    /// Whether the markers of real transactions are left out too.
    pub drops_control_batches: bool,
    /// What was filtered ahead for this scan.
    pub prepared: Results,
    /// Set if this scan only filters ahead, for one that will start there.
    pub prepares_for: Option<Key>,
}

impl ViewScanner {
    pub(super) async fn scan(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        end: Offset,
    ) -> Result<(), ApiError> {
        let mut scanned_bytes = 0;
        while scan.next_offset < end && scanned_bytes < SCAN_BYTES && scan.fits(1) {
            let is_overtaken = scan.prepares_for.as_ref().is_some_and(|it| !self.prepared.has(it));
            if is_overtaken || Instant::now() >= scan.until {
                break;
            }
            if scanned_bytes > 0 {
                tokio::task::yield_now().await;
            }
            let step = ReadSpec {
                offset: scan.next_offset,
                max_bytes: STEP_BYTES,
                first_batch: FirstBatch::AnySize,
                ..scan.spec
            };
            let failed = |error| unreadable(partition.name(), error);
            let Some(located) =
                partition.read_for_consumer(step, None)?.job.run().await.map_err(failed)?
            else {
                break;
            };
            scanned_bytes += located.range.len;
            if !self.scan_range(scan, partition, located.range, end).await? {
                break;
            }
        }
        Ok(())
    }

    /// Adds the range's batches to the reply. Returns whether the scan may go on.
    async fn scan_range(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        mut range: FileRange,
        end: Offset,
    ) -> Result<bool, ApiError> {
        let mut turn = Some(self.shared.await_turn(&scan.audience, scan.next_offset).await);
        while range.len > 0 {
            let from = scan.next_offset;
            let prepared = scan.prepared.pop_front().filter(|(start, _)| *start == from);
            let prepared = prepared.and_then(|(_, result)| result.for_range(&range));
            match prepared.or_else(|| self.shared.get(&scan.audience, from, &range)) {
                Some(filtered) => {
                    turn = None;
                    if !self.add(scan, &mut range, filtered, end) {
                        return Ok(false);
                    }
                }
                None if turn.is_some() => {
                    return self.filter_range(scan, partition, range, end).await;
                }
                None => turn = Some(self.shared.await_turn(&scan.audience, scan.next_offset).await),
            }
        }
        Ok(true)
    }

    /// Like [`Self::scan_range`], for batches that no other reader has filtered.
    async fn filter_range(
        &self,
        scan: &mut Scan<'_>,
        partition: &Partition,
        mut range: FileRange,
        end: Offset,
    ) -> Result<bool, ApiError> {
        let _permit = scan.filters.chain.scan_permits.take().await;
        let failed = |error| unreadable(partition.name(), error);
        let bytes = range.read().await.map_err(failed)?;
        for batch in Batches::new(&bytes) {
            let (batch, from) = (batch.map_err(|damage| failed(damage.into()))?, scan.next_offset);
            if batch.header.next_offset() > end {
                return Ok(false);
            }
            let filtered = scan.filters.apply(&self.compression, &bytes, batch, from).await?;
            self.shared.put(&scan.audience, from, &range, &filtered);
            if !self.add(scan, &mut range, filtered, end) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Adds what is kept of the first batch of `range`, if it fits, and takes that batch off the
    /// range. Returns whether the scan may go on.
    fn add(
        &self,
        scan: &mut Scan<'_>,
        range: &mut FileRange,
        filtered: Filtered,
        end: Offset,
    ) -> bool {
        if let Some(start) = &scan.prepares_for
            && !Shared::new(range, &filtered)
                .is_some_and(|result| self.prepared.push(start, scan.next_offset, result))
        {
            return false;
        }
        let Filtered { stored, judged, kept, .. } = filtered;
        // The log may have grown since the watermarks in the reply were read.
        if stored.next_offset() > end {
            return false;
        }
        let chunk = match kept {
            Kept::Whole if stored.is_control() && scan.drops_control_batches => None,
            Kept::Whole => Some(Chunk::File(range.slice(0, stored.size_bytes))),
            Kept::Rewritten(bytes) if scan.prepares_for.is_some() => Some(Chunk::Memory(bytes)),
            Kept::Rewritten(_) if self.reply_memory.is_exhausted() && !scan.is_first() => {
                return false;
            }
            Kept::Rewritten(bytes) => Some(Chunk::Memory(self.reply_memory.hold(bytes))),
            Kept::Nothing => None,
        };
        if chunk.as_ref().is_some_and(|chunk| !scan.fits(chunk.size_bytes())) {
            return false;
        }
        (scan.next_offset, scan.dropped) =
            (judged.next_offset(), chunk.is_none().then_some(judged));
        chunk.into_iter().for_each(|chunk| scan.push(chunk));
        range.position += stored.size_bytes as u64;
        range.len -= stored.size_bytes;
        scan.next_offset == stored.next_offset() && Instant::now() < scan.until
    }
}

impl Scan<'_> {
    pub fn fits(&self, bytes: usize) -> bool {
        self.size_bytes + bytes <= self.spec.max_bytes || self.is_first()
    }

    /// Whether the next batch is the first of its reply, which may exceed every limit.
    fn is_first(&self) -> bool {
        self.chunks.is_empty() && self.spec.first_batch == FirstBatch::AnySize
    }

    fn push(&mut self, chunk: Chunk) {
        self.size_bytes += chunk.size_bytes();
        match (self.chunks.last_mut(), chunk) {
            (Some(Chunk::File(last)), Chunk::File(next)) if adjoins(last, &next) => {
                last.len += next.len
            }
            (_, chunk) => self.chunks.push(chunk),
        }
    }
}

pub(crate) fn adjoins(first: &FileRange, second: &FileRange) -> bool {
    Arc::ptr_eq(&first.file, &second.file) && first.position + first.len as u64 == second.position
}

/// Logs why a read failed, because a fetch reply has no field for a message.
pub(crate) fn unreadable(partition: &TopicPartition, error: StorageError) -> ApiError {
    tracing::error!(%partition, "cannot read: {error}");
    error.into()
}
