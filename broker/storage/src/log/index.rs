//! A segment's offset and time indexes. They are only a cache. The checkpoint holds a checksum of
//! each index file, and a file that fails it is rebuilt from the segment.

use std::collections::{BTreeSet, VecDeque};

use tidegate_protocol::records::crc32c;
use tidegate_protocol::{Offset, Timestamp};

use super::gaps::GapCheck;
use super::segment::{Segment, SegmentSummary};
use crate::stored::{Stored, decode_checked, encode_checked, stored_struct};

pub(super) const OFFSET_ENTRY_BYTES: usize = 8;
const TIME_ENTRY_BYTES: usize = 12;
/// Lookups by time are rare, so one in this many offset entries has a time entry.
const OFFSET_ENTRIES_PER_TIME_ENTRY: usize = 16;
/// This many of the newest batches are indexed one by one, so that readers at the tail never scan.
const RECENT_BATCHES: usize = 256;

/// A place between two batches. The batches before `position` are below `offset`, and the rest are
/// not.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Boundary {
    pub position: u64,
    pub offset: Offset,
}

/// A boundary, relative to the segment's base offset.
#[derive(Clone, Copy, Debug)]
struct OffsetEntry {
    offset: u32,
    position: u32,
}

/// No batch below `offset` has a later timestamp than this.
#[derive(Clone, Copy, Debug)]
struct TimeEntry {
    timestamp: Timestamp,
    offset: u32,
}

/// Describes the valid part of the two index files. The checkpoint stores it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct IndexStamp {
    /// How many bytes of the segment the files cover.
    pub covered_bytes: u64,
    pub offsets: FileStamp,
    pub times: FileStamp,
}

/// The length and CRC of the valid part of one index file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct FileStamp {
    pub length: u32,
    crc: u32,
}

stored_struct! {
    OffsetEntry { offset, position }
    TimeEntry { timestamp, offset }
    IndexStamp { covered_bytes, offsets, times }
    FileStamp { length, crc }
}

#[derive(Debug)]
pub(super) struct Index {
    base: Offset,
    offsets: Vec<OffsetEntry>,
    /// For each entry of `offsets`, whether exactly one batch is known to lie between it and the
    /// entry before. This is not saved.
    ends_lone_batch: Vec<bool>,
    times: Vec<TimeEntry>,
    recent: VecDeque<OffsetEntry>,
    /// The checksum of the gaps so far. `None` if they were not recorded.
    gap_sum: Option<u32>,
    /// The value of `gap_sum` at each entry of `offsets`, up to the last gap. Later entries have
    /// the current `gap_sum`.
    gap_sums: Vec<u32>,
    /// The segment's size at its last gap.
    last_gap_position: u64,
}

impl Index {
    pub fn new(base: Offset) -> Self {
        Self {
            base,
            offsets: Vec::new(),
            ends_lone_batch: Vec::new(),
            times: Vec::new(),
            recent: VecDeque::new(),
            gap_sum: Some(0),
            gap_sums: Vec::new(),
            last_gap_position: 0,
        }
    }

    /// Records the gap between the segment's `end` and a batch at `next_base`. Call this before
    /// `add`.
    #[cold]
    pub fn add_gap(&mut self, end: Boundary, next_base: Offset) {
        if let Some(sum) = &mut self.gap_sum {
            self.gap_sums.resize(self.offsets.len(), *sum);
            *sum = super::gaps::add_gap(*sum, end, next_base);
            self.last_gap_position = end.position;
        }
    }

    /// Records a batch that starts at `start`. `earlier_max_timestamp` is the latest timestamp of
    /// the batches before it.
    #[inline]
    pub fn add(&mut self, start: Boundary, earlier_max_timestamp: Timestamp, interval_bytes: u64) {
        let (Ok(offset), Ok(position)) =
            (u32::try_from(start.offset - self.base), u32::try_from(start.position))
        else {
            return;
        };
        let entry = OffsetEntry { offset, position };
        let last_indexed = self.offsets.last().map_or(0, |last| last.position);
        let follows_indexed = self.recent.back().is_some_and(|last| last.position == last_indexed);
        if self.recent.len() == RECENT_BATCHES {
            self.recent.pop_front();
        }
        self.recent.push_back(entry);
        if u64::from(position - last_indexed) >= interval_bytes.max(1) {
            self.ends_lone_batch.resize(self.offsets.len(), false);
            self.ends_lone_batch.push(follows_indexed);
            self.offsets.push(entry);
            if self.offsets.len().is_multiple_of(OFFSET_ENTRIES_PER_TIME_ENTRY) {
                self.times.push(TimeEntry { timestamp: earlier_max_timestamp, offset });
            }
        }
    }

    pub fn size_bytes(&self) -> u64 {
        (self.offsets.len() * OFFSET_ENTRY_BYTES) as u64
    }

    pub fn forget_recent(&mut self) {
        self.recent = VecDeque::new();
    }

    /// The last known boundary for which `accepts` is true. `accepts` must be true up to some point
    /// in the segment, and false after it.
    #[inline]
    pub fn last_boundary(&self, accepts: impl Fn(Boundary) -> bool) -> Boundary {
        let accepted = |entry: &OffsetEntry| accepts(self.boundary(entry));
        let found = if self.recent.front().is_some_and(accepted) {
            self.recent.get(self.recent.partition_point(accepted) - 1)
        } else {
            self.offsets[..self.offsets.partition_point(accepted)].last()
        };
        found.map_or(Boundary { position: 0, offset: self.base }, |entry| self.boundary(entry))
    }

