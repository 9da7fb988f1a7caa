//! Checks batches that are read from the device. This is needed because recovery skips the batches
//! before the checkpoint, and some consumers check nothing.
//!
//! Bytes that this process wrote or checked are trusted for as long as they stay in the page cache.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_protocol::records::BatchHeader;

use super::epochs::Epochs;
use super::index::Boundary;
use super::scan::{LONG_READ_BYTES, Scanner};
use super::segment::Segment;
use super::{LogConfig, LogContext};
use crate::{File, Result};

/// At least this much is checked at a time, so that small reads share the cost of a job.
const CHECK_AHEAD_BYTES: u64 = 1 << 20;
/// An upper bound on the kernel's read-ahead. Pages that are read ahead enter the cache unchecked.
const READ_AHEAD_BYTES: u64 = 32 << 20;
/// Beyond this many separate ranges, the two closest are joined.
const MAX_RANGES: usize = 16;

/// The parts of a segment that must be checked before they are served. The ranges are sorted, and
/// do not touch.
#[derive(Clone, Debug, Default)]
pub(super) struct Unchecked(Arc<Mutex<Vec<Range<u64>>>>);

impl Unchecked {
    pub fn first(bytes: u64) -> Self {
        let unchecked = Self::default();
        unchecked.add(0..bytes);
        unchecked
    }

    #[inline]
    fn overlaps(&self, range: &Range<u64>) -> bool {
        self.0.lock().iter().any(|other| other.start < range.end && range.start < other.end)
    }

    /// Returns whether the range is cached. If it is not, the read will go to the device, so the
    /// range and the kernel's read-ahead are marked unchecked.
    #[inline]
    pub fn note_read(&self, file: &dyn File, range: Range<u64>, file_bytes: u64) -> bool {
        let is_cached = file.is_cached_now(range.start, (range.end - range.start) as usize);
        if !is_cached {
            self.add(range.start..file_bytes.min(range.end + READ_AHEAD_BYTES));
        }
        is_cached
    }

    pub fn add(&self, added: Range<u64>) {
        let ranges = &mut *self.0.lock();
        ranges.extend(Some(added).filter(|added| !added.is_empty()));
        ranges.sort_unstable_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        keep_few(ranges);
    }

    fn remove(&self, checked: Range<u64>) {
        let ranges = &mut *self.0.lock();
        let around = |range: &Range<u64>| {
            [range.start..range.end.min(checked.start), range.start.max(checked.end)..range.end]
        };
        *ranges = ranges.iter().flat_map(around).filter(|range| !range.is_empty()).collect();
        keep_few(ranges);
    }
}

fn keep_few(ranges: &mut Vec<Range<u64>>) {
    if ranges.len() > MAX_RANGES
        && let Some(later) =
            (1..ranges.len()).min_by_key(|&at| ranges[at].start - ranges[at - 1].end)
    {
        ranges[later - 1].end = ranges.remove(later).end;
    }
}

/// Checks the batches that a segment had when the verifier was made.
#[derive(Clone, Debug)]
pub(super) struct Verifier {
    pub context: Arc<LogContext>,
    pub segment: Segment,
    pub epochs: Epochs,
    pub index_interval_bytes: u64,
}

impl Verifier {
    #[inline]
    pub fn new(
        context: &Arc<LogContext>,
        segment: &Segment,
        epochs: &Epochs,
        config: &LogConfig,
    ) -> Self {
        Self {
            context: context.clone(),
            segment: segment.clone(),
            epochs: epochs.clone(),
            index_interval_bytes: config.index_interval_bytes,
        }
    }

    /// Whether the bytes are in the page cache, and were written or checked since they entered it.
    #[inline]
    pub fn trusts(&self, range: Range<u64>) -> bool {
        let Segment { unchecked, file, summary, .. } = &self.segment;
        !unchecked.overlaps(&range) && unchecked.note_read(&**file, range, summary.size_bytes)
    }

    /// Checks the batches from `start` to at least `until`, and returns where the valid ones end.
    /// If they end before `until`, the error says why.
    pub async fn verify(&self, start: Boundary, until: u64) -> (Boundary, Result<()>) {
        let (segment, mut sound) = (&self.segment, start);
        let goal = until.max(start.position + CHECK_AHEAD_BYTES);
        let checking = async {
            let find = |index: &super::index::Index| index.gap_check(start, goal, segment);
            let mut gaps =
                segment.with_index(&self.context, self.index_interval_bytes, find).await?;
            let mut scanner = segment.scan(gaps.from, LONG_READ_BYTES);
            while scanner.at.position < gaps.until
                && let Some(header) = scanner.header().await?
            {
                check_batch(&mut scanner, &header, &self.epochs, segment.end()).await?;
                gaps.observe(scanner.at, &header);
                scanner.skip(&header);
                match gaps.agrees_at(scanner.at.position) {
                    Some(false) => {
                        scanner.at = sound;
                        return Err(scanner.damage("a batch near there claims a wrong offset"));
                    }
                    Some(true) => sound = sound.max(scanner.at),
                    None => {}
                }
            }
            Ok(())
        };
        let outcome = checking.await;
        segment.unchecked.remove(start.position..sound.position);
        (sound, outcome.or_else(|error| if sound.position < until { Err(error) } else { Ok(()) }))
    }
}

/// Loads the scanner's batch, and checks its CRC and the fields that the CRC leaves out.
pub(super) async fn check_batch(
    scanner: &mut Scanner,
    header: &BatchHeader,
    epochs: &Epochs,
    end: Boundary,
) -> Result<()> {
    scanner.load(header).await?;
    // Compaction leaves gaps, but no batch reaches into the next.
    if header.base_offset > scanner.at.offset {
        let next_base = scanner.next_base_offset(header).await?.unwrap_or(end.offset);
        if header.next_offset() > next_base {
            return Err(
                scanner.damage(format!("the batch there claims offset {}", header.base_offset))
            );
        }
    }
    match epochs.at(header.base_offset) {
        Some(epoch) if epoch != header.leader_epoch => Err(scanner.damage(format!(
            "the batch there claims leader epoch {}, and was written in {epoch}",
            header.leader_epoch
        ))),
        _ => Ok(()),
    }
}

#[test]
fn unchecked_ranges_join_split_and_stay_few() {
    let unchecked = Unchecked::first(1000);
    unchecked.remove(100..200);
    assert_eq!(
        [90..100, 100..200, 199..201].map(|it| unchecked.overlaps(&it)),
        [true, false, true]
    );
    unchecked.add(100..150);
    assert_eq!(*unchecked.0.lock(), [0..150, 200..1000]);
    (0..30).for_each(|step| unchecked.remove(210 + step * 20..220 + step * 20));
    assert_eq!(unchecked.0.lock().len(), MAX_RANGES);
    assert!((0..30).all(|step| unchecked.overlaps(&(220 + step * 20..221 + step * 20))));
}
