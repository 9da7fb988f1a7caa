//! Recording the log's state, so that recovery reads only what came after.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidegate_protocol::Offset;

use super::contents::Contents;
use super::journaled::TagFile;
use super::retention::{Discarded, Trash};
use super::segment::Segment;
use super::{Generation, Log, LogContext, SyncDone, SyncJob, names};
use crate::error::optional;
use crate::{Result, StorageError};

/// How much of a log's history a checkpoint includes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Covered {
    /// The bytes appended since the log was opened.
    pub bytes: u64,
    /// The value of `Log::changes`.
    pub changes: u64,
}

/// Syncs the log, writes its state to the checkpoint file, and renames the files that retention and
/// compaction changed.
#[derive(Debug)]
pub struct CheckpointJob {
    sync: Option<SyncJob>,
    writer: Writer,
    covers: Covered,
}

#[derive(Debug)]
struct Writer {
    context: Arc<LogContext>,
    generation: Generation,
    number: u64,
    first_base: Offset,
    end_offset: Offset,
    tag_file: Option<Arc<TagFile>>,
    /// Whether the checkpoint ends where the first segment starts. See [`Log::begin_release`].
    ends_at_first_segment: bool,
    /// For each outbox source, the offset of the newest batch that it delivered.
    delivery_offsets: Vec<Offset>,
    segments: Vec<Segment>,
    state: Vec<u8>,
    discarded: Vec<Discarded>,
}

/// For [`Log::finish_checkpoint`].
#[derive(Debug)]
#[must_use]
pub struct CheckpointDone {
    generation: Generation,
    sync: Option<SyncDone>,
    covers: Covered,
    /// The tags of the discarded segments that the checkpoint no longer lists.
    outcome: Result<Vec<u64>>,
}

impl Log {
    /// How many bytes a recovery would have to replay.
    pub fn bytes_since_checkpoint(&self) -> u64 {
        self.written.bytes - self.checkpointed.bytes
    }

    /// `None` if nothing has changed since the last checkpoint, or if the log is not writable.
    pub fn begin_checkpoint(&mut self, high_watermark: Offset) -> Option<CheckpointJob> {
        if !self.is_sound() {
            return None;
        }
        if high_watermark.clamp(self.start_offset(), self.end_offset())
            != self.checkpointed_high_watermark()
        {
            self.contents.high_watermark = high_watermark.min(self.end_offset());
            self.changes += 1;
        }
        let covers = Covered { bytes: self.written.bytes, changes: self.changes };
        if covers == self.checkpointed
            && !self.contents.segments.iter().any(Segment::has_unsaved_index)
        {
            return None;
        }
        self.first_unstable_offset(high_watermark);
        let writer = self.begin_writer(None);
        // Do not sync expired segments, because this checkpoint no longer lists them.
        Some(CheckpointJob { sync: self.begin_flush_from(writer.first_base), writer, covers })
    }

    /// Begins the cheapest checkpoint that lets the discarded segments be deleted. `None` if there
    /// are none.
    ///
    /// If everything that the last checkpoint covered has expired, the new one ends where the first
    /// segment starts, so no records need a sync. Such a checkpoint does not record a start offset
    /// inside that segment.
    pub fn begin_release(&mut self, high_watermark: Offset) -> Option<CheckpointJob> {
        if !self.has_discarded() {
            return None;
        }
        let may_end_early = self.checkpoint_end <= self.contents.first_base()
            // The folder itself is not durable until the first sync.
            && self.synced.segments_created.is_some()
            && !self.lacks_space;
        let Some(past) = may_end_early.then(|| self.contents.before_first_segment()).flatten()
        else {
            return self.begin_checkpoint(high_watermark);
        };
        let covers = Covered { bytes: self.written.bytes - self.size_bytes(), ..self.checkpointed };
        Some(CheckpointJob { sync: None, writer: self.begin_writer(Some(&past)), covers })
    }

    /// Prepares a checkpoint of `past`, or of the log's current contents if `past` is `None`.
    fn begin_writer(&mut self, past: Option<&Contents>) -> Writer {
        let contents = past.unwrap_or(&self.contents);
        self.checkpoints_begun += 1;
        self.checkpoint_end = contents.end_offset;
        Writer {
            context: self.context.clone(),
            generation: self.context.generation(),
            number: self.checkpoints_begun,
            first_base: contents.first_base(),
            end_offset: contents.end_offset,
            tag_file: self.journaled.as_ref().map(|journaled| journaled.tag_file.clone()),
            ends_at_first_segment: past.is_some(),
            delivery_offsets: contents
                .producers
                .deliveries
                .values()
                .map(|it| it.batch_offset)
                .collect(),
            segments: contents.segments.clone(),
            state: contents.encode_state(),
            discarded: self.discarded.clone(),
        }
    }

