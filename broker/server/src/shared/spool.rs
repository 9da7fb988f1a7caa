//! Files for the large requests that arrive while there is no memory for them.

use std::fs::{self, OpenOptions};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use tidegate_budget::{Budget, Share};
use tokio::task::spawn_blocking;

use crate::error::protocol_error;

const MAX_BYTES: u64 = 4 << 30;

pub(crate) struct Spool {
    folder: PathBuf,
    space: Budget,
    files_made: AtomicU64,
}

/// The part of one request that has arrived. Its file is open only during a read or a write, so
/// that stalled senders hold no descriptors.
pub(crate) struct SpooledRequest {
    file: Arc<RemovedOnDrop>,
    space: Vec<Share>,
    pub size_bytes: usize,
    pub missing_bytes: usize,
}

struct RemovedOnDrop(PathBuf);

impl Spool {
    /// Removes the files of an earlier run. The spool may use a quarter of `free_bytes`, up to 4
    /// GiB.
    pub fn new(data_folder: &Path, free_bytes: Option<u64>) -> Self {
        let folder = data_folder.join("spool");
        let _ = fs::remove_dir_all(&folder);
        let limit = free_bytes.map_or(MAX_BYTES, |free| MAX_BYTES.min(free / 4));
        let space = Budget::new(limit.try_into().unwrap_or(usize::MAX));
        Self { folder, space, files_made: AtomicU64::new(0) }
    }

    pub fn begin(&self, size_bytes: usize) -> SpooledRequest {
        let number = self.files_made.fetch_add(1, Ordering::Relaxed);
        let file = Arc::new(RemovedOnDrop(self.folder.join(number.to_string())));
        SpooledRequest { file, space: Vec::new(), size_bytes, missing_bytes: size_bytes }
    }

    pub async fn append(&self, request: &mut SpooledRequest, bytes: Bytes) -> io::Result<()> {
        let is_first = request.space.is_empty();
        request.space.push(self.space.try_take(bytes.len()).ok_or_else(|| {
            protocol_error("unfinished large requests fill both the memory and the spool".into())
        })?);
        request.missing_bytes -= bytes.len();
        let folder = is_first.then(|| self.folder.clone());
        let appending = request.with_file(move |path| {
            folder.map(fs::create_dir_all).transpose()?;
            OpenOptions::new().create(is_first).append(true).open(path)?.write_all(&bytes)
        });
        appending.await
    }
}

impl SpooledRequest {
    pub async fn read(self) -> io::Result<Bytes> {
        self.with_file(|path| fs::read(path)).await.map(Bytes::from)
    }

    async fn with_file<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let file = self.file.clone();
        spawn_blocking(move || work(&file.0)).await?.map_err(|cause| {
            protocol_error(format!("cannot spool a request in {}: {cause}", self.file.0.display()))
        })
    }
}

impl Drop for RemovedOnDrop {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
