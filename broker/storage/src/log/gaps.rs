//! Checksums of the offset gaps that compaction leaves between a segment's batches.
//!
//! A batch's CRC leaves out its base offset. In a segment without gaps, a damaged base offset is
//! noticed because the batch overlaps a neighbour. In a segment with gaps, the batch may land in a
//! gap and look valid. So the index keeps a running checksum of the gaps at each of its entries.

use std::collections::VecDeque;

use tidegate_protocol::Offset;
use tidegate_protocol::records::{BatchHeader, crc32c};

use super::index::Boundary;

/// Adds to `sum` the gap between `end` and the next batch, if there is one.
#[inline]
pub(super) fn add_gap(sum: u32, end: Boundary, next_base: Offset) -> u32 {
    if end.offset == next_base {
        return sum;
    }
    let fields =
        [end.position.to_be_bytes(), end.offset.0.to_be_bytes(), next_base.0.to_be_bytes()];
    sum.wrapping_add(crc32c(fields.as_flattened()))
}

/// Compares the gaps that a scan meets with those that were written.
pub(super) struct GapCheck {
    /// The scan must run from `from` to the position `until` for the checksums to be comparable.
    pub from: Boundary,
    pub until: u64,
    /// The places at which to compare, each with the checksum of the gaps up to and including that
    /// place. `None` if the gaps were not recorded.
    expected: Option<VecDeque<(Boundary, u32)>>,
    sum: u32,
    end: Boundary,
}

impl GapCheck {
    /// For a segment whose gaps were not recorded.
    pub fn unknown(from: Boundary, until: u64) -> Self {
        Self { from, until, expected: None, sum: 0, end: from }
    }

    /// `stops` are index entries, and perhaps the segment's end, each with its expected checksum.
    pub fn between((from, sum): (Boundary, u32), stops: VecDeque<(Boundary, u32)>) -> Self {
        let until = stops.back().map_or(from.position, |stop| stop.0.position);
        Self { from, until, expected: Some(stops), sum, end: from }
    }

    /// Adds the batch that starts at `start`.
    pub fn observe(&mut self, start: Boundary, header: &BatchHeader) {
        self.sum = add_gap(self.sum, self.end, header.base_offset);
        let position = start.position + header.size_bytes as u64;
        self.end = Boundary { position, offset: header.next_offset() };
    }

    /// Whether the batches so far have the offsets that they were written with. `None` until the
    /// scan reaches the next place with a known checksum.
    pub fn agrees_at(&mut self, position: u64) -> Option<bool> {
        let Some(stops) = &mut self.expected else { return Some(true) };
        let (stop, expected) = stops.pop_front_if(|stop| stop.0.position <= position)?;
        self.sum = add_gap(self.sum, self.end, stop.offset);
        self.end = stop;
        Some(stop.position == position && self.sum == expected)
    }
}
