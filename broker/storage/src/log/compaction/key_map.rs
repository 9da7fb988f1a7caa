//! The newest offset of each key, in a fixed amount of memory.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::hint::black_box;

use tidegate_protocol::Offset;
use tidegate_protocol::records::{BatchError, Record};

const KEYS_AT_ONCE: usize = 256;

/// A 96-bit hash of the key, then 1 + the offset above the map's base. Zero is an empty slot.
type Slot = [u32; 4];

#[derive(Clone, Copy)]
pub(super) struct Hashed {
    hash: [u32; 3],
    /// The index at which the search for the key's slot starts.
    first_slot: usize,
}

/// An open-addressed hash table. The hashers are keyed at random, so a producer cannot make two
/// record keys collide.
pub(super) struct KeyMap {
    slots: Vec<Slot>,
    count: usize,
    base: Offset,
    hashers: [RandomState; 2],
}

/// Linear probing slows down sharply in a fuller table.
const fn slots_for(keys: usize) -> usize {
    keys.saturating_add(keys / 5).saturating_add(1)
}

impl KeyMap {
    /// Sizes the table for `most_keys` if the budget allows, and for `least_keys` in any case.
    pub fn new(base: Offset, least_keys: usize, most_keys: usize, budget_bytes: usize) -> Self {
        let slots =
            slots_for(most_keys).min(budget_bytes / size_of::<Slot>()).max(slots_for(least_keys));
        Self { slots: vec![[0; 4]; slots], count: 0, base, hashers: Default::default() }
    }

    /// Whether `keys` more keys fit, with offsets up to `last_offset`.
    pub fn can_hold(&self, keys: usize, last_offset: Offset) -> bool {
        slots_for(self.count + keys) <= self.slots.len()
            && last_offset - self.base < u32::MAX.into()
    }

    /// Takes the next few records that have keys, and hashes the keys. Returns `None` at the end.
    ///
    /// It also prefetches each key's slot. These reads are independent of each other, so their
    /// cache misses overlap, which those of whole lookups would not.
    pub fn hash_next<'a>(
        &self,
        records: &mut impl Iterator<Item = Result<Record<'a>, BatchError>>,
    ) -> Result<Option<Vec<(Record<'a>, Hashed)>>, BatchError> {
        let mut hashed = Vec::new();
        for record in records {
            let record = record?;
            hashed.extend(record.key.map(|key| (record, self.hash(key))));
            if hashed.len() == KEYS_AT_ONCE {
                break;
            }
        }
        black_box(hashed.iter().fold(0, |seen, (_, key)| seen | self.slots[key.first_slot][3]));
        Ok((!hashed.is_empty()).then_some(hashed))
    }

    fn hash(&self, key: &[u8]) -> Hashed {
        let [first, second] = self.hashers.each_ref().map(|state| {
            let mut hasher = state.build_hasher();
            hasher.write(key);
            hasher.finish()
        });
        let hash = [(first >> 32) as u32, first as u32, second as u32];
        Hashed {
            hash,
            first_slot: ((u128::from(second) * self.slots.len() as u128) >> 64) as usize,
        }
    }

    /// The key's slot, or the empty one where it belongs.
    fn find(&self, Hashed { hash, first_slot: mut index }: Hashed) -> usize {
        while self.slots[index][3] != 0 && self.slots[index][..3] != hash {
            index = if index + 1 == self.slots.len() { 0 } else { index + 1 };
        }
        index
    }

    pub fn insert(&mut self, key: Hashed, offset: Offset) {
        let (index, [a, b, c]) = (self.find(key), key.hash);
        self.count += usize::from(self.slots[index][3] == 0);
        self.slots[index] = [a, b, c, (offset - self.base + 1) as u32];
    }

    /// Whether the key has a record after `offset`.
    pub fn supersedes(&self, key: Hashed, offset: Offset) -> bool {
        let newest = self.slots[self.find(key)][3];
        newest != 0 && self.base + i64::from(newest - 1) > offset
    }
}
