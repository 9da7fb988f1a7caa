//! The journal's files, and which of them are still needed.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

/// The files that nothing pins.
#[derive(Debug, Default)]
pub(super) struct Unpinned {
    /// To be overwritten, the last one first, so that a quiet broker keeps to few files.
    pub spare: Vec<PathBuf>,
    /// To be removed.
    pub unwanted: Vec<PathBuf>,
    /// How many other files there are.
    pub pinned_count: usize,
}

/// Keeps a file from being overwritten or removed, while it has the only durable copy of something.
pub(crate) type Pin = Arc<PinnedFile>;

#[derive(Debug)]
pub(crate) struct PinnedFile {
    pub path: PathBuf,
    /// Rises each time that the journal moves on to another file. 0 for a file of an earlier run.
    pub sequence: u64,
    unpinned: Arc<Mutex<Unpinned>>,
}

impl PinnedFile {
    pub(super) fn pin(unpinned: &Arc<Mutex<Unpinned>>, path: PathBuf, sequence: u64) -> Pin {
        unpinned.lock().pinned_count += 1;
        Arc::new(Self { path, sequence, unpinned: unpinned.clone() })
    }
}

impl Drop for PinnedFile {
    fn drop(&mut self) {
        let (path, unpinned) = (std::mem::take(&mut self.path), &mut *self.unpinned.lock());
        unpinned.pinned_count -= 1;
        // An earlier run's file may have another size.
        if self.sequence == 0 { unpinned.unwanted.push(path) } else { unpinned.spare.push(path) }
    }
}
