//! The folder, locks and generation that a log shares with its jobs.

use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use tidegate_protocol::Offset;

use super::gathering::GatheringFile;
use super::names::{self, OUTBOX_FOLDER};
use crate::disk::parent_of;
use crate::{Disk, File, Journal, Result, StorageError};

/// Rises with each repair, and when the log closes. A job that began in an earlier generation
/// changes nothing.
pub(super) type Generation = u64;

/// Where a log keeps its bytes. A log without a journal syncs its own files every time.
#[derive(Clone, Debug)]
pub struct Store {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) journal: Option<Arc<Journal>>,
}

impl From<Arc<dyn Disk>> for Store {
    fn from(disk: Arc<dyn Disk>) -> Self {
        Self { disk, journal: None }
    }
}

/// What a log shares with its jobs.
#[derive(Debug)]
pub(super) struct LogContext {
    pub disk: Arc<dyn Disk>,
    pub journal: Option<Arc<Journal>>,
    pub folder: PathBuf,
    generation: AtomicU64,
    /// Held while files are renamed, truncated or removed. The value is the number of the last
    /// checkpoint that was written.
    pub files: tokio::sync::Mutex<u64>,
    /// Held during a sync, because Linux reports a write error to only one caller. The value is the
    /// last generation in which a sync failed.
    pub syncing: tokio::sync::Mutex<Option<Generation>>,
    pub damage_hook: DamageHook,
}

impl LogContext {
    pub fn new(Store { disk, journal }: Store, folder: PathBuf) -> Arc<Self> {
        Arc::new(Self {
            disk,
            journal,
            folder,
            generation: AtomicU64::new(0),
            files: tokio::sync::Mutex::new(0),
            syncing: tokio::sync::Mutex::new(None),
            damage_hook: DamageHook::default(),
        })
    }

    pub fn path(&self, base: Offset, extension: &str) -> PathBuf {
        names::path(&self.folder, base, extension)
    }

    pub fn generation(&self) -> Generation {
        self.generation.load(Ordering::Acquire)
    }

    pub fn unavailable(&self, reason: impl Into<String>) -> StorageError {
        StorageError::Unavailable { folder: self.folder.clone(), reason: reason.into() }
    }

    pub fn check_generation(&self, generation: Generation) -> Result<()> {
        if self.generation() == generation {
            Ok(())
        } else {
            Err(self.unavailable("it was truncated or closed meanwhile"))
        }
    }

    /// Starts a new generation, and returns it.
    pub fn next_generation(&self) -> Generation {
        self.generation.fetch_add(1, Ordering::AcqRel) + 1
    }

    /// Removes a segment's file. Readers that hold it can still finish.
    pub fn remove(&self, file: &dyn File) -> Result<()> {
        file.detach_open();
        self.disk.remove_file(&file.path())
    }

    /// The handle to keep for a segment that takes appends.
    pub fn for_appends(&self, file: Arc<dyn File>) -> Arc<dyn File> {
        match &self.journal {
            Some(journal) => GatheringFile::wrap(file, &journal.gathered_bytes),
            None => file,
        }
    }

    /// Tells the next recovery that the page cache may hold bytes which will never be written. The
    /// file need not be durable, because a reboot also drops those pages.
    pub fn mark_failed_sync(&self) {
        let _ = self.disk.create(&self.folder.join(names::SYNC_FAILED));
    }

    /// Syncs the log's folder and its parents, up to and including the data folder.
    pub async fn sync_folder_and_parents(&self) -> Result<()> {
        let depth = if self.folder.ends_with(OUTBOX_FOLDER) { 3 } else { 2 };
        let folders = std::iter::successors(Some(&*self.folder), |folder| Some(parent_of(folder)));
        let syncs: Vec<_> =
            folders.take(depth).map(|folder| self.disk.sync_folder(folder)).collect();
        futures_util::future::try_join_all(syncs).await.map(drop)
    }
}

/// The callback that runs when a job finds what looks like damage.
#[derive(Default)]
pub(super) struct DamageHook(OnceLock<Box<dyn Fn(Option<Offset>) + Send + Sync>>);

impl DamageHook {
    /// Only the first callback is kept.
    pub fn set(&self, callback: impl Fn(Option<Offset>) + Send + Sync + 'static) {
        let _ = self.0.set(Box::new(callback));
    }

    /// Calls the callback if `error` is damage. `wanted` is the offset that the job was reading, if
    /// any.
    #[cold]
    pub fn report(&self, error: &StorageError, wanted: Option<Offset>) {
        let found =
            if let StorageError::Damaged { offset, .. } = error { Some(*offset) } else { None };
        if error.is_damage()
            && let Some(callback) = self.0.get()
        {
            callback(wanted.or(found));
        }
    }
}

impl std::fmt::Debug for DamageHook {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("DamageHook")
    }
}
