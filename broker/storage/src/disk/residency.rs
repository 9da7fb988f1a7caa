//! Asks the kernel whether a file's pages are in memory.

#[cfg(target_os = "linux")]
pub(super) use linux::Residency;

/// On other systems the kernel is not asked. A range counts as cached only just after it was
/// written or read.
#[cfg(not(target_os = "linux"))]
#[derive(Debug, Default)]
pub(super) struct Residency;

#[cfg(not(target_os = "linux"))]
impl Residency {
    pub fn cached_until(&self, _: &std::fs::File, range: std::ops::Range<u64>) -> u64 {
        range.start
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
mod linux {
    use std::fs;
    use std::ops::Range;
    use std::sync::OnceLock;

    use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};

    /// Enough for the largest segment. The mapping is never accessed, so it costs only address
    /// space.
    const MAPPING_BYTES: usize = 1 << 31;
    const PAGES_PER_CALL: usize = 1024;

    /// The address of a mapping that exists only to be given to `mincore`.
    #[derive(Debug, Default)]
    pub struct Residency(OnceLock<Option<usize>>);

    impl Residency {
        /// Where the cached pages at the start of `range` end.
        pub fn cached_until(&self, file: &fs::File, range: Range<u64>) -> u64 {
            let Some(address) = *self.0.get_or_init(|| map(file)) else { return range.start };
            let page_bytes = rustix::param::page_size();
            let end = range.end.min(MAPPING_BYTES as u64) as usize;
            let mut position = range.start as usize / page_bytes * page_bytes;
            let mut flags = [0u8; PAGES_PER_CALL];
            while position < end {
                let pages = (end - position).div_ceil(page_bytes).min(PAGES_PER_CALL);
                // SAFETY: the pages lie within the live mapping, and `flags` has a byte for each.
                if unsafe {
                    libc::mincore(
                        (address + position) as *mut _,
                        pages * page_bytes,
                        flags.as_mut_ptr(),
                    )
                } != 0
                {
                    break;
                }
                let cached = flags[..pages].iter().take_while(|&&flag| flag & 1 == 1).count();
                position += cached * page_bytes;
                if cached < pages {
                    break;
                }
            }
            (position as u64).max(range.start)
        }
    }

    fn map(file: &fs::File) -> Option<usize> {
        // SAFETY: the kernel picks an unused address, and the pages cannot be accessed.
        let address = unsafe {
            mmap(std::ptr::null_mut(), MAPPING_BYTES, ProtFlags::empty(), MapFlags::SHARED, file, 0)
        };
        address.ok().map(|address| address as usize)
    }

    impl Drop for Residency {
        fn drop(&mut self) {
            if let Some(&Some(address)) = self.0.get() {
                // SAFETY: this is the mapping that `map` made, and nothing refers into it.
                let _ = unsafe { munmap(address as *mut _, MAPPING_BYTES) };
            }
        }
    }
}
