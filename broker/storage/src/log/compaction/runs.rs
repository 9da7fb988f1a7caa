//! Key maps that did not fit in memory together, sorted and written to a file.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, IoSlice};
use std::sync::Arc;

use tidegate_protocol::Offset;
use tidegate_protocol::records::crc32c;

use super::key_map::{Entry, KeyMap};
use crate::log::{LogContext, names};
use crate::{File, Result, StorageError};

const ENTRY_BYTES: usize = size_of::<u128>();
/// A merge holds one block of each run.
const BLOCK_BYTES: usize = 64 << 10;

pub(super) struct Runs {
    context: Arc<LogContext>,
    file: Arc<dyn File>,
    size_bytes: u64,
    runs: Vec<Vec<Block>>,
}

struct Block {
    position: u64,
    size_bytes: usize,
    /// A changed entry would make compaction drop a key's newest record.
    crc: u32,
}

impl Runs {
    /// The file is named like an unfinished copy, so recovery removes it after a crash.
    pub fn create(context: &Arc<LogContext>, base: Offset) -> Result<Self> {
        let path = names::tagged_path(&context.folder, base, fastrand::u64(..), names::CLEANED);
        let file = context.disk.create(&path)?;
        Ok(Self { context: context.clone(), file, size_bytes: 0, runs: Vec::new() })
    }

    /// Moves the map's entries to a new run, and adds `shift` to their places.
    pub fn add(&mut self, keys: &mut KeyMap, shift: u32) -> Result<()> {
        let (mut entries, mut run, mut bytes) = (keys.drain_sorted(), Vec::new(), Vec::new());
        loop {
            for entry in entries.by_ref().take(BLOCK_BYTES / ENTRY_BYTES) {
                bytes.extend_from_slice(&(entry.0 + u128::from(shift)).to_le_bytes());
            }
            if bytes.is_empty() {
                self.runs.push(run);
                return Ok(());
            }
            let (position, size_bytes) = (self.size_bytes, bytes.len());
            self.file.write_at(&mut [IoSlice::new(&bytes)], position)?;
            run.push(Block { position, size_bytes, crc: crc32c(&bytes) });
            self.size_bytes += size_bytes as u64;
            bytes.clear();
        }
    }

    /// Calls `visit` with the highest place of each key.
    pub async fn merge(self, mut visit: impl FnMut(u32)) -> Result<()> {
        let (mut cursors, mut heads) = (Vec::new(), BinaryHeap::new());
        for run in &self.runs {
            let mut cursor = Cursor { blocks: run.iter(), bytes: Vec::new(), position: 0 };
            if let Some(first) = cursor.first_of_next_block(&*self.file).await? {
                heads.push(Reverse((first, cursors.len())));
                cursors.push(cursor);
            }
        }
        let mut last: Option<Entry> = None;
        while let Some(mut head) = heads.peek_mut() {
            let Reverse((entry, run)) = *head;
            if let Some(newest) = last.replace(entry).filter(|last| last.key() != entry.key()) {
                visit(newest.place());
            }
            let next = match cursors[run].next_in_block() {
                None => cursors[run].first_of_next_block(&*self.file).await?,
                next => next,
            };
            match next {
                Some(next) => *head = Reverse((next, run)),
                None => _ = PeekMut::pop(head),
            }
        }
        last.into_iter().for_each(|newest| visit(newest.place()));
        Ok(())
    }
}

impl Drop for Runs {
    fn drop(&mut self) {
        let _ = self.context.disk.remove_file(&self.file.path());
    }
}

struct Cursor<'a> {
    blocks: std::slice::Iter<'a, Block>,
    bytes: Vec<u8>,
    position: usize,
}

impl Cursor<'_> {
    fn next_in_block(&mut self) -> Option<Entry> {
        let entry = u128::from_le_bytes(*self.bytes[self.position..].first_chunk()?);
        self.position += ENTRY_BYTES;
        Some(Entry(entry))
    }

    async fn first_of_next_block(&mut self, file: &dyn File) -> Result<Option<Entry>> {
        let Some(block) = self.blocks.next() else { return Ok(None) };
        (self.bytes, self.position) = (file.read_at(block.position, block.size_bytes).await?, 0);
        if crc32c(&self.bytes) != block.crc {
            let cause = io::Error::other("compaction's keys differ from those that were written");
            return Err(StorageError::io("read", &file.path(), cause));
        }
        Ok(self.next_in_block())
    }
}