    /// The position of the first entry past `offset`.
    pub fn position_after(&self, offset: Offset) -> Option<u64> {
        let later = self.offsets.partition_point(|entry| self.boundary(entry).offset <= offset);
        self.offsets.get(later).map(|entry| entry.position.into())
    }

    /// Prepares a check of the gaps in `segment`, from `start` to about `until`.
    pub fn gap_check(&self, start: Boundary, until: u64, segment: &Segment) -> GapCheck {
        let end = segment.end();
        let Some(total) = self.gap_sum.filter(|&sum| sum != 0) else {
            return GapCheck::unknown(start, until);
        };
        let stop = |at: usize| {
            (self.boundary(&self.offsets[at]), self.gap_sums.get(at).copied().unwrap_or(total))
        };
        let next = self.offsets.partition_point(|it| u64::from(it.position) <= start.position);
        let mut stops = VecDeque::new();
        for (at, sum) in (next..self.offsets.len()).map(stop) {
            if at.position < end.position {
                stops.push_back((at, sum));
            }
            if at.position >= until.min(end.position) {
                break;
            }
        }
        if stops.back().is_none_or(|last| last.0.position < until) {
            // The index may include a gap that was added after `segment` was cloned.
            if self.last_gap_position >= end.position {
                return GapCheck::unknown(start, until);
            }
            stops.push_back((end, total));
        }
        GapCheck::between(next.checked_sub(1).map_or((segment.start(), 0), stop), stops)
    }

    /// The boundary after the batch at `start`, if the index can tell.
    #[inline]
    pub fn end_of_batch(&self, start: Boundary) -> Option<Boundary> {
        let next =
            self.offsets.partition_point(|entry| u64::from(entry.position) <= start.position);
        self.ends_lone_batch.get(next)?.then(|| self.boundary(&self.offsets[next]))
    }

    #[inline]
    fn boundary(&self, entry: &OffsetEntry) -> Boundary {
        Boundary { position: entry.position.into(), offset: self.base + entry.offset.into() }
    }

    /// The offset and timestamp of the last time entry for which `accepts` is true. The timestamp
    /// is the latest of the batches below the offset.
    pub fn last_time(&self, accepts: impl Fn(Offset, Timestamp) -> bool) -> (Offset, Timestamp) {
        let offset = |entry: &TimeEntry| self.base + entry.offset.into();
        let count = self.times.partition_point(|entry| accepts(offset(entry), entry.timestamp));
        self.times[..count]
            .last()
            .map_or((self.base, Timestamp::NONE), |entry| (offset(entry), entry.timestamp))
    }

    /// Encodes the offset and time index files for the segment's first `covered_bytes`.
    pub fn encode(&self, covered_bytes: u64) -> (IndexStamp, [Vec<u8>; 2]) {
        let count = self.offsets.partition_point(|entry| u64::from(entry.position) < covered_bytes);
        let mut offsets = Vec::with_capacity(count * OFFSET_ENTRY_BYTES);
        self.offsets[..count].iter().for_each(|entry| entry.put(&mut offsets));
        let mut times = Vec::new();
        self.times[..count / OFFSET_ENTRIES_PER_TIME_ENTRY]
            .iter()
            .for_each(|entry| entry.put(&mut times));
        let summary = |bytes: &[u8]| FileStamp { length: bytes.len() as u32, crc: crc32c(bytes) };
        (
            IndexStamp { covered_bytes, offsets: summary(&offsets), times: summary(&times) },
            [offsets, times],
        )
    }

    /// Encodes the `.gaps` file for `stamp`. `None` if there is no gap, or if a gap lies beyond
    /// what the stamp covers.
    pub fn encode_gaps(&self, stamp: IndexStamp, of: &SegmentSummary) -> Option<Vec<u8>> {
        let is_covered = self.last_gap_position < stamp.covered_bytes;
        let sum = self.gap_sum.filter(|&sum| sum != 0 && is_covered)?;
        Some(encode_checked(|out| {
            ((stamp, of.identity()), sum).put(out);
            self.gap_sums.put(out);
        }))
    }

    /// Loads a `.gaps` file, if it is undamaged and was written for this stamp and segment.
    pub fn decode_gaps(&mut self, stamp: IndexStamp, of: &SegmentSummary, bytes: &[u8]) {
        if let Ok(((owner, sum), sums)) = decode_checked(bytes, <((_, u32), Vec<u32>)>::take)
            && (stamp, of.identity()) == owner
        {
            (self.gap_sum, self.gap_sums) = (Some(sum), sums);
        }
    }

    /// The positions in an offset index file, without checking the file's CRC.
    pub fn positions_in(mut bytes: &[u8]) -> BTreeSet<u64> {
        std::iter::from_fn(|| OffsetEntry::take(&mut bytes)).map(|it| it.position.into()).collect()
    }

    /// Decodes the two index files. `None` if they do not match `stamp`.
    pub fn decode(base: Offset, stamp: IndexStamp, offsets: &[u8], times: &[u8]) -> Option<Self> {
        fn entries<T: Stored>(
            bytes: &[u8],
            FileStamp { length, crc }: FileStamp,
            entry_bytes: usize,
        ) -> Option<Vec<T>> {
            let mut bytes = bytes.get(..length as usize).filter(|bytes| crc32c(bytes) == crc)?;
            (0..bytes.len() / entry_bytes).map(|_| T::take(&mut bytes)).collect()
        }
        Some(Self {
            offsets: entries(offsets, stamp.offsets, OFFSET_ENTRY_BYTES)?,
            times: entries(times, stamp.times, TIME_ENTRY_BYTES)?,
            gap_sum: None,
            ..Self::new(base)
        })
    }
}
