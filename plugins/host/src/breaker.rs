//! A circuit breaker. It pauses the calls to a plugin that keeps timing out, because each such call
//! uses its whole time limit.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const TIMEOUTS_TO_OPEN: u32 = 5;
const OPEN_FOR: Duration = Duration::from_secs(5);
/// The most batches whose timeouts are counted separately. Further timeouts count against the
/// plugin, and so can pause all its calls.
const MAX_STUCK_BATCHES: usize = 16;
/// A batch that has not timed out for this long is forgotten, because no reader is retrying it.
const STUCK_FOR: Duration = Duration::from_secs(60);

/// Identifies a batch that a reader retries until it gets an answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct BatchKey {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Default)]
pub(crate) struct Breaker {
    /// Whether `timeouts` has any entry. This lets the calls of a healthy plugin skip the lock.
    has_timeouts: AtomicBool,
    timeouts: Mutex<Timeouts>,
}

#[derive(Default)]
struct Timeouts {
    of_plugin: Option<Streak>,
    /// A batch that times out again pauses only its own calls.
    of_batch: HashMap<BatchKey, Streak>,
}

/// Consecutive timeouts. A pause does not reset the count, so the first timeout after a pause
/// starts another pause.
#[derive(Clone, Copy)]
struct Streak {
    count: u32,
    last: Instant,
}

impl Streak {
    fn after(earlier: Option<Self>, now: Instant) -> Self {
        Self { count: earlier.map_or(1, |streak| streak.count.saturating_add(1)), last: now }
    }

    fn pauses(&self, now: Instant) -> bool {
        self.count >= TIMEOUTS_TO_OPEN && now < self.last + OPEN_FOR
    }
}

impl Breaker {
    pub fn is_open(&self, batch_key: Option<BatchKey>, now: impl FnOnce() -> Instant) -> bool {
        if !self.has_timeouts.load(Relaxed) {
            return false;
        }
        let (now, mut timeouts) = (now(), self.timeouts.lock());
        timeouts.of_batch.retain(|_, streak| now < streak.last + STUCK_FOR);
        let of_batch = batch_key.and_then(|batch_key| timeouts.of_batch.get(&batch_key));
        timeouts.of_plugin.iter().chain(of_batch).any(|streak| streak.pauses(now))
    }

    pub fn timed_out(&self, batch_key: Option<BatchKey>, now: Instant) {
        let Timeouts { of_plugin, of_batch } = &mut *self.timeouts.lock();
        let earlier = batch_key.and_then(|batch_key| of_batch.remove(&batch_key));
        if earlier.is_none() {
            *of_plugin = Some(Streak::after(*of_plugin, now));
        }
        if let Some(batch_key) = batch_key.filter(|_| of_batch.len() < MAX_STUCK_BATCHES) {
            of_batch.insert(batch_key, Streak::after(earlier, now));
        }
        self.has_timeouts.store(true, Relaxed);
    }

    pub fn answered(&self, batch_key: Option<BatchKey>) {
        if self.has_timeouts.load(Relaxed) {
            let mut timeouts = self.timeouts.lock();
            timeouts.of_plugin = None;
            timeouts.of_batch.retain(|&stuck, _| Some(stuck) != batch_key);
            self.has_timeouts.store(!timeouts.of_batch.is_empty(), Relaxed);
        }
    }
}

#[test]
fn opens_for_a_while_and_closes_on_an_answer() {
    let (breaker, start) = (Breaker::default(), Instant::now());
    for _ in 0..TIMEOUTS_TO_OPEN {
        assert!(!breaker.is_open(None, || start));
        breaker.timed_out(None, start);
    }
    let later = start + OPEN_FOR;
    assert!(breaker.is_open(None, || start) && !breaker.is_open(None, || later));

    breaker.timed_out(None, later);
    assert!(breaker.is_open(None, || later));

    breaker.answered(None);
    breaker.timed_out(None, later);
    assert!(!breaker.is_open(None, || later));
}

#[test]
fn a_stuck_batch_pauses_only_itself_and_many_pause_the_plugin() {
    let (breaker, now) = (Breaker::default(), Instant::now());
    let batch_key = |partition| Some(BatchKey { partition, offset: 0 });
    let is_open = |partition| breaker.is_open(batch_key(partition), || now);
    (0..TIMEOUTS_TO_OPEN).for_each(|_| breaker.timed_out(batch_key(0), now));
    assert!(is_open(0) && !is_open(1));
    breaker.answered(batch_key(1));
    assert!(is_open(0));

    (1..=TIMEOUTS_TO_OPEN as i32)
        .for_each(|partition| breaker.timed_out(batch_key(partition), now));
    assert!(is_open(99));

    assert!(!breaker.is_open(batch_key(0), || now + STUCK_FOR));
    breaker.answered(batch_key(99));
    assert!(!breaker.has_timeouts.load(Relaxed));
}
