//! Counts the memory of the batches that views have rewritten, until they are sent.
//!
//! Every other batch in a reply is a file range. So only these take memory when a client stops
//! reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

pub(super) struct ReplyMemory {
    held_bytes: Arc<AtomicUsize>,
    limit_bytes: usize,
}

impl ReplyMemory {
    pub fn new(limit_bytes: usize) -> Self {
        Self { held_bytes: Arc::default(), limit_bytes }
    }

    /// Even then a reply may take its first batch, so that stalled readers cannot starve the
    /// others.
    pub fn is_exhausted(&self) -> bool {
        self.held_bytes.load(Ordering::Relaxed) >= self.limit_bytes
    }

    /// The batch counts until the last clone of the result is dropped.
    pub fn hold(&self, batch: Bytes) -> Bytes {
        self.held_bytes.fetch_add(batch.len(), Ordering::Relaxed);
        Bytes::from_owner(Held { batch, total_bytes: self.held_bytes.clone() })
    }
}

struct Held {
    batch: Bytes,
    total_bytes: Arc<AtomicUsize>,
}

impl AsRef<[u8]> for Held {
    fn as_ref(&self) -> &[u8] {
        &self.batch
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.total_bytes.fetch_sub(self.batch.len(), Ordering::Relaxed);
    }
}

#[test]
fn a_batch_counts_until_its_last_clone_is_dropped() {
    let memory = ReplyMemory::new(100);
    let batch = memory.hold(vec![0; 100].into());
    let part = batch.slice(..1);
    drop(batch);
    assert!(memory.is_exhausted());
    drop(part);
    assert!(!memory.is_exhausted());
}
