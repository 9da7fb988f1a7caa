//! The one interface through which the store reaches files.

mod allocation;
mod blocks;
mod descriptors;
#[cfg(target_os = "linux")]
mod direct;
#[cfg(feature = "fake-disk")]
mod fake;
mod inode_pin;
mod known_cached;
#[cfg(target_os = "linux")]
mod loading;
#[cfg(target_os = "linux")]
mod pacing;
mod real;
mod real_file;
mod residency;
#[cfg(target_os = "linux")]
mod ring;

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

use self::blocks::WriteThenSync;
pub use self::blocks::{BlockFile, Blocks};
#[cfg(feature = "fake-disk")]
pub use self::fake::FakeDisk;
pub use self::real::{IoBackend, SelectedDisk, open_disk};
use crate::error::optional;
use crate::{Result, StorageError};

/// The suffix of the temporary file that [`Disk::replace_file`](trait.Disk.html) writes.
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

/// A name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
    pub size_bytes: u64,
}

/// Keeps other processes out of a folder until it is dropped.
pub type FolderLock = Box<dyn Any + Send + Sync>;

/// A file system. The methods that are not async may block briefly. Their changes to a folder are
/// not durable until [`Disk::sync_folder`].
#[async_trait]
pub trait Disk: Debug + Send + Sync + 'static {
    /// Returns a handle on an existing file. The file is opened when the handle is first used.
    fn file(&self, path: &Path) -> Arc<dyn File>;
    /// Creates the file, or empties it.
    fn create(&self, path: &Path) -> Result<Arc<dyn File>>;
    /// Opens an existing file for writes that are durable at once.
    fn block_file(&self, path: &Path) -> Result<Box<dyn BlockFile>> {
        Ok(Box::new(WriteThenSync(self.file(path))))
    }
    /// The space that is left on the file system that holds `folder`.
    fn free_bytes(&self, folder: &Path) -> Result<u64>;
    /// Creates the folder and its missing parents.
    fn create_folder(&self, path: &Path) -> Result<()>;
    /// The folder's entries, sorted by name.
    fn list(&self, folder: &Path) -> Result<Vec<Entry>>;
    /// Renames a file or folder within its parent. For a file that has a handle, use
    /// [`File::rename`].
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// Removes the file, if it exists.
    fn remove_file(&self, path: &Path) -> Result<()>;
    /// Removes the folder with all that is in it, if it exists.
    fn remove_folder(&self, path: &Path) -> Result<()>;
    /// Locks the file, creating it if needed. Returns `None` if another process holds the lock.
    fn lock(&self, path: &Path) -> Result<Option<FolderLock>>;
    async fn sync_folder(&self, path: &Path) -> Result<()>;
    /// Runs `work` on a thread where it may block or compute for a long time. The work continues if
    /// the returned future is dropped.
    async fn run_blocking(&self, work: BoxFuture<'static, ()>);
}

