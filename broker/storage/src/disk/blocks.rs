//! Writes that go around the page cache, and are durable when they return.

use std::fmt::Debug;
use std::io::IoSlice;
use std::sync::Arc;

use async_trait::async_trait;

use super::File;
use crate::Result;

/// Direct I/O needs its memory, its position and its length to be multiples of the device's block.
const BLOCK_BYTES: usize = 4096;

/// A buffer that can be written with direct I/O once it is sealed.
#[derive(Debug, Default)]
pub struct Blocks {
    bytes: Vec<u8>,
    /// The bytes before this only bring the contents to an aligned address.
    start: usize,
}

impl Blocks {
    pub(crate) fn clear(&mut self) {
        self.bytes.truncate(self.start);
    }

    /// The vector to append to. Its earlier bytes must stay as they are.
    pub(crate) fn end(&mut self) -> &mut Vec<u8> {
        &mut self.bytes
    }

    /// Pads the contents with zeros, and moves them if the vector has grown to another address.
    pub(crate) fn seal(&mut self) {
        let length = self.contents().len().next_multiple_of(BLOCK_BYTES);
        self.bytes.resize(self.start + length, 0);
        self.bytes.reserve(BLOCK_BYTES);
        let aligned = self.bytes.as_ptr().addr().wrapping_neg() % BLOCK_BYTES;
        if aligned != self.start {
            self.bytes.resize(aligned.max(self.start) + length, 0);
            self.bytes.copy_within(self.start..self.start + length, aligned);
            self.bytes.truncate(aligned + length);
            self.start = aligned;
        }
    }

    pub(crate) fn contents(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

/// A file that is written in whole blocks.
#[async_trait]
pub trait BlockFile: Debug + Send + Sync {
    /// Writes sealed blocks at a block's boundary. They are durable on return.
    async fn write(&self, blocks: Arc<Blocks>, position: u64) -> Result<()>;
}

/// A [`BlockFile`] for a disk that has no direct I/O.
#[derive(Debug)]
pub(super) struct WriteThenSync(pub Arc<dyn File>);

#[async_trait]
impl BlockFile for WriteThenSync {
    async fn write(&self, blocks: Arc<Blocks>, position: u64) -> Result<()> {
        self.0.write_at(&mut [IoSlice::new(blocks.contents())], position)?;
        self.0.sync().await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sealed_blocks_are_aligned_and_keep_their_bytes() {
        let mut blocks = Blocks::default();
        for length in [1, 4096, 70_000, 5, 3_000_000, 4097] {
            let written: Vec<_> = (0..length).map(|index| (index % 251) as u8 + 1).collect();
            blocks.clear();
            blocks.end().extend(&written);
            blocks.seal();
            let (contents, padding) = blocks.contents().split_at(length);
            assert_eq!(contents.as_ptr().addr() % BLOCK_BYTES, 0);
            assert_eq!(contents, written);
            assert_eq!(padding, vec![0; length.wrapping_neg() % BLOCK_BYTES]);
        }
    }
}
