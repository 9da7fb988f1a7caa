//! Dropping the oldest records.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tidegate_protocol::{Offset, Timestamp};

use super::segment::Segment;
use super::{Generation, Log, LogContext};
use crate::{File, Result, StorageError};

/// A segment that retention or compaction took out of the log.
#[derive(Clone, Debug)]
pub(super) struct Discarded {
    pub segment: Segment,
    /// Part of the file's name while it waits to be deleted.
    pub tag: u64,
    pub delete_at: Timestamp,
    /// Set by the checkpoint which finds that someone has removed the file already.
    pub is_gone: Arc<AtomicBool>,
}

/// A file that is waiting to be deleted.
#[derive(Debug)]
pub(super) struct Trash {
    pub file: Arc<dyn File>,
    pub delete_at: Timestamp,
}

/// Removes the files whose `file.delete.delay.ms` has passed. It has no `finish` step.
#[derive(Debug)]
pub struct PurgeJob {
    context: Arc<LogContext>,
    generation: Generation,
    files: Vec<Arc<dyn File>>,
}

impl PurgeJob {
    pub async fn run(self) -> Result<()> {
        let Self { context, generation, files } = self;
        let disk = context.disk.clone();
        let purging = async move {
            // After a repair or a deletion, the files are gone already.
            let present = files.into_iter().filter(|_| context.generation() == generation);
            // These files are never tried again, so try them all even if one fails.
            let outcomes: Vec<_> = present.map(|file| purge(&context, file)).collect();
            outcomes.into_iter().collect()
        };
        disk.offload(purging).await
    }
}

fn purge(context: &LogContext, file: Arc<dyn File>) -> Result<()> {
    context.remove(&*file)?;
    if Arc::strong_count(&file) == 1 {
        file.free_blocks();
    }
    Ok(())
}

impl Log {
    /// Drops the segments that are past the time limit, the size limit or the start offset. It
    /// keeps any segment that reaches past `high_watermark`. It also expires producers and frees
    /// idle indexes. Returns [`Log::has_discarded`].
    pub fn enforce_retention(&mut self, high_watermark: Offset, now: Timestamp) -> bool {
        if !self.is_sound() {
            return false;
        }
        self.expire_idle_state(high_watermark, now);
        let config = &self.config;
        let mut excess_bytes =
            config.retention_bytes.and_then(|limit| self.size_bytes().checked_sub(limit));
        let is_expired = |segment: &Segment| {
            excess_bytes =
                excess_bytes.and_then(|excess| excess.checked_sub(segment.summary.size_bytes));
            let too_old = config
                .retention_ms
                .is_some_and(|limit_ms| now.ms_since(segment.latest_time()) > limit_ms);
            config.cleanup_policy.delete && (too_old || excess_bytes.is_some())
        };
        let count = self.count_droppable(high_watermark, is_expired);
        self.drop_first(count, now);
        self.has_discarded()
    }

    /// Whether [`Log::begin_release`] has segments to release. A log that is not sound has none.
    pub fn has_discarded(&self) -> bool {
        self.is_sound() && !self.discarded.is_empty()
    }

    /// The end of the segments that take no more batches. The last one counts too, once it is too old
    /// to wait for more, and as long has passed since `last_settled`.
    pub fn settled_end(&self, now: Timestamp, last_settled: Timestamp) -> Offset {
        const LEAST_WAIT_MS: i64 = 1000;
        let wait_ms = self.config.segment_ms.min(self.config.retention_ms.unwrap_or(i64::MAX));
        let is_current = |last: &&Segment| {
            let created = Some(last.summary.created).filter(|time| time.is_set());
            let since = created.unwrap_or_else(|| last.latest_time()).max(last_settled);
            now.ms_since(since) <= wait_ms.max(LEAST_WAIT_MS)
        };
        self.contents
            .segments
            .last()
            .filter(is_current)
            .map_or(self.end_offset(), |it| it.summary.base)
    }

    /// Forgets idle producers and indexes, and gives a creation time to the segments that recovery
    /// found.
    fn expire_idle_state(&mut self, high_watermark: Offset, now: Timestamp) {
        self.first_unstable_offset(high_watermark);
        self.changes +=
            u64::from(self.contents.producers.expire(now, self.config.producer_id_expiration_ms));
        let count = self.contents.segments.len();
        for (index, segment) in self.contents.segments.iter_mut().enumerate() {
            segment.release_idle_index(index + 1 == count);
            if !segment.summary.created.is_set() {
                segment.summary.created = now;
            }
        }
    }

    /// Raises the start offset, and returns the new value. A leader does this for DeleteRecords,
    /// and a follower for a fetch reply. The next checkpoint makes it durable.
    pub fn advance_start_offset(
        &mut self,
        offset: Offset,
        high_watermark: Offset,
        now: Timestamp,
    ) -> Result<Offset> {
        self.check_writable()?;
        let (start, end) = (self.start_offset(), high_watermark.min(self.end_offset()));
        if offset > end.max(start) || !offset.is_set() {
            return Err(StorageError::OutOfRange { offset, start, end });
        }
        if offset > start {
            self.contents.start_offset = offset;
            self.changes += 1;
            self.drop_below_start(now);
        }
        Ok(self.start_offset())
    }

    fn count_droppable(
        &self,
        high_watermark: Offset,
        mut is_expired: impl FnMut(&Segment) -> bool,
    ) -> usize {
        let droppable =
            self.contents.segments.iter().enumerate().take_while(|&(index, segment)| {
                let end = self.contents.base_of(index + 1);
                end <= high_watermark && (is_expired(segment) || end <= self.start_offset())
            });
        droppable.count()
    }

    /// A log that reuses files leaves its last segment to retention. Its start keeps up with its end,
    /// so a trickle of batches would otherwise cost a new file and a checkpoint each.
    pub(super) fn drop_below_start(&mut self, now: Timestamp) {
        let most = self.segment_count().saturating_sub(self.config.reuses_files.into());
        self.drop_first(self.count_droppable(self.start_offset(), |_| false).min(most), now);
    }

    fn drop_first(&mut self, count: usize, now: Timestamp) {
        if count > 0 && self.compaction.strong_count() > 0 {
            // A compaction is reading these segments. Raise the start offset now, and drop the
            // segments when it finishes.
            let start = self.start_offset().max(self.contents.base_of(count));
            self.changes += u64::from(start != self.start_offset());
            self.contents.start_offset = start;
        } else if count > 0 {
            let dropped = self.contents.drop_first(count);
            self.discard(dropped, now);
        }
        self.assert_offsets();
    }

    pub(super) fn discard(&mut self, segments: impl IntoIterator<Item = Segment>, now: Timestamp) {
        let delete_at = now.plus_ms(self.config.file_delete_delay_ms);
        self.discarded.extend(segments.into_iter().map(|segment| Discarded {
            is_gone: Arc::default(),
            segment,
            tag: fastrand::u64(..),
            delete_at,
        }));
        self.changes += 1;
    }

    /// When [`Log::begin_purge`] next has something to do.
    pub fn next_purge(&self) -> Option<Timestamp> {
        self.trash.iter().map(|trash| trash.delete_at).min()
    }

    pub fn begin_purge(&mut self, now: Timestamp) -> Option<PurgeJob> {
        let files: Vec<_> = self
            .trash
            .extract_if(.., |trash| trash.delete_at <= now)
            .map(|trash| trash.file)
            .collect();
        (!files.is_empty()).then(|| PurgeJob {
            context: self.context.clone(),
            generation: self.context.generation(),
            files,
        })
    }
}
