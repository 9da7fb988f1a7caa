//! Compaction's two passes: map the keys of the dirty part, then copy what survives.

use std::io::IoSlice;
use std::sync::Arc;

use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{Offset, Timestamp};

use super::filter::{Aborts, BatchFilter, state_batches};
use super::mapper::Mapper;
use crate::log::past_producers::PastProducers;
use crate::log::scan::LONG_READ_BYTES;
use crate::log::segment::Segment;
use crate::log::{Generation, LogContext, names};
use crate::{AbortedTransaction, LogConfig, Result};

const WRITE_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub(super) struct Cleaner {
    pub context: Arc<LogContext>,
    pub generation: Generation,
    pub config: LogConfig,
    /// The log's first segments, all closed and stable.
    pub segments: Vec<Segment>,
    /// The offsets in `segments` that have not been compacted yet.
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
    /// The offsets of the transaction markers that were dropped, in ascending order.
    pub dropped_markers: Vec<Offset>,
}

impl Cleaner {
    pub async fn run(self, producers_at_end: PastProducers) -> Result<Cleaned> {
        let mut segments = Vec::new();
        match self.clean(producers_at_end, &mut segments).await {
            Ok((replaced, filter)) => Ok(Cleaned {
                replaced,
                segments,
                clean_offset: filter.mapped_until,
                dropped_markers: filter.dropped_markers,
            }),
            Err(error) => {
                // Whatever cannot be removed now is removed by the next recovery.
                segments
                    .iter()
                    .for_each(|segment| drop(self.context.disk.remove_file(&segment.file.path())));
                Err(error)
            }
        }
    }

    async fn clean(
        &self,
        producers_at_end: PastProducers,
        outputs: &mut Vec<Segment>,
    ) -> Result<(usize, BatchFilter)> {
        let aborts = Aborts::new(&self.aborted);
        let mapper = Mapper {
            context: &self.context,
            generation: self.generation,
            config: &self.config,
            segments: &self.segments,
            dirty: self.dirty.clone(),
            aborts: &aborts,
        };
        let (newest, mapped_until) = mapper.run().await?;
        let mut sources = &self.segments
            [..self.segments.partition_point(|segment| segment.summary.base < mapped_until)];
        let replaced = sources.len();
        let mut filter = BatchFilter {
            newest,
            mapped_until,
            range_end: self.dirty.end,
            aborts,
            state_batches: state_batches(&producers_at_end.load(&self.context).await?),
            needs_marker: self.segments[0]
                .producers_at_start(&self.context)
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
            self.context.check_generation(self.generation)?;
            let tag = fastrand::u64(..);
            let file = self.context.disk.create(&names::tagged_path(
                &self.context.folder,
                first.summary.base,
                tag,
                names::CLEANED,
            ))?;
            let output = outputs.push_mut(first.successor(file, tag));
            // Merge sources into one output, for as long as the next source would fit uncompacted.
            while let Some((source, rest)) = sources.split_first() {
                let summary = &output.summary;
                let fits = summary.size_bytes + source.summary.size_bytes
                    <= self.config.segment_limit_bytes()
                    && source.summary.end_offset - summary.base <= i32::MAX.into();
                if !fits && source.summary.base != summary.base {
                    break;
                }
                self.copy(source, output, &mut filter).await?;
                sources = rest;
            }
            output.file.sync().await?;
        }
        self.context.disk.sync_folder(&self.context.folder).await?;
        Ok((replaced, filter))
    }

    async fn copy(
        &self,
        source: &Segment,
        output: &mut Segment,
        filter: &mut BatchFilter,
    ) -> Result<()> {
        let mut scanner = source.scan(source.start(), LONG_READ_BYTES);
        let (mut pending, mut scratch) = (Vec::new(), Vec::new());
        let flush = |pending: &mut Vec<u8>, output: &Segment| {
            self.context.check_generation(self.generation)?;
            let position = output.summary.size_bytes - pending.len() as u64;
            output.file.write_at(&mut [IoSlice::new(pending)], position).map(|()| pending.clear())
        };
        while let Some(header) = scanner.header().await? {
            scanner.load(&header).await?;
            if let Some(kept) = filter
                .apply(scanner.batch(), &mut scratch)
                .map_err(|error| scanner.damage(error))?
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
