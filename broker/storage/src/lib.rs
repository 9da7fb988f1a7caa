//! The segment store, on io_uring or threads.
//!
//! A [`Log`] is meant to sit in a mutex that is never held across an await. So each slow operation
//! is a job with three steps: call `begin_*` under the lock, `run().await` without the lock, and
//! `finish_*` under the lock again.

mod disk;
mod error;
mod folder;
mod journal;
mod log;
mod memory_file;
mod range;
mod recovery_points;
mod stored;

#[cfg(feature = "fake-disk")]
pub use disk::FakeDisk;
pub use disk::{
    BlockFile, Blocks, Disk, Entry, File, FolderLock, IoBackend, SelectedDisk, open_disk,
};
pub use error::{Result, StorageError};
pub use folder::{DataFolder, LastRun};
pub use journal::Journal;
pub use log::{
    AbortedTransaction, AbortsVersion, CheckpointDone, CheckpointJob, CleanupPolicy,
    CompactionDone, CompactionJob, FileCheckJob, FirstBatch, Located, Log, LogConfig, LookupJob,
    OUTBOX_FOLDER, ProducerEntry, PurgeJob, ReadJob, ReadRequest, Recovery, RecoveryPoint,
    RepairDone, RepairJob, ScrubDone, ScrubJob, Scrubbed, Store, StoredBatch, SyncDone, SyncJob,
    SyncRound, TimeQuery, TimedOffset,
};
pub use memory_file::MemoryFile;
pub use range::{Chunk, FileRange};
pub use recovery_points::{Condition, RecoveryPoints, ReplicaKey, ReplicaPoints};