    /// Records the checkpoint, and advances the synced offset. If the sync failed, the log refuses
    /// writes. After any other error the log stays writable, and the next checkpoint tries again.
    pub fn finish_checkpoint(&mut self, done: CheckpointDone) -> Result<()> {
        self.context.check_generation(done.generation)?;
        // The sync skipped the expired segments, so it counts as done only if the checkpoint was
        // written too.
        let sync = done.sync.filter(|sync| done.outcome.is_ok() || !sync.is_ok());
        sync.map(|sync| self.finish_sync(sync)).transpose()?;
        let mut tags = done.outcome?;
        tags.sort_unstable();
        self.checkpointed = self.checkpointed.max(done.covers);
        self.release_journal();
        let released =
            self.discarded.extract_if(.., |discarded| tags.binary_search(&discarded.tag).is_ok());
        let renamed = released.filter(|discarded| !discarded.is_gone.load(Relaxed));
        self.trash.extend(renamed.map(|discarded| Trash {
            file: discarded.segment.file,
            delete_at: discarded.delete_at,
        }));
        Ok(())
    }
}

impl CheckpointJob {
    pub async fn run(self) -> CheckpointDone {
        let Self { sync, writer, covers } = self;
        let (context, generation) = (writer.context.clone(), writer.generation);
        let sync = match sync {
            Some(job) => Some(job.run_detached().await),
            None => None,
        };
        let outcome = if sync.as_ref().is_none_or(SyncDone::is_ok) {
            context.disk.offload(writer.write()).await
        } else {
            Err(context.unavailable("its sync failed"))
        };
        CheckpointDone { generation, sync, covers, outcome }
    }
}

impl Writer {
    async fn write(self) -> Result<Vec<u64>> {
        let mut last_written = self.context.files.lock().await;
        self.context.check_generation(self.generation)?;
        if *last_written > self.number {
            return Ok(Vec::new());
        }
        match self.commit().await {
            Err(StorageError::Full { .. }) if self.expired().next().is_some() => {
                self.commit_on_full_disk().await?
            }
            outcome => outcome?,
        }
        *last_written = self.number;
        if let Some(tag_file) = &self.tag_file {
            tag_file.raise_floor(self.end_offset)?;
        }
        self.rename_files()?;
        Ok(self.discarded.iter().map(|discarded| discarded.tag).collect())
    }

    async fn commit(&self) -> Result<()> {
        if self.ends_at_first_segment {
            // Create an index file, which shows where the log starts if an operator removes the
            // checkpoint.
            self.context.disk.create(&self.context.path(self.first_base, names::INDEX))?;
        }
        let mut has_new_names = false;
        for segment in &self.segments {
            has_new_names |= segment.save_snapshot(&self.context).await?;
        }
        if has_new_names {
            self.context.disk.sync_folder(&self.context.folder).await?;
            self.segments.iter().for_each(Segment::forget_saved_snapshot);
        }
        Contents::write_checkpoint(&self.context, &self.segments, &self.state).await
    }

    /// The discarded segments that retention dropped, as opposed to those that compaction replaced.
    fn expired(&self) -> impl Iterator<Item = &Segment> {
        self.discarded
            .iter()
            .map(|discarded| &discarded.segment)
            .filter(|segment| segment.summary.base < self.first_base)
    }

    /// Frees the expired segments first, because the disk has no space for a checkpoint. An empty
    /// `.start` file, which needs no block, tells recovery that they were deleted on purpose.
    async fn commit_on_full_disk(&self) -> Result<()> {
        let LogContext { disk, folder, .. } = &*self.context;
        let first_kept = self.first_needed_base().await?;
        let marker = self.context.path(first_kept, names::START);
        disk.create(&marker)?;
        disk.sync_folder(folder).await?;
        for segment in self.expired().filter(|segment| segment.summary.base < first_kept) {
            // Truncate rather than unlink, because an open descriptor keeps an unlinked file's
            // blocks.
            optional(segment.file.truncate(0))?;
        }
        self.commit().await?;
        disk.remove_file(&marker)
    }

    /// The base offset of the first segment that must stay on a full disk.
    ///
    /// An expired segment must stay if it holds a source's newest outbox position, and no
    /// checkpoint has recorded that position. Otherwise that source's records would be delivered
    /// again after a crash.
    async fn first_needed_base(&self) -> Result<Offset> {
        let recorded = Contents::read_checkpoint(&self.context).await?;
        let recorded_end = recorded.map_or(Offset::ZERO, |contents| contents.end_offset);
        let needed = self.expired().map(|segment| segment.summary).filter(|summary| {
            let unrecorded = summary.base.max(recorded_end)..summary.end_offset;
            self.delivery_offsets.iter().any(|offset| unrecorded.contains(offset))
        });
        Ok(needed.map(|summary| summary.base).min().unwrap_or(self.first_base))
    }

    fn rename_files(&self) -> Result<()> {
        let context = &self.context;
        for Discarded { segment, tag, is_gone, .. } in &self.discarded {
            let base = segment.summary.base;
            let to = names::tagged_path(&context.folder, base, *tag, names::DELETED);
            if !is_gone.load(Relaxed) && optional(segment.file.rename(&to))?.is_none() {
                is_gone.store(true, Relaxed);
                // Its name may soon be another file's.
                segment.file.detach();
            }
            if self.segments.binary_search_by_key(&base, |live| live.summary.base).is_err() {
                names::COMPANIONS.iter().try_for_each(|extension| {
                    context.disk.remove_file(&context.path(base, extension))
                })?;
            }
        }
        let mut cleaned =
            self.segments.iter().filter(|segment| segment.summary.cleaned_tag.is_some());
        cleaned.try_for_each(|segment| {
            segment.file.rename(&context.path(segment.summary.base, names::LOG))
        })
    }
}
