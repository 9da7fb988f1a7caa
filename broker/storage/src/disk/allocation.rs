//! Gives a growing file its blocks a stretch at a time. ext4 would otherwise reserve them one by one
//! and place them at each sync, which is a tenth of the cost of writing.

use std::fs;
use std::ops::Range;

/// A shorter stretch is not worth its system call.
const SHORTEST_BYTES: u64 = 256 << 10;
const LONGEST_BYTES: u64 = 4 << 20;
/// A stretch is at most this share of the file, since the last one is never used up.
const SHARE_OF_FILE: u64 = 8;

/// Call it before writing `written`. The file's size does not change, and a failure is left for
/// the write to meet.
#[inline]
pub(super) fn allocate_ahead(file: &fs::File, written: Range<u64>) {
    if let Some(range) = to_allocate(written) {
        allocate(file, range);
    }
}

/// Reaches to the end of the stretch that the write enters, if it enters one.
#[inline]
fn to_allocate(written: Range<u64>) -> Option<Range<u64>> {
    let stretch = (1 << (written.end / SHARE_OF_FILE).checked_ilog2()?).min(LONGEST_BYTES);
    let last = written.end / stretch;
    (stretch >= SHORTEST_BYTES && written.start / stretch < last)
        .then(|| written.start..(last + 1) * stretch)
}

/// Other file systems may lose by it: btrfs, for one, does not compress such blocks.
#[cfg(target_os = "linux")]
fn allocate(file: &fs::File, range: Range<u64>) {
    use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};

    const EXT4_MAGIC: FsWord = 0xEF53;
    /// A disk's last blocks are left for data.
    const LEAST_FREE_BYTES: u64 = 256 << 20;
    let Ok(system) = fstatfs(file) else { return };
    if system.f_type == EXT4_MAGIC && system.f_bavail * system.f_bsize as u64 >= LEAST_FREE_BYTES {
        let _ = fallocate(file, FallocateFlags::KEEP_SIZE, range.start, range.end - range.start);
    }
}

#[cfg(not(target_os = "linux"))]
fn allocate(_: &fs::File, _: Range<u64>) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn allocation_stays_ahead_of_a_large_file_by_a_bounded_share() {
        for write_bytes in [1000, 100_000, 1_000_000] {
            let (mut allocated, mut calls) = (0, 0);
            for start in (0..100 << 20).step_by(write_bytes) {
                let end = start + write_bytes as u64;
                if let Some(range) = to_allocate(start..end) {
                    (allocated, calls) = (range.end, calls + 1);
                }
                assert!(allocated <= end + (end / 8).min(4 << 20), "{allocated} for {end}");
                assert!(allocated >= end || end < 2 << 20, "{allocated} for {end}");
            }
            assert!(calls < 60, "{calls}");
        }
    }
}
