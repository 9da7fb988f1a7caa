//! A [`BlockFile`] on Linux. Over blocks that were written before, a write is one request to the
//! device, and changes no metadata.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;

use super::descriptors::Descriptor;
use super::real::{Backend, SlowCall};
use super::{BlockFile, Blocks};
use crate::{Result, StorageError};

#[derive(Debug)]
pub(super) struct DirectFile {
    backend: Arc<Backend>,
    path: PathBuf,
    descriptor: Arc<Descriptor>,
}

impl DirectFile {
    pub fn open(backend: Arc<Backend>, path: &Path) -> io::Result<Self> {
        let open = |flags| fs::OpenOptions::new().write(true).custom_flags(flags).open(path);
        let file = match open(libc::O_DSYNC | libc::O_DIRECT) {
            // Some file systems have no direct I/O.
            Err(error) if error.kind() == ErrorKind::InvalidInput => open(libc::O_DSYNC),
            outcome => outcome,
        }?;
        Ok(Self { backend, path: path.to_owned(), descriptor: Descriptor::new(file) })
    }
}

#[async_trait]
impl BlockFile for DirectFile {
    async fn write(&self, blocks: Arc<Blocks>, position: u64) -> Result<()> {
        let _permit = self.backend.descriptors.take_permit().await;
        let writing =
            self.backend.call(self.descriptor.clone(), SlowCall::Write { blocks, position });
        writing.await.map(drop).map_err(|cause| StorageError::io("write", &self.path, cause))
    }
}
