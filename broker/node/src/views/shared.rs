//! Lets readers that follow one view use each other's results, so that a batch is filtered once.
//!
//! A result is found only through the file range that a reader has just located. So a batch that
//! compaction, retention or a truncation has removed is never served from here.

use std::collections::{HashMap, VecDeque, hash_map};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use tidegate_metadata::Revision;
use tidegate_protocol::{LeaderEpoch, Offset, TopicId};
use tidegate_storage::{File, FileRange};
use tokio::time::timeout;

use super::filter::{Filtered, Kept};
use crate::plugins::Reader;

/// The shards hold about 16 MiB in all. Each forgets its oldest results first.
const SHARDS: usize = 8;
const SHARD_BYTES: usize = 3 << 19;
const SHARD_RESULTS: usize = 2048;
/// The batches in this much of a file go to one shard, whose memory is then written in order.
const STRIPE_BYTES: u64 = 256 << 10;
const TURNS: usize = 1024;
/// After this long, a reader filters a batch itself.
const TURN_WAIT: Duration = Duration::from_millis(100);

/// Everything but the batch that a result depends on. Only readers with equal audiences share.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub(super) struct Audience {
    /// It stands for the view's filters, and for the schemas and secrets that they look up.
    pub revision: Revision,
    pub view: TopicId,
    pub partition: i32,
    /// In another epoch, the same place in a file may hold another batch.
    pub leader_epoch: Option<LeaderEpoch>,
    /// `None` only if no filter can look at the reader.
    pub reader: Option<Reader>,
}

/// An audience, and the offset from which a batch was filtered.
pub(super) type Key = (Audience, Offset);

/// A result, and the place of the batch that it is for.
pub(super) struct Shared {
    file: Weak<dyn File>,
    position: u64,
    filtered: Filtered,
}

impl Shared {
    /// For the first batch of `range`. `None` if a call failed, since another try might keep more.
    pub fn new(range: &FileRange, filtered: &Filtered) -> Option<Self> {
        let (file, position) = (Arc::downgrade(&range.file), range.position);
        (!filtered.had_failure).then(|| Self { file, position, filtered: filtered.clone() })
    }

    /// The result, if it is for the first batch of `range`.
    pub fn for_range(&self, range: &FileRange) -> Option<Filtered> {
        let is_same_batch = std::ptr::addr_eq(self.file.as_ptr(), Arc::as_ptr(&range.file))
            && self.position == range.position
            && self.filtered.stored.size_bytes <= range.len;
        is_same_batch.then(|| self.filtered.clone())
    }

    /// It counts twice, because the collection that holds it may be half empty.
    pub fn size_bytes(&self) -> usize {
        match &self.filtered.kept {
            Kept::Rewritten(batch) => 2 * size_of::<Self>() + batch.len(),
            Kept::Whole | Kept::Nothing => 2 * size_of::<Self>(),
        }
    }
}

/// Nothing in it has an allocation of its own. A backlog pushes out a result for each that it adds,
/// and to free memory that has left the CPU's cache would cost it a tenth of its time.
#[derive(Default)]
struct Shard {
    /// The oldest is first.
    entries: VecDeque<Entry>,
    /// The rewritten batches of the entries, one after the other.
    batches: VecDeque<u8>,
    /// The number of the latest entry for each hash of a key, counted from the first ever.
    numbers: HashMap<u64, u64>,
    forgotten_entries: u64,
    forgotten_bytes: u64,
    /// Those of the batches, and of the readers' names.
    size_bytes: usize,
}

struct Entry {
    hash: u64,
    key: Key,
    /// A rewritten batch is empty here.
    shared: Shared,
    /// Where that batch is, counted from the first byte ever, and its size.
    batch: (u64, usize),
}

impl Entry {
    fn size_bytes(&self) -> usize {
        self.batch.1 + size_bytes_of_names(&self.key.0)
    }
}

impl Shard {
    fn get(&self, hash: u64, key: (&Audience, Offset), range: &FileRange) -> Option<Filtered> {
        let entry = &self.entries[(self.numbers.get(&hash)? - self.forgotten_entries) as usize];
        let mut filtered =
            entry.shared.for_range(range).filter(|_| (&entry.key.0, entry.key.1) == key)?;
        if let Kept::Rewritten(batch) = &mut filtered.kept {
            let start = (entry.batch.0 - self.forgotten_bytes) as usize;
            let (end, (front, back)) = (start + entry.batch.1, self.batches.as_slices());
            let in_front = &front[start.min(front.len())..end.min(front.len())];
            let in_back = &back[start.saturating_sub(front.len())..end.saturating_sub(front.len())];
            *batch = [in_front, in_back].concat().into();
        }
        Some(filtered)
    }

