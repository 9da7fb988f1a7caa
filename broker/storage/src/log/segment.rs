//! One file of batches, with its index and the producers at its start.

use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{Offset, Timestamp};

use super::index::{Boundary, Index, IndexStamp};
use super::producers::Producers;
use super::scan::{LONG_READ_BYTES, Scanner};
use super::verify::Unchecked;
use super::{LogContext, names};
use crate::stored::{Stored, decode_checked, encode_checked, stored_struct};
use crate::{File, Result, StorageError};

/// The index of a smaller segment is not synced: rebuilding it after a power loss is cheaper.
const SYNC_INDEX_FROM_BYTES: u64 = 16 << 20;

/// What the checkpoint records of a segment.
#[derive(Clone, Copy, Debug)]
pub(super) struct SegmentSummary {
    pub base: Offset,
    /// The offset after its last batch. Compaction can leave a gap between this and the next base.
    pub end_offset: Offset,
    pub size_bytes: u64,
    pub first_timestamp: Timestamp,
    pub max_timestamp: Timestamp,
    /// By the broker's clock. Unset for a segment that recovery found.
    pub created: Timestamp,
    /// The earliest time at which compaction can drop one of the segment's tombstones or markers.
    pub delete_horizon: Option<Timestamp>,
    /// Set if compaction wrote the segment. The file had this tag in its temporary name.
    pub cleaned_tag: Option<u64>,
    /// Zero if there were no producers at the segment's start, in which case it has no snapshot
    /// file.
    pub snapshot_bytes: u64,
}

stored_struct!(SegmentSummary {
    base,
    end_offset,
    size_bytes,
    first_timestamp,
    max_timestamp,
    created,
    delete_horizon,
    cleaned_tag,
    snapshot_bytes
});

impl SegmentSummary {
    /// Distinguishes this segment from a compacted replacement that has the same base offset and
    /// size.
    pub fn identity(&self) -> (Offset, Option<u64>) {
        (self.end_offset, self.cleaned_tag)
    }

    /// Fails if the file is missing or too short.
    pub fn check_size(&self, path: &Path, found_bytes: Option<u64>) -> Result<()> {
        if found_bytes >= Some(self.size_bytes) {
            return Ok(());
        }
        let state = if found_bytes.is_some() { "ends there" } else { "is missing" };
        Err(StorageError::Damaged {
            path: path.to_owned(),
            position: found_bytes.unwrap_or(0),
            offset: self.base,
            reason: format!(
                "the file {state}, but held {} bytes, up to offset {}",
                self.size_bytes, self.end_offset
            ),
        })
    }
}

#[derive(Debug)]
struct IndexSlot {
    /// Always in memory for the last segment, and for any index that is not yet saved.
    loaded: Option<Index>,
    saved: IndexStamp,
    used: bool,
}

/// Encodes a snapshot of the producer table. `None` if the table is empty.
pub(super) fn encode_snapshot(producers: &Producers) -> Option<Bytes> {
    (!producers.is_empty()).then(|| encode_checked(|out| producers.put(out)).into())
}

/// A segment. A clone keeps the summary as it was, and shares the file and the index.
#[derive(Clone, Debug)]
pub(super) struct Segment {
    pub summary: SegmentSummary,
    pub file: Arc<dyn File>,
    pub unchecked: Unchecked,
    /// Every batch from this position on has records. Those of an earlier run may not.
    pub filled_from: u64,
    index: Arc<Mutex<IndexSlot>>,
    unsaved_snapshot: Arc<Mutex<Option<Bytes>>>,
}

impl Segment {
    /// An empty segment. `snapshot` is the producer table at its start.
    pub fn new(
        file: Arc<dyn File>,
        base: Offset,
        snapshot: Option<Bytes>,
        created: Timestamp,
    ) -> Self {
        let summary = SegmentSummary {
            base,
            end_offset: base,
            size_bytes: 0,
            first_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
            created,
            delete_horizon: None,
            cleaned_tag: None,
            snapshot_bytes: snapshot.as_ref().map_or(0, |bytes| bytes.len() as u64),
        };
        let segment = Self::stored(file, summary, IndexStamp::default());
        segment.index.lock().loaded = Some(Index::new(base));
        *segment.unsaved_snapshot.lock() = snapshot;
        segment
    }

