//! A partition's log.
//!
//! Memory is the truth while the broker runs. Retention and compaction change only memory; the next
//! checkpoint records that in one atomic write, and then renames files to match. Recovery starts
//! from the checkpoint and replays the segments' tail. Truncation is recovery that stops early.

mod append;
mod checkpoint;
mod compaction;
mod config;
mod contents;
mod epochs;
mod gaps;
mod index;
mod lookup;
pub(crate) mod names;
mod past_producers;
mod producers;
mod read;
mod recovery;
mod recovery_point;
mod repair;
mod replay;
mod retention;
mod reuse;
mod salvage;
mod scan;
mod scrub;
mod segment;
mod sync;
mod transactions;
mod verify;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use tidegate_protocol::{Offset, Timestamp};

pub use self::checkpoint::{CheckpointDone, CheckpointJob};
pub use self::compaction::{CompactionDone, CompactionJob};
pub use self::config::{CleanupPolicy, LogConfig};
use self::contents::Contents;
pub use self::lookup::{LookupJob, TimeQuery, TimedOffset};
pub use self::producers::{ProducerEntry, StoredBatch};
pub use self::read::{FirstBatch, Located, ReadJob, ReadRequest};
pub use self::recovery::Recovery;
use self::recovery::{Recovered, Target};
pub use self::recovery_point::RecoveryPoint;
pub use self::repair::{RepairDone, RepairJob};
use self::retention::Discarded;
pub use self::retention::PurgeJob;
use self::reuse::Secret;
pub use self::scrub::{FileCheckJob, ScrubDone, ScrubJob, Scrubbed};
use self::sync::Progress;
pub use self::sync::{SyncDone, SyncJob};
pub use self::transactions::{AbortedTransaction, AbortsVersion};
use crate::{Disk, File, Result, StorageError};

/// Counts repairs and the close. A job begun in an earlier generation changes nothing.
type Generation = u64;

/// What a log shares with its jobs.
#[derive(Debug)]
struct Home {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    generation: AtomicU64,
    /// Held while files are renamed, cut or removed. It has the number of the last checkpoint written.
    files: tokio::sync::Mutex<u64>,
    /// Held during a sync, because Linux reports a write error to only one caller. It has the
    /// generation in which one failed.
    syncing: tokio::sync::Mutex<Option<Generation>>,
    alarm: scrub::Alarm,
}

impl Home {
    fn new(disk: Arc<dyn Disk>, folder: PathBuf) -> Arc<Self> {
        let (generation, files, syncing, alarm) = Default::default();
        Arc::new(Self { disk, folder, generation, files, syncing, alarm })
    }

    fn path(&self, base: Offset, extension: &str) -> PathBuf {
        names::path(&self.folder, base, extension)
    }

    fn generation(&self) -> Generation {
        self.generation.load(Ordering::Acquire)
    }

    fn unavailable(&self, reason: impl Into<String>) -> StorageError {
        StorageError::Unavailable { folder: self.folder.clone(), reason: reason.into() }
    }

    fn check_generation(&self, generation: Generation) -> Result<()> {
        if self.generation() == generation {
            Ok(())
        } else {
            Err(self.unavailable("it was truncated or closed meanwhile"))
        }
    }
}

#[derive(Debug)]
enum Health {
    Sound,
    /// A write or a sync failed. Reads go on.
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
    home: Arc<Home>,
    config: LogConfig,
    contents: Contents,
    health: Health,
    recovery: Recovery,
    /// Nothing more may go into the last segment.
    must_roll: bool,
    /// That of the last batch, if it was written since the log was opened.
    last_secret: Option<Secret>,
    /// The last write found the disk full.
    lacks_space: bool,
    written: Progress,
    synced: Progress,
    /// Counts changes other than appends that a checkpoint must record.
    changes: u64,
    /// The appended bytes and the changes that the last checkpoint covers.
    checkpointed: (u64, u64),
    checkpoints_begun: u64,
    /// One was there when the log was opened.
    had_checkpoint: bool,
    /// No checkpoint, written or begun, reaches past this.
    vouched_end: Offset,
    /// Segments that are gone from memory, but that the checkpoint on disk may still list.
    discarded: Vec<Discarded>,
    /// Files that only wait out `file.delete.delay.ms`, with the time when it ends.
    trash: Vec<(Timestamp, Arc<dyn File>)>,
    /// Alive while a compaction is.
    compaction: Weak<()>,
    /// No compaction begins before this.
    compaction_resumes: Timestamp,
    /// Counts the compactions that made it forget aborted transactions.
    abort_removals: u64,
}

