//! A partition's log.
//!
//! While the broker runs, the state in memory is authoritative. Retention and compaction change
//! only that state. The next checkpoint records their changes in one atomic write, and then renames
//! files to match.
//!
//! Recovery starts from the checkpoint, and replays the batches that were written after it.
//! Truncation is a recovery that stops early.

mod append;
mod checkpoint;
mod compaction;
mod config;
mod contents;
mod context;
mod epochs;
mod gaps;
mod gathering;
mod index;
mod journaled;
mod listing;
mod lookup;
pub(crate) mod names;
mod past_producers;
mod producers;
mod read;
mod recovery;
mod recovery_point;
pub(crate) mod redo;
mod repair;
mod replay;
mod retention;
mod reuse;
mod round;
mod salvage;
mod scan;
mod scrub;
mod segment;
mod sync;
mod transactions;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use tidegate_protocol::{Offset, Timestamp};

use self::checkpoint::Covered;
pub use self::checkpoint::{CheckpointDone, CheckpointJob};
pub use self::compaction::{CompactionDone, CompactionJob};
pub use self::config::{CleanupPolicy, LogConfig};
use self::contents::Contents;
pub use self::context::Store;
use self::context::{Generation, LogContext};
use self::journaled::Journaled;
pub use self::lookup::{LookupJob, TimeQuery, TimedOffset};
pub use self::names::OUTBOX_FOLDER;
pub use self::producers::{ProducerEntry, StoredBatch};
pub use self::read::{FirstBatch, Located, ReadJob, ReadRequest};
pub use self::recovery::Recovery;
use self::recovery::{Recovered, Target};
pub use self::recovery_point::RecoveryPoint;
pub use self::repair::{RepairDone, RepairJob};
pub use self::retention::PurgeJob;
use self::retention::{Discarded, Trash};
use self::reuse::Secret;
pub use self::round::SyncRound;
pub use self::scrub::{FileCheckJob, ScrubDone, ScrubJob, Scrubbed};
use self::sync::Progress;
pub use self::sync::{SyncDone, SyncJob};
pub use self::transactions::{AbortedTransaction, AbortsVersion};
use crate::{Result, StorageError};

#[derive(Debug)]
enum Health {
    Sound,
    /// A write or a sync failed. The log refuses writes, but still serves reads.
    Failed(String),
    /// Memory and files may disagree until a repair reaches the target.
    Repairing {
        target: Target,
        failure: Option<String>,
    },
    Closed,
}

/// The batches of one partition, and the state that follows from them.
#[derive(Debug)]
pub struct Log {
    context: Arc<LogContext>,
    config: LogConfig,
    contents: Contents,
    health: Health,
    recovery: Recovery,
    /// The next batch must start a new segment.
    must_roll: bool,
    /// The secret of the last batch, if that batch was written since the log was opened.
    last_secret: Option<Secret>,
    /// The last write found the disk full.
    lacks_space: bool,
    written: Progress,
    /// How far the log is durable, in its segments or in the journal.
    synced: Progress,
    /// How far the segments themselves are durable.
    flushed: Progress,
    /// `written.bytes` after the last batch that was too large for the journal.
    last_large_end_bytes: u64,
    /// `None` if there is no journal, and while the log is being repaired or is closed.
    journaled: Option<Journaled>,
    /// Counts changes other than appends that a checkpoint must record.
    changes: u64,
    /// What the last checkpoint covers.
    checkpointed: Covered,
    checkpoints_begun: u64,
    /// Whether the folder had a checkpoint when the log was opened.
    had_checkpoint: bool,
    /// The end offset of the newest checkpoint, whether it is written or only begun.
    checkpoint_end: Offset,
    /// Segments that are gone from memory, but that the checkpoint on disk may still list.
    discarded: Vec<Discarded>,
    /// Files that no checkpoint lists, and that are waiting for `file.delete.delay.ms` to pass.
    trash: Vec<Trash>,
    /// Has a strong reference while a compaction is running.
    compaction: Weak<()>,
    /// No compaction begins before this time.
    compaction_resumes: Timestamp,
    /// Counts the compactions that removed aborted transactions from the index.
    abort_removals: u64,
}

impl Log {
    /// [`Log::open_at`] with no recovery point.
    pub async fn open(
        store: impl Into<Store>,
        folder: impl Into<PathBuf>,
        config: LogConfig,
    ) -> Result<Self> {
        Self::open_at(store, folder, config, RecoveryPoint::default()).await
    }

    /// Recovers the log in `folder`, creating the folder if needed. The whole log is durable on
    /// return. If the log ends before `synced`, this fails and truncates nothing.
    pub async fn open_at(
        store: impl Into<Store>,
        folder: impl Into<PathBuf>,
        config: LogConfig,
        synced: RecoveryPoint,
    ) -> Result<Self> {
        let context = LogContext::new(store.into(), folder.into());
        let target = Target { synced, ..Target::default() };
        let recover = recovery::recover(context.clone(), config.clone(), target);
        let recovered = context.disk.offload(recover).await?;
        Ok(Self::from_recovered(context, config, recovered))
    }