    pub fn stored(file: Arc<dyn File>, summary: SegmentSummary, saved: IndexStamp) -> Self {
        let index = Arc::new(Mutex::new(IndexSlot { loaded: None, saved, used: false }));
        Self {
            summary,
            file,
            unchecked: Unchecked::first(summary.size_bytes),
            filled_from: summary.size_bytes,
            index,
            unsaved_snapshot: Arc::default(),
        }
    }

    /// An empty segment that will replace this one, and perhaps some of those after it.
    pub fn successor(&self, file: Arc<dyn File>, tag: u64) -> Self {
        let mut segment = Self::new(file, self.summary.base, None, self.summary.created);
        segment.summary.cleaned_tag = Some(tag);
        segment.summary.snapshot_bytes = self.summary.snapshot_bytes;
        segment.unsaved_snapshot = self.unsaved_snapshot.clone();
        segment
    }

    pub fn start(&self) -> Boundary {
        Boundary { position: 0, offset: self.summary.base }
    }

    pub fn end(&self) -> Boundary {
        Boundary { position: self.summary.size_bytes, offset: self.summary.end_offset }
    }

    /// What retention and the compaction lag measure age from.
    pub fn latest_time(&self) -> Timestamp {
        if self.summary.max_timestamp.is_set() {
            self.summary.max_timestamp
        } else {
            self.summary.created
        }
    }

    pub fn scan(&self, from: Boundary, read_bytes: usize) -> Scanner {
        let mut scanner =
            Scanner::new(self.file.clone(), from, self.summary.size_bytes, read_bytes);
        scanner.unchecked = Some(self.unchecked.clone());
        scanner
    }

    /// Records a batch that was written at the end, and returns the size of the offset index.
    #[inline]
    pub fn observe(&mut self, header: &BatchHeader, index_interval_bytes: u64) -> u64 {
        let summary = &mut self.summary;
        let mut slot = self.index.lock();
        slot.used = true;
        let index =
            slot.loaded.as_mut().expect("the index of a segment that is written to is loaded");
        let start = Boundary { position: summary.size_bytes, offset: header.base_offset };
        if start.offset != summary.end_offset {
            index.add_gap(Boundary { offset: summary.end_offset, ..start }, start.offset);
        }
        index.add(start, summary.max_timestamp, index_interval_bytes);
        if summary.size_bytes == 0 {
            summary.first_timestamp = header.max_timestamp;
        }
        summary.size_bytes += header.size_bytes as u64;
        summary.end_offset = header.next_offset();
        if header.record_count == 0 {
            self.filled_from = summary.size_bytes;
        }
        summary.max_timestamp = summary.max_timestamp.max(header.max_timestamp);
        summary.delete_horizon =
            summary.delete_horizon.into_iter().chain(header.delete_horizon()).min();
        index.size_bytes()
    }

    /// Calls `look` with the index, if the index is in memory.
    #[inline]
    pub fn with_loaded_index<T>(&self, look: impl FnOnce(&Index) -> T) -> Option<T> {
        let mut slot = self.index.lock();
        slot.used = true;
        slot.loaded.as_ref().map(look)
    }

    /// Calls `look` with the index, after reading or rebuilding the index if needed.
    pub async fn with_index<T>(
        &self,
        context: &Arc<LogContext>,
        interval_bytes: u64,
        look: impl Fn(&Index) -> T,
    ) -> Result<T> {
        if let Some(found) = self.with_loaded_index(&look) {
            return Ok(found);
        }
        let (index, saved) =
            context.disk.offload(self.clone().load_index(context.clone(), interval_bytes)).await?;
        let mut slot = self.index.lock();
        if slot.loaded.is_none() {
            slot.saved = saved;
        }
        Ok(look(slot.loaded.get_or_insert(index)))
    }

