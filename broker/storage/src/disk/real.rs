//! The disk of the operating system. The io_uring and thread backends differ only in how they wait
//! for the device.

use std::cell::Cell;
use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use rustix::io::{pread, retry_on_intr};
use tidegate_budget::Budget;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::descriptors::{Descriptor, Descriptors};
use super::real_file::RealFile;
#[cfg(target_os = "linux")]
use super::ring::Ring;
use super::{Blocks, Disk, Entry, File, FolderLock};
use crate::error::optional;
use crate::{Result, StorageError};

/// How many recoveries, checkpoints, lookups and compactions run at once.
const MAX_BLOCKING_JOBS: usize = 16;
/// How many threads wait for reads and syncs at once.
const MAX_WAITING_THREADS: usize = 64;

thread_local! {
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// The setting `io.backend`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    Auto,
    Uring,
    Threads,
}

/// The disk that [`open_disk`] chose.
#[derive(Debug)]
pub struct SelectedDisk {
    pub disk: Arc<dyn Disk>,
    /// Never `Auto`.
    pub backend: IoBackend,
    /// Why this backend was chosen, as a sentence for the start-up log.
    pub reason: String,
}

/// Starts a backend on the current tokio runtime.
pub fn open_disk(wanted: IoBackend) -> io::Result<SelectedDisk> {
    let (waiter, backend, reason) = match wanted {
        IoBackend::Threads => {
            (Waiter::Threads, IoBackend::Threads, "io.backend is set to threads".to_owned())
        }
        IoBackend::Uring => {
            (start_ring()?, IoBackend::Uring, "io.backend is set to uring".to_owned())
        }
        IoBackend::Auto => match start_ring() {
            Ok(ring) => (ring, IoBackend::Uring, "io_uring is available".to_owned()),
            Err(error) => (Waiter::Threads, IoBackend::Threads, error.to_string()),
        },
    };
    let backend_parts = Arc::new(Backend {
        waiter,
        waiting_threads: Budget::new(MAX_WAITING_THREADS),
        descriptors: Descriptors::start(),
    });
    let disk = RealDisk {
        backend: backend_parts,
        blocking_jobs: Arc::new(Semaphore::new(MAX_BLOCKING_JOBS)),
    };
    Ok(SelectedDisk { disk: Arc::new(disk), backend, reason })
}

#[cfg(target_os = "linux")]
fn start_ring() -> io::Result<Waiter> {
    Ring::start().map(Waiter::Ring).map_err(|error| {
        let advice = match error.kind() {
            io::ErrorKind::PermissionDenied => {
                "a seccomp profile (the default in Docker and containerd) or kernel.io_uring_disabled forbids it"
            }
            io::ErrorKind::OutOfMemory => "the limit on locked memory is too low; raise `ulimit -l`",
            _ => "it needs Linux 5.6 or later, and a seccomp profile that allows it",
        };
        io::Error::new(error.kind(), format!("io_uring is unavailable ({error}): {advice}"))
    })
}

#[cfg(not(target_os = "linux"))]
fn start_ring() -> io::Result<Waiter> {
    Err(io::Error::new(io::ErrorKind::Unsupported, "io_uring is unavailable: it needs Linux"))
}

/// A call that waits for the device.
#[derive(Debug)]
pub(super) enum SlowCall {
    /// Yields at most `length` bytes.
    Read {
        position: u64,
        length: usize,
    },
    #[cfg_attr(not(target_os = "linux"), expect(dead_code))]
    Write {
        blocks: Arc<Blocks>,
        position: u64,
    },
    SyncData,
    SyncAll,
}

impl SlowCall {
    fn block_on(self, file: &fs::File) -> io::Result<Vec<u8>> {
        match self {
            Self::Read { position, length } => {
                let mut buffer = vec![0; length];
                let read = retry_on_intr(|| pread(file, &mut buffer[..], position))?;
                buffer.truncate(read);
                Ok(buffer)
            }
            Self::Write { blocks, position } => {
                file.write_all_at(blocks.contents(), position).map(|()| Vec::new())
            }
            Self::SyncData => file.sync_data().map(|()| Vec::new()),
            Self::SyncAll => file.sync_all().map(|()| Vec::new()),
        }
    }
}

#[derive(Debug)]
enum Waiter {
    #[cfg(target_os = "linux")]
    Ring(Ring),
    Threads,
}

/// What a disk shares with its files.
#[derive(Debug)]
pub(super) struct Backend {
    waiter: Waiter,
    waiting_threads: Budget,
    pub descriptors: Arc<Descriptors>,
}

