//! Recording the log's state, so that recovery reads only what came after.

use std::sync::Arc;

use tidegate_protocol::Offset;

use super::contents::Contents;
use super::retention::Discarded;
use super::segment::Segment;
use super::{Generation, Home, Log, SyncDone, SyncJob, names};
use crate::error::optional;
use crate::{Result, StorageError};

/// Syncs what it vouches for, records the log's state there, and renames the files that retention
/// and compaction changed.
#[derive(Debug)]
pub struct CheckpointJob {
    sync: Option<SyncJob>,
    writer: Writer,
    covers: (u64, u64),
}

#[derive(Debug)]
struct Writer {
    home: Arc<Home>,
    generation: Generation,
    number: u64,
    first_base: Offset,
    /// Whether it ends where the first segment starts.
    stops_short: bool,
    /// Where the newest batch of each routing source is.
    mark_offsets: Vec<Offset>,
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
    covers: (u64, u64),
    /// The tags of the discarded segments that it let go of.
    outcome: Result<Vec<u64>>,
}

impl Log {
    /// How much a recovery would have to read.
    pub fn bytes_since_checkpoint(&self) -> u64 {
        self.written.bytes - self.checkpointed.0
    }

    /// `None` if the last checkpoint still holds, or if the log is not writable.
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
        let covers = (self.written.bytes, self.changes);
        if covers == self.checkpointed
            && !self.contents.segments.iter().any(Segment::has_unsaved_index)
        {
            return None;
        }
        self.first_unstable_offset(high_watermark);
        let writer = self.begin_writer(None);
        // What has expired need never reach the disk, since this checkpoint lets it go.
        Some(CheckpointJob { sync: self.begin_sync_from(writer.first_base), writer, covers })
    }

    /// The cheapest checkpoint that lets go of the discarded segments. `None` if there are none.
    ///
    /// If all that the last one vouched for has expired, this one ends where the first segment
    /// starts, and so syncs no records. It then records no start offset within that segment.
    pub fn begin_release(&mut self, high_watermark: Offset) -> Option<CheckpointJob> {
        if !self.is_sound() || self.discarded.is_empty() {
            return None;
        }
        let may_stop_short = self.vouched_end <= self.contents.first_base()
            // The first sync is what makes the folder itself durable.
            && self.synced.segments_created.is_some()
            && !self.lacks_space;
        let Some(past) = may_stop_short.then(|| self.contents.before_first_segment()).flatten()
        else {
            return self.begin_checkpoint(high_watermark);
        };
        let covers = (self.written.bytes - self.size_bytes(), self.checkpointed.1);
        Some(CheckpointJob { sync: None, writer: self.begin_writer(Some(&past)), covers })
    }

    /// For the log as it is, or as it was in the `past`.
    fn begin_writer(&mut self, past: Option<&Contents>) -> Writer {
        let contents = past.unwrap_or(&self.contents);
        self.checkpoints_begun += 1;
        self.vouched_end = contents.end_offset;
        Writer {
            home: self.home.clone(),
            generation: self.home.generation(),
            number: self.checkpoints_begun,
            first_base: contents.first_base(),
            stops_short: past.is_some(),
            mark_offsets: contents.producers.marks.values().map(|mark| mark.1).collect(),
            segments: contents.segments.clone(),
            state: contents.encode_state(),
            discarded: self.discarded.clone(),
        }
    }

    /// Also advances the synced offset. Unless the sync is what failed, the log stays writable after
    /// an error, and the next checkpoint tries again.
    pub fn finish_checkpoint(&mut self, done: CheckpointDone) -> Result<()> {
        self.home.check_generation(done.generation)?;
        // The sync left out what has expired, so its success counts only with the checkpoint's.
        let sync = done.sync.filter(|sync| done.outcome.is_ok() || !sync.is_ok());
        sync.map(|sync| self.finish_sync(sync)).transpose()?;
        let mut tags = done.outcome?;
        tags.sort_unstable();
        self.checkpointed = self.checkpointed.max(done.covers);
        let released =
            self.discarded.extract_if(.., |discarded| tags.binary_search(&discarded.tag).is_ok());
        self.trash.extend(released.map(|discarded| (discarded.delete_at, discarded.segment.file)));
        Ok(())
    }
}

