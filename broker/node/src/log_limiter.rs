//! Limits log lines that a client can cause at will, so that a flood cannot fill the log.

use std::hash::{BuildHasher, Hash, RandomState};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const WINDOW: Duration = Duration::from_secs(10);
/// Lower than the total, so that one noisy client does not hide the others.
const MAX_LINES_PER_CLIENT: usize = 20;
const MAX_LINES: usize = 100;

/// Allows each distinct line once in 10 s, and at most 20 lines per client and 100 in all.
#[derive(Default)]
pub(crate) struct LogLimiter {
    hasher: RandomState,
    window: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    end: Option<Instant>,
    /// The hashes of each allowed line's client and cause.
    allowed: Vec<(u64, u64)>,
    suppressed: u64,
}

impl LogLimiter {
    /// Returns `None` if the line must be suppressed. Otherwise, returns how many lines were
    /// suppressed since the last one that was allowed.
    pub fn allow(&self, client: impl Hash, cause: impl Hash) -> Option<u64> {
        let line = (self.hasher.hash_one(client), self.hasher.hash_one(cause));
        self.window.lock().allow(line, Instant::now())
    }
}

impl Window {
    fn allow(&mut self, line: (u64, u64), now: Instant) -> Option<u64> {
        if self.end.is_none_or(|end| now >= end) {
            self.end = Some(now + WINDOW);
            self.allowed.clear();
        }
        let from_client = self.allowed.iter().filter(|(client, _)| *client == line.0).count();
        if self.allowed.len() == MAX_LINES
            || from_client == MAX_LINES_PER_CLIENT
            || self.allowed.contains(&line)
        {
            self.suppressed += 1;
            return None;
        }
        self.allowed.push(line);
        Some(std::mem::take(&mut self.suppressed))
    }
}

#[test]
fn repeats_and_floods_are_counted_and_do_not_hide_other_clients() {
    let (mut window, start) = (Window::default(), Instant::now());
    assert_eq!([(); 3].map(|()| window.allow((0, 0), start)), [Some(0), None, None]);
    assert_eq!(window.allow((0, 1), start), Some(2));

    let flood = (0..1000).filter_map(|cause| window.allow((1, cause), start));
    assert_eq!(flood.count(), MAX_LINES_PER_CLIENT);
    assert_eq!(window.allow((2, 0), start), Some(980));

    (3..1000).for_each(|client| _ = window.allow((client, 0), start));
    assert_eq!(window.allowed.len(), MAX_LINES);
    assert!(window.allow((0, 0), start + WINDOW).is_some());
}
