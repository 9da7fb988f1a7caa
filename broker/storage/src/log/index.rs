//! A segment's offset and time indexes. They are a cache: a checksum in the checkpoint vouches
//! for their files, and one that fails it is rebuilt from the segment.

use std::collections::{BTreeSet, VecDeque};

use tidegate_protocol::records::crc32c;
use tidegate_protocol::{Offset, Timestamp};

use super::gaps::GapCheck;
use super::segment::{Segment, SegmentSummary};
use crate::stored::{Stored, seal, stored_struct, unseal};

pub(super) const OFFSET_ENTRY_BYTES: usize = 8;
const TIME_ENTRY_BYTES: usize = 12;
/// Lookups by time are rare, so one in this many offset entries has a time entry.
const OFFSET_ENTRIES_PER_TIME_ENTRY: usize = 16;
/// How many of the newest batches are all known, so that readers at the tail never scan.
const RECENT_BATCHES: usize = 256;

/// A place between batches: those before `position` are below `offset`, and the rest are not.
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

/// The valid part of the two index files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct IndexStamp {
    /// How much of the segment they cover.
    pub covered_bytes: u64,
    /// The length and CRC of each file.
    pub offsets: (u32, u32),
    pub times: (u32, u32),
}

stored_struct! {
    OffsetEntry { offset, position }
    TimeEntry { timestamp, offset }
    IndexStamp { covered_bytes, offsets, times }
}

#[derive(Debug)]
pub(super) struct Index {
    base: Offset,
    offsets: Vec<OffsetEntry>,
    /// For each of `offsets`, whether one batch is known to span the way from the entry before.
    /// It is not saved.
    ends_lone_batch: Vec<bool>,
    times: Vec<TimeEntry>,
    recent: VecDeque<OffsetEntry>,
    /// The checksum of the gaps so far. `None` if they were not recorded.
    gap_sum: Option<u32>,
    /// The same as of each of `offsets`, up to the last gap. Later entries have `gap_sum`.
    gap_sums: Vec<u32>,
    /// The segment's size at its last gap.
    last_gap_position: u64,
}

impl Index {
    pub fn new(base: Offset) -> Self {
        let (offsets, ends_lone_batch, times, recent, gap_sums) = Default::default();
        let (gap_sum, last_gap_position) = (Some(0), 0);
        Self { base, offsets, ends_lone_batch, times, recent, gap_sum, gap_sums, last_gap_position }
    }

    /// Takes in the gap between the segment's `end` and a batch that starts later. Call it before `add`.
    #[cold]
    pub fn add_gap(&mut self, end: Boundary, next_base: Offset) {
        if let Some(sum) = &mut self.gap_sum {
            self.gap_sums.resize(self.offsets.len(), *sum);
            *sum = super::gaps::add_gap(*sum, end, next_base);
            self.last_gap_position = end.position;
        }
    }

    /// Takes in a batch that starts at `start`, after batches that reach `earlier_max_timestamp`.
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

    /// The last known boundary that `accepts`, which must hold for a prefix of the segment.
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

    /// How to check the gaps of `segment` from `start` to about `until`.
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
            // The segment may have grown by another gap since `segment` was cloned.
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

    /// The last indexed offset that `accepts`, given the latest timestamp below it, and that timestamp.
    pub fn last_time(&self, accepts: impl Fn(Offset, Timestamp) -> bool) -> (Offset, Timestamp) {
        let offset = |entry: &TimeEntry| self.base + entry.offset.into();
        let count = self.times.partition_point(|entry| accepts(offset(entry), entry.timestamp));
        self.times[..count]
            .last()
            .map_or((self.base, Timestamp::NONE), |entry| (offset(entry), entry.timestamp))
    }

    /// The two files for the segment's first `covered_bytes`.
    pub fn encode(&self, covered_bytes: u64) -> (IndexStamp, [Vec<u8>; 2]) {
        let count = self.offsets.partition_point(|entry| u64::from(entry.position) < covered_bytes);
        let mut offsets = Vec::with_capacity(count * OFFSET_ENTRY_BYTES);
        self.offsets[..count].iter().for_each(|entry| entry.put(&mut offsets));
        let mut times = Vec::new();
        self.times[..count / OFFSET_ENTRIES_PER_TIME_ENTRY]
            .iter()
            .for_each(|entry| entry.put(&mut times));
        let summary = |bytes: &[u8]| (bytes.len() as u32, crc32c(bytes));
        (
            IndexStamp { covered_bytes, offsets: summary(&offsets), times: summary(&times) },
            [offsets, times],
        )
    }

    /// The file of gaps that goes with `stamp`. `None` if there is no gap, or one lies past the stamp.
    pub fn encode_gaps(&self, stamp: IndexStamp, of: &SegmentSummary) -> Option<Vec<u8>> {
        let is_covered = self.last_gap_position < stamp.covered_bytes;
        let sum = self.gap_sum.filter(|&sum| sum != 0 && is_covered)?;
        Some(seal(|out| {
            ((stamp, of.identity()), sum).put(out);
            self.gap_sums.put(out);
        }))
    }

    /// Takes in that file, if it is sound and goes with `stamp`.
    pub fn decode_gaps(&mut self, stamp: IndexStamp, of: &SegmentSummary, bytes: &[u8]) {
        if let Ok(((owner, sum), sums)) = unseal(bytes, <((_, u32), Vec<u32>)>::take)
            && (stamp, of.identity()) == owner
        {
            (self.gap_sum, self.gap_sums) = (Some(sum), sums);
        }
    }

    /// The positions in a file of offsets, which nothing vouches for.
    pub fn positions_in(mut bytes: &[u8]) -> BTreeSet<u64> {
        std::iter::from_fn(|| OffsetEntry::take(&mut bytes)).map(|it| it.position.into()).collect()
    }

    /// Reads the two files, if they are what `stamp` describes.
    pub fn decode(base: Offset, stamp: IndexStamp, offsets: &[u8], times: &[u8]) -> Option<Self> {
        fn entries<T: Stored>(
            bytes: &[u8],
            (length, crc): (u32, u32),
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