    fn from_recovered(
        context: Arc<LogContext>,
        config: LogConfig,
        Recovered { mut contents, recovery, had_checkpoint }: Recovered,
    ) -> Self {
        if let Some(last) = contents.segments.last_mut() {
            last.file = context.for_appends(last.file.clone());
        }
        let last_base = contents.base_of(contents.segments.len().saturating_sub(1));
        let synced = Progress {
            end_offset: contents.end_offset,
            last_base,
            last_size_bytes: contents.segments.last().map_or(0, |last| last.summary.size_bytes),
            bytes: 0,
            segments_created: None,
        };
        let log = Self {
            journaled: Journaled::new(&context, contents.end_offset),
            context,
            config,
            health: Health::Sound,
            must_roll: false,
            last_secret: None,
            lacks_space: false,
            written: Progress { segments_created: Some(0), ..synced },
            synced,
            flushed: synced,
            last_large_end_bytes: 0,
            changes: recovery.unclean.into(),
            checkpointed: Covered::default(),
            checkpoints_begun: 0,
            had_checkpoint,
            checkpoint_end: contents.end_offset,
            discarded: Vec::new(),
            trash: Vec::new(),
            compaction: Weak::new(),
            compaction_resumes: Timestamp::NONE,
            abort_removals: 0,
            contents,
            recovery,
        };
        log.assert_offsets();
        log.contents.debug_assert_segments_ascend();
        log
    }

    /// Recovery clamps the offsets that it reads, and every method checks those that it is given.
    /// So only a bug in this crate can fail these assertions.
    #[inline]
    fn assert_offsets(&self) {
        let (start, synced, end) = (self.start_offset(), self.synced_offset(), self.end_offset());
        assert!(start <= end, "the log starts at {start}, after its end at {end}");
        assert!(synced <= end, "the log is synced to {synced}, past its end at {end}");
    }

    /// What the last recovery or repair found.
    pub fn recovery(&self) -> Recovery {
        self.recovery
    }

    pub fn folder(&self) -> &Path {
        &self.context.folder
    }

    pub fn config(&self) -> &LogConfig {
        &self.config
    }

    pub fn set_config(&mut self, config: LogConfig) {
        self.config = config;
    }

    /// The first offset that can be read.
    pub fn start_offset(&self) -> Offset {
        self.contents.start_offset
    }

    /// The offset that the next batch gets.
    pub fn end_offset(&self) -> Offset {
        self.contents.end_offset
    }

    /// The high watermark that the last checkpoint was given, within the log's bounds.
    pub fn checkpointed_high_watermark(&self) -> Offset {
        self.contents.high_watermark.clamp(self.start_offset(), self.end_offset())
    }

    pub fn size_bytes(&self) -> u64 {
        self.contents.segments.iter().map(|segment| segment.summary.size_bytes).sum()
    }

    /// About how many bytes the batches from `offset` on take. The result may be too high, but is
    /// never too low.
    pub fn size_bytes_from(&self, offset: Offset) -> u64 {
        let size_from = |segment: &segment::Segment| {
            let start =
                |index: &index::Index| index.last_boundary(|at| at.offset <= offset).position;
            segment.summary.size_bytes - segment.with_loaded_index(start).unwrap_or(0)
        };
        self.contents.segments_from(offset).map(size_from).sum()
    }

    pub fn segment_count(&self) -> usize {
        self.contents.segments.len()
    }

    /// Fails if the log refuses appends, because it has failed, is being repaired or is closed.
    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        match &self.health {
            Health::Failed(failure) => Err(self
                .context
                .unavailable(format!("it takes no writes until it has recovered from: {failure}"))),
            _ => self.check_readable(),
        }
    }

    #[inline]
    fn check_readable(&self) -> Result<()> {
        match &self.health {
            Health::Sound | Health::Failed(_) => Ok(()),
            Health::Repairing { failure, .. } => Err(self
                .context
                .unavailable(failure.as_deref().unwrap_or("it is being truncated or repaired"))),
            Health::Closed => Err(self.context.unavailable("it is closed")),
        }
    }

    fn is_sound(&self) -> bool {
        matches!(self.health, Health::Sound)
    }

    fn fail(&mut self, error: &StorageError) {
        if self.is_sound() {
            tracing::error!(%error, "the log takes no writes until it has recovered");
            self.health = Health::Failed(error.to_string());
        }
    }

    /// Stops every running job from changing files, and every handle from reopening its path.
    fn next_generation(&mut self) -> Generation {
        let generation = self.context.next_generation();
        self.journaled = None;
        let segments = self
            .contents
            .segments
            .iter()
            .chain(self.discarded.iter().map(|discarded| &discarded.segment));
        segments
            .map(|segment| &segment.file)
            .chain(self.trash.iter().map(|trash| &trash.file))
            .for_each(|file| file.detach());
        generation
    }

    /// Makes the log refuse all further use. The future ends when no job is changing the folder any
    /// more. Closing syncs nothing, so run a checkpoint first for a clean stop.
    pub fn close(&mut self) -> impl Future<Output = ()> + Send + use<> {
        self.next_generation();
        self.health = Health::Closed;
        let files = (
            std::mem::take(&mut self.contents.segments),
            std::mem::take(&mut self.discarded),
            std::mem::take(&mut self.trash),
        );
        let context = self.context.clone();
        async move {
            drop(files);
            drop(context.files.lock().await);
        }
    }
}
