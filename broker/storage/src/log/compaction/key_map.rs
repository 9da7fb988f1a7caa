//! The place of each key's newest record, in a fixed amount of memory.

use std::hash::{BuildHasher, Hasher, RandomState};
use std::hint::black_box;

use tidegate_protocol::records::{BatchError, Record};

const KEYS_AT_ONCE: usize = 256;
/// Room for the entries that probing pushes past the last home.
const OVERFLOW_SLOTS: usize = 1024;

/// A 96-bit hash of a key, and then 1 + a record's place. So entries sort by key and then by age,
/// and none is zero.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry(pub u128);

impl Entry {
    pub fn key(self) -> Hashed {
        Hashed(self.0 >> 32 << 32)
    }

    pub fn place(self) -> u32 {
        self.0 as u32 - 1
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Hashed(u128);

/// An open-addressed hash table. The hashers are keyed at random, so a producer cannot make two
/// record keys collide.
pub(super) struct KeyMap {
    /// Zero is an empty slot, and the last slot is always empty.
    slots: Vec<u128>,
    /// The number of slots at which a search can start. A higher hash starts no earlier.
    homes: usize,
    count: usize,
    hashers: [RandomState; 2],
}

/// Linear probing slows down sharply in a fuller table.
const fn slots_for(keys: usize) -> usize {
    keys.saturating_add(keys / 5).saturating_add(1)
}

impl KeyMap {
    /// Sizes the table for `most_keys` if the budget allows, and for `least_keys` in any case.
    pub fn new(least_keys: usize, most_keys: usize, budget_bytes: usize) -> Self {
        let homes =
            slots_for(most_keys).min(budget_bytes / size_of::<u128>()).max(slots_for(least_keys));
        let slots = vec![0; homes + OVERFLOW_SLOTS];
        Self { slots, homes, count: 0, hashers: Default::default() }
    }

    pub fn can_hold(&self, more_keys: usize) -> bool {
        slots_for(self.count + more_keys) <= self.homes
    }

    /// Makes an empty table large enough for `keys`.
    pub fn make_room(&mut self, keys: usize) {
        assert_eq!(self.count, 0, "entries would lose their homes");
        self.homes = self.homes.max(slots_for(keys));
        self.slots.resize(self.homes + OVERFLOW_SLOTS, 0);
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
        black_box(hashed.iter().fold(0, |seen, &(_, key)| seen | self.slots[self.home(key)]));
        Ok((!hashed.is_empty()).then_some(hashed))
    }

    fn hash(&self, key: &[u8]) -> Hashed {
        let [first, second] = self.hashers.each_ref().map(|state| {
            let mut hasher = state.build_hasher();
            hasher.write(key);
            hasher.finish()
        });
        Entry(u128::from(first) << 64 | u128::from(second)).key()
    }

    fn home(&self, key: Hashed) -> usize {
        (((key.0 >> 64) * self.homes as u128) >> 64) as usize
    }

    /// The key's slot, or the empty one where it belongs.
    fn find(&self, key: Hashed) -> usize {
        let mut index = self.home(key);
        while self.slots[index] != 0 && Entry(self.slots[index]).key() != key {
            index += 1;
        }
        index
    }

    /// `place` must be below `u32::MAX`.
    pub fn insert(&mut self, key: Hashed, place: u32) {
        let index = self.find(key);
        self.count += usize::from(self.slots[index] == 0);
        self.slots[index] = key.0 | u128::from(place + 1);
        if index + 1 == self.slots.len() {
            self.slots.push(0);
        }
    }

    pub fn newest_place(&self, key: Hashed) -> Option<u32> {
        let slot = self.slots[self.find(key)];
        (slot != 0).then(|| Entry(slot).place())
    }

    /// Empties the table, if the iterator is run to its end. No entry lies past an empty slot from
    /// its home, so sorting each stretch between empty slots sorts them all.
    pub fn drain_sorted(&mut self) -> impl Iterator<Item = Entry> {
        self.count = 0;
        self.slots.split_mut(|&slot| slot == 0).flat_map(|stretch| {
            stretch.sort_unstable();
            stretch.iter_mut().map(|slot| Entry(std::mem::take(slot)))
        })
    }
}
