//! Cuts the bytes of one download into blocks, checks each, and hands it to its readers.

use std::collections::VecDeque;

use bytes::Bytes;
use crc_fast::{CrcAlgorithm, Digest};
use tidegate_budget::Share;
use tidegate_storage::MemoryFile;
use tokio::sync::oneshot;

use crate::format::Block;
use crate::objects::{RemoteError, Result};

/// The thread offers its core after this much. A lower priority is not enough, because Linux lets a
/// thread that is running go on until the next tick, which may be 4 ms away.
const STEP_BYTES: usize = 64 << 10;

/// A block that is not cached, and where its readers wait.
pub(crate) type Wanted = (Block, oneshot::Sender<Result<MemoryFile>>);

pub(crate) struct Download<F> {
    waiting: VecDeque<Wanted>,
    /// What has come of the first of them.
    filled: Vec<u8>,
    digest: Digest,
    memory: Share,
    damaged: F,
}

struct Held(Vec<u8>, #[expect(dead_code)] Share);

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl<F: Fn() -> RemoteError> Download<F> {
    /// The blocks must be neighbours, and `memory` must cover them.
    pub fn new(blocks: Vec<Wanted>, memory: Share, damaged: F) -> Self {
        let digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        Self { waiting: blocks.into(), filled: Vec::new(), digest, memory, damaged }
    }

    pub fn add(&mut self, mut part: &[u8]) {
        while let Some((block, _)) = self.waiting.front().filter(|_| !part.is_empty()) {
            std::thread::yield_now();
            let lacking = block.size_bytes as usize - self.filled.len();
            let step;
            (step, part) = part.split_at(lacking.min(part.len()).min(STEP_BYTES));
            self.digest.update(step);
            self.filled.reserve_exact(lacking);
            self.filled.extend_from_slice(step);
            if let Some(whole) = self.waiting.pop_front_if(|_| step.len() == lacking) {
                self.hand_over(whole);
            }
        }
    }

    fn hand_over(&mut self, (block, readers): Wanted) {
        let memory = self.memory.split_off(block.size_bytes as usize);
        let held = Held(std::mem::take(&mut self.filled), memory);
        let _ = readers.send(match self.digest.finalize_reset() == u64::from(block.crc) {
            true => Ok(MemoryFile(Bytes::from_owner(held))),
            false => Err((self.damaged)()),
        });
    }

    /// Fails the blocks that have not come whole.
    pub fn end(self, failure: Option<RemoteError>) {
        for (_, readers) in self.waiting {
            let _ = readers.send(Err(failure.clone().unwrap_or_else(&self.damaged)));
        }
    }
}
