//! A disk in memory that fails on request, for tests and simulations.

mod file;
mod tree;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use fastrand::Rng;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;

use self::file::FakeFile;
use self::tree::{Contents, Folder, Node, Tree, names_in};
use super::{Disk, Entry, File, FolderLock};
use crate::error::optional;
use crate::{Result, StorageError};

#[derive(Debug)]
struct Machine {
    tree: Tree,
    random: Rng,
    /// Counts the calls that change something.
    steps: u64,
    /// The step at which the power is cut.
    power_fails_at: Option<u64>,
    is_off: bool,
    capacity_bytes: Option<u64>,
    failing_syncs: u32,
    sync_latency: Duration,
    stalled: Option<PathBuf>,
    bytes_read: u64,
    locks: BTreeMap<PathBuf, Weak<()>>,
}

/// An in-memory disk that tracks which changes are durable. Clones share one disk. It uses no
/// threads, so it works on a runtime whose clock is paused.
#[derive(Clone)]
pub struct FakeDisk {
    machine: Arc<Mutex<Machine>>,
}

impl std::fmt::Debug for FakeDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("FakeDisk")
    }
}

impl FakeDisk {
    /// An empty disk. The seed decides what survives a power loss.
    pub fn new(seed: u64) -> Self {
        Self::holding(Tree::new(), Rng::with_seed(seed))
    }

    fn holding(tree: Tree, random: Rng) -> Self {
        let machine = Machine {
            tree,
            random,
            steps: 0,
            power_fails_at: None,
            is_off: false,
            capacity_bytes: None,
            failing_syncs: 0,
            sync_latency: Duration::ZERO,
            stalled: None,
            bytes_read: 0,
            locks: BTreeMap::new(),
        };
        Self { machine: Arc::new(Mutex::new(machine)) }
    }

    /// This disk as the trait object that the store takes.
    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// How many calls have changed or synced something.
    pub fn steps(&self) -> u64 {
        self.machine.lock().steps
    }

    pub fn bytes_read(&self) -> u64 {
        self.machine.lock().bytes_read
    }

    pub fn used_bytes(&self) -> u64 {
        self.machine.lock().tree.used_bytes()
    }

    /// Lets `steps` more steps succeed. Every call after that fails.
    pub fn cut_power_after(&self, steps: u64) {
        let mut machine = self.machine.lock();
        machine.power_fails_at = Some(machine.steps + steps);
    }

    pub fn is_off(&self) -> bool {
        self.machine.lock().is_off
    }

    /// Turns this disk off, and returns the disk as a reboot would find it. Each unsynced write is
    /// lost, torn or kept at random. Each unsynced change to a folder is lost or kept.
    pub fn after_power_loss(&self) -> Self {
        self.successor(Tree::after_power_loss)
    }

    /// Turns this disk off, and returns the disk as the next process would find it after a kill.
    /// Nothing is lost, but unsynced changes can still be lost to a later power cut.
    pub fn after_kill(&self) -> Self {
        self.successor(|tree, _| tree.clone())
    }

    fn successor(&self, survivors: impl FnOnce(&Tree, &mut Rng) -> Tree) -> Self {
        let machine = &mut *self.machine.lock();
        machine.is_off = true;
        let next =
            Self::holding(survivors(&machine.tree, &mut machine.random), machine.random.fork());
        next.set_capacity(machine.capacity_bytes);
        next.set_sync_latency(machine.sync_latency);
        next
    }

    /// Writes beyond the capacity are cut short and fail, as on a full disk.
    pub fn set_capacity(&self, capacity_bytes: Option<u64>) {
        self.machine.lock().capacity_bytes = capacity_bytes;
    }

    /// Makes the next `count` file syncs fail. The data that they should have written never becomes
    /// durable.
    pub fn fail_syncs(&self, count: u32) {
        self.machine.lock().failing_syncs = count;
    }

    /// Flips one bit of a file on the device, as a bad disk would. The page leaves the cache.
    pub fn flip_bit(&self, path: &Path, bit: u64) -> Result<()> {
        self.access("open", path, |Machine { tree, .. }| {
            let inode = tree.find(path)?;
            tree.contents(inode).map(|contents| contents.flip_bit(bit as usize))
        })
    }

    /// Returns an atomic snapshot of this disk, which keeps running.
    pub fn copy(&self) -> Self {
        let machine = &mut *self.machine.lock();
        Self::holding(machine.tree.clone(), machine.random.fork())
    }

    /// Blocks every sync under `folder`, until this is called again with `None`.
    pub fn stall(&self, folder: Option<&Path>) {
        self.machine.lock().stalled = folder.map(Path::to_owned);
    }

