//! Keeping only the newest record of each key.

mod cleaner;
mod filter;
mod key_map;
mod mapper;
mod newest;
mod runs;

use std::sync::Arc;

use tidegate_protocol::{Offset, Timestamp};

use self::cleaner::{Cleaned, Cleaner};
use super::past_producers::PastProducers;
use super::segment::Segment;
use super::verify::Verifier;
use super::{Generation, Log};
use crate::{Result, StorageError};

/// How long compaction pauses after it fills the disk. A full disk affects every topic, and an
/// immediate retry would fill it again.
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
        let (context, generation, now) = (cleaner.context.clone(), cleaner.generation, cleaner.now);
        let compacting = async move {
            // Verify the sources first. Copying would hide damage to fields that a batch's CRC
            // leaves out.
            for source in sources {
                let (start, end) = (source.segment.start(), source.segment.summary.size_bytes);
                if !source.trusts(0..end) {
                    source.verify(start, end).await.1?;
                }
            }
            cleaner.run(producers_at_end).await
        };
        let outcome = context
            .disk
            .offload(compacting)
            .await
            .inspect_err(|error| context.damage_hook.report(error, None));
        CompactionDone { generation, now, outcome, running }
    }
}

impl Log {
    /// Begins a compaction if the topic is compacted and one of these holds:
    /// - Enough of the log is dirty.
    /// - A record has waited for `max.compaction.lag.ms`.
    /// - A tombstone or a transaction marker is past its delete horizon.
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

        let verifier = |segment| Verifier::new(&self.context, segment, &contents.epochs, config);
        let sources = segments.iter().map(verifier).collect();
        let cleaner = Cleaner {
            context: self.context.clone(),
            generation: self.context.generation(),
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

    /// Replaces the old segments with the compacted copies. Run a checkpoint next. Until then the
    /// old segments still take space, and a crash brings them back.
    pub fn finish_compaction(&mut self, done: CompactionDone) -> Result<()> {
        if done.generation != self.context.generation() {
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
        contents.debug_assert_segments_ascend();
        self.discard(old, done.now);
        drop(done.running);
        self.drop_below_start(done.now);
        Ok(())
    }
}