impl Backend {
    pub async fn call(&self, descriptor: Arc<Descriptor>, call: SlowCall) -> io::Result<Vec<u8>> {
        if may_block() {
            return call.block_on(&descriptor.file);
        }
        match &self.waiter {
            #[cfg(target_os = "linux")]
            Waiter::Ring(ring) => ring.call(descriptor, call).await,
            Waiter::Threads => self.on_thread(move || call.block_on(&descriptor.file)).await,
        }
    }

    pub async fn on_thread<T: Send + 'static>(
        &self,
        call: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let _permit = self.waiting_threads.take(1).await;
        tokio::task::spawn_blocking(call).await?
    }
}

/// Whether this thread is inside [`Disk::run_blocking`].
pub(super) fn may_block() -> bool {
    MAY_BLOCK.get()
}

#[derive(Debug)]
struct RealDisk {
    backend: Arc<Backend>,
    blocking_jobs: Arc<Semaphore>,
}

fn open_for_writing() -> fs::OpenOptions {
    let mut options = fs::OpenOptions::new();
    options.read(true).write(true).create(true);
    options
}

#[async_trait]
impl Disk for RealDisk {
    fn file(&self, path: &Path) -> Arc<dyn File> {
        RealFile::new(self.backend.clone(), path, None)
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let file = open_for_writing()
            .truncate(true)
            .open(path)
            .map_err(|cause| StorageError::io("create", path, cause))?;
        Ok(RealFile::new(self.backend.clone(), path, Some(file)))
    }

    #[cfg(target_os = "linux")]
    fn block_file(&self, path: &Path) -> Result<Box<dyn super::BlockFile>> {
        let file = super::direct::DirectFile::open(self.backend.clone(), path);
        Ok(Box::new(file.map_err(|cause| StorageError::io("open", path, cause))?))
    }

    fn free_bytes(&self, folder: &Path) -> Result<u64> {
        let system = rustix::fs::statvfs(folder);
        let system = system.map_err(|cause| StorageError::io("measure", folder, cause))?;
        Ok(system.f_bavail.saturating_mul(system.f_frsize))
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        fs::create_dir_all(path).map_err(|cause| StorageError::io("create", path, cause))
    }

    fn list(&self, folder: &Path) -> Result<Vec<Entry>> {
        let failed = |cause| StorageError::io("list", folder, cause);
        let mut entries = Vec::new();
        for entry in fs::read_dir(folder).map_err(failed)? {
            let entry = entry.map_err(failed)?;
            // An entry may go while the folder is read.
            if let Some(metadata) = optional(fs::metadata(entry.path()).map_err(failed))? {
                let name = entry.file_name().to_string_lossy().into_owned();
                entries.push(Entry {
                    name,
                    is_folder: metadata.is_dir(),
                    size_bytes: metadata.len(),
                });
            }
        }
        entries.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(entries)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        fs::rename(from, to).map_err(|cause| StorageError::io("rename", from, cause))
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        optional(fs::remove_file(path).map_err(|cause| StorageError::io("remove", path, cause)))
            .map(drop)
    }

    fn remove_folder(&self, path: &Path) -> Result<()> {
        optional(fs::remove_dir_all(path).map_err(|cause| StorageError::io("remove", path, cause)))
            .map(drop)
    }

    fn lock(&self, path: &Path) -> Result<Option<FolderLock>> {
        let failed = |cause| StorageError::io("lock", path, cause);
        let file = open_for_writing().open(path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Box::new(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    async fn sync_folder(&self, path: &Path) -> Result<()> {
        let failed = |cause| StorageError::io("sync", path, cause);
        let _permit = self.backend.descriptors.take_permit().await;
        let folder = Descriptor::new(fs::File::open(path).map_err(failed)?);
        self.backend.call(folder, SlowCall::SyncAll).await.map(drop).map_err(failed)
    }

    async fn run_blocking(&self, work: BoxFuture<'static, ()>) {
        if may_block() {
            return work.await;
        }
        let permit = self.blocking_jobs.clone().acquire_owned().await;
        let job = tokio::task::spawn_blocking(move || {
            MAY_BLOCK.set(true);
            Handle::current().block_on(work);
            MAY_BLOCK.set(false);
            drop(permit);
        });
        if let Some(panic) = job.await.err().and_then(|error| error.try_into_panic().ok()) {
            std::panic::resume_unwind(panic);
        }
    }
}