/// A file. Its descriptor may be closed while it is idle, and opened again by path.
#[async_trait]
pub trait File: Debug + Send + Sync + 'static {
    fn path(&self) -> PathBuf;
    fn size_bytes(&self) -> Result<u64>;
    /// Writes all of `parts` to the page cache.
    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> Result<()>;
    /// Takes `parts` for the end of the file, and may write them as late as the next call that
    /// needs them. Returns `false` if the caller must write them itself.
    fn gather(&self, _parts: &[IoSlice<'_>], _position: u64) -> bool {
        false
    }
    fn write_gathered(&self) -> Result<()> {
        Ok(())
    }
    fn truncate(&self, size_bytes: u64) -> Result<()>;
    /// Takes the blocks for a file of this size, if the disk can spare them. The size stays.
    fn reserve(&self, _size_bytes: u64) {}
    /// Renames the file within its folder. The handle stays valid.
    fn rename(&self, to: &Path) -> Result<()>;
    /// Stops the handle from reopening its path, which may soon name another file. The handle keeps
    /// the descriptor that it has. If it has none, every later call fails.
    fn detach(&self);
    /// Like [`File::detach`], but opens the file first if it can, so that readers can finish.
    fn detach_open(&self);
    /// Whether the range can probably be read without waiting for the device.
    ///
    /// The answer may be a second old, which saves a system call. Use this where a wrong answer
    /// only makes a thread wait, as when deciding whether to load a range before sending it.
    fn is_probably_cached(&self, position: u64, length: usize) -> bool {
        self.is_cached_now(position, length)
    }
    /// Whether the range is in the page cache now. This always asks the kernel.
    ///
    /// Use this to decide whether batches need their CRCs checked. There, a stale answer would let
    /// bytes from the device reach a consumer unchecked.
    fn is_cached_now(&self, position: u64, length: usize) -> bool;
    /// Appends exactly the range to `out`. Blocks unless the range is cached.
    fn copy_to(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<()>;
    /// Like [`File::copy_to`], but gathered bytes come from memory and stay unwritten. Returns how
    /// many of the first bytes came from the file.
    fn copy_with_gathered(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<usize> {
        self.copy_to(out, position, length).map(|()| length)
    }
    /// Sends as much of the range as the socket takes, and returns the number of bytes sent. Blocks
    /// unless the range is cached.
    fn send_to(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize>;
    /// Whether it is this process's own memory, so that a send must copy it.
    fn is_in_memory(&self) -> bool {
        false
    }
    /// Reads exactly the range, without blocking the thread.
    async fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>>;
    /// Brings the range into the page cache, without blocking the thread.
    async fn load(&self, position: u64, length: usize) -> Result<()> {
        self.read_at(position, length).await.map(drop)
    }
    /// Does most of the work of a sync of the range, slowly enough that other syncs need not wait.
    /// An error must be treated as that of a sync.
    async fn write_back(&self, _range: Range<u64>) -> Result<()> {
        Ok(())
    }
    /// Frees a removed file's blocks, slowly enough that syncs need not wait. It blocks, and the
    /// file cannot be read afterwards.
    fn free_blocks(&self) {}
    /// Makes the contents and the size durable.
    async fn sync(&self) -> Result<()>;
}

impl dyn Disk {
    /// [`Disk::run_blocking`] for work that has a result.
    pub async fn offload<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let (sender, receiver) = oneshot::channel();
        self.run_blocking(Box::pin(async move { drop(sender.send(work.await)) })).await;
        receiver.await.unwrap_or_else(|_| {
            Err(StorageError::io(
                "finish work on",
                Path::new("the disk"),
                io::ErrorKind::Interrupted,
            ))
        })
    }

    /// The whole file, or `None` if it does not exist.
    pub async fn read_file(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let file = self.file(path);
        let Some(size_bytes) = optional(file.size_bytes())? else { return Ok(None) };
        file.read_at(0, size_bytes as usize).await.map(Some)
    }

    /// Replaces the file's contents atomically and durably. A crash leaves either the old contents
    /// or the new.
    pub async fn replace_file(&self, path: &Path, contents: &[u8]) -> Result<()> {
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(TEMPORARY_SUFFIX);
        self.write_synced(Path::new(&temporary), contents).await?.rename(path)?;
        self.sync_folder(parent_of(path)).await
    }

    /// Creates a file and syncs its contents. Its name is durable only after the folder is synced.
    pub(crate) async fn write_synced(&self, path: &Path, contents: &[u8]) -> Result<Arc<dyn File>> {
        let file = self.create(path)?;
        file.write_at(&mut [IoSlice::new(contents)], 0)?;
        file.sync().await?;
        Ok(file)
    }
}

pub(crate) fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn detached() -> io::Error {
    io::Error::other("the file was removed or replaced meanwhile")
}

/// Sends through a buffer, for files that `sendfile` cannot serve.
#[cfg(any(feature = "fake-disk", not(target_os = "linux")))]
fn send_by_copy(
    file: &dyn File,
    socket: BorrowedFd<'_>,
    position: u64,
    length: usize,
) -> io::Result<usize> {
    let mut buffer = Vec::new();
    file.copy_to(&mut buffer, position, length.min(256 << 10))?;
    Ok(rustix::io::write(socket, &buffer)?)
}
