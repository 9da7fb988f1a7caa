//! Keeps the number of open files within the process's limit, and closes idle ones.

use std::collections::VecDeque;
use std::fs;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tidegate_budget::{Budget, Share};

use super::real::may_block;
use super::real_file::RealFile;
use super::residency::Residency;

/// A file is closed after it has been idle for one to two of these intervals.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);
/// Each open file may also have a mapping, and Linux allows 65,530 of those by default.
const MAX_OPEN_FILES: u64 = 16_384;
const MIN_OPEN_FILES: u64 = 16;
/// The most slow calls that run at once. The io_uring queues have this size, so they cannot
/// overflow.
pub(super) const MAX_IN_FLIGHT: usize = 256;

/// An open file.
#[derive(Debug)]
pub(super) struct Descriptor {
    pub file: fs::File,
    pub residency: Residency,
}

impl Descriptor {
    pub fn new(file: fs::File) -> Arc<Self> {
        Arc::new(Self { file, residency: Residency::default() })
    }
}

/// Tracks the files that hold a descriptor, oldest first.
///
/// Only the opening of a file and the periodic sweep lock the list. Both close files after
/// releasing the lock.
#[derive(Debug)]
pub(super) struct Descriptors {
    open: Mutex<VecDeque<Weak<RealFile>>>,
    limit: usize,
    /// Limits the slow calls. Each keeps its descriptor open, even if its file has given it up.
    in_flight: Budget,
}

impl Descriptors {
    /// Takes up to half of the process's descriptors, and leaves the rest to connections.
    pub fn start() -> Arc<Self> {
        let (limit, in_flight) =
            descriptor_limits(getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX));
        let descriptors =
            Arc::new(Self { open: Mutex::default(), limit, in_flight: Budget::new(in_flight) });
        let weak = Arc::downgrade(&descriptors);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(SWEEP_INTERVAL).await;
                let Some(descriptors) = weak.upgrade() else { return };
                let mut closing = Vec::new();
                descriptors.open.lock().retain(|file| stays_open(file, &mut closing));
            }
        });
        descriptors
    }

    /// Waits for a permit to hold a descriptor during a slow call. Blocking jobs need no permit,
    /// because there are few of them.
    pub async fn take_permit(&self) -> Option<Share> {
        if may_block() { None } else { Some(self.in_flight.take(1).await) }
    }

    /// Adds a newly opened file to the list. If the list is full, this closes the oldest file if
    /// that file is idle, and otherwise the newest.
    ///
    /// Closing the least recently used file would be worse. Producers visit partitions in rotation,
    /// so each busy file would be closed just before its next write.
    pub fn register(&self, file: Weak<RealFile>) {
        let mut closing = Vec::new();
        let mut open = self.open.lock();
        if open.len() >= self.limit
            && let Some(busy) = open.pop_front().filter(|oldest| stays_open(oldest, &mut closing))
        {
            closing
                .extend(open.pop_back().and_then(|newest| newest.upgrade()?.give_up_descriptor()));
            open.push_back(busy);
        }
        open.push_back(file);
    }
}

/// How many files may be open, and how many more descriptors slow calls may hold.
fn descriptor_limits(process_limit: u64) -> (usize, usize) {
    let in_flight = (process_limit / 10).clamp(MIN_OPEN_FILES / 4, MAX_IN_FLIGHT as u64);
    let open = (process_limit / 2).saturating_sub(in_flight).clamp(MIN_OPEN_FILES, MAX_OPEN_FILES);
    (open as usize, in_flight as usize)
}

/// Whether the file was used since the last check. An idle file's descriptor is moved to `closing`.
fn stays_open(file: &Weak<RealFile>, closing: &mut Vec<Arc<Descriptor>>) -> bool {
    let Some(file) = file.upgrade() else { return false };
    let was_used = file.take_used();
    if !was_used {
        closing.extend(file.give_up_descriptor());
    }
    was_used
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_take_half_of_the_limit_within_fixed_bounds() {
        let shares = [8, 1024, 20_000, u64::MAX].map(descriptor_limits);
        assert_eq!(shares, [(16, 4), (410, 102), (9744, 256), (16_384, 256)]);
    }
}
