//! Remembers who reads for each group. A view's filters may depend on the reader, and so may the
//! group's lag.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use parking_lot::RwLock;

use crate::caller::Caller;
use crate::plugins::Reader;

const MAX_GROUPS: usize = 10_000;

/// This is kept only in memory. After a restart, the next heartbeat fills it in again.
#[derive(Default)]
pub(super) struct GroupReaders {
    /// By the hash of the group's name, which can be long.
    readers: RwLock<HashMap<u64, Reader>>,
    hasher: RandomState,
}

impl GroupReaders {
    pub fn get(&self, group: &str) -> Option<Reader> {
        self.readers.read().get(&self.hasher.hash_one(group)).cloned()
    }

    /// The members of a group differ in their client ids. One member is taken to represent them
    /// all.
    pub fn note(&self, group: &str, member: &Caller) {
        let key = self.hasher.hash_one(group);
        if self.readers.read().get(&key).is_some_and(|known| known.principal == member.principal) {
            return;
        }
        let mut readers = self.readers.write();
        if readers.len() >= MAX_GROUPS {
            readers.retain(|_, _| fastrand::bool());
        }
        readers.insert(key, member.into());
    }
}
