//! A file of the operating system, whose descriptor comes and goes.

use std::fs;
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use rustix::io::retry_on_intr;

use super::allocation::{Wish, allocate, allocate_ahead};
use super::descriptors::Descriptor;
use super::inode_pin::InodePin;
use super::known_cached::KnownCached;
use super::real::{Backend, SlowCall, may_block};
use super::{File, detached};
use crate::{Result, StorageError};

/// How far past a range the page cache is queried, so that a sequential reader needs few queries.
const LOOK_AHEAD_BYTES: u64 = 512 << 10;

#[derive(Debug)]
struct State {
    path: PathBuf,
    descriptor: Option<Arc<Descriptor>>,
    used: bool,
    detached: bool,
    /// The range that was last written. It is apart from `seen`, so that a reader of old records
    /// does not make the file forget its tail.
    written: KnownCached,
    /// The range that was last read, or that the kernel last reported as cached.
    seen: KnownCached,
    /// The number of writes so far.
    writes: u64,
    /// How many of those writes a sync has covered.
    synced_writes: u64,
    /// Set if the descriptor was closed with writes unsynced, so that a write error is not
    /// forgotten.
    pin: Option<InodePin>,
}

#[derive(Debug)]
pub(super) struct RealFile {
    backend: Arc<Backend>,
    this: Weak<Self>,
    state: Mutex<State>,
    /// Held while the file is opened, renamed or detached, so that an open never uses a stale path.
    /// It is separate from `state` so that readers do not wait for a rename.
    naming: Mutex<()>,
}

impl RealFile {
    pub fn new(backend: Arc<Backend>, path: &Path, open: Option<fs::File>) -> Arc<Self> {
        let is_open = open.is_some();
        let state = Mutex::new(State {
            path: path.to_owned(),
            descriptor: open.map(Descriptor::new),
            used: true,
            detached: false,
            written: KnownCached::default(),
            seen: KnownCached::default(),
            writes: 0,
            synced_writes: 0,
            pin: None,
        });
        let file = Arc::new_cyclic(|this| Self {
            backend,
            this: this.clone(),
            state,
            naming: Mutex::new(()),
        });
        if is_open {
            file.backend.descriptors.register(file.this.clone());
        }
        file
    }

    /// Whether the file was used since the last call.
    pub fn take_used(&self) -> bool {
        std::mem::take(&mut self.state.lock().used)
    }

    /// Takes the descriptor, for the caller to close. Calls in progress keep their own reference. A
    /// detached file keeps its descriptor, because it cannot be reopened.
    pub fn give_up_descriptor(&self) -> Option<Arc<Descriptor>> {
        let mut state = self.state.lock();
        let descriptor = if state.detached { None } else { state.descriptor.take() }?;
        if state.writes > state.synced_writes && state.pin.is_none() {
            state.pin = InodePin::new(&descriptor.file);
        }
        Some(descriptor)
    }

    fn open_descriptor(&self) -> Option<Arc<Descriptor>> {
        let mut state = self.state.lock();
        state.used = true;
        state.descriptor.clone()
    }

    fn descriptor(&self) -> io::Result<Arc<Descriptor>> {
        self.open_descriptor().map_or_else(|| self.reopen(), Ok)
    }

    #[cold]
    fn reopen(&self) -> io::Result<Arc<Descriptor>> {
        let _naming = self.naming.lock();
        if let Some(descriptor) = self.open_descriptor() {
            return Ok(descriptor);
        }
        if self.state.lock().detached {
            return Err(detached());
        }
        let descriptor =
            Descriptor::new(fs::OpenOptions::new().read(true).write(true).open(self.path())?);
        self.state.lock().descriptor = Some(descriptor.clone());
        self.backend.descriptors.register(self.this.clone());
        Ok(descriptor)
    }

    /// Asks the kernel where the cached pages at the start of `range` end.
    fn cached_until(&self, range: Range<u64>) -> u64 {
        let Ok(descriptor) = self.descriptor() else { return range.start };
        let until = descriptor.residency.cached_until(&descriptor.file, range.clone());
        self.state.lock().seen.add(range.start..until, Instant::now());
        until
    }

    fn with<T>(
        &self,
        action: &'static str,
        call: impl FnOnce(&fs::File) -> io::Result<T>,
    ) -> Result<T> {
        let outcome = self.descriptor().and_then(|descriptor| call(&descriptor.file));
        outcome.map_err(|cause| StorageError::io(action, &self.path(), cause))
    }

    async fn call(&self, action: &'static str, call: SlowCall) -> Result<Vec<u8>> {
        let _permit = self.backend.descriptors.take_permit().await;
        let outcome = async { self.backend.call(self.descriptor()?, call).await };
        outcome.await.map_err(|cause| StorageError::io(action, &self.path(), cause))
    }
}

#[async_trait]
impl File for RealFile {
    fn path(&self) -> PathBuf {
        self.state.lock().path.clone()
    }

    fn size_bytes(&self) -> Result<u64> {
        // Every append calls this, and a seek is cheaper than `stat`. Nothing else uses the file's
        // position.
        self.with("open", |file| Ok(rustix::fs::seek(file, rustix::fs::SeekFrom::End(0))?))
    }

    fn write_at(&self, mut parts: &mut [IoSlice<'_>], position: u64) -> Result<()> {
        let end = position + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        self.with("write", |file| {
            allocate_ahead(file, position..end);
            let mut next = position;
            while next < end {
                let written = retry_on_intr(|| rustix::io::pwritev(file, parts, next))?;
                if written == 0 {
                    return Err(io::ErrorKind::WriteZero.into());
                }
                IoSlice::advance_slices(&mut parts, written);
                next += written as u64;
            }
            Ok(())
        })?;
        let mut state = self.state.lock();
        state.written.add(position..end, Instant::now());
        state.writes += 1;
        Ok(())
    }

    fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.with("truncate", |file| file.set_len(size_bytes))
    }

