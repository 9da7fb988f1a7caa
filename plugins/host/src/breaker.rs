//! Stops calling a plugin that keeps timing out, since each such call burns its whole limit.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const TIMEOUTS_TO_OPEN: u32 = 5;
const OPEN_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Breaker {
    timeouts_in_a_row: AtomicU32,
    /// A healthy plugin's calls never lock this.
    last_timeout: Mutex<Option<Instant>>,
}

impl Breaker {
    pub fn is_open(&self, now: impl FnOnce() -> Instant) -> bool {
        self.timeouts_in_a_row.load(Relaxed) >= TIMEOUTS_TO_OPEN
            && self.last_timeout.lock().is_some_and(|last| now() < last + OPEN_FOR)
    }

    /// The count outlives a pause, so the first timeout after one opens the breaker again.
    pub fn timed_out(&self, now: Instant) {
        *self.last_timeout.lock() = Some(now);
        self.timeouts_in_a_row.fetch_add(1, Relaxed);
    }

    pub fn answered(&self) {
        if self.timeouts_in_a_row.load(Relaxed) > 0 {
            self.timeouts_in_a_row.store(0, Relaxed);
        }
    }
}

#[test]
fn opens_for_a_while_and_closes_on_an_answer() {
    let (breaker, start) = (Breaker::default(), Instant::now());
    for _ in 0..TIMEOUTS_TO_OPEN {
        assert!(!breaker.is_open(|| start));
        breaker.timed_out(start);
    }
    let later = start + OPEN_FOR;
    assert!(breaker.is_open(|| start) && !breaker.is_open(|| later));

    breaker.timed_out(later);
    assert!(breaker.is_open(|| later));

    breaker.answered();
    breaker.timed_out(later);
    assert!(!breaker.is_open(|| later));
}
