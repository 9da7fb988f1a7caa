//! Reads the batches that a share group may get, from a topic or through a view.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tidegate_cluster::{Isolation, Read, ReadSpec};
use tidegate_metadata::Image;
use tidegate_protocol::records::{Batch, BatchError, BatchHeader, Batches, Records};
use tidegate_protocol::{ApiError, ErrorCode, Offset};
use tidegate_storage::{Chunk, FirstBatch};
use tokio::time::Instant;

use super::loaded::LoadedPartition;
use super::partitions::isolation_of;
use crate::caller::Caller;
use crate::compression::{CompressionPool, Decompressed};
use crate::plugins::{Plugins, Reader};
use crate::views::{ScanTime, ViewRead, ViewScanner, unreadable};

/// How long a view may filter for one read.
const SCAN_TIME: Duration = Duration::from_millis(250);

pub(crate) struct ShareReads {
    plugins: Arc<Plugins>,
    views: Arc<ViewScanner>,
    compression: Arc<CompressionPool>,
}

/// A batch that has records for the group.
pub(super) struct ReadBatch {
    pub header: BatchHeader,
    bytes: Bytes,
    /// The same bytes. A reply that waits for its client holds no memory for a file range.
    pub chunk: Chunk,
}

/// What one read has found.
pub(super) struct Scanned {
    pub batches: Vec<ReadBatch>,
    /// The offsets that were covered. Those that are in no batch hold nothing for the group.
    pub offsets: Range<Offset>,
    /// The first offset that the group may not read yet.
    pub end: Offset,
}

impl ShareReads {
    pub fn new(
        plugins: &Arc<Plugins>,
        views: &Arc<ViewScanner>,
        compression: &Arc<CompressionPool>,
    ) -> Arc<Self> {
        Arc::new(Self {
            plugins: plugins.clone(),
            views: views.clone(),
            compression: compression.clone(),
        })
    }

    pub(super) fn depends_on_reader(&self, image: &Arc<Image>, loaded: &LoadedPartition) -> bool {
        let name = image.names.get(&loaded.id.topic_id);
        name.is_some_and(|name| self.plugins.depends_on_reader(image, name))
    }

    pub(super) fn is_reply_memory_exhausted(&self) -> bool {
        self.views.is_reply_memory_exhausted()
    }

    /// Reads from `from`, and leaves the share partition's watch on the log.
    pub(super) async fn read(
        &self,
        image: &Arc<Image>,
        loaded: &LoadedPartition,
        (caller, reader): (&Caller, &Reader),
        from: Offset,
        max_bytes: usize,
    ) -> Result<Scanned, ApiError> {
        let (log, leader_epoch) = (&*loaded.log, loaded.leader_epoch);
        let name = image.names.get(&loaded.id.topic_id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        let isolation = isolation_of(&loaded.settings(image));
        let offset = from.max(log.bounds(leader_epoch)?.log_start);
        let spec = ReadSpec {
            offset,
            max_bytes,
            first_batch: FirstBatch::AnySize,
            isolation,
            leader_epoch,
        };
        let Read { bounds, job } =
            log.read_for_consumer(spec, loaded.watch()).inspect_err(|_| loaded.lose_watch())?;
        let (end, failed) = (bounds.end(isolation), |error| unreadable(log.name(), error));
        let (chunks, next_offset) = if offset >= end {
            (Vec::new(), offset)
        } else if image.views.contains_key(name) {
            loop {
                let time = &ScanTime::new(SCAN_TIME);
                let read = ViewRead {
                    caller,
                    reader,
                    version: 0,
                    wants_skip_markers: true,
                    name,
                    partition: log,
                    spec,
                    end,
                    time,
                };
                let (chunks, next_offset) = Box::pin(self.views.read(image, read)).await?;
                // A stall may take all of the time, and nothing would wake the fetch.
                if next_offset > offset || Instant::now() < time.end() {
                    break (chunks, next_offset);
                }
            }
        } else {
            let located = job.run().await.map_err(failed)?;
            located.map_or((Vec::new(), offset), |it| (vec![Chunk::File(it.range)], it.next_offset))
        };
        let aborted = match isolation {
            Isolation::ReadCommitted if !chunks.is_empty() => {
                // Retention or compaction has changed the log since the read.
                log.aborted_transactions(&bounds, offset, next_offset)
                    .ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?
            }
            _ => Vec::new(),
        };
        let is_aborted = |batch: &BatchHeader| {
            let mut own = aborted.iter().filter(|it| it.producer_id == batch.producer_id);
            batch.is_transactional()
                && own.any(|it| (it.first_offset..it.marker_offset).contains(&batch.base_offset))
        };
        let mut batches = Vec::new();
        for chunk in chunks {
            let (bytes, mut position) = (chunk.clone().into_bytes().await?, 0);
            for batch in Batches::new(&bytes) {
                let batch = batch.map_err(|damage| failed(damage.into()))?;
                let (header, bytes) = (batch.header, bytes.slice_ref(batch.bytes()));
                let chunk = match &chunk {
                    Chunk::File(range) => Chunk::File(range.slice(position, bytes.len())),
                    Chunk::Memory(_) => Chunk::Memory(bytes.clone()),
                };
                position += bytes.len();
                if !header.is_control() && header.record_count > 0 && !is_aborted(&header) {
                    // The header decides which offsets are passed over, so it must be sound.
                    batch.verify_crc().map_err(|damage| failed(damage.into()))?;
                    batches.push(ReadBatch { header, bytes, chunk });
                }
            }
        }
        Ok(Scanned { batches, offsets: from..next_offset, end })
    }

    pub(super) async fn decompress<'a>(
        &self,
        batch: &'a ReadBatch,
    ) -> Result<Decompressed<'a>, BatchError> {
        let payload = Batch::parse(&batch.bytes)?.payload();
        self.compression.decompress(batch.header.compression()?, &batch.bytes, payload).await
    }

    /// The runs of offsets within `scanned` at which the batch has records.
    pub(super) async fn runs_of(
        &self,
        batch: &ReadBatch,
        scanned: &Range<Offset>,
    ) -> Result<Vec<Range<Offset>>, BatchError> {
        let (header, mut runs) = (&batch.header, Vec::<Range<Offset>>::new());
        if header.record_count - 1 == header.last_offset_delta {
            runs.push(header.base_offset.max(scanned.start)..header.next_offset().min(scanned.end));
            runs.retain(|run| !run.is_empty());
            return Ok(runs);
        }
        for record in Records::new(&self.decompress(batch).await?) {
            let offset = record?.offset(header);
            match runs.last_mut() {
                _ if !scanned.contains(&offset) => {}
                Some(run) if run.end == offset => run.end = offset + 1,
                _ => runs.push(offset..offset + 1),
            }
        }
        Ok(runs)
    }
}
