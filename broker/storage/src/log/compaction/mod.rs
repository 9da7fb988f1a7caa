//! Keeping only the newest record of each key.

mod cleaner;
mod key_map;
mod sieve;

use std::sync::Arc;

use tidegate_protocol::{Offset, Timestamp};

use self::cleaner::{Cleaned, Cleaner};
use super::past_producers::PastProducers;
use super::segment::Segment;
use super::verify::Verifier;
use super::{Generation, Log};
use crate::{Result, StorageError};

/// A pass that finds no room has filled the disk for every topic, and the next would do so again.
const PAUSE_AFTER_FULL_MS: i64 = 3_600_000;

/// Writes compacted copies of the log's closed segments, off the async workers.
#[derive(Debug)]
pub struct CompactionJob {
    cleaner: Cleaner,
    sources: Vec<Verifier>,
    producers_at_end: PastProducers,
    running: Arc<()>,
}

/// For [`Log::finish_compaction`].
#[derive(Debug)]
#[must_use]
pub struct CompactionDone {
    generation: Generation,
    now: Timestamp,
    outcome: Result<Cleaned>,
    running: Arc<()>,
}

impl CompactionJob {
    pub async fn run(self) -> CompactionDone {
        let Self { cleaner, sources, producers_at_end, running } = self;
        let (home, generation, now) = (cleaner.home.clone(), cleaner.generation, cleaner.now);
        let compacting = async move {
            // The copies would hide damage to the fields that a batch's CRC leaves out.
            for source in sources {
                let (start, end) = (source.segment.start(), source.segment.summary.size_bytes);
                if !source.trusts(0..end) {
                    source.verify(start, end).await.1?;
                }
            }
            cleaner.run(producers_at_end).await
        };
        let outcome =
            home.disk.offload(compacting).await.inspect_err(|error| home.alarm.raise(error, None));
        CompactionDone { generation, now, outcome, running }
    }
}

impl Log {
    /// `None` unless the log is compacted and one of these holds: enough of it is dirty, a record
    /// has waited `max.compaction.lag.ms`, or a tombstone or marker is due to go.
    pub fn begin_compaction(
        &mut self,
        high_watermark: Offset,
        now: Timestamp,
    ) -> Option<CompactionJob> {
        if !self.config.cleanup_policy.compact
            || !self.is_sound()
            || self.compaction.strong_count() > 0
            || now < self.compaction_resumes
        {
            return None;
        }
        let stable_offset = self.last_stable_offset(high_watermark);
        let (config, contents) = (&self.config, &self.contents);
        let is_dirty = |segment: &&Segment| segment.summary.end_offset > contents.clean_offset;
        let is_overdue = |segment: &Segment| {
            let oldest = [segment.summary.first_timestamp, segment.summary.created]
                .into_iter()
                .find(|time| time.is_set());
            is_dirty(&segment)
                && oldest.is_some_and(|oldest| now.ms_since(oldest) > config.max_compaction_lag_ms)
        };
        let last = contents.segments.last()?;
        self.must_roll |= is_overdue(last) || !is_dirty(&last);

        let closed = contents.segments.len() - usize::from(!self.must_roll);
        let cleanable =
            contents.segments[..closed].iter().enumerate().take_while(|&(index, segment)| {
                let is_old_enough = config.min_compaction_lag_ms <= 0
                    || now.ms_since(segment.latest_time()) >= config.min_compaction_lag_ms;
                contents.base_of(index + 1) <= stable_offset
                    && (is_old_enough || !is_dirty(&segment))
            });
        let segments = &contents.segments[..cleanable.count()];
        let end = contents.base_of(segments.len());

        let size_bytes = |segment: &Segment| segment.summary.size_bytes;
        let dirty_bytes: u64 = segments.iter().filter(is_dirty).map(size_bytes).sum();
        let total_bytes: u64 = segments.iter().map(size_bytes).sum();
        let is_due = |segment: &Segment| {
            is_overdue(segment)
                || segment.summary.delete_horizon.is_some_and(|horizon| horizon <= now)
        };
        let is_dirty_enough = dirty_bytes > 0
            && dirty_bytes as f64 >= config.min_cleanable_dirty_ratio * total_bytes as f64;
        if !is_dirty_enough && !segments.iter().any(is_due) {
            return None;
        }

        let verifier = |segment| Verifier::new(&self.home, segment, &contents.epochs, config);
        let sources = segments.iter().map(verifier).collect();
        let cleaner = Cleaner {
            home: self.home.clone(),
            generation: self.home.generation(),
            config: config.clone(),
            segments: segments.to_vec(),
            dirty: contents.clean_offset.min(end)..end,
            aborted: self.aborted_transactions(Offset::ZERO, end),
            now,
        };
        let (producers_at_end, running) = (self.producers_at(segments.len()), Arc::new(()));
        self.compaction = Arc::downgrade(&running);
        Some(CompactionJob { cleaner, sources, producers_at_end, running })
    }

    /// Swaps the copies in for readers. Run a checkpoint next: until then a crash brings the old
    /// segments back, and their space stays taken.
    pub fn finish_compaction(&mut self, done: CompactionDone) -> Result<()> {
        if done.generation != self.home.generation() {
            return Ok(());
        }
        if matches!(done.outcome, Err(StorageError::Full { .. })) {
            self.compaction_resumes = done.now.plus_ms(PAUSE_AFTER_FULL_MS);
        }
        let Cleaned { replaced, segments, clean_offset, dropped_markers } = done.outcome?;
        self.abort_removals += u64::from(!dropped_markers.is_empty());
        let contents = &mut self.contents;
        contents.clean_offset = contents.clean_offset.max(clean_offset);
        contents
            .aborted
            .retain(|aborted| dropped_markers.binary_search(&aborted.marker_offset).is_err());
        let old: Vec<_> = contents.segments.splice(..replaced, segments).collect();
        self.discard(old, done.now);
        drop(done.running);
        self.drop_below_start(done.now);
        Ok(())
    }
}
