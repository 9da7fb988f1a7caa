//! Holds the results of filtering ahead of a reader, until that reader fetches again.
//!
//! They are apart from the shared results, which other readers would push out in the meantime.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_protocol::Offset;
use tokio::time::Instant;

use super::shared::{Audience, Key, Shared, size_bytes_of_names};

const MAX_BYTES: usize = 16 << 20;
/// A run starts only while there is this much room, or it would be too short to matter.
const ROOM_TO_START_BYTES: usize = 2 << 20;
const MAX_RUNS: usize = 256;
/// After this long, a run that nobody has taken may give way to another.
const PATIENCE: Duration = Duration::from_secs(5);

/// The results for batches that follow each other, each with the offset that it starts from.
pub(super) type Results = VecDeque<(Offset, Shared)>;

struct Run {
    results: Results,
    size_bytes: usize,
    began_at: Instant,
}

#[derive(Default)]
struct Runs {
    by_start: HashMap<Key, Run>,
    size_bytes: usize,
}

impl Runs {
    fn has_room(&self) -> bool {
        self.size_bytes + ROOM_TO_START_BYTES <= MAX_BYTES && self.by_start.len() < MAX_RUNS
    }
}

#[derive(Default)]
pub(super) struct PreparedResults(Mutex<Runs>);

impl PreparedResults {
    /// Returns whether there is room for a run, and no other starts there.
    pub fn begin(&self, start: &Key) -> bool {
        let (runs, now) = (&mut *self.0.lock(), Instant::now());
        if !runs.has_room() {
            runs.by_start.retain(|_, run| now < run.began_at + PATIENCE);
            runs.size_bytes = runs.by_start.values().map(|run| run.size_bytes).sum();
        }
        if !runs.has_room() || runs.by_start.contains_key(start) {
            return false;
        }
        let size_bytes = size_bytes_of_names(&start.0);
        runs.size_bytes += size_bytes;
        runs.by_start
            .insert(start.clone(), Run { results: Results::new(), size_bytes, began_at: now });
        true
    }

    /// Returns whether the run may go on. It may not once it has been taken.
    pub fn push(&self, start: &Key, from: Offset, result: Shared) -> bool {
        let (runs, size_bytes) = (&mut *self.0.lock(), result.size_bytes());
        let has_room = runs.size_bytes + size_bytes <= MAX_BYTES;
        let Some(run) = runs.by_start.get_mut(start).filter(|_| has_room) else { return false };
        run.results.push_back((from, result));
        run.size_bytes += size_bytes;
        runs.size_bytes += size_bytes;
        true
    }

    pub fn has(&self, start: &Key) -> bool {
        self.0.lock().by_start.contains_key(start)
    }

    pub fn take(&self, audience: &Audience, from: Offset) -> Results {
        let runs = &mut *self.0.lock();
        let Some(run) = runs.by_start.remove(&(audience.clone(), from)) else {
            return Results::new();
        };
        runs.size_bytes -= run.size_bytes;
        run.results
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use bytes::Bytes;
    use tidegate_storage::{FileRange, MemoryFile};

    use super::super::filter::{Filtered, Kept};
    use super::*;
    use crate::plugins::Reader;

    fn start(offset: i64) -> Key {
        let reader = Reader { principal: "User:ann".into(), ..Reader::default() };
        (Audience { reader: Some(reader), ..Audience::default() }, Offset(offset))
    }

    #[test]
    fn a_result_with_a_failed_call_is_not_kept() {
        let range = FileRange { file: Arc::new(MemoryFile(Bytes::new())), position: 0, len: 0 };
        let (stored, judged) = Default::default();
        for had_failure in [false, true] {
            let filtered = Filtered { stored, judged, kept: Kept::Nothing, had_failure };
            assert_eq!(Shared::new(&range, &filtered).is_none(), had_failure);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn runs_are_bounded_and_only_an_old_one_gives_way() {
        let prepared = PreparedResults::default();
        assert!(prepared.begin(&start(0)) && !prepared.begin(&start(0)));
        let started = (1..1000).filter(|offset| prepared.begin(&start(*offset))).count();
        assert_eq!(started, MAX_RUNS - 1);
        prepared.take(&start(0).0, Offset(0));
        assert!(prepared.begin(&start(1000)) && !prepared.begin(&start(1001)));
        tokio::time::advance(PATIENCE).await;
        assert!(prepared.begin(&start(1001)));
        assert_eq!(prepared.0.lock().size_bytes, "User:ann".len());
    }
}
