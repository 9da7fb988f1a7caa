//! Keeps a file's inode in the kernel's memory without a descriptor.
//!
//! Linux records a failed writeback in the inode, and reports it to the next sync. If the file is
//! closed, Linux may evict the inode and forget the failure. A later sync would then succeed
//! although pages were lost.

use std::fs;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The address of a one-page mapping of the file. The mapping is never accessed.
#[derive(Debug)]
pub(super) struct InodePin(usize);

#[allow(unsafe_code)]
impl InodePin {
    pub fn new(file: &fs::File) -> Option<Self> {
        // SAFETY: the kernel picks an unused address, and the page cannot be accessed.
        let address =
            unsafe { mmap(std::ptr::null_mut(), 1, ProtFlags::empty(), MapFlags::SHARED, file, 0) };
        address.ok().map(|address| Self(address as usize))
    }
}

#[allow(unsafe_code)]
impl Drop for InodePin {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `new` made, and nothing refers into it.
        let _ = unsafe { munmap(self.0 as *mut _, 1) };
    }
}
