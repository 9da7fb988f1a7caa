//! A segment's offset and time indexes. They are a cache: a checksum in the checkpoint vouches
//! for their files, and one that fails it is rebuilt from the segment.

use std::collections::VecDeque;

use tidegate_protocol::records::crc32c;
use tidegate_protocol::{Offset, Timestamp};

use super::stored::{Stored, stored_struct};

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
}

impl Index {
    pub fn new(base: Offset) -> Self {
        let (offsets, ends_lone_batch, times, recent) = Default::default();
        Self { base, offsets, ends_lone_batch, times, recent }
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
            ..Self::new(base)
        })
    }
}
