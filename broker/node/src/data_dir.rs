//! The place and the size of the data folder.

use std::path::Path;
use std::sync::Arc;

use tidegate_storage::DataFolder;

/// Facts about this machine, for the process itself and its operator. It checks no ACL.
pub struct DataDir {
    folder: Arc<DataFolder>,
}

impl DataDir {
    pub(crate) fn new(folder: &Arc<DataFolder>) -> Arc<Self> {
        Arc::new(Self { folder: folder.clone() })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    /// Returns the size of the folder's file system, and the bytes that are free on it.
    pub fn space(&self) -> Option<(u64, u64)> {
        let stats = rustix::fs::statvfs(self.path()).ok()?;
        Some((stats.f_blocks * stats.f_frsize, stats.f_bavail * stats.f_frsize))
    }
}
