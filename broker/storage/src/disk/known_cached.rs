//! Remembers a range that was in memory a moment ago, so that the kernel need not be asked.

use std::ops::Range;
use std::time::{Duration, Instant};

/// How long pages that were just written or seen are trusted to stay in memory.
const TRUST_CACHE_FOR: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct KnownCached(Option<(Range<u64>, Instant)>);

impl KnownCached {
    /// Where the known bytes from `position` on end.
    pub fn reach(&self, position: u64, now: Instant) -> u64 {
        match &self.0 {
            Some((range, until)) if now < *until && range.contains(&position) => range.end,
            _ => position,
        }
    }

    /// A range that grows is trusted no longer than its oldest part.
    pub fn add(&mut self, added: Range<u64>, now: Instant) {
        match &mut self.0 {
            Some((range, until))
                if now < *until && (range.start..=range.end).contains(&added.start) =>
            {
                range.end = range.end.max(added.end)
            }
            known => *known = Some((added, now + TRUST_CACHE_FOR)),
        }
    }
}

#[test]
fn a_range_grows_until_its_trust_ends_and_never_over_a_gap() {
    let (mut known, start) = (KnownCached::default(), Instant::now());
    let later = start + TRUST_CACHE_FOR / 2;
    known.add(10..20, start);
    known.add(15..30, later);
    known.add(30..40, later);
    assert_eq!([9, 10, 39, 41].map(|position| known.reach(position, later)), [9, 40, 40, 41]);
    assert_eq!(known.reach(35, start + TRUST_CACHE_FOR), 35);
    known.add(41..50, later);
    assert_eq!([10, 40, 41].map(|position| known.reach(position, later)), [10, 40, 50]);
}