impl Log {
    /// [`Log::open_at`] for a log of which nothing is known.
    pub async fn open(
        disk: Arc<dyn Disk>,
        folder: impl Into<PathBuf>,
        config: LogConfig,
    ) -> Result<Self> {
        Self::open_at(disk, folder, config, RecoveryPoint::default()).await
    }

    /// Recovers the log in `folder`, which is created if need be. All of it is durable on return.
    /// If it falls short of `synced`, that is an error, and nothing is cut.
    pub async fn open_at(
        disk: Arc<dyn Disk>,
        folder: impl Into<PathBuf>,
        config: LogConfig,
        synced: RecoveryPoint,
    ) -> Result<Self> {
        let home = Home::new(disk, folder.into());
        let target = Target { synced, ..Target::default() };
        let recover = recovery::recover(home.clone(), config.clone(), target);
        let recovered = home.disk.offload(recover).await?;
        Ok(Self::from_recovered(home, config, recovered))
    }

    fn from_recovered(
        home: Arc<Home>,
        config: LogConfig,
        Recovered { contents, recovery, had_checkpoint }: Recovered,
    ) -> Self {
        let last_base = contents.base_of(contents.segments.len().saturating_sub(1));
        let synced = Progress {
            end_offset: contents.end_offset,
            last_base,
            bytes: 0,
            segments_created: None,
        };
        Self {
            home,
            config,
            health: Health::Sound,
            must_roll: false,
            last_secret: None,
            lacks_space: false,
            written: Progress { segments_created: Some(0), ..synced },
            synced,
            changes: recovery.unclean.into(),
            checkpointed: (0, 0),
            checkpoints_begun: 0,
            had_checkpoint,
            vouched_end: contents.end_offset,
            discarded: Vec::new(),
            trash: Vec::new(),
            compaction: Weak::new(),
            compaction_resumes: Timestamp::NONE,
            abort_removals: 0,
            contents,
            recovery,
        }
    }

    /// What the last recovery or repair found.
    pub fn recovery(&self) -> Recovery {
        self.recovery
    }

    pub fn folder(&self) -> &Path {
        &self.home.folder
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

    /// About how many bytes hold the batches from `offset` on. It may say too many, never too few.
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

    /// Fails, with the reason, if an append would be refused because of an earlier failure, a
    /// repair or the close.
    #[inline]
    pub fn check_writable(&self) -> Result<()> {
        match &self.health {
            Health::Failed(failure) => Err(self
                .home
                .unavailable(format!("it takes no writes until it has recovered from: {failure}"))),
            _ => self.check_readable(),
        }
    }

    #[inline]
    fn check_readable(&self) -> Result<()> {
        match &self.health {
            Health::Sound | Health::Failed(_) => Ok(()),
            Health::Repairing { failure, .. } => Err(self
                .home
                .unavailable(failure.as_deref().unwrap_or("it is being truncated or repaired"))),
            Health::Closed => Err(self.home.unavailable("it is closed")),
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

    /// Ends every running job's right to change files, and every handle's right to open its path.
    fn next_generation(&mut self) -> Generation {
        let generation = self.home.generation.fetch_add(1, Ordering::AcqRel) + 1;
        let segments = self
            .contents
            .segments
            .iter()
            .chain(self.discarded.iter().map(|discarded| &discarded.segment));
        segments
            .map(|segment| &segment.file)
            .chain(self.trash.iter().map(|trash| &trash.1))
            .for_each(|file| file.detach());
        generation
    }

    /// Refuses all further use. The future ends when no job touches the folder any more. It syncs
    /// nothing: for a clean stop, run a checkpoint first.
    pub fn close(&mut self) -> impl Future<Output = ()> + Send + use<> {
        self.next_generation();
        self.health = Health::Closed;
        let files = (
            std::mem::take(&mut self.contents.segments),
            std::mem::take(&mut self.discarded),
            std::mem::take(&mut self.trash),
        );
        let home = self.home.clone();
        async move {
            drop(files);
            drop(home.files.lock().await);
        }
    }
}