    /// How long a sync takes on tokio's clock.
    pub fn set_sync_latency(&self, latency: Duration) {
        self.machine.lock().sync_latency = latency;
    }

    async fn wait_for_device(&self, path: &Path) {
        while self.machine.lock().stalled.as_ref().is_some_and(|folder| path.starts_with(folder)) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        let latency = self.machine.lock().sync_latency;
        if latency.is_zero() {
            tokio::task::yield_now().await
        } else {
            tokio::time::sleep(latency).await
        }
    }

    fn access<T>(
        &self,
        action: &'static str,
        path: &Path,
        call: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        let mut machine = self.machine.lock();
        let outcome = if machine.is_off {
            Err(io::Error::other("the power is off"))
        } else {
            call(&mut machine)
        };
        outcome.map_err(|cause| StorageError::io(action, path, cause))
    }

    fn step<T>(
        &self,
        action: &'static str,
        path: &Path,
        call: impl FnOnce(&mut Machine) -> io::Result<T>,
    ) -> Result<T> {
        {
            let mut machine = self.machine.lock();
            machine.is_off |= machine.power_fails_at == Some(machine.steps);
            machine.steps += 1;
        }
        self.access(action, path, call)
    }

    fn unlink(&self, path: &Path) -> Result<()> {
        optional(self.step("remove", path, |machine| machine.tree.relink(path, None))).map(drop)
    }
}

#[async_trait]
impl Disk for FakeDisk {
    fn file(&self, path: &Path) -> Arc<dyn File> {
        Arc::new(FakeFile::new(self.clone(), path, None))
    }

    fn create(&self, path: &Path) -> Result<Arc<dyn File>> {
        let inode = self.step("create", path, |machine| {
            let inode = machine.tree.find_or_add(path, Node::File(Contents::default()))?;
            machine.tree.contents(inode)?.truncate(0);
            Ok(inode)
        })?;
        Ok(Arc::new(FakeFile::new(self.clone(), path, Some(inode))))
    }

    fn free_bytes(&self, folder: &Path) -> Result<u64> {
        self.access("measure", folder, |Machine { capacity_bytes, tree, .. }| {
            Ok(capacity_bytes.map_or(u64::MAX, |all| all.saturating_sub(tree.used_bytes())))
        })
    }

    fn create_folder(&self, path: &Path) -> Result<()> {
        self.step("create", path, |machine| {
            let mut partial = PathBuf::from("/");
            names_in(path).try_for_each(|name| {
                partial.push(name);
                let inode = machine.tree.find_or_add(&partial, Node::Folder(Folder::default()))?;
                machine.tree.folder(inode).map(drop)
            })
        })
    }

    fn list(&self, folder: &Path) -> Result<Vec<Entry>> {
        self.access("list", folder, |Machine { tree, .. }| {
            let inode = tree.find(folder)?;
            let entry = |(name, inode): (String, usize), tree: &Tree| match &tree.nodes[inode] {
                Node::File(contents) => {
                    Entry { name, is_folder: false, size_bytes: contents.cached.len() as u64 }
                }
                Node::Folder(_) => Entry { name, is_folder: true, size_bytes: 0 },
            };
            Ok(tree
                .folder(inode)?
                .names
                .clone()
                .into_iter()
                .map(|named| entry(named, tree))
                .collect())
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.step("rename", from, |machine| machine.tree.relink(from, Some(to)))
    }

    fn remove_file(&self, path: &Path) -> Result<()> {
        self.unlink(path)
    }

    fn remove_folder(&self, path: &Path) -> Result<()> {
        for entry in optional(self.list(path))?.unwrap_or_default() {
            let child = path.join(entry.name);
            if entry.is_folder { self.remove_folder(&child) } else { self.unlink(&child) }?;
        }
        self.unlink(path)
    }

    fn lock(&self, path: &Path) -> Result<Option<FolderLock>> {
        self.access("lock", path, |machine| {
            let holder = machine.locks.entry(path.to_owned()).or_default();
            Ok((holder.strong_count() == 0).then(|| {
                let lock = Arc::new(());
                *holder = Arc::downgrade(&lock);
                Box::new(lock) as FolderLock
            }))
        })
    }

    async fn sync_folder(&self, path: &Path) -> Result<()> {
        self.wait_for_device(path).await;
        self.step("sync", path, |Machine { tree, .. }| {
            let inode = tree.find(path)?;
            tree.folder(inode).map(Folder::sync)
        })
    }

    async fn run_blocking(&self, work: BoxFuture<'static, ()>) {
        work.await;
    }
}

fn end_of_file() -> io::Error {
    ErrorKind::UnexpectedEof.into()
}
