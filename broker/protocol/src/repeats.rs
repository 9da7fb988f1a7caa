//! Finds the items that a request names more than once.

use std::collections::BTreeSet;

/// Drops each item whose key has appeared before. Otherwise a small request could ask for one large
/// answer a million times over.
pub fn distinct<T, K: Ord>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> impl Iterator<Item = T> {
    let mut seen = BTreeSet::new();
    items.into_iter().filter(move |item| seen.insert(key(item)))
}

/// The keys that a request names more than once.
pub fn repeated<T: Ord>(keys: impl IntoIterator<Item = T>) -> BTreeSet<T> {
    let mut seen = BTreeSet::new();
    keys.into_iter().filter_map(|key| seen.replace(key)).collect()
}
