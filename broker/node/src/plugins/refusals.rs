//! Counts one rule's refusals by producer. Each has its own example, so that a noisy producer cannot
//! hide a rare one, as it can in the plugin's log.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_protocol::Timestamp;

const MAX_PRINCIPALS: usize = 256;
/// The limit is per principal because a client chooses its id, and could crowd out the others.
const MAX_CLIENT_IDS: usize = 32;
const MAX_TEXT_BYTES: usize = 512;
/// Stands for the principals or the client ids beyond the limits.
const OTHERS: &str = "(others)";

/// What one rule has refused of one producer. The client id and the example are not escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefusalCount {
    pub attachment: String,
    pub principal: String,
    pub client_id: String,
    pub refused: u64,
    /// Those that the rule would have refused, had it not been in shadow mode.
    pub shadow: u64,
    pub last_at: Timestamp,
    pub example: String,
}

impl RefusalCount {
    pub(super) fn add(&mut self, other: Self) {
        let (refused, shadow) = (self.refused + other.refused, self.shadow + other.shadow);
        if other.last_at >= self.last_at {
            *self = other;
        }
        (self.refused, self.shadow) = (refused, shadow);
    }
}

/// By principal, and then by client id.
#[derive(Default)]
pub(super) struct RefusalCounts(Mutex<BTreeMap<String, BTreeMap<String, RefusalCount>>>);

/// Changes `name` to that of the entry which it is counted under.
fn entry<'a, T: Default>(
    map: &'a mut BTreeMap<String, T>,
    name: &mut String,
    limit: usize,
) -> &'a mut T {
    if map.len() >= limit && !map.contains_key(name) {
        *name = OTHERS.into();
    }
    map.entry(name.clone()).or_default()
}

impl RefusalCounts {
    pub fn add(&self, mut new: RefusalCount) {
        for text in [&mut new.client_id, &mut new.example] {
            *text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into();
        }
        let mut principals = self.0.lock();
        let clients = entry(&mut principals, &mut new.principal, MAX_PRINCIPALS);
        entry(clients, &mut new.client_id, MAX_CLIENT_IDS).add(new);
    }

    /// Those of one principal, or of all.
    pub fn list(&self, principal: Option<&str>) -> Vec<RefusalCount> {
        let principals = self.0.lock();
        let chosen = principals.iter().filter(|(name, _)| principal.is_none_or(|it| it == *name));
        chosen.flat_map(|(_, clients)| clients.values().cloned()).collect()
    }
}

#[test]
fn a_producer_with_many_client_ids_hides_nobody() {
    let counts = RefusalCounts::default();
    let refuse = |principal: &str, client_id| {
        counts.add(RefusalCount {
            principal: principal.into(),
            client_id,
            refused: 1,
            ..Default::default()
        });
    };
    (0..1000).for_each(|number| refuse("noisy", number.to_string()));
    refuse("rare", "app".into());
    let noisy = counts.list(Some("noisy"));
    assert_eq!((noisy.len(), noisy.iter().map(|it| it.refused).sum()), (MAX_CLIENT_IDS + 1, 1000));
    assert!(matches!(&counts.list(Some("rare"))[..], [only] if only.client_id == "app"));
}
