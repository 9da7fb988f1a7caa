//! Remembers a range that was in the page cache a moment ago, which saves asking the kernel again.

use std::ops::Range;
use std::time::{Duration, Instant};

/// How long pages that were just written or seen are assumed to stay in the page cache.
const TRUST_CACHE_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct KnownCached {
    range: Range<u64>,
    expires: Option<Instant>,
}

impl KnownCached {
    /// The end of the known cached bytes that start at `position`, or `position` if there are none.
    pub fn cached_until(&self, position: u64, now: Instant) -> u64 {
        if self.is_fresh(now) && self.range.contains(&position) { self.range.end } else { position }
    }

    /// Extends the known range if `added` continues it, and otherwise replaces it. Extending a
    /// range does not delay its expiry.
    pub fn add(&mut self, added: Range<u64>, now: Instant) {
        if self.is_fresh(now) && (self.range.start..=self.range.end).contains(&added.start) {
            self.range.end = self.range.end.max(added.end);
        } else {
            *self = Self { range: added, expires: Some(now + TRUST_CACHE_FOR) };
        }
    }

    fn is_fresh(&self, now: Instant) -> bool {
        self.expires.is_some_and(|expires| now < expires)
    }
}

#[test]
fn a_range_grows_until_its_trust_ends_and_never_over_a_gap() {
    let (mut known, start) = (KnownCached::default(), Instant::now());
    let later = start + TRUST_CACHE_FOR / 2;
    known.add(10..20, start);
    known.add(15..30, later);
    known.add(30..40, later);
    assert_eq!(
        [9, 10, 39, 41].map(|position| known.cached_until(position, later)),
        [9, 40, 40, 41]
    );
    assert_eq!(known.cached_until(35, start + TRUST_CACHE_FOR), 35);
    known.add(41..50, later);
    assert_eq!([10, 40, 41].map(|position| known.cached_until(position, later)), [10, 40, 50]);
}
