//! The one interface through which the store reaches files.

mod allocation;
mod descriptors;
#[cfg(feature = "fake-disk")]
mod fake;
mod inode_pin;
mod known_cached;
#[cfg(target_os = "linux")]
mod loading;
mod real;
mod real_file;
mod residency;
#[cfg(target_os = "linux")]
mod ring;

use std::any::Any;
use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;

#[cfg(feature = "fake-disk")]
pub use self::fake::FakeDisk;
pub use self::real::{IoBackend, SelectedDisk, open_disk};
use crate::error::optional;
use crate::{Result, StorageError};

/// What [`Disk::replace_file`](trait.Disk.html) adds to a name while it writes.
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

/// A file system. The plain methods change names and may block briefly; none of those changes is
/// durable before [`Disk::sync_folder`].
#[async_trait]
pub trait Disk: Debug + Send + Sync + 'static {
    /// A handle on an existing file. It opens the file when it is first used.
    fn file(&self, path: &Path) -> Arc<dyn File>;
    /// Creates the file, or empties it.
    fn create(&self, path: &Path) -> Result<Arc<dyn File>>;
    /// Creates the folder and its missing parents.
    fn create_folder(&self, path: &Path) -> Result<()>;
    /// The folder's entries, sorted by name.
    fn list(&self, folder: &Path) -> Result<Vec<Entry>>;
    /// Renames a file or folder within its parent. A file that has a handle uses [`File::rename`].
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;
    /// Removes the file, if it exists.
    fn remove_file(&self, path: &Path) -> Result<()>;
    /// Removes the folder with all that is in it, if it exists.
    fn remove_folder(&self, path: &Path) -> Result<()>;
    /// Locks the file, which is created if need be. It is `None` if someone else has the lock.
    fn lock(&self, path: &Path) -> Result<Option<FolderLock>>;
    async fn sync_folder(&self, path: &Path) -> Result<()>;
    /// Runs `work` where it may block or compute for long. It goes on if the caller is dropped.
    async fn run_blocking(&self, work: BoxFuture<'static, ()>);
}

/// A file. Its descriptor may be closed while it is idle, and opened again by path.
#[async_trait]
pub trait File: Debug + Send + Sync + 'static {
    fn path(&self) -> PathBuf;
    fn size_bytes(&self) -> Result<u64>;
    /// Writes all of `parts` to the page cache.
    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> Result<()>;
    fn truncate(&self, size_bytes: u64) -> Result<()>;
    /// Renames the file within its folder; the handle follows.
    fn rename(&self, to: &Path) -> Result<()>;
    /// Says that the path may soon name another file. The handle then keeps the descriptor that it
    /// has, and fails if it has none.
    fn detach(&self);
    /// Like [`File::detach`], but opens the file first if it can, so that readers can finish.
    fn detach_open(&self);
    /// Whether the range can be read without waiting for the device.
    /// The answer may be a second old.
    fn is_cached(&self, position: u64, length: usize) -> bool;
    /// Like [`File::is_cached`], for a caller that must not take the device's bytes for cached ones.
    fn is_cached_now(&self, position: u64, length: usize) -> bool {
        self.is_cached(position, length)
    }
    /// Appends exactly the range to `out`. It blocks unless the range is cached.
    fn copy_to(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<()>;
    /// Sends the start of the range and returns how much that was. It blocks unless the range is cached.
    fn send_to(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize>;
    /// Reads exactly the range, without blocking the thread.
    async fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>>;
    /// Brings the range into the page cache, without blocking the thread.
    async fn load(&self, position: u64, length: usize) -> Result<()> {
        self.read_at(position, length).await.map(drop)
    }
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

    /// Gives the file these contents, durably. A crash leaves the old ones or the new.
    pub async fn replace_file(&self, path: &Path, contents: &[u8]) -> Result<()> {
        let mut temporary = path.as_os_str().to_owned();
        temporary.push(TEMPORARY_SUFFIX);
        self.write_synced(Path::new(&temporary), contents).await?.rename(path)?;
        self.sync_folder(parent_of(path)).await
    }

    /// Creates a file whose contents are durable. Its name is not yet.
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
