//! Keeps a file's inode in the kernel's memory without a descriptor.
//!
//! Linux records a failed writeback in the inode, and reports it to the next sync. It may evict the
//! inode of a closed file, and the failure with it, so that a later sync would vouch for lost pages.

use std::fs;

use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

/// The address of a one-page mapping of the file, which nothing touches.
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
