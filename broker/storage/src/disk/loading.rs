//! Brings a range into the page cache without copying it, by sending it to `/dev/null`.

use std::ops::Range;
use std::os::unix::fs::FileTypeExt;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::fs::{Advice, fadvise, sendfile};
use rustix::io::retry_on_intr;

/// Below this, a read's copy costs less than the turn of a thread that sending needs.
const LEAST_BYTES: usize = 128 << 10;

/// Where loaded bytes go.
#[derive(Clone, Copy)]
pub(super) struct Sink(&'static fs::File);

impl Sink {
    /// `None` if a range of this length is better read, or if the process has no `/dev/null`.
    pub fn for_length(length: usize) -> Option<Self> {
        static NULL: LazyLock<Option<fs::File>> = LazyLock::new(|| {
            let null = fs::OpenOptions::new().write(true).open("/dev/null").ok()?;
            // In a careless chroot it is a plain file, which would keep the records.
            null.metadata().ok()?.file_type().is_char_device().then_some(null)
        });
        if length < LEAST_BYTES { None } else { NULL.as_ref().map(Self) }
    }

    /// It blocks until the device has given the whole range.
    pub fn load(self, file: &fs::File, Range { mut start, end }: Range<u64>) -> io::Result<()> {
        // Whoever reads this much will read on. The advice doubles the kernel's read-ahead, so the
        // device works on the next range while this one is sent.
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
