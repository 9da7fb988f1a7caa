//! Gathers a busy log's small batches in memory, so that they reach its segment in one write.
//!
//! Only a batch whose writer waits for a sync is gathered. Whatever needs those bytes, such as that
//! sync or a read, writes them first. So nobody can tell that they were not in the page cache.

use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::{File, Result, StorageError};

/// A larger write is no cheaper for each byte.
const MAX_FILE_BYTES: usize = 128 << 10;
const MAX_BROKER_BYTES: usize = 8 << 20;
/// A new buffer has room for this many batches like its first.
const EXPECTED_BATCHES: usize = 4;
const NOTHING_GATHERED: u64 = u64::MAX;

#[derive(Debug)]
pub(super) struct GatheringFile {
    file: Arc<dyn File>,
    /// The position of the gathered bytes. It stays if they could not be written.
    gathered_from: AtomicU64,
    /// The bytes, or why they could not be written.
    gathered: Mutex<Result<Vec<u8>, String>>,
    /// The memory that all of the broker's files have taken.
    total: Arc<AtomicUsize>,
}

impl GatheringFile {
    pub fn wrap(file: Arc<dyn File>, total: &Arc<AtomicUsize>) -> Arc<dyn File> {
        Arc::new(Self {
            file,
            gathered_from: AtomicU64::new(NOTHING_GATHERED),
            gathered: Mutex::new(Ok(Vec::new())),
            total: total.clone(),
        })
    }

    /// The file, once it has every byte below `end`.
    #[inline]
    fn written_until(&self, end: u64) -> Result<&dyn File> {
        if end > self.gathered_from.load(Acquire) {
            self.write_out(&mut self.gathered.lock())?;
        }
        Ok(&*self.file)
    }

    #[inline]
    fn written(&self) -> Result<&dyn File> {
        self.written_until(u64::MAX)
    }

    /// How many of a range's first bytes are in the file.
    fn written_bytes_of(&self, position: u64, length: usize) -> usize {
        self.gathered_from.load(Acquire).saturating_sub(position).min(length as u64) as usize
    }

    /// A failure is final, as when the kernel cannot write a page. The log's sync reports it.
    fn write_out(&self, gathered: &mut Result<Vec<u8>, String>) -> Result<()> {
        if let Some(bytes) = gathered.as_mut().ok().filter(|it| !it.is_empty()).map(std::mem::take)
        {
            self.total.fetch_sub(bytes.capacity(), Relaxed);
            match self.write_at_end(&bytes, self.gathered_from.load(Relaxed)) {
                Ok(()) => self.gathered_from.store(NOTHING_GATHERED, Release),
                Err(error) => *gathered = Err(error.to_string()),
            }
        }
        let failed =
            |why: &String| StorageError::io("write", &self.path(), io::Error::other(&**why));
        gathered.as_ref().map(drop).map_err(failed)
    }

    fn write_at_end(&self, bytes: &[u8], position: u64) -> Result<()> {
        // The write would fill what is missing with zeros, which would be trusted.
        if self.file.size_bytes()? < position {
            return Err(StorageError::unusable(&self.path(), "has been shortened"));
        }
        let writing = self.file.write_at(&mut [IoSlice::new(bytes)], position);
        writing.inspect_err(|_| _ = self.file.truncate(position))
    }
}

impl Drop for GatheringFile {
    fn drop(&mut self) {
        self.total.fetch_sub(self.gathered.get_mut().as_ref().map_or(0, Vec::capacity), Relaxed);
    }
}

