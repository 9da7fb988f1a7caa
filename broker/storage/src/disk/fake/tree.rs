//! Files and folders in memory, each with what is cached and what is durable.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Component, Path};
use std::sync::Arc;

use fastrand::Rng;

pub(super) type Inode = usize;
const ROOT: Inode = 0;
/// The smallest hole that a torn write leaves. A device loses whole sectors, so it never loses only
/// the few bytes of a batch that the CRC leaves out.
const MIN_HOLE_BYTES: usize = 32;
/// A write is never torn within a file's first bytes, because they lie in one sector.
const FIRST_SECTOR_BYTES: usize = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Contents {
    /// Copied on write, because every simulated crash clones the whole disk.
    pub cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    /// Where the changes since the last sync start.
    dirty_from: Option<usize>,
    /// The positions of bytes that are not in the page cache. Reading them brings them back.
    pub evicted: Vec<usize>,
}

impl Contents {
    fn touch(&mut self, position: usize) {
        let position = position.min(self.cached.len());
        self.dirty_from = Some(self.dirty_from.map_or(position, |from| from.min(position)));
    }

    pub fn write(&mut self, bytes: &[u8], position: usize) {
        self.touch(position);
        let cached = Arc::make_mut(&mut self.cached);
        cached.resize(cached.len().max(position), 0);
        let (over, beyond) = bytes.split_at(bytes.len().min(cached.len() - position));
        cached[position..position + over.len()].copy_from_slice(over);
        cached.extend_from_slice(beyond);
    }

    pub fn truncate(&mut self, size: usize) {
        self.touch(size);
        Arc::make_mut(&mut self.cached).resize(size, 0);
    }

    /// Makes the first `size` bytes durable. What was written while the sync ran is not covered.
    pub fn sync(&mut self, size: usize) {
        let size = size.min(self.cached.len());
        if let Some(from) = self.dirty_from.filter(|&from| from <= size) {
            let durable = Arc::make_mut(&mut self.durable);
            durable.resize(from, 0);
            durable.extend_from_slice(&self.cached[from..size]);
            self.dirty_from = (size < self.cached.len()).then_some(size);
        }
    }

    /// Flips a bit on the device, and drops its page from the cache.
    pub fn flip_bit(&mut self, bit: usize) {
        for bytes in [&mut self.cached, &mut self.durable].map(Arc::make_mut) {
            bytes.get_mut(bit / 8).into_iter().for_each(|byte| *byte ^= 1 << (bit % 8));
        }
        self.evicted.push(bit / 8);
    }

    /// Linux marks pages clean when their writeback fails, so a second sync "succeeds" without them.
    pub fn fail_sync(&mut self) {
        self.dirty_from = None;
    }

    /// Keeps, drops or tears the unsynced writes. Where a write is lost, the old bytes remain.
    fn after_power_loss(&self, random: &mut Rng) -> Self {
        let mut kept = self.durable.clone();
        if let Some(from) = self.dirty_from
            && random.u8(..4) > 0
        {
            let bytes = Arc::make_mut(&mut kept);
            bytes.resize(from, 0);
            bytes.extend_from_slice(&self.cached[from..]);
            let torn_at = random.usize(from..=bytes.len());
            let torn_at = if torn_at < FIRST_SECTOR_BYTES { from } else { torn_at };
            match random.u8(..3) {
                0 => {
                    bytes.truncate(torn_at);
                    bytes.extend(self.durable.get(torn_at..).unwrap_or_default());
                }
                1 => {
                    let hole_end =
                        (random.usize(torn_at..=bytes.len()) + MIN_HOLE_BYTES).min(bytes.len());
                    (torn_at..hole_end)
                        .for_each(|at| bytes[at] = self.durable.get(at).copied().unwrap_or(0));
                }
                _ => {}
            }
        }
        Self { cached: kept.clone(), durable: kept, ..Self::default() }
    }
}

/// One atomic change to a folder.
#[derive(Clone, Debug)]
pub(super) struct NameChange {
    pub inode: Inode,
    pub from: Option<String>,
    pub to: Option<String>,
}

