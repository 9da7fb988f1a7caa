//! What compaction's first pass has found: which records are the newest of their keys.

use tidegate_protocol::Offset;
use tidegate_protocol::records::{BatchError, BatchHeader, Record};

use super::key_map::KeyMap;

pub(super) enum Newest {
    /// The dirty part's keys fit in memory. A place is an offset above `base`.
    Mapped { keys: KeyMap, base: Offset },
    /// They did not, so the keys of the clean part were compared too.
    Marked(Marks),
}

/// One bit for each record. The clean part has wide gaps between offsets, so its records are
/// counted. The places of the dirty part follow, and there they go by offset.
pub(super) struct Marks {
    bits: Vec<u64>,
    /// The offset and the place at which the dirty part starts.
    dirty_start: (Offset, u32),
    next_clean_place: usize,
}

impl Marks {
    pub fn new(dirty_start: (Offset, u32), dirty_end: Offset) -> Self {
        let places = dirty_start.1 as usize + (dirty_end - dirty_start.0) as usize;
        Self { bits: vec![0; places.div_ceil(64)], dirty_start, next_clean_place: 0 }
    }

    pub fn set(&mut self, place: u32) {
        self.bits[place as usize / 64] |= 1 << (place % 64);
    }

    fn is_set(&self, place: usize) -> bool {
        self.bits[place / 64] & 1 << (place % 64) != 0
    }
}

impl Newest {
    /// The records that have a key, and no later record with that key. It must be called for every
    /// batch but the control batches, in order.
    pub fn among<'a>(
        &mut self,
        header: &BatchHeader,
        mut records: impl Iterator<Item = Result<Record<'a>, BatchError>>,
    ) -> Result<Vec<Record<'a>>, BatchError> {
        let mut newest = Vec::new();
        match self {
            Self::Mapped { keys, base } => {
                while let Some(hashed) = keys.hash_next(&mut records)? {
                    let unsuperseded = hashed.into_iter().filter(|(record, key)| {
                        let place = keys.newest_place(*key);
                        place.is_none_or(|place| *base + i64::from(place) <= record.offset(header))
                    });
                    newest.extend(unsuperseded.map(|(record, _)| record));
                }
            }
            Self::Marked(marks) => {
                let (base, first_dirty_place) = marks.dirty_start;
                let count = header.record_count as usize;
                let mut clean_places = marks.next_clean_place..;
                marks.next_clean_place += count;
                for record in records.take(count) {
                    let record = record?;
                    let place = match record.key {
                        None => None,
                        Some(_) if header.base_offset < base => clean_places.next(),
                        Some(_) => Some(
                            first_dirty_place as usize + (record.offset(header) - base) as usize,
                        ),
                    };
                    newest.extend(place.filter(|&place| marks.is_set(place)).map(|_| record));
                }
            }
        }
        Ok(newest)
    }
}
