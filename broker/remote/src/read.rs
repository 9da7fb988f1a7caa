//! Reads batches, aborted transactions and times. A future here is ready at once if all that it needs
//! is cached.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use tidegate_metadata::RemoteLog;
use tidegate_protocol::records::{Batch, BatchError, Batches};
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId, Timestamp};
use tidegate_storage::{
    FileRange, FirstBatch, Located, MemoryFile, ReadRequest, TimeQuery, TimedOffset,
};

use crate::cache::Loading;
use crate::folder::Folder;
use crate::format::{Block, Part, batches_of};
use crate::objects::{RemoteError, Result};
use crate::write::BLOCK_BYTES;

/// Into how many calls a partition's read-ahead is cut. A store that is far away needs many at once,
/// to hide its delay. One that is near is faster with a few long calls.
const CALLS_TO_NEAR_STORE: usize = 2;
const CALLS_TO_FAR_STORE: usize = 6;

fn malformed(error: BatchError) -> RemoteError {
    RemoteError(format!("a batch is malformed: {error}"))
}

impl Folder {
    /// The first segment that ends after `offset`, and whose latest timestamp is not before `time`.
    async fn segment(
        &self,
        log: &RemoteLog,
        offset: Offset,
        time: Timestamp,
    ) -> Result<Option<Part>> {
        let is_wanted = |part: &&Part| part.end > offset && part.max_timestamp >= time;
        for part in self.manifest_of(log).await?.parts.iter().filter(is_wanted) {
            if !part.is_page() {
                return Ok(Some(part.clone()));
            }
            if let Some(found) =
                self.store.manifest(&self.path, &part.name).await?.parts.iter().find(is_wanted)
            {
                return Ok(Some(found.clone()));
            }
        }
        Ok(None)
    }

    /// Likewise the first block, which begins to load.
    async fn block(
        &self,
        log: &RemoteLog,
        mut offset: Offset,
        time: Timestamp,
    ) -> Result<Option<(Block, Loading<MemoryFile>)>> {
        while let Some(segment) = self.segment(log, offset, time).await? {
            let index = self.store.index(&self.path, &segment.name).await?;
            if let Some(&block) =
                index.blocks.iter().find(|it| it.end > offset && it.max_timestamp >= time)
            {
                return Ok(self.load(&segment, &[block]).pop().map(|loading| (block, loading)));
            }
            offset = segment.end;
        }
        Ok(None)
    }

    fn load(&self, segment: &Part, blocks: &[Block]) -> Vec<Loading<MemoryFile>> {
        self.store.blocks(&format!("{}/{}", self.path, batches_of(&segment.name)), blocks)
    }

    /// Like a local read, within one block. The blocks after it begin to load.
    pub async fn read(
        &self,
        log: &Arc<RemoteLog>,
        request: ReadRequest,
    ) -> Result<Option<Located>> {
        let found = self.block(log, request.offset, Timestamp(i64::MIN)).await?;
        let (block, loading) = found
            .ok_or_else(|| RemoteError(format!("no segment has offset {}", request.offset)))?;

        let file = loading.await?;
        let (mut position, mut len, mut next_offset, mut may_have_empty_batches) =
            (0, 0, request.offset, false);
        for batch in Batches::new(&file.0) {
            let header = batch.map_err(malformed)?.header;
            let fits = len + header.size_bytes <= request.max_bytes
                || len == 0 && request.first_batch == FirstBatch::AnySize;
            if header.next_offset() <= request.offset {
                position += header.size_bytes as u64;
            } else if fits && header.next_offset() <= request.end_offset {
                (len, next_offset) = (len + header.size_bytes, header.next_offset());
                may_have_empty_batches |= header.record_count == 0;
            } else {
                break;
            }
        }
        if position == 0 && len > 0 {
            tokio::spawn(self.clone().read_ahead(log.clone(), block.end));
        }
        Ok((len > 0).then(|| Located {
            range: FileRange { file, position, len },
            next_offset,
            may_have_empty_batches,
        }))
    }

    async fn read_ahead(self, log: Arc<RemoteLog>, offset: Offset) -> Result<()> {
        let mut left_blocks = self.store.read_ahead_bytes(&self.path) / BLOCK_BYTES;
        let is_near = self.store.objects.is_near();
        let calls = if is_near { CALLS_TO_NEAR_STORE } else { CALLS_TO_FAR_STORE };
        let run_blocks = left_blocks / calls + 1;
        let weight = |size_bytes: u64| (size_bytes as usize).div_ceil(BLOCK_BYTES);
        // The indexes load together and further ahead, so that no block waits for its index.
        let (mut segments, mut next, mut listed_blocks) = (Vec::new(), offset, 0);
        while listed_blocks < 2 * left_blocks
            && let Some(segment) = self.segment(&log, next, Timestamp(i64::MIN)).await?
        {
            (next, listed_blocks) = (segment.end, listed_blocks + weight(segment.size_bytes));
            segments.push((self.store.index(&self.path, &segment.name), segment));
        }
        // Runs begin at fixed places, so that each is asked for whole as the reader moves on.
        for (index, segment) in segments {
            for run in index.await?.blocks.chunks(run_blocks) {
                let run = &run[run.partition_point(|block| block.end <= offset)..];
                let size_bytes = run.iter().map(|block| u64::from(block.size_bytes)).sum();
                let Some(left) = left_blocks.checked_sub(weight(size_bytes)) else { return Ok(()) };
                left_blocks = left;
                self.load(&segment, run);
            }
        }
        Ok(())
    }