impl CheckpointJob {
    pub async fn run(self) -> CheckpointDone {
        let Self { sync, writer, covers } = self;
        let (home, generation) = (writer.home.clone(), writer.generation);
        let sync = match sync {
            Some(job) => Some(job.run_to_its_end().await),
            None => None,
        };
        let outcome = if sync.as_ref().is_none_or(SyncDone::is_ok) {
            home.disk.offload(writer.write()).await
        } else {
            Err(home.unavailable("its sync failed"))
        };
        CheckpointDone { generation, sync, covers, outcome }
    }
}

impl Writer {
    async fn write(self) -> Result<Vec<u64>> {
        let mut last_written = self.home.files.lock().await;
        self.home.check_generation(self.generation)?;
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
        self.rename_files()?;
        Ok(self.discarded.iter().map(|discarded| discarded.tag).collect())
    }

    async fn commit(&self) -> Result<()> {
        if self.stops_short {
            // Should the checkpoint be removed by hand, an index is what shows where the log starts.
            self.home.disk.create(&self.home.path(self.first_base, names::INDEX))?;
        }
        let mut has_new_names = false;
        for segment in &self.segments {
            has_new_names |= segment.save_snapshot(&self.home).await?;
        }
        if has_new_names {
            self.home.disk.sync_folder(&self.home.folder).await?;
            self.segments.iter().for_each(Segment::forget_saved_snapshot);
        }
        Contents::write_checkpoint(&self.home, &self.segments, &self.state).await
    }

    /// The discarded segments that lie before the log, as opposed to those that compaction replaced.
    fn expired(&self) -> impl Iterator<Item = &Segment> {
        self.discarded
            .iter()
            .map(|discarded| &discarded.segment)
            .filter(|segment| segment.summary.base < self.first_base)
    }

    /// Retention must free space when there is none for a checkpoint. So an empty file, which needs
    /// no block, tells recovery that the expired segments are meant to be missing.
    async fn commit_on_full_disk(&self) -> Result<()> {
        let Home { disk, folder, .. } = &*self.home;
        let first_kept = self.first_needed_base().await?;
        let marker = self.home.path(first_kept, names::START);
        disk.create(&marker)?;
        disk.sync_folder(folder).await?;
        for segment in self.expired().filter(|segment| segment.summary.base < first_kept) {
            // An open descriptor would keep the blocks of a file that was only unlinked.
            optional(segment.file.truncate(0))?;
        }
        self.commit().await?;
        disk.remove_file(&marker)
    }

    /// Until a checkpoint records a source's mark, its segment must stay, expired or not. Otherwise
    /// a crash would have that source's records delivered again.
    async fn first_needed_base(&self) -> Result<Offset> {
        let recorded = Contents::read_checkpoint(&self.home).await?;
        let recorded_end = recorded.map_or(Offset::ZERO, |contents| contents.end_offset);
        let needed = self.expired().map(|segment| segment.summary).filter(|summary| {
            let unrecorded = summary.base.max(recorded_end)..summary.end_offset;
            self.mark_offsets.iter().any(|offset| unrecorded.contains(offset))
        });
        Ok(needed.map(|summary| summary.base).min().unwrap_or(self.first_base))
    }

    fn rename_files(&self) -> Result<()> {
        let home = &self.home;
        for Discarded { segment, tag, .. } in &self.discarded {
            let base = segment.summary.base;
            segment.file.rename(&names::tagged_path(&home.folder, base, *tag, names::DELETED))?;
            if self.segments.binary_search_by_key(&base, |live| live.summary.base).is_err() {
                names::COMPANIONS
                    .iter()
                    .try_for_each(|extension| home.disk.remove_file(&home.path(base, extension)))?;
            }
        }
        let mut cleaned =
            self.segments.iter().filter(|segment| segment.summary.cleaned_tag.is_some());
        cleaned.try_for_each(|segment| {
            segment.file.rename(&home.path(segment.summary.base, names::LOG))
        })
    }
}
