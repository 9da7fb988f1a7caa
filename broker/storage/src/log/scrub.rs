//! Looks for damage that no reader has met yet.

use std::collections::BTreeMap;
use std::sync::Arc;

use tidegate_protocol::Offset;

use super::checkpoint::Covered;
use super::contents::Contents;
use super::index::Index;
use super::segment::Segment;
use super::verify::Verifier;
use super::{Generation, Log, LogContext};
use crate::{File, Result};

/// Checks the next batches of a log, whether or not they are cached.
#[derive(Debug)]
pub struct ScrubJob {
    verifier: Verifier,
    generation: Generation,
    offset: Offset,
}

/// Checks that a log's files exist with the right sizes, and that its snapshots and checkpoint are
/// undamaged.
#[derive(Debug)]
pub struct FileCheckJob {
    context: Arc<LogContext>,
    generation: Generation,
    segments: Vec<Segment>,
    has_checkpoint: bool,
}

/// For [`Log::finish_scrub`].
#[derive(Debug)]
#[must_use]
pub struct ScrubDone<T> {
    generation: Generation,
    /// The segment file that failed the check, if any.
    file: Option<Arc<dyn File>>,
    outcome: Result<T>,
}

/// How far a [`ScrubJob`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Scrubbed {
    pub next_offset: Offset,
    pub bytes: u64,
}

impl Log {
    /// Sets the callback that runs whenever a job finds what looks like damage. It gets the offset,
    /// if one is known, so that a scrub can confirm the damage. Only the first callback is kept.
    pub fn on_damage(&self, callback: impl Fn(Option<Offset>) + Send + Sync + 'static) {
        self.context.damage_hook.set(callback);
    }

    /// `None` if there is no batch at or after `offset`, or the log cannot be read.
    pub fn begin_scrub(&self, offset: Offset) -> Option<ScrubJob> {
        self.check_readable().ok()?;
        let segment = self.contents.segments_from(offset).next()?;
        let verifier = Verifier::new(&self.context, segment, &self.contents.epochs, &self.config);
        Some(ScrubJob { verifier, generation: self.context.generation(), offset })
    }

    /// `None` if the log cannot be read.
    pub fn begin_file_check(&self) -> Option<FileCheckJob> {
        self.check_readable().ok()?;
        let (context, segments) = (self.context.clone(), self.contents.segments.clone());
        let has_checkpoint = self.had_checkpoint || self.checkpointed != Covered::default();
        Some(FileCheckJob { generation: context.generation(), context, segments, has_checkpoint })
    }

    /// Like [`Log::finish_scrub`]. The result is `false` if the checkpoint is damaged or missing.
    /// The next checkpoint then replaces it.
    pub fn finish_file_check(&mut self, done: ScrubDone<bool>) -> Option<Result<bool>> {
        let outcome = self.finish_scrub(done)?;
        self.changes += u64::from(matches!(outcome, Ok(false)));
        Some(outcome)
    }

    /// Returns `None` if retention, compaction or a truncation made the result stale. So an error
    /// always describes the log as it is now.
    pub fn finish_scrub<T>(&self, done: ScrubDone<T>) -> Option<Result<T>> {
        let is_live = |file: &Arc<dyn File>| {
            self.contents.segments.iter().any(|segment| Arc::ptr_eq(&segment.file, file))
        };
        (done.generation == self.context.generation() && done.file.as_ref().is_none_or(is_live))
            .then_some(done.outcome)
    }
}

impl ScrubJob {
    pub async fn run(self) -> ScrubDone<Scrubbed> {
        let Self { verifier, generation, offset } = self;
        let (disk, file) = (verifier.context.disk.clone(), verifier.segment.file.clone());
        let scrubbing = async move {
            let Verifier { context, segment, index_interval_bytes, .. } = &verifier;
            let around = |index: &Index| {
                (index.last_boundary(|at| at.offset <= offset), index.position_after(offset))
            };
            let (start, until) = segment.with_index(context, *index_interval_bytes, around).await?;
            let end = segment.summary.size_bytes;
            let (sound, outcome) =
                verifier.verify(start, until.map_or(end, |at| end.min(at + 1))).await;
            outcome?;
            Ok(Scrubbed { next_offset: sound.offset, bytes: sound.position - start.position })
        };
        let outcome = disk.offload(scrubbing).await;
        ScrubDone { generation, file: outcome.is_err().then_some(file), outcome }
    }
}

impl FileCheckJob {
    pub async fn run(self) -> ScrubDone<bool> {
        let (disk, generation) = (self.context.disk.clone(), self.generation);
        let checking = disk.offload(async move { Ok(self.check().await) });
        let (file, outcome) = checking.await.unwrap_or_else(|error| (None, Err(error)));
        ScrubDone { generation, file, outcome }
    }

    /// Returns whether the checkpoint is undamaged. An error comes with the segment file that
    /// caused it, if any.
    async fn check(&self) -> (Option<Arc<dyn File>>, Result<bool>) {
        let context = &self.context;
        let _no_renames = context.files.lock().await;
        // The listing does not see gathered bytes.
        if let Some(Err(error)) = self.segments.last().map(|last| last.file.write_gathered()) {
            return (None, Err(error));
        }
        let sizes: BTreeMap<_, _> = match context.disk.list(&context.folder) {
            Ok(entries) => {
                entries.iter().map(|it| (context.folder.join(&it.name), it.size_bytes)).collect()
            }
            Err(error) => return (None, Err(error)),
        };
        for segment in &self.segments {
            let path = segment.file.path();
            let checking = async {
                segment.summary.check_size(&path, sizes.get(&path).copied())?;
                segment.producers_at_start(context).await
            };
            if let Err(error) = checking.await {
                return (Some(segment.file.clone()), Err(error));
            }
        }
        match Contents::read_checkpoint(context).await {
            Err(error) if error.is_damage() => (None, Ok(false)),
            outcome => (None, outcome.map(|stored| stored.is_some() || !self.has_checkpoint)),
        }
    }
}
