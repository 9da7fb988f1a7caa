//! Disk space set aside for the metadata, since it takes a change of metadata to free a full disk.

use std::io::{self, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_storage::{Disk, Result, StorageError};
use tokio::sync::{Mutex, Notify};
use tokio::time::sleep;

const BASE_BYTES: u64 = 4 << 20;
/// A restart of every broker writes about eight records of each partition, and its recovery point.
const BYTES_PER_PARTITION: u64 = 3 << 10;
/// Producers fill any space that a metadata write leaves over, so the reserve is freed in small steps.
const FIRST_RELEASE_BYTES: u64 = 8 << 10;
const FILL_BYTES: u64 = 256 << 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    /// Held while the file changes size, and until the space that it gave up is used.
    resizing: Mutex<()>,
    wanted_bytes: AtomicU64,
    is_short: Notify,
}

impl Reserve {
    pub(super) fn new(disk: Arc<dyn Disk>, folder: &Path) -> Arc<Self> {
        let ((resizing, is_short), wanted_bytes) = (Default::default(), BASE_BYTES.into());
        Arc::new(Self { disk, path: folder.join("reserve"), resizing, wanted_bytes, is_short })
    }

    /// Makes the reserve large enough for a cluster of this many partitions.
    pub fn cover(&self, partitions: usize) {
        let wanted =
            (BASE_BYTES + BYTES_PER_PARTITION * partitions as u64).next_multiple_of(FILL_BYTES);
        if self.wanted_bytes.fetch_max(wanted, Relaxed) < wanted {
            self.is_short.notify_one();
        }
    }

    /// Makes the reserve whole whenever there is room. The start does not wait for that.
    pub async fn keep_whole(self: Arc<Self>) {
        loop {
            sleep(RETRY_PAUSE).await;
            match self.disk.offload(self.clone().fill()).await {
                Ok(()) => self.is_short.notified().await,
                Err(error) => tracing::debug!(%error, "cannot set space aside for the metadata"),
            }
        }
    }

    async fn fill(self: Arc<Self>) -> Result<()> {
        let _resizing = self.resizing.lock().await;
        let file = self.disk.file(&self.path);
        let (file, mut size_bytes) = match file.size_bytes() {
            Ok(size_bytes) => (file, size_bytes),
            Err(_) => (self.disk.create(&self.path)?, 0),
        };
        // Random, since zeros take no space where the file system compresses.
        let mut block = vec![0; FILL_BYTES as usize];
        fastrand::fill(&mut block);
        let wanted_bytes = self.wanted_bytes.load(Relaxed);
        while size_bytes < wanted_bytes {
            let length = FILL_BYTES.min(wanted_bytes - size_bytes);
            file.write_at(&mut [IoSlice::new(&block[..length as usize])], size_bytes)?;
            size_bytes += length;
        }
        Ok(())
    }

    /// Like [`wait_for_space`], but uses up the reserve before it waits.
    pub async fn despite_full_disk<F>(&self, attempt: impl Fn() -> F) -> io::Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        wait_for_space(|| async {
            let mut outcome = attempt().await;
            if is_full(&outcome) {
                let (_resizing, mut bytes) = (self.resizing.lock().await, FIRST_RELEASE_BYTES);
                while is_full(&outcome) && self.release(bytes) {
                    outcome = attempt().await;
                    bytes *= 2;
                }
            }
            outcome
        })
        .await
    }

    /// Shrinks the reserve. Returns `false` if it was empty.
    fn release(&self, bytes: u64) -> bool {
        self.is_short.notify_one();
        let file = self.disk.file(&self.path);
        (file.size_bytes())
            .is_ok_and(|size| size > 0 && file.truncate(size.saturating_sub(bytes)).is_ok())
    }
}

/// openraft stops for good at any storage error, so a full disk is waited out instead.
pub(super) async fn wait_for_space<F>(attempt: impl Fn() -> F) -> io::Result<()>
where
    F: Future<Output = Result<()>>,
{
    loop {
        match attempt().await {
            Err(error @ StorageError::Full { .. }) => {
                tracing::error!("the metadata is waiting for space: {error}");
                sleep(RETRY_PAUSE).await;
            }
            outcome => return outcome.map_err(io::Error::other),
        }
    }
}

fn is_full(outcome: &Result<()>) -> bool {
    matches!(outcome, Err(StorageError::Full { .. }))
}