    fn put(&mut self, hash: u64, key: Key, shared: Shared, batch: &[u8]) {
        let start = self.forgotten_bytes + self.batches.len() as u64;
        let entry = Entry { hash, key, shared, batch: (start, batch.len()) };
        if entry.size_bytes() > SHARD_BYTES {
            return;
        }
        self.size_bytes += entry.size_bytes();
        while self.size_bytes > SHARD_BYTES || self.entries.len() == SHARD_RESULTS {
            self.forget_oldest();
        }
        // To grow by doubling would pass the limit.
        if !batch.is_empty() {
            self.batches.reserve_exact(SHARD_BYTES - self.batches.len());
        }
        self.batches.extend(batch);
        self.numbers.insert(hash, self.forgotten_entries + self.entries.len() as u64);
        self.entries.push_back(entry);
    }

    fn forget_oldest(&mut self) {
        let oldest = self.entries.pop_front().expect("only entries take room");
        if let hash_map::Entry::Occupied(latest) = self.numbers.entry(oldest.hash)
            && *latest.get() == self.forgotten_entries
        {
            latest.remove();
        }
        self.batches.drain(..oldest.batch.1);
        self.forgotten_entries += 1;
        self.forgotten_bytes += oldest.batch.1 as u64;
        self.size_bytes -= oldest.size_bytes();
    }
}

pub(super) struct SharedResults {
    shards: [Mutex<Shard>; SHARDS],
    turns: Vec<tokio::sync::Mutex<()>>,
    hasher: RandomState,
}

impl Default for SharedResults {
    fn default() -> Self {
        let turns = (0..TURNS).map(|_| Default::default()).collect();
        Self { shards: Default::default(), turns, hasher: RandomState::new() }
    }
}

impl SharedResults {
    /// The result for the first batch of `range`, from offset `from` on.
    pub fn get(&self, audience: &Audience, from: Offset, range: &FileRange) -> Option<Filtered> {
        let (shard, hash) = self.place(audience, from, range);
        shard.lock().get(hash, (audience, from), range)
    }

    pub fn put(&self, audience: &Audience, from: Offset, range: &FileRange, filtered: &Filtered) {
        let (kept, batch) = match &filtered.kept {
            Kept::Rewritten(batch) => (Kept::Rewritten(Bytes::new()), &batch[..]),
            other => (other.clone(), &[][..]),
        };
        let Some(shared) = Shared::new(range, &Filtered { kept, ..*filtered }) else { return };
        let (shard, hash) = self.place(audience, from, range);
        shard.lock().put(hash, (audience.clone(), from), shared, batch);
    }

    /// A result's shard, and the hash of its key.
    fn place(&self, audience: &Audience, from: Offset, range: &FileRange) -> (&Mutex<Shard>, u64) {
        let hash = self.hasher.hash_one(audience);
        let shard = hash.wrapping_add(range.position / STRIPE_BYTES) as usize % SHARDS;
        (&self.shards[shard], hash.wrapping_add_signed(from.0))
    }

    /// Readers that wake together would all miss, and all filter. So they take turns at each
    /// offset, and the later ones find the results of the first.
    pub async fn await_turn(&self, audience: &Audience, from: Offset) -> impl Send + use<'_> {
        let turn = self.hasher.hash_one((audience, from)) as usize % TURNS;
        timeout(TURN_WAIT, self.turns[turn].lock()).await
    }
}

pub(super) fn size_bytes_of_names(audience: &Audience) -> usize {
    audience.reader.as_ref().map_or(0, |it| {
        it.principal.len() + it.client_id.len() + it.claims.as_deref().map_or(0, str::len)
    })
}

#[test]
fn a_result_comes_back_whole_until_newer_ones_push_it_out() {
    let file = Arc::new(tidegate_storage::MemoryFile(Bytes::new()));
    let (range, results) = (FileRange { file, position: 0, len: 100 }, SharedResults::default());
    let audience = Audience::default();
    let batch = |number: i64| vec![number as u8; 1 + number as usize * 7919 % 300_000];
    let kept = |number| match results.get(&audience, Offset(number), &range)?.kept {
        Kept::Rewritten(batch) => Some(batch.to_vec()),
        _ => None,
    };
    let put = |number, kept| {
        let (stored, judged, had_failure) = Default::default();
        results.put(
            &audience,
            Offset(number),
            &range,
            &Filtered { stored, judged, kept, had_failure },
        );
    };
    for number in 0..200 {
        (0..2).for_each(|_| put(number, Kept::Rewritten(batch(number).into())));
        assert!((number.max(1) - 1..=number).all(|it| kept(it) == Some(batch(it))), "{number}");
    }
    put(200, Kept::Rewritten(vec![0; SHARD_BYTES + 1].into()));
    assert!(kept(100).is_none() && kept(199).is_some() && kept(200).is_none());
    (0..SHARD_RESULTS as i64).for_each(|it| put(1000 + it, Kept::Nothing));
    assert!(kept(199).is_none());
    let held = results
        .shards
        .iter()
        .map(|it| it.lock())
        .map(|it| (it.numbers.len(), it.batches.capacity()));
    assert_eq!(held.max(), Some((SHARD_RESULTS, SHARD_BYTES)));
}
