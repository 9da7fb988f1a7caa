//! A handle on a file of the fake disk.

use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use parking_lot::Mutex;

use super::tree::Inode;
use super::{FakeDisk, Machine, end_of_file};
use crate::Result;
use crate::disk::{File, detached, send_by_copy};

#[derive(Debug)]
struct Name {
    path: PathBuf,
    inode: Option<Inode>,
    detached: bool,
}

#[derive(Debug)]
pub(super) struct FakeFile {
    disk: FakeDisk,
    name: Mutex<Name>,
}

impl FakeFile {
    pub fn new(disk: FakeDisk, path: &Path, inode: Option<Inode>) -> Self {
        Self { disk, name: Mutex::new(Name { path: path.to_owned(), inode, detached: false }) }
    }

    /// Looks the path up on every use, because a real handle may reopen its path at any time.
    fn inode(&self, machine: &mut Machine) -> io::Result<Inode> {
        let mut name = self.name.lock();
        if name.detached {
            return name.inode.ok_or_else(detached);
        }
        let found = machine.tree.find(&name.path)?;
        let opened = *name.inode.get_or_insert(found);
        assert_eq!(opened, found, "{:?} was replaced under a handle", name.path);
        Ok(found)
    }
}

#[async_trait]
impl File for FakeFile {
    fn path(&self) -> PathBuf {
        self.name.lock().path.clone()
    }

    fn size_bytes(&self) -> Result<u64> {
        self.disk.access("open", &self.path(), |machine| {
            let inode = self.inode(machine)?;
            Ok(machine.tree.contents(inode)?.cached.len() as u64)
        })
    }

    fn write_at(&self, parts: &mut [IoSlice<'_>], position: u64) -> Result<()> {
        let bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        self.disk.step("write", &self.path(), |machine| {
            let free_bytes = machine
                .capacity_bytes
                .map(|capacity| capacity.saturating_sub(machine.tree.used_bytes()));
            let inode = self.inode(machine)?;
            let contents = machine.tree.contents(inode)?;
            let overwritten = contents.cached.len().saturating_sub(position as usize);
            let fitting =
                free_bytes.map_or(bytes.len(), |free| bytes.len().min(overwritten + free as usize));
            contents.write(&bytes[..fitting], position as usize);
            if fitting == bytes.len() { Ok(()) } else { Err(ErrorKind::StorageFull.into()) }
        })
    }

    fn truncate(&self, size_bytes: u64) -> Result<()> {
        self.disk.step("truncate", &self.path(), |machine| {
            let inode = self.inode(machine)?;
            machine.tree.contents(inode).map(|contents| contents.truncate(size_bytes as usize))
        })
    }

    fn rename(&self, to: &Path) -> Result<()> {
        let from = self.path();
        if from == to {
            return Ok(());
        }
        self.disk.step("rename", &from, |machine| {
            if self.name.lock().detached {
                return Err(detached());
            }
            self.inode(machine)?;
            machine.tree.relink(&from, Some(to))?;
            self.name.lock().path = to.to_owned();
            Ok(())
        })
    }

    fn detach_open(&self) {
        let _ = self.size_bytes();
        self.detach();
    }

    fn detach(&self) {
        self.name.lock().detached = true;
    }

    fn is_cached_now(&self, position: u64, length: usize) -> bool {
        let range = position as usize..position as usize + length;
        let is_cached = self.disk.access("open", &self.path(), |machine| {
            let inode = self.inode(machine)?;
            let contents = machine.tree.contents(inode)?;
            let is_evicted = contents.evicted.iter().any(|byte| range.contains(byte));
            Ok(range.end <= contents.cached.len() && !is_evicted)
        });
        is_cached.unwrap_or(false)
    }

    fn copy_to(&self, out: &mut Vec<u8>, position: u64, length: usize) -> Result<()> {
        self.disk.access("read", &self.path(), |machine| {
            let (inode, position) = (self.inode(machine)?, position as usize);
            let (contents, range) = (machine.tree.contents(inode)?, position..position + length);
            contents.evicted.retain(|byte| !range.contains(byte));
            out.extend_from_slice(contents.cached.get(range).ok_or_else(end_of_file)?);
            machine.bytes_read += length as u64;
            Ok(())
        })
    }

    fn send_to(&self, socket: BorrowedFd<'_>, position: u64, length: usize) -> io::Result<usize> {
        send_by_copy(self, socket, position, length)
    }

    async fn read_at(&self, position: u64, length: usize) -> Result<Vec<u8>> {
        let mut out = Vec::new();
        self.copy_to(&mut out, position, length).map(|()| out)
    }

    async fn sync(&self) -> Result<()> {
        let size_bytes = self.size_bytes()?;
        self.disk.wait_for_device(&self.path()).await;
        self.disk.step("sync", &self.path(), |machine| {
            let inode = self.inode(machine)?;
            let contents = machine.tree.contents(inode)?;
            if machine.failing_syncs > 0 {
                machine.failing_syncs -= 1;
                contents.fail_sync();
                return Err(io::Error::other("the device reported an error"));
            }
            contents.sync(size_bytes as usize);
            Ok(())
        })
    }
}
