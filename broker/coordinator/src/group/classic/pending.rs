//! The member ids that were handed out, and have not joined yet.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use tidegate_protocol::Timestamp;

use crate::group::Step;

/// Beyond this the oldest ids are forgotten, and their clients ask for new ones. To refuse new ids
/// instead would let one faulty client lock the others out.
const MAX_BYTES: usize = 4 << 20;
const OVERHEAD_BYTES: usize = 128;

#[derive(Debug, Default)]
pub(super) struct PendingIds {
    deadlines: BTreeMap<Arc<str>, Timestamp>,
    /// Oldest first. Some may have joined or left since.
    handed_out: VecDeque<Arc<str>>,
    size_bytes: usize,
}

impl PendingIds {
    pub fn is_empty(&self) -> bool {
        self.deadlines.is_empty()
    }

    pub fn insert(&mut self, member_id: Arc<str>, deadline: Timestamp) {
        self.size_bytes += member_id.len() + OVERHEAD_BYTES;
        while self.size_bytes > MAX_BYTES
            && let Some(oldest) = self.handed_out.pop_front()
        {
            self.size_bytes -= oldest.len() + OVERHEAD_BYTES;
            self.deadlines.remove(&oldest);
        }
        self.handed_out.push_back(member_id.clone());
        self.deadlines.insert(member_id, deadline);
    }

    /// Returns whether the id was pending.
    pub fn remove(&mut self, member_id: &str) -> bool {
        let was_pending = self.deadlines.remove(member_id).is_some();
        self.release_if_empty();
        was_pending
    }

    pub fn expire(&mut self, step: &mut Step<'_>) {
        self.deadlines.retain(|_, deadline| !step.is_due(*deadline));
        self.release_if_empty();
    }

    fn release_if_empty(&mut self) {
        if self.is_empty() {
            *self = Self::default();
        }
    }
}
