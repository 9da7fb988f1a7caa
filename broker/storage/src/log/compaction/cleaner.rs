//! Compaction's two passes: map the keys of the dirty part, then copy what survives.

use std::io::IoSlice;
use std::sync::Arc;

use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{Offset, Timestamp};

use super::key_map::KeyMap;
use super::sieve::{Aborts, Sieve, landmarks};
use crate::log::past_producers::PastProducers;
use crate::log::scan::LONG_READ_BYTES;
use crate::log::segment::Segment;
use crate::log::{Generation, Home, names};
use crate::{AbortedTransaction, LogConfig, Result};

const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Cleaner {
    pub home: Arc<Home>,
    pub generation: Generation,
    pub config: LogConfig,
    /// The log's first segments, all closed and stable.
    pub segments: Vec<Segment>,
    /// The part of them that no compaction has seen.
    pub dirty: std::ops::Range<Offset>,
    pub aborted: Vec<AbortedTransaction>,
    pub now: Timestamp,
}

#[derive(Debug)]
pub(super) struct Cleaned {
    /// How many of the log's first segments `segments` replace.
    pub replaced: usize,
    pub segments: Vec<Segment>,
    pub clean_offset: Offset,
    /// In rising order.
    pub dropped_markers: Vec<Offset>,
}

impl Cleaner {
    pub async fn run(self, producers_at_end: PastProducers) -> Result<Cleaned> {
        let mut segments = Vec::new();
        match self.clean(producers_at_end, &mut segments).await {
            Ok((replaced, sieve)) => Ok(Cleaned {
                replaced,
                segments,
                clean_offset: sieve.mapped_until,
                dropped_markers: sieve.dropped_markers,
            }),
            Err(error) => {
                // Whatever cannot be removed now is removed by the next recovery.
                segments
                    .iter()
                    .for_each(|segment| drop(self.home.disk.remove_file(&segment.file.path())));
                Err(error)
            }
        }
    }

    async fn clean(
        &self,
        producers_at_end: PastProducers,
        outputs: &mut Vec<Segment>,
    ) -> Result<(usize, Sieve)> {
        let aborts = Aborts::new(&self.aborted);
        let (keys, mapped_until) = self.map_keys(&aborts).await?;
        let mut sources = &self.segments
            [..self.segments.partition_point(|segment| segment.summary.base < mapped_until)];
        let replaced = sources.len();
        let mut sieve = Sieve {
            keys,
            mapped_until,
            range_end: self.dirty.end,
            aborts,
            landmarks: landmarks(&producers_at_end.load(&self.home).await?),
            unfinished: self.segments[0]
                .producers_at_start(&self.home)
                .await?
                .open
                .into_values()
                .collect(),
            now: self.now,
            new_horizon: self.now.plus_ms(self.config.delete_retention_ms),
            max_decompressed_bytes: self.config.max_decompressed_bytes,
            dropped_markers: Vec::new(),
        };
        while let Some(first) = sources.first() {
            self.home.check_generation(self.generation)?;
            let tag = fastrand::u64(..);
            let file = self.home.disk.create(&names::tagged_path(
                &self.home.folder,
                first.summary.base,
                tag,
                names::CLEANED,
            ))?;
            let output = outputs.push_mut(first.successor(file, tag));
            // Sources are merged while the next would fit even if all of it were kept.
            while let Some((source, rest)) = sources.split_first() {
                let summary = &output.summary;
                let fits = summary.size_bytes + source.summary.size_bytes
                    <= self.config.segment_limit_bytes()
                    && source.summary.end_offset - summary.base <= i32::MAX.into();
                if !fits && source.summary.base != summary.base {
                    break;
                }
                self.copy(source, output, &mut sieve).await?;
                sources = rest;
            }
            output.file.sync().await?;
        }
        self.home.disk.sync_folder(&self.home.folder).await?;
        Ok((replaced, sieve))
    }

    /// Maps the dirty part, or as much of it as fits, and returns where that ends.
    async fn map_keys(&self, aborts: &Aborts) -> Result<(KeyMap, Offset)> {
        let (mut keys, mut scratch) = (None, Vec::new());
        for segment in
            self.segments.iter().filter(|segment| segment.summary.end_offset > self.dirty.start)
        {
            let mut scanner = segment.scan(segment.start(), LONG_READ_BYTES);
            while let Some(header) = scanner.header().await? {
                if header.last_offset() >= self.dirty.start
                    && !header.is_control()
                    && !aborts.cover(&header)
                {
                    self.home.check_generation(self.generation)?;
                    scanner.load(&header).await?;
                    let (base, count) = (header.base_offset, header.record_count as usize);
                    let most_keys = (self.dirty.end - base) as usize;
                    let map = keys.get_or_insert_with(|| {
                        KeyMap::new(base, count, most_keys, self.config.dedupe_buffer_bytes)
                    });
                    if !map.has_room(count, header.last_offset()) {
                        return Ok((keys.expect("the map was just made"), base));
                    }
                    let records =
                        scanner.batch().records(&mut scratch, self.config.max_decompressed_bytes);
                    let damage = |error| scanner.damage(error);
                    let mut records = records.map_err(damage)?.take(count);
                    while let Some(hashed) = map.hash_next(&mut records).map_err(damage)? {
                        for (record, key) in hashed {
                            map.insert(key, record.offset(&header));
                        }
                    }
                }
                scanner.skip(&header);
            }
        }
        Ok((keys.unwrap_or_else(|| KeyMap::new(Offset::ZERO, 0, 0, 0)), self.dirty.end))
    }

    async fn copy(&self, source: &Segment, output: &mut Segment, sieve: &mut Sieve) -> Result<()> {
        let mut scanner = source.scan(source.start(), LONG_READ_BYTES);
        let (mut pending, mut scratch) = (Vec::new(), Vec::new());
        let flush = |pending: &mut Vec<u8>, output: &Segment| {
            self.home.check_generation(self.generation)?;
            let position = output.summary.size_bytes - pending.len() as u64;
            output.file.write_at(&mut [IoSlice::new(pending)], position).map(|()| pending.clear())
        };
        while let Some(header) = scanner.header().await? {
            scanner.load(&header).await?;
            if let Some(kept) =
                sieve.sift(scanner.batch(), &mut scratch).map_err(|error| scanner.damage(error))?
            {
                output.observe(&BatchHeader::parse(&kept)?, self.config.index_interval_bytes);
                pending.extend_from_slice(&kept);
            }
            if pending.len() >= WRITE_BYTES {
                flush(&mut pending, output)?;
            }
            scanner.skip(&header);
        }
        output.summary.created = output.summary.created.max(source.summary.created);
        flush(&mut pending, output)
    }
}
