//! Brings a range into the page cache without copying it, by sending it to `/dev/null`.

use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::fs::{Advice, fadvise, sendfile};
use rustix::io::retry_on_intr;

/// A shorter range is read normally, because copying it costs less than handing it to a thread.
const LEAST_BYTES: usize = 128 << 10;

/// An open `/dev/null`.
#[derive(Clone, Copy)]
pub(super) struct Sink(&'static fs::File);

impl Sink {
    /// `None` if a range of this length is cheaper to read, or if the process has no `/dev/null`.
    pub fn for_length(length: usize) -> Option<Self> {
        static NULL: LazyLock<Option<fs::File>> = LazyLock::new(|| {
            let null = fs::OpenOptions::new().write(true).open("/dev/null").ok()?;
            // In a badly made chroot, `/dev/null` is a plain file, which would store the records.
            null.metadata().ok()?.file_type().is_char_device().then_some(null)
        });
        if length < LEAST_BYTES { None } else { NULL.as_ref().map(Self) }
    }

    /// Blocks until the whole range is in the page cache.
    pub fn load(self, file: &fs::File, Range { mut start, end }: Range<u64>) -> io::Result<()> {
        // A reader of this much is likely to continue. The advice doubles the kernel's read-ahead,
        // so the device reads the next range while this one is sent.
        let _ = fadvise(file, 0, None, Advice::Sequential);
        while start < end {
            let rest = (end - start) as usize;
            if retry_on_intr(|| sendfile(self.0, file, Some(&mut start), rest))? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        Ok(())
    }
}
