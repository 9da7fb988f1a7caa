//! Compaction's first pass, which finds the newest record of each key.
//!
//! A key map that fills up is written to a file, and the maps are merged at the end. To copy the
//! log once for each map instead would take time that grows with the square of the keys.

use std::ops::Range;
use std::sync::Arc;

use tidegate_protocol::Offset;
use tidegate_protocol::records::{BatchHeader, Record};

use super::filter::Aborts;
use super::key_map::KeyMap;
use super::newest::{Marks, Newest};
use super::runs::Runs;
use crate::log::scan::{LONG_READ_BYTES, Scanner};
use crate::log::segment::Segment;
use crate::log::{Generation, LogContext};
use crate::{LogConfig, Result};

pub(super) struct Mapper<'a> {
    pub context: &'a Arc<LogContext>,
    pub generation: Generation,
    pub config: &'a LogConfig,
    pub segments: &'a [Segment],
    pub dirty: Range<Offset>,
    pub aborts: &'a Aborts,
}

impl Mapper<'_> {
    /// Also returns the offset at which mapping stopped. That is before the end of the dirty part
    /// only if a bit for each record would take over half of the key map's memory.
    pub async fn run(&self) -> Result<(Newest, Offset)> {
        let first = self.segments.partition_point(|it| it.summary.end_offset <= self.dirty.start);
        let mut batches = DataBatches::of(&self.segments[first..]);
        let mut next = batches.next().await?;
        while next.is_some_and(|header| header.last_offset() < self.dirty.start) {
            next = batches.next().await?;
        }
        let (base, count) =
            next.map_or((self.dirty.end, 0), |it| (it.base_offset, it.record_count));
        let budget_bytes = self.config.dedupe_buffer_bytes;
        let mut keys = KeyMap::new(count as usize, (self.dirty.end - base) as usize, budget_bytes);
        let most_places = budget_bytes.saturating_mul(4).min(u32::MAX as usize) as i64;

        let mut spilled: Option<(Runs, u32)> = None;
        while let Some(header) = next {
            let (count, span) = (header.record_count as usize, header.next_offset() - base);
            let limit =
                spilled.as_ref().map_or(u32::MAX.into(), |it| most_places - i64::from(it.1));
            if span > limit {
                break;
            }
            if !keys.can_hold(count) {
                let (runs, clean_places) = match &mut spilled {
                    Some(spilled) => spilled,
                    None => {
                        let clean_places = self.count_records_before(base).await?;
                        if clean_places + span > most_places {
                            break;
                        }
                        spilled.insert((Runs::create(self.context, base)?, clean_places as u32))
                    }
                };
                runs.add(&mut keys, *clean_places)?;
                keys.make_room(count);
            }
            let place_of = |record: &Record<'_>| (record.offset(&header) - base) as u32;
            self.map_batch(&mut batches, &header, &mut keys, place_of).await?;
            next = batches.next().await?;
        }
        let end = next.map_or(self.dirty.end, |header| header.base_offset);
        let Some((mut runs, clean_places)) = spilled else {
            return Ok((Newest::Mapped { keys, base }, end));
        };
        runs.add(&mut keys, clean_places)?;
        self.map_clean_part(base, keys, &mut runs).await?;
        let mut marks = Marks::new((base, clean_places), end);
        runs.merge(|place| marks.set(place)).await?;
        Ok((Newest::Marked(marks), end))
    }

    async fn count_records_before(&self, end: Offset) -> Result<i64> {
        let (mut batches, mut count) = (DataBatches::of(self.segments), 0);
        while let Some(header) = batches.next().await?.filter(|it| it.base_offset < end) {
            self.context.check_generation(self.generation)?;
            count += i64::from(header.record_count);
        }
        Ok(count)
    }

    async fn map_clean_part(&self, end: Offset, mut keys: KeyMap, runs: &mut Runs) -> Result<()> {
        let (mut batches, mut first_place) = (DataBatches::of(self.segments), 0);
        while let Some(header) = batches.next().await?.filter(|it| it.base_offset < end) {
            if !keys.can_hold(header.record_count as usize) {
                runs.add(&mut keys, 0)?;
                keys.make_room(header.record_count as usize);
            }
            let mut places = first_place..;
            let place_of = |_: &Record<'_>| places.next().expect("the range has no end");
            self.map_batch(&mut batches, &header, &mut keys, place_of).await?;
            first_place += header.record_count as u32;
        }
        runs.add(&mut keys, 0)
    }

    /// Adds the keys of the batch that `batches` is at, unless it was aborted.
    async fn map_batch(
        &self,
        batches: &mut DataBatches<'_>,
        header: &BatchHeader,
        keys: &mut KeyMap,
        mut place_of: impl FnMut(&Record<'_>) -> u32,
    ) -> Result<()> {
        self.context.check_generation(self.generation)?;
        let Some((scanner, _)) = batches.current.as_mut().filter(|_| !self.aborts.contain(header))
        else {
            return Ok(());
        };
        scanner.load(header).await?;
        let records =
            scanner.batch().records(&mut batches.scratch, self.config.max_decompressed_bytes);
        let damage = |error| scanner.damage(error);
        let mut records = records.map_err(damage)?.take(header.record_count as usize);
        while let Some(hashed) = keys.hash_next(&mut records).map_err(damage)? {
            hashed.into_iter().for_each(|(record, key)| keys.insert(key, place_of(&record)));
        }
        Ok(())
    }
}

/// Steps through the batches of some segments, leaving out the control batches.
struct DataBatches<'a> {
    segments: std::slice::Iter<'a, Segment>,
    current: Option<(Scanner, BatchHeader)>,
    scratch: Vec<u8>,
}

impl<'a> DataBatches<'a> {
    fn of(segments: &'a [Segment]) -> Self {
        Self { segments: segments.iter(), current: None, scratch: Vec::new() }
    }

    async fn next(&mut self) -> Result<Option<BatchHeader>> {
        loop {
            let mut scanner = match self.current.take() {
                Some((mut scanner, header)) => {
                    scanner.skip(&header);
                    scanner
                }
                None => match self.segments.next() {
                    Some(segment) => segment.scan(segment.start(), LONG_READ_BYTES),
                    None => return Ok(None),
                },
            };
            if let Some(header) = scanner.header().await? {
                self.current = Some((scanner, header));
                if !header.is_control() {
                    return Ok(Some(header));
                }
            }
        }
    }
}
