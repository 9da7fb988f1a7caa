//! Compares the batches of two logs, record by record where their bytes differ.
//!
//! Each side compacts at its own pace. So in a compacted topic, a record that only one side has is
//! no difference if a later record has its key, or if compaction may remove it without one.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidegate_metadata::Image;
use tidegate_protocol::records::{BatchError, BatchHeader, Batches, Compression, Records};
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};

use crate::mirrors::source::batches_of;

const MAX_DIFFERENCES: usize = 100;
/// Past this, a record that only one side of a compacted topic has is taken to be compacted.
const MAX_UNEXPLAINED: usize = 100_000;
const MAX_RECORDS_AT_ONCE: i64 = 200_000;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verification {
    pub partition: TopicPartition,
    /// The offsets that were compared.
    pub offsets: Range<Offset>,
    pub equal_records: u64,
    /// Those that compaction has removed from only one side.
    pub compacted_records: u64,
    /// The first hundred, by offset. The last one also covers any after it.
    pub differences: Vec<Difference>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub kind: DifferenceKind,
    pub offsets: Range<Offset>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DifferenceKind {
    OnlyHere,
    OnlyAtSource,
    Unequal,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Comparison {
    /// Its offsets end where the comparison has got to.
    result: Verification,
    until: Offset,
    is_compacted: bool,
    /// Writes since the promotion may have replaced any key here.
    is_promoted: bool,
    /// The records that only one side has, by their key's hash, until a later one has that key.
    unexplained: BTreeMap<u64, (Offset, DifferenceKind)>,
    has_extended: bool,
    pub is_done: bool,
}

struct Summary {
    content: u64,
    key: Option<u64>,
    /// Compaction may remove it although no later record has its key.
    is_fleeting: bool,
}

type Side<'a> = Vec<(BatchHeader, &'a [u8])>;

impl Comparison {
    pub fn new(
        at: &TopicPartition,
        here: Range<Offset>,
        there: Range<Offset>,
        is_compacted: bool,
        is_promoted: bool,
    ) -> Self {
        let start = here.start.max(there.start);
        let beyond = Difference { kind: DifferenceKind::OnlyHere, offsets: there.end..here.end };
        let differences = Vec::from_iter(Some(beyond).filter(|it| !it.offsets.is_empty()));
        let result = Verification {
            partition: at.clone(),
            offsets: start..start,
            equal_records: 0,
            compacted_records: 0,
            differences,
        };
        let (unexplained, has_extended, is_done) = Default::default();
        Self {
            result,
            until: there.end,
            is_compacted,
            is_promoted,
            unexplained,
            has_extended,
            is_done,
        }
    }

    /// For a topic that the source has deleted.
    pub fn without_source(at: &TopicPartition, here: Range<Offset>) -> Self {
        Self { is_done: true, ..Self::new(at, here.clone(), here.start..here.start, false, false) }
    }

    /// Passes over what retention has deleted meanwhile.
    pub fn skip_to(&mut self, start: Offset) {
        self.result.offsets.end = self.result.offsets.end.max(start);
    }

    /// Where to read on. With `None`, it is done.
    pub fn next_offset(&mut self, source_end: Offset) -> Option<Offset> {
        let next = self.result.offsets.end;
        if next >= self.until && !self.unexplained.is_empty() && !self.has_extended {
            // The records that explain them may have come since the comparison began.
            (self.until, self.has_extended) = (source_end, true);
        }
        self.is_done = next >= self.until;
        (!self.is_done).then_some(next)
    }

    /// For a copy that does not reach the end.
    pub fn give_up(&mut self) {
        let offsets = self.result.offsets.end..self.until;
        self.result.differences.push(Difference { kind: DifferenceKind::OnlyAtSource, offsets });
        self.unexplained.clear();
        self.is_done = true;
    }

    pub fn into_result(mut self) -> Verification {
        self.result.compacted_records -= self.unexplained.len() as u64;
        let single = |(offset, kind)| Difference { kind, offsets: offset..offset + 1 };
        let mut all = std::mem::take(&mut self.result.differences);
        all.extend(std::mem::take(&mut self.unexplained).into_values().map(single));
        all.sort_by_key(|it| it.offsets.start);
        all.into_iter().for_each(|it| self.note(it));
        self.result
    }

    /// Each side has its batches from the next offset on, and its log's end.
    pub fn compare(
        mut self,
        image: &Image,
        here: (Bytes, Offset),
        there: (Bytes, Offset),
        limit_bytes: usize,
    ) -> Result<Self, ApiError> {
        let unreadable = |error: BatchError| {
            ErrorCode::CORRUPT_MESSAGE.because(format!("a batch cannot be read: {error}"))
        };
        let copied = Batches::new(&here.0).map(|batch| batch.map(|it| (it.header, it.payload())));
        let mut sides = [
            copied.collect::<Result<_, _>>().map_err(unreadable)?,
            batches_of(image, &there.0).map_err(unreadable)?,
        ];
        let end = reach_of(&sides[0], here.1).min(reach_of(&sides[1], there.1)).min(self.until);
        let range = self.result.offsets.end..end;
        if range.is_empty() {
            return Err(ErrorCode::CORRUPT_MESSAGE
                .because("the source sends batches from before the offset"));
        }
        sides
            .iter_mut()
            .for_each(|side| side.retain(|(it, _)| it.record_count > 0 && it.base_offset < end));
        let bytes = |&(it, payload): &(BatchHeader, _)| (it.base_offset, it.crc, payload);
        let is_within =
            sides[0].iter().all(|(it, _)| it.base_offset >= range.start && it.next_offset() <= end);
        if self.unexplained.is_empty()
            && is_within
            && sides[0].iter().map(bytes).eq(sides[1].iter().map(bytes))
        {
            let data = sides[0].iter().filter(|(it, _)| !it.is_control());
            self.result.equal_records += data.map(|(it, _)| it.record_count as u64).sum::<u64>();
        } else {
            self.compare_records(&sides, &range, limit_bytes).map_err(unreadable)?;
        }
        self.result.offsets.end = end;
        Ok(self)
    }

    fn compare_records(
        &mut self,
        sides: &[Side<'_>; 2],
        range: &Range<Offset>,
        limit_bytes: usize,
    ) -> Result<(), BatchError> {
        let (mut records, mut scratch) =
            (BTreeMap::<Offset, (bool, [Option<Summary>; 2])>::new(), Vec::new());
        for (side, &(ref header, mut payload)) in
            (0..2).flat_map(|side| sides[side].iter().map(move |it| (side, it)))
        {
            if header.compression()? != Compression::None {
                header.compression()?.decompress(payload, &mut scratch, limit_bytes)?;
                payload = &scratch;
            }
            for record in Records::new(payload) {
                let record = record?;
                let headers: Vec<_> = record.headers().map(|it| (it.key, it.value)).collect();
                let summary = Summary {
                    content: hash((
                        record.timestamp(header).0,
                        record.key,
                        record.value,
                        headers,
                        header.is_control(),
                    )),
                    key: record.key.filter(|_| !header.is_control()).map(hash),
                    is_fleeting: header.is_transactional()
                        || record.key.and(record.value).is_none(),
                };
                if range.contains(&record.offset(header)) {
                    records
                        .entry(record.offset(header))
                        .or_insert((header.is_control(), [None, None]))
                        .1[side] = Some(summary);
                }
            }
        }
        for (offset, (is_marker, pair)) in records {
            for key in pair.iter().flatten().filter_map(|it| it.key) {
                self.unexplained.remove(&key);
            }
            match pair {
                [Some(here), Some(there)] if here.content == there.content => {
                    self.result.equal_records += u64::from(!is_marker)
                }
                [Some(record), None] => self.note_single(offset, DifferenceKind::OnlyHere, &record),
                [None, Some(record)] => {
                    self.note_single(offset, DifferenceKind::OnlyAtSource, &record)
                }
                _ => self.note(Difference {
                    kind: DifferenceKind::Unequal,
                    offsets: offset..offset + 1,
                }),
            }
        }
        Ok(())
    }

    fn note_single(&mut self, offset: Offset, kind: DifferenceKind, record: &Summary) {
        if !self.is_compacted {
            return self.note(Difference { kind, offsets: offset..offset + 1 });
        }
        self.result.compacted_records += 1;
        let may_be_replaced = self.is_promoted && kind == DifferenceKind::OnlyAtSource;
        if !record.is_fleeting && !may_be_replaced && self.unexplained.len() < MAX_UNEXPLAINED {
            self.unexplained.extend(record.key.map(|key| (key, (offset, kind))));
        }
    }

    fn note(&mut self, next: Difference) {
        let is_full = self.result.differences.len() >= MAX_DIFFERENCES;
        match self.result.differences.last_mut() {
            Some(last)
                if is_full || last.kind == next.kind && last.offsets.end == next.offsets.start =>
            {
                last.offsets.end = last.offsets.end.max(next.offsets.end);
            }
            _ => self.result.differences.push(next),
        }
    }
}

/// The offset up to which `side` has all that its log has, within a bound on its records.
fn reach_of(side: &Side<'_>, log_end: Offset) -> Offset {
    let mut records = 0;
    let is_within = |(header, _): &&(BatchHeader, _)| {
        let before = records;
        records += i64::from(header.record_count);
        before < MAX_RECORDS_AT_ONCE
    };
    side.iter()
        .take_while(is_within)
        .last()
        .map_or(log_end, |(it, _)| it.next_offset().min(log_end))
}

/// It is the same on every broker with the same binary.
fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use tidegate_protocol::Timestamp;
    use tidegate_protocol::records::BatchBuilder;

    use super::DifferenceKind::*;
    use super::*;

    /// Each word is a record: a letter for its key, and then its value. `-` is a removed one.
    fn log(words: &str) -> (Bytes, Offset) {
        let kept = (0..).zip(words.split(' ')).filter(|(_, word)| *word != "-");
        let batches = kept.flat_map(|(offset, word)| {
            let header = BatchHeader { base_offset: Offset(offset), ..Default::default() };
            let mut builder = BatchBuilder::with_header(header, Compression::Zstd);
            let (key, value) = word.as_bytes().split_at(1);
            builder.push(Timestamp(1), Some(key), Some(value).filter(|it| !it.is_empty()), &[]);
            builder.finish()
        });
        (batches.collect(), Offset(words.split(' ').count() as i64))
    }

    #[test]
    fn only_what_compaction_explains_is_no_difference() {
        for (here, there, is_compacted, expected) in [
            ("a1 b1 c1", "a1 b1 c1", false, &[][..]),
            ("a1 b2 c2 d1", "a1 b1 c1 d1", false, &[(Unequal, 1, 3)]),
            ("a1 b1 c1", "a1", false, &[(OnlyHere, 1, 3)]),
            ("- b1 a2", "a1 b1 a2", false, &[(OnlyAtSource, 0, 1)]),
            ("- b1 a2", "a1 b1 a2", true, &[]),
            ("a1 a b1", "- - b1", true, &[]),
            ("a1 b1 c1", "- b1 c1", true, &[(OnlyHere, 0, 1)]),
            ("a1 - c1", "a1 a2 c1", true, &[(OnlyAtSource, 1, 2)]),
        ] {
            let (sides, at) = ([here, there].map(log), TopicPartition::new("t", 0));
            let comparison = Comparison::new(
                &at,
                Offset(0)..sides[0].1,
                Offset(0)..sides[1].1,
                is_compacted,
                false,
            );
            let compared =
                comparison.compare(&Image::default(), sides[0].clone(), sides[1].clone(), 1 << 20);
            let differences = compared.unwrap().into_result().differences;
            let found: Vec<_> = differences
                .iter()
                .map(|it| (it.kind, it.offsets.start.0, it.offsets.end.0))
                .collect();
            assert_eq!(found, expected, "{here} against {there}");
        }
    }
}
