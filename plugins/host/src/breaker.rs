//! Stops calling a plugin that keeps timing out, since each such call burns its whole limit.

use std::time::{Duration, Instant};

const TIMEOUTS_TO_OPEN: u32 = 5;
const OPEN_FOR: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Breaker {
    timeouts_in_a_row: u32,
    open_until: Option<Instant>,
}

impl Breaker {
    pub fn is_open(&self, now: impl FnOnce() -> Instant) -> bool {
        self.open_until.is_some_and(|until| now() < until)
    }

    /// The count outlives a pause, so the first timeout after one opens the breaker again.
    pub fn timed_out(&mut self, now: Instant) {
        self.timeouts_in_a_row = self.timeouts_in_a_row.saturating_add(1);
        if self.timeouts_in_a_row >= TIMEOUTS_TO_OPEN {
            self.open_until = Some(now + OPEN_FOR);
        }
    }

    pub fn answered(&mut self) {
        *self = Self::default();
    }
}

#[test]
fn opens_for_a_while_and_closes_on_an_answer() {
    let (mut breaker, start) = (Breaker::default(), Instant::now());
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