impl NameChange {
    fn apply(&self, names: &mut BTreeMap<String, Inode>) {
        if let Some(from) = self.from.as_ref().filter(|&from| names.get(from) == Some(&self.inode))
        {
            names.remove(from);
        }
        if let Some(to) = &self.to {
            names.retain(|_, inode| *inode != self.inode);
            names.insert(to.clone(), self.inode);
        }
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Folder {
    pub names: BTreeMap<String, Inode>,
    durable: BTreeMap<String, Inode>,
    unsynced: Vec<NameChange>,
}

impl Folder {
    pub fn change(&mut self, change: NameChange) {
        change.apply(&mut self.names);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.durable = self.names.clone();
        self.unsynced.clear();
    }

    /// Any subset of the unsynced changes survives.
    fn after_power_loss(&self, random: &mut Rng) -> Self {
        let mut names = self.durable.clone();
        self.unsynced.iter().filter(|_| random.bool()).for_each(|change| change.apply(&mut names));
        Self { durable: names.clone(), names, unsynced: Vec::new() }
    }
}

#[derive(Clone, Debug)]
pub(super) enum Node {
    File(Contents),
    Folder(Folder),
}

#[derive(Clone, Debug)]
pub(super) struct Tree {
    pub nodes: Vec<Node>,
}

pub(super) fn names_in(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|component| match component {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}

impl Tree {
    pub fn new() -> Self {
        Self { nodes: vec![Node::Folder(Folder::default())] }
    }

    pub fn folder(&mut self, inode: Inode) -> io::Result<&mut Folder> {
        match &mut self.nodes[inode] {
            Node::Folder(folder) => Ok(folder),
            Node::File(_) => Err(ErrorKind::NotADirectory.into()),
        }
    }

    pub fn contents(&mut self, inode: Inode) -> io::Result<&mut Contents> {
        match &mut self.nodes[inode] {
            Node::File(contents) => Ok(contents),
            Node::Folder(_) => Err(ErrorKind::IsADirectory.into()),
        }
    }

    pub fn find(&mut self, path: &Path) -> io::Result<Inode> {
        names_in(path).try_fold(ROOT, |parent, name| {
            self.folder(parent)?.names.get(&name).copied().ok_or(ErrorKind::NotFound.into())
        })
    }

    fn parent(&mut self, path: &Path) -> io::Result<&mut Folder> {
        let parent = self.find(path.parent().ok_or(ErrorKind::InvalidInput)?)?;
        self.folder(parent)
    }

    pub fn find_or_add(&mut self, path: &Path, node: Node) -> io::Result<Inode> {
        self.find(path).or_else(|_| {
            let inode = self.nodes.len();
            self.parent(path)?.change(NameChange { inode, from: None, to: names_in(path).last() });
            self.nodes.push(node);
            Ok(inode)
        })
    }

    /// Renames `path` within its folder, or removes it.
    pub fn relink(&mut self, path: &Path, to: Option<&Path>) -> io::Result<()> {
        if to.is_some_and(|to| to.parent() != path.parent()) {
            return Err(ErrorKind::CrossesDevices.into());
        }
        let inode = self.find(path)?;
        let (from, to) = (names_in(path).last(), to.and_then(|to| names_in(to).last()));
        self.parent(path)?.change(NameChange { inode, from, to });
        Ok(())
    }

    /// The total size of the files that have not been unlinked.
    pub fn used_bytes(&self) -> u64 {
        self.bytes_under(ROOT)
    }

    fn bytes_under(&self, inode: Inode) -> u64 {
        match &self.nodes[inode] {
            Node::File(contents) => contents.cached.len() as u64,
            Node::Folder(folder) => {
                folder.names.values().map(|&child| self.bytes_under(child)).sum()
            }
        }
    }

    pub fn after_power_loss(&self, random: &mut Rng) -> Self {
        let survivor = |node: &Node| match node {
            Node::File(contents) => Node::File(contents.after_power_loss(random)),
            Node::Folder(folder) => Node::Folder(folder.after_power_loss(random)),
        };
        Self { nodes: self.nodes.iter().map(survivor).collect() }
    }
}
