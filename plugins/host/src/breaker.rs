//! Stops calling a plugin that keeps timing out, since each such call burns its whole limit.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const TIMEOUTS_TO_OPEN: u32 = 5;
const OPEN_FOR: Duration = Duration::from_secs(5);
/// With more stuck batches than this the fault is the plugin's, and all its calls are paused.
const MAX_STUCK_BATCHES: usize = 16;
/// A stuck batch that has not timed out for this long has no reader left.
const STUCK_FOR: Duration = Duration::from_secs(60);

/// A batch that its reader asks for until it gets an answer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    pub partition: i32,
    pub offset: i64,
}

#[derive(Default)]
pub(crate) struct Breaker {
    /// Whether `timeouts` holds any. A healthy plugin's calls never lock it.
    is_troubled: AtomicBool,
    timeouts: Mutex<Timeouts>,
}

#[derive(Default)]
struct Timeouts {
    of_plugin: Option<Run>,
    /// A batch that times out again pauses only its own calls.
    of_batch: HashMap<Place, Run>,
}

/// Timeouts in a row. The count outlives a pause, so the first timeout after one starts another.
#[derive(Clone, Copy)]
struct Run {
    count: u32,
    last: Instant,
}

impl Run {
    fn after(earlier: Option<Self>, now: Instant) -> Self {
        Self { count: earlier.map_or(1, |run| run.count.saturating_add(1)), last: now }
    }

    fn pauses(&self, now: Instant) -> bool {
        self.count >= TIMEOUTS_TO_OPEN && now < self.last + OPEN_FOR
    }
}

impl Breaker {
    pub fn is_open(&self, place: Option<Place>, now: impl FnOnce() -> Instant) -> bool {
        if !self.is_troubled.load(Relaxed) {
            return false;
        }
        let (now, mut timeouts) = (now(), self.timeouts.lock());
        timeouts.of_batch.retain(|_, run| now < run.last + STUCK_FOR);
        let of_batch = place.and_then(|place| timeouts.of_batch.get(&place));
        timeouts.of_plugin.iter().chain(of_batch).any(|run| run.pauses(now))
    }

    pub fn timed_out(&self, place: Option<Place>, now: Instant) {
        let Timeouts { of_plugin, of_batch } = &mut *self.timeouts.lock();
        let earlier = place.and_then(|place| of_batch.remove(&place));
        if earlier.is_none() {
            *of_plugin = Some(Run::after(*of_plugin, now));
        }
        if let Some(place) = place.filter(|_| of_batch.len() < MAX_STUCK_BATCHES) {
            of_batch.insert(place, Run::after(earlier, now));
        }
        self.is_troubled.store(true, Relaxed);
    }

    pub fn answered(&self, place: Option<Place>) {
        if self.is_troubled.load(Relaxed) {
            let mut timeouts = self.timeouts.lock();
            timeouts.of_plugin = None;
            timeouts.of_batch.retain(|&stuck, _| Some(stuck) != place);
            self.is_troubled.store(!timeouts.of_batch.is_empty(), Relaxed);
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
    let place = |partition| Some(Place { partition, offset: 0 });
    let is_open = |partition| breaker.is_open(place(partition), || now);
    (0..TIMEOUTS_TO_OPEN).for_each(|_| breaker.timed_out(place(0), now));
    assert!(is_open(0) && !is_open(1));
    breaker.answered(place(1));
    assert!(is_open(0));

    (1..=TIMEOUTS_TO_OPEN as i32).for_each(|partition| breaker.timed_out(place(partition), now));
    assert!(is_open(99));

    assert!(!breaker.is_open(place(0), || now + STUCK_FOR));
    breaker.answered(place(99));
    assert!(!breaker.is_troubled.load(Relaxed));
}