    async fn load_index(
        self,
        context: Arc<LogContext>,
        interval_bytes: u64,
    ) -> Result<(Index, IndexStamp)> {
        let (base, saved) = (self.summary.base, self.index.lock().saved);
        let offsets =
            context.disk.read_file(&context.path(base, names::INDEX)).await?.unwrap_or_default();
        let times = context
            .disk
            .read_file(&context.path(base, names::TIME_INDEX))
            .await?
            .unwrap_or_default();
        let was_saved = saved.covered_bytes > 0 || self.summary.size_bytes == 0;
        if was_saved && let Some(mut index) = Index::decode(base, saved, &offsets, &times) {
            let gaps = context.disk.read_file(&context.path(base, names::GAPS)).await?;
            index.decode_gaps(saved, &self.summary, &gaps.unwrap_or_default());
            return Ok((index, saved));
        }
        tracing::info!(segment = ?self.file.path(), "rebuilding the index");
        let (mut index, mut max_timestamp) = (Index::new(base), Timestamp::NONE);
        let mut scanner = Scanner::new(
            self.file.clone(),
            self.start(),
            saved.covered_bytes.max(self.summary.size_bytes),
            LONG_READ_BYTES,
        );
        scanner.unchecked = Some(self.unchecked.clone());
        while let Some(header) = scanner.header().await? {
            if header.base_offset != scanner.at.offset {
                index.add_gap(scanner.at, header.base_offset);
            }
            index.add(
                Boundary { offset: header.base_offset, ..scanner.at },
                max_timestamp,
                interval_bytes,
            );
            max_timestamp = max_timestamp.max(header.max_timestamp);
            scanner.skip(&header);
        }
        Ok((index, IndexStamp::default()))
    }

    pub fn has_unsaved_index(&self) -> bool {
        self.index.lock().saved.covered_bytes < self.summary.size_bytes
    }

    /// Frees the index's memory if it was not used since the last call. The last segment, and one
    /// with an unsaved index, free only the list of recent batches.
    pub fn release_idle_index(&self, is_last: bool) {
        let mut slot = self.index.lock();
        if std::mem::take(&mut slot.used) {
            return;
        }
        if !is_last && slot.saved.covered_bytes == self.summary.size_bytes {
            slot.loaded = None;
        } else if let Some(index) = &mut slot.loaded {
            index.forget_recent();
        }
    }

    /// Brings the index files up to this segment's size.
    pub async fn save_index(&self, context: &LogContext) -> Result<IndexStamp> {
        let size_bytes = self.summary.size_bytes;
        let (saved, stamp, contents, gaps) = match &*self.index.lock() {
            IndexSlot { loaded: Some(index), saved, .. } if saved.covered_bytes != size_bytes => {
                let (stamp, contents) = index.encode(size_bytes);
                (*saved, stamp, contents, index.encode_gaps(stamp, &self.summary))
            }
            slot => return Ok(slot.saved),
        };
        let files = [(names::INDEX, saved.offsets.length), (names::TIME_INDEX, saved.times.length)];
        for ((extension, saved_bytes), bytes) in files.into_iter().zip(contents) {
            let path = context.path(self.summary.base, extension);
            let (mut file, mut from) = (context.disk.file(&path), saved_bytes as usize);
            if from == 0 || from > bytes.len() || file.size_bytes().is_err() {
                (file, from) = (context.disk.create(&path)?, 0);
            }
            if from < bytes.len() {
                file.write_at(&mut [IoSlice::new(&bytes[from..])], from as u64)?;
                if size_bytes >= SYNC_INDEX_FROM_BYTES {
                    file.sync().await?;
                }
            }
        }
        if let Some(gaps) = gaps {
            context.disk.write_synced(&context.path(self.summary.base, names::GAPS), &gaps).await?;
        }
        self.index.lock().saved = stamp;
        Ok(stamp)
    }

    /// Writes the snapshot if it is only in memory. Returns whether it wrote a file.
    pub async fn save_snapshot(&self, context: &LogContext) -> Result<bool> {
        let Some(snapshot) = self.unsaved_snapshot.lock().clone() else { return Ok(false) };
        context
            .disk
            .write_synced(&context.path(self.summary.base, names::SNAPSHOT), &snapshot)
            .await?;
        Ok(true)
    }

    pub fn forget_saved_snapshot(&self) {
        *self.unsaved_snapshot.lock() = None;
    }

    /// The producer table at the segment's start. `None` if it must be read from the snapshot file.
    pub fn unsaved_producers(&self) -> Option<Producers> {
        if self.summary.snapshot_bytes == 0 {
            return Some(Producers::default());
        }
        let snapshot = self.unsaved_snapshot.lock().clone()?;
        Some(decode_checked(&snapshot, Producers::take).expect("this process encoded it"))
    }

    pub async fn producers_at_start(&self, context: &LogContext) -> Result<Producers> {
        if let Some(producers) = self.unsaved_producers() {
            return Ok(producers);
        }
        let path = context.path(self.summary.base, names::SNAPSHOT);
        let bytes =
            context.disk.file(&path).read_at(0, self.summary.snapshot_bytes as usize).await?;
        decode_checked(&bytes, Producers::take)
            .map_err(|problem| StorageError::Corrupt { path, problem })
    }
}