// A default method would silently stand in for the wrapped file's.
#[warn(clippy::missing_trait_methods)]
#[async_trait]
impl File for GatheringFile {
    fn gather(&self, parts: &[IoSlice<'_>], position: u64) -> bool {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        if length > MAX_FILE_BYTES / EXPECTED_BATCHES {
            return false;
        }
        let gathered = &mut *self.gathered.lock();
        let Ok(bytes) = gathered else { return false };
        let capacity = bytes.capacity();
        if bytes.len() + length > capacity && self.total.load(Relaxed) > MAX_BROKER_BYTES {
            // The caller's write takes the gathered bytes along, which frees their memory.
            return false;
        }
        if bytes.is_empty() {
            bytes.reserve_exact(length * EXPECTED_BATCHES);
            self.gathered_from.store(position, Release);
        }
        assert_eq!(self.gathered_from.load(Relaxed) + bytes.len() as u64, position);
        bytes.reserve(length);
        parts.iter().for_each(|part| bytes.extend_from_slice(part));
        if bytes.capacity() > capacity {
            self.total.fetch_add(bytes.capacity() - capacity, Relaxed);
        }
        if bytes.len() + length > MAX_FILE_BYTES {
            let _ = self.write_out(gathered);
        }
        true
    }

    fn write_gathered(&self) -> Result<()> {
        self.written().map(drop)
    }

    fn path(&self) -> PathBuf {
        self.file.path()
    }

    fn size_bytes(&self) -> Result<u64> {
        self.written()?.size_bytes()
    }

    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> Result<()> {
        self.written()?.write_at(parts, position)
    }

    fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.written()?.truncate(size_bytes)
    }

    fn reserve(&self, size_bytes: u64) {
        self.file.reserve(size_bytes);
    }

    fn rename(&self, to: &Path) -> Result<()> {
        self.file.rename(to)
    }

    fn detach(&self) {
        self.written().unwrap_or(&*self.file).detach();
    }

    fn detach_open(&self) {
        self.written().unwrap_or(&*self.file).detach_open();
    }

    fn is_probably_cached(&self, position: u64, length: usize) -> bool {
        let written = self.written_bytes_of(position, length);
        written == 0 || self.file.is_probably_cached(position, written)
    }

    fn is_in_memory(&self) -> bool {
        self.file.is_in_memory()
    }

    fn is_cached_now(&self, position: u64, length: usize) -> bool {
        let file = self.written_until(position + length as u64);
        file.is_ok_and(|file| file.is_cached_now(position, length))
    }

    fn copy_to(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<()> {
        self.written_until(position + length as u64)?.copy_to(out, position, length)
    }

    fn copy_with_gathered(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<usize> {
        let gathered = self.gathered.lock();
        let written = self.written_bytes_of(position, length);
        let start = position.saturating_sub(self.gathered_from.load(Relaxed)) as usize;
        let Some(rest) =
            gathered.as_ref().ok().and_then(|it| it.get(start..start + length - written))
        else {
            drop(gathered);
            return self.copy_to(out, position, length).map(|()| length);
        };
        if written > 0 {
            self.file.copy_to(out, position, written)?;
        }
        out.extend_from_slice(rest);
        Ok(written)
    }

    fn send_to(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize> {
        self.written_until(position + length as u64)?.send_to(socket, position, length)
    }

    async fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>> {
        self.written_until(position + length as u64)?.read_at(position, length).await
    }

    async fn load(&self, position: u64, length: usize) -> Result<()> {
        self.written_until(position + length as u64)?.load(position, length).await
    }

    async fn write_back(&self, range: Range<u64>) -> Result<()> {
        self.written_until(range.end)?.write_back(range).await
    }

    fn free_blocks(&self) {
        self.file.free_blocks();
    }

    async fn sync(&self) -> Result<()> {
        self.written()?.sync().await
    }
}

#[test]
fn files_that_grow_in_step_keep_to_the_brokers_limit() {
    use crate::{Disk, FakeDisk};
    let (disk, total, batch) = (FakeDisk::new(0), Arc::default(), [7; 1000]);
    let create = |number: u32| disk.create(format!("/{number}").as_ref()).unwrap();
    let files = Vec::from_iter((0..1000).map(|it| GatheringFile::wrap(create(it), &total)));
    for position in (0..20_000).step_by(batch.len()) {
        for file in &files {
            let parts = &mut [IoSlice::new(&batch)];
            if !file.gather(parts, position) {
                file.write_at(parts, position).unwrap();
            }
            assert!(total.load(Relaxed) <= MAX_BROKER_BYTES + MAX_FILE_BYTES);
        }
    }
    assert!(files.iter().all(|file| file.size_bytes().unwrap() == 20_000));
}
