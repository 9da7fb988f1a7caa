//! Preallocates a growing file's blocks, one extent at a time. Otherwise ext4 reserves blocks one
//! by one and places them at each sync, which is a tenth of the cost of writing.

use std::fs;
use std::ops::Range;

/// A shorter extent is not worth its system call.
const SHORTEST_BYTES: u64 = 256 << 10;
const LONGEST_BYTES: u64 = 4 << 20;
/// An extent is at most the file's size divided by this, because part of the last one is wasted.
const SHARE_OF_FILE: u64 = 8;

/// Call this before writing the range `written`. The file's size does not change. Errors are
/// ignored, because the write will report them.
#[inline]
pub(super) fn allocate_ahead(file: &fs::File, written: Range<u64>) {
    if let Some(range) = to_allocate(written) {
        allocate(file, range, Wish::ForSpeed);
    }
}

/// If the write crosses into a new extent, returns the range from the write to that extent's end.
#[inline]
fn to_allocate(written: Range<u64>) -> Option<Range<u64>> {
    let extent = (1 << (written.end / SHARE_OF_FILE).checked_ilog2()?).min(LONGEST_BYTES);
    let last = written.end / extent;
    (extent >= SHORTEST_BYTES && written.start / extent < last)
        .then(|| written.start..(last + 1) * extent)
}

/// Why blocks are allocated early.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wish {
    /// It applies only to ext4, because other file systems may suffer from it. For example, btrfs
    /// does not compress preallocated blocks.
    ForSpeed,
    Asked,
}

#[cfg(target_os = "linux")]
pub(super) fn allocate(file: &fs::File, range: Range<u64>, wish: Wish) {
    use rustix::fs::{FallocateFlags, FsWord, fallocate, fstatfs};

    const EXT4_MAGIC: FsWord = 0xEF53;
    /// Below this much free space nothing is preallocated, so that the last blocks go to real data.
    const LEAST_FREE_BYTES: u64 = 256 << 20;
    let Ok(system) = fstatfs(file) else { return };
    let (free_bytes, size_bytes) =
        (system.f_bavail * system.f_bsize as u64, range.end - range.start);
    if (wish == Wish::Asked || system.f_type == EXT4_MAGIC)
        && free_bytes >= LEAST_FREE_BYTES + size_bytes
    {
        let _ = fallocate(file, FallocateFlags::KEEP_SIZE, range.start, size_bytes);
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn allocate(_: &fs::File, _: Range<u64>, _: Wish) {}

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
