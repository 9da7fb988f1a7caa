//! Looks for damage that no reader has met yet.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use tidegate_protocol::Offset;

use super::contents::Contents;
use super::index::Index;
use super::segment::Segment;
use super::verify::Verifier;
use super::{Generation, Home, Log};
use crate::{File, Result, StorageError};

/// Is told when a job meets what looks like damage.
#[derive(Default)]
pub(super) struct Alarm(OnceLock<Box<dyn Fn(Option<Offset>) + Send + Sync>>);

impl Alarm {
    /// `wanted` is the offset that the job was after, if it had one.
    #[cold]
    pub fn raise(&self, error: &StorageError, wanted: Option<Offset>) {
        let found =
            if let StorageError::Damaged { offset, .. } = error { Some(*offset) } else { None };
        self.0.get().filter(|_| error.is_damage()).inspect(|tell| tell(wanted.or(found)));
    }
}

impl std::fmt::Debug for Alarm {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Alarm")
    }
}

/// Checks the next batches of a log, whether or not they are cached.
#[derive(Debug)]
pub struct ScrubJob {
    verifier: Verifier,
    generation: Generation,
    offset: Offset,
}

/// Checks that a log's files are there by their names, and that the small ones are sound.
#[derive(Debug)]
pub struct FileCheckJob {
    home: Arc<Home>,
    generation: Generation,
    segments: Vec<Segment>,
    has_checkpoint: bool,
}

/// For [`Log::finish_scrub`].
#[derive(Debug)]
#[must_use]
pub struct ScrubDone<T> {
    generation: Generation,
    /// The segment that failed, if it was one.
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
    /// Has `tell` called, with an offset if there is one, whenever a job meets what looks like damage.
    /// A scrub can then confirm it. Only the first call has an effect.
    pub fn on_damage(&self, tell: impl Fn(Option<Offset>) + Send + Sync + 'static) {
        let _ = self.home.alarm.0.set(Box::new(tell));
    }

    /// `None` if there is no batch at or after `offset`, or the log cannot be read.
    pub fn begin_scrub(&self, offset: Offset) -> Option<ScrubJob> {
        self.check_readable().ok()?;
        let segment = self.contents.segments_from(offset).next()?;
        let verifier = Verifier::new(&self.home, segment, &self.contents.epochs, &self.config);
        Some(ScrubJob { verifier, generation: self.home.generation(), offset })
    }

    /// `None` if the log cannot be read.
    pub fn begin_file_check(&self) -> Option<FileCheckJob> {
        self.check_readable().ok()?;
        let (home, segments) = (self.home.clone(), self.contents.segments.clone());
        let has_checkpoint = self.had_checkpoint || self.checkpointed != (0, 0);
        Some(FileCheckJob { generation: home.generation(), home, segments, has_checkpoint })
    }

    /// Like [`Log::finish_scrub`]. It gives `false` if the checkpoint is damaged or gone, which the
    /// next one mends.
    pub fn finish_file_check(&mut self, done: ScrubDone<bool>) -> Option<Result<bool>> {
        let outcome = self.finish_scrub(done)?;
        self.changes += u64::from(matches!(outcome, Ok(false)));
        Some(outcome)
    }

    /// `None` if the job only met retention, compaction or a truncation. An error is about the log
    /// as it is now.
    pub fn finish_scrub<T>(&self, done: ScrubDone<T>) -> Option<Result<T>> {
        let is_live = |file: &Arc<dyn File>| {
            self.contents.segments.iter().any(|segment| Arc::ptr_eq(&segment.file, file))
        };
        (done.generation == self.home.generation() && done.file.as_ref().is_none_or(is_live))
            .then_some(done.outcome)
    }
}

impl ScrubJob {
    pub async fn run(self) -> ScrubDone<Scrubbed> {
        let Self { verifier, generation, offset } = self;
        let (disk, file) = (verifier.home.disk.clone(), verifier.segment.file.clone());
        let scrubbing = async move {
            let Verifier { home, segment, index_interval_bytes, .. } = &verifier;
            let around = |index: &Index| {
                (index.last_boundary(|at| at.offset <= offset), index.position_after(offset))
            };
            let (start, until) = segment.with_index(home, *index_interval_bytes, around).await?;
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
        let (disk, generation) = (self.home.disk.clone(), self.generation);
        let checking = disk.offload(async move { Ok(self.check().await) });
        let (file, outcome) = checking.await.unwrap_or_else(|error| (None, Err(error)));
        ScrubDone { generation, file, outcome }
    }

    /// Whether the checkpoint is sound. A failure comes with its segment, if it has one.
    async fn check(&self) -> (Option<Arc<dyn File>>, Result<bool>) {
        let home = &self.home;
        let _no_renames = home.files.lock().await;
        let sizes: BTreeMap<_, _> = match home.disk.list(&home.folder) {
            Ok(entries) => {
                entries.iter().map(|it| (home.folder.join(&it.name), it.size_bytes)).collect()
            }
            Err(error) => return (None, Err(error)),
        };
        for segment in &self.segments {
            let path = segment.file.path();
            let checking = async {
                segment.summary.check_size(&path, sizes.get(&path).copied())?;
                segment.producers_at_start(home).await
            };
            if let Err(error) = checking.await {
                return (Some(segment.file.clone()), Err(error));
            }
        }
        match Contents::read_checkpoint(home).await {
            Err(error) if error.is_damage() => (None, Ok(false)),
            outcome => (None, outcome.map(|stored| stored.is_some() || !self.has_checkpoint)),
        }
    }
}
