//! One deadline for each group or transactional id.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tidegate_protocol::Timestamp;

#[derive(Debug, Default)]
pub(crate) struct Timers {
    in_order: BTreeSet<(Timestamp, Arc<str>)>,
    by_key: HashMap<Arc<str>, Timestamp>,
}

impl Timers {
    pub fn set(&mut self, key: &str, deadline: Option<Timestamp>) {
        let old = self.by_key.remove_entry(key).map(|(key, deadline)| (deadline, key));
        old.iter().for_each(|old| _ = self.in_order.remove(old));
        if let Some(deadline) = deadline {
            let key = old.map_or_else(|| key.into(), |old| old.1);
            self.in_order.insert((deadline, key.clone()));
            self.by_key.insert(key, deadline);
        }
    }

    /// Sets the key's deadline, unless it already has an earlier one.
    pub fn set_if_sooner(&mut self, key: &str, deadline: Timestamp) {
        if self.by_key.get(key).is_none_or(|&old| deadline < old) {
            self.set(key, Some(deadline));
        }
    }

    pub fn next(&self) -> Option<Timestamp> {
        self.in_order.first().map(|timer| timer.0)
    }

    /// Removes the timers that are due, and returns their keys.
    pub fn take_due(&mut self, now: Timestamp) -> Vec<Arc<str>> {
        let due: Vec<_> = self
            .in_order
            .iter()
            .take_while(|timer| timer.0 <= now)
            .map(|timer| timer.1.clone())
            .collect();
        due.iter().for_each(|key| self.set(key, None));
        due
    }
}