    fn reserve(&self, size_bytes: u64) {
        if let Ok(descriptor) = self.descriptor() {
            allocate(&descriptor.file, 0..size_bytes, Wish::Asked);
        }
    }

    fn rename(&self, to: &Path) -> Result<()> {
        let _naming = self.naming.lock();
        let from = self.path();
        if from != to {
            let outcome = if self.state.lock().detached { Err(detached()) } else { Ok(()) };
            outcome
                .and_then(|()| fs::rename(&from, to))
                .map_err(|cause| StorageError::io("rename", &from, cause))?;
            self.state.lock().path = to.to_owned();
        }
        Ok(())
    }

    fn detach(&self) {
        let _naming = self.naming.lock();
        self.state.lock().detached = true;
    }

    fn detach_open(&self) {
        let opened = self.descriptor().ok();
        let _naming = self.naming.lock();
        // Opening another file may have closed this one meanwhile, so put the descriptor back.
        let mut state = self.state.lock();
        (state.descriptor, state.detached) = (opened, true);
    }

    fn is_probably_cached(&self, position: u64, length: usize) -> bool {
        let (end, now) = (position + length as u64, Instant::now());
        let known_until = {
            let state = self.state.lock();
            state.written.cached_until(position, now).max(state.seen.cached_until(position, now))
        };
        known_until >= end || self.cached_until(known_until..end + LOOK_AHEAD_BYTES) >= end
    }

    fn is_cached_now(&self, position: u64, length: usize) -> bool {
        let end = position + length as u64;
        self.cached_until(position..end) >= end
    }

    #[allow(unsafe_code)]
    fn copy_to(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<()> {
        out.reserve(length);
        self.with("read", |file| {
            let mut filled = 0;
            while filled < length {
                let spare = &mut out.spare_capacity_mut()[filled..length];
                match rustix::io::pread(file, spare, position + filled as u64) {
                    Ok(([], _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                    Ok((read, _)) => filled += read.len(),
                    Err(rustix::io::Errno::INTR) => {}
                    Err(errno) => return Err(errno.into()),
                }
            }
            // SAFETY: the loop initialised the `length` reserved bytes that follow the contents.
            unsafe { out.set_len(out.len() + length) };
            Ok(())
        })
    }

    #[cfg(target_os = "linux")]
    fn send_to(
        &self,
        socket: BorrowedFd<'_>,
        mut position: u64,
        length: usize,
    ) -> io::Result<usize> {
        match rustix::fs::sendfile(socket, &self.descriptor()?.file, Some(&mut position), length)? {
            0 if length > 0 => {
                Err(StorageError::io("send", &self.path(), io::ErrorKind::UnexpectedEof).into())
            }
            sent => Ok(sent),
        }
    }

    #[cfg(not(target_os = "linux"))]
    fn send_to(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize> {
        super::send_by_copy(self, socket, position, length)
    }

    async fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        if may_block() || self.is_probably_cached(position, length) {
            return self.copy_to(&mut out, position, length).map(|()| out);
        }
        while out.len() < length {
            let rest = SlowCall::Read {
                position: position + out.len() as u64,
                length: length - out.len(),
            };
            match self.call("read", rest).await? {
                part if part.is_empty() => {
                    return Err(StorageError::io(
                        "read",
                        &self.path(),
                        io::ErrorKind::UnexpectedEof,
                    ));
                }
                part if out.is_empty() => out = part,
                part => out.extend(part),
            }
        }
        self.state.lock().seen.add(position..position + length as u64, Instant::now());
        Ok(out)
    }

    #[cfg(target_os = "linux")]
    async fn load(&self, position: u64, length: usize) -> Result<()> {
        if let Some(sink) = super::loading::Sink::for_length(length) {
            let range = position..position + length as u64;
            let _permit = self.backend.descriptors.take_permit().await;
            let (descriptor, wanted) = (self.descriptor(), range.clone());
            if self.backend.on_thread(move || sink.load(&descriptor?.file, wanted)).await.is_ok() {
                self.state.lock().seen.add(range, Instant::now());
                return Ok(());
            }
        }
        // Fall back to a read. If the load failed because of the file, the read reports the error.
        self.read_at(position, length).await.map(drop)
    }

    #[cfg(target_os = "linux")]
    async fn write_back(&self, range: Range<u64>) -> Result<()> {
        if range.end.saturating_sub(range.start) <= super::pacing::WRITE_STEP_BYTES {
            return Ok(());
        }
        let _permit = self.backend.descriptors.take_permit().await;
        let descriptor = self.descriptor();
        let writing =
            self.backend.on_thread(move || super::pacing::write_back(&descriptor?.file, range));
        writing.await.map_err(|cause| StorageError::io("sync", &self.path(), cause))
    }

    #[cfg(target_os = "linux")]
    fn free_blocks(&self) {
        // Closing the file frees whatever is left.
        let _ = self.with("truncate", super::pacing::free_blocks);
    }

    async fn sync(&self) -> Result<()> {
        let covered = self.state.lock().writes;
        self.call("sync", SlowCall::SyncData).await?;
        let mut state = self.state.lock();
        state.synced_writes = state.synced_writes.max(covered);
        if state.writes == state.synced_writes {
            state.pin = None;
        }
        Ok(())
    }
}
