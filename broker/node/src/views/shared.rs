//! Lets readers that follow one view use each other's results, so that a batch is filtered once.
//!
//! A result is found only through the file range that a reader has just located. So a batch that
//! compaction, retention or a truncation has removed is never served from here.

use std::collections::{HashMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::Revision;
use tidegate_protocol::{LeaderEpoch, Offset, TopicId};
use tidegate_storage::{File, FileRange};
use tokio::time::timeout;

use super::filter::{Filtered, Kept};
use crate::plugins::Reader;

/// The shards hold 16 MiB in all. Each forgets its oldest results first.
const SHARDS: usize = 8;
const SHARD_BYTES: usize = 2 << 20;
const TURNS: usize = 1024;
/// After this long, a reader filters a batch itself.
const TURN_WAIT: Duration = Duration::from_millis(100);

/// Everything but the batch that a result depends on. Only readers with equal audiences share.
#[derive(Clone, PartialEq, Eq, Hash)]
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

#[derive(Default)]
struct Shard {
    results: HashMap<Key, Shared>,
    /// The keys, oldest first, each with the memory that its result takes.
    ages: VecDeque<(Key, usize)>,
    size_bytes: usize,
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
        let shard = self.shards[self.hash(audience, from) % SHARDS].lock();
        shard.results.get(&(audience.clone(), from))?.for_range(range)
    }

    pub fn put(&self, audience: &Audience, from: Offset, range: &FileRange, filtered: &Filtered) {
        let Some(shared) = Shared::new(range, filtered) else { return };
        let size_bytes = size_bytes_of_key(audience) + shared.size_bytes();
        if size_bytes > SHARD_BYTES {
            return;
        }
        let shard = &mut *self.shards[self.hash(audience, from) % SHARDS].lock();
        shard.size_bytes += size_bytes;
        while shard.size_bytes > SHARD_BYTES
            && let Some((oldest, freed_bytes)) = shard.ages.pop_front()
        {
            shard.results.remove(&oldest);
            shard.size_bytes -= freed_bytes;
        }
        let key = (audience.clone(), from);
        shard.ages.push_back((key.clone(), size_bytes));
        shard.results.insert(key, shared);
    }

    /// Readers that wake together would all miss, and all filter. So they take turns at each
    /// offset, and the later ones find the results of the first.
    pub async fn await_turn(&self, audience: &Audience, from: Offset) -> impl Send + use<'_> {
        timeout(TURN_WAIT, self.turns[self.hash(audience, from) % TURNS].lock()).await
    }

    fn hash(&self, audience: &Audience, from: Offset) -> usize {
        self.hasher.hash_one((audience, from)) as usize
    }
}

pub(super) fn size_bytes_of_key(audience: &Audience) -> usize {
    let names = audience.reader.as_ref().map_or(0, |it| {
        it.principal.len() + it.client_id.len() + it.claims.as_deref().map_or(0, str::len)
    });
    // It is in two collections, which may be half empty.
    4 * size_of::<(Key, usize)>() + names
}