    /// The leader epoch of the batch that begins at `offset`, if one does.
    pub async fn epoch_at(&self, log: &RemoteLog, offset: Offset) -> Result<Option<LeaderEpoch>> {
        let Some((_, loading)) = self.block(log, offset, Timestamp(i64::MIN)).await? else {
            return Ok(None);
        };
        let file = loading.await?;
        let mut headers = Batches::new(&file.0).flatten().map(|batch| batch.header);
        Ok(headers.find(|it| it.base_offset == offset).map(|it| it.leader_epoch))
    }

    /// The aborted transactions that overlap the offsets, each as its first offset, its producer and its
    /// marker's offset.
    pub async fn aborted(
        &self,
        log: &RemoteLog,
        offsets: Range<Offset>,
    ) -> Result<BTreeSet<(Offset, ProducerId, Offset)>> {
        let (mut found, mut offset) = (BTreeSet::new(), offsets.start);
        while offset < offsets.end
            && let Some(segment) = self.segment(log, offset, Timestamp(i64::MIN)).await?
        {
            let index = self.store.index(&self.path, &segment.name).await?;
            let overlapping = index
                .aborted
                .iter()
                .filter(|&&(_, first, marker)| first < offsets.end && marker >= offsets.start);
            found.extend(overlapping.map(|&(producer, first, marker)| (first, producer, marker)));
            offset = segment.end;
        }
        Ok(found)
    }

    /// Searches the records in `offsets`.
    pub async fn lookup(
        &self,
        log: &RemoteLog,
        query: TimeQuery,
        offsets: Range<Offset>,
        limit_bytes: usize,
    ) -> Result<Option<TimedOffset>> {
        let TimeQuery::AtOrAfter(time) = query else {
            return self.latest(log, offsets, limit_bytes).await;
        };
        let mut offset = offsets.start;
        while offset < offsets.end
            && let Some((block, loading)) = self.block(log, offset, time).await?
        {
            let (file, offsets) = (loading.await?, offsets.clone());
            let searching = tokio::task::spawn_blocking(move || {
                let mut scratch = Vec::new();
                let mut found = Batches::new(&file.0)
                    .map(|batch| first_from(batch?, time, &offsets, &mut scratch, limit_bytes));
                found.find_map(std::result::Result::transpose).transpose()
            });
            if let Some(found) = searching
                .await
                .map_err(|error| RemoteError(error.to_string()))?
                .map_err(malformed)?
            {
                return Ok(Some(found));
            }
            offset = block.end;
        }
        Ok(None)
    }

    async fn latest(
        &self,
        log: &RemoteLog,
        offsets: Range<Offset>,
        limit_bytes: usize,
    ) -> Result<Option<TimedOffset>> {
        let upper = log.max_timestamp.0;
        let (mut latest, mut times) = (None, 0..upper.saturating_add(1));
        // That record may be outside the offsets, and then halving finds the latest within them.
        let mut time = upper;
        while !times.is_empty() {
            match Box::pin(self.lookup(
                log,
                TimeQuery::AtOrAfter(Timestamp(time)),
                offsets.clone(),
                limit_bytes,
            ))
            .await?
            {
                Some(found) => {
                    (times.start, latest) = (found.timestamp.0.saturating_add(1), Some(found))
                }
                None => times.end = time,
            }
            time = times.start.midpoint(times.end);
        }
        Ok(latest)
    }
}

fn first_from(
    batch: Batch<'_>,
    time: Timestamp,
    offsets: &Range<Offset>,
    scratch: &mut Vec<u8>,
    limit_bytes: usize,
) -> std::result::Result<Option<TimedOffset>, BatchError> {
    let header = &batch.header;
    if header.max_timestamp < time || header.next_offset() <= offsets.start {
        return Ok(None);
    }
    for record in batch.records(scratch, limit_bytes)? {
        let record = record?;
        let (offset, timestamp) = (record.offset(header), record.timestamp(header));
        if timestamp >= time && offsets.contains(&offset) {
            return Ok(Some(TimedOffset { offset, timestamp, leader_epoch: header.leader_epoch }));
        }
    }
    Ok(None)
}
