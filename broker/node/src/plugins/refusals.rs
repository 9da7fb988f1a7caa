//! Counts one rule's refusals by producer. Each has its own example, so that a noisy producer cannot
//! hide a rare one, as it can in the plugin's log.

use std::cmp::Reverse;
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

/// Moves one client id into `(others)`: the stalest of those that most resemble each other, such as
/// `producer-1` and `producer-2`. So a producer with ever new ids pushes out only its own.
fn fold_one(clients: &mut BTreeMap<String, RefusalCount>) {
    // An id's first word names its program, unless it starts a UUID.
    let family = |id: &String| {
        let word = id.chars().take_while(|it| it.is_alphabetic());
        String::from_iter(word.filter(|it| !it.is_ascii_hexdigit()))
    };
    let mut sizes = BTreeMap::<_, usize>::new();
    clients.keys().for_each(|id| *sizes.entry(family(id)).or_default() += 1);
    let named = clients.iter().filter(|(id, _)| *id != OTHERS);
    let chosen = named.min_by_key(|(id, count)| (Reverse(sizes[&family(id)]), count.last_at));
    if let Some(count) = chosen.map(|(id, _)| id.clone()).and_then(|id| clients.remove(&id)) {
        let others = clients.entry(OTHERS.into()).or_default();
        others.add(RefusalCount { client_id: OTHERS.into(), ..count });
    }
}

impl RefusalCounts {
    pub fn add(&self, mut new: RefusalCount) {
        for text in [&mut new.client_id, &mut new.example] {
            if text.len() > MAX_TEXT_BYTES {
                *text = text[..text.floor_char_boundary(MAX_TEXT_BYTES)].into();
            }
        }
        let mut principals = self.0.lock();
        if principals.len() >= MAX_PRINCIPALS && !principals.contains_key(&new.principal) {
            new.principal = OTHERS.into();
        }
        let clients = principals.entry(new.principal.clone()).or_default();
        clients.entry(new.client_id.clone()).or_default().add(new);
        if clients.len() - usize::from(clients.contains_key(OTHERS)) > MAX_CLIENT_IDS {
            fold_one(clients);
        }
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
    (0..500).for_each(|number| refuse("noisy", format!("producer-{number}")));
    refuse("rare", "app".into());
    refuse("noisy", "billing-1".into());
    (0..250).for_each(|number| refuse("noisy", format!("{:x}", number * 7919)));
    (1..=250).for_each(|number| refuse("noisy", format!("web-{}", "z".repeat(number))));
    let noisy = counts.list(Some("noisy"));
    assert_eq!((noisy.len(), noisy.iter().map(|it| it.refused).sum()), (MAX_CLIENT_IDS + 1, 1001));
    assert!(noisy.iter().any(|it| it.client_id == "billing-1"));
    assert!(matches!(&counts.list(Some("rare"))[..], [only] if only.client_id == "app"));
}
