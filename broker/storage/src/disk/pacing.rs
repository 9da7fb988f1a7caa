//! Gives the device large jobs in small steps. A sync waits for all that the device was given
//! before it, so one large job would hold up every producer.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;

/// A disk writes this much in about a millisecond.
pub(super) const WRITE_STEP_BYTES: u64 = 512 << 10;
/// A multiple of the largest unit of the page cache, so that no page which a socket still refers to
/// is partly zeroed.
const FREE_STEP_BYTES: u64 = 4 << 20;

/// Writes the range's dirty pages to the device.
#[allow(unsafe_code)]
pub(super) fn write_back(file: &fs::File, range: Range<u64>) -> io::Result<()> {
    let first = range.start - range.start % WRITE_STEP_BYTES;
    for position in (first..range.end).step_by(WRITE_STEP_BYTES as usize) {
        let flags = libc::SYNC_FILE_RANGE_WRITE | libc::SYNC_FILE_RANGE_WAIT_AFTER;
        // SAFETY: the descriptor is open, and the call touches no memory of this process.
        let status = unsafe {
            libc::sync_file_range(file.as_raw_fd(), position as i64, WRITE_STEP_BYTES as i64, flags)
        };
        if status != 0 {
            let error = io::Error::last_os_error();
            // A sandbox may lack the call. The sync that follows then does all the work.
            let is_missing = matches!(error.raw_os_error(), Some(libc::ENOSYS | libc::EPERM));
            return if is_missing { Ok(()) } else { Err(error) };
        }
    }
    Ok(())
}

/// Frees the blocks of a file that has no name left. Closing it would free them all at once.
pub(super) fn free_blocks(file: &fs::File) -> io::Result<()> {
    let metadata = file.metadata()?;
    let steps = if metadata.nlink() == 0 { metadata.len() / FREE_STEP_BYTES } else { 0 };
    (1..steps).rev().try_for_each(|step| file.set_len(step * FREE_STEP_BYTES))
}
