//! Keeps what was loaded last, up to a size. Those who want the same thing share one load.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;

use crate::objects::{RemoteError, Result};

/// A failure is kept for this long, so that readers see it and do not all try again at once.
const FAILURE_LIFETIME: Duration = Duration::from_secs(1);
const ENTRY_BYTES: usize = 512;

pub(crate) type Loading<T> = Shared<BoxFuture<'static, Result<Arc<T>>>>;

pub(crate) struct Cache<T> {
    capacity_bytes: usize,
    state: Arc<Mutex<State<T>>>,
}

struct State<T> {
    /// Each with its place in `loaded`, once it has one.
    entries: HashMap<Arc<str>, (Loading<T>, Option<u64>)>,
    /// With their sizes, the least recently used first. A load that is under way is never dropped.
    loaded: BTreeMap<u64, (Arc<str>, usize)>,
    uses: u64,
    size_bytes: usize,
}

impl<T: Send + Sync + 'static> Cache<T> {
    pub fn new(capacity_bytes: usize) -> Self {
        let state =
            State { entries: HashMap::new(), loaded: BTreeMap::new(), uses: 0, size_bytes: 0 };
        Self { capacity_bytes, state: Arc::new(state.into()) }
    }

    /// A load goes on even if nobody waits for it.
    pub fn get<F>(&self, key: &str, size_bytes: usize, load: impl FnOnce() -> F) -> Loading<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let State { entries, loaded, uses, .. } = &mut *self.state.lock();
        if let Some((loading, place)) = entries.get_mut(key) {
            if let Some(entry) = place.and_then(|place| loaded.remove(&place)) {
                *uses += 1;
                loaded.insert(*place.insert(*uses), entry);
            }
            return loading.clone();
        }
        let (sender, receiver) = tokio::sync::oneshot::channel();
        let stopped = |_| Err(RemoteError("the broker is stopping".into()));
        let loading = receiver.map(move |outcome| outcome.unwrap_or_else(stopped)).boxed().shared();
        let (key, state, capacity_bytes, load) =
            (Arc::<str>::from(key), self.state.clone(), self.capacity_bytes, load());
        entries.insert(key.clone(), (loading.clone(), None));
        tokio::spawn(async move {
            let outcome = load.await.map(Arc::new);
            let has_failed = outcome.is_err();
            let _ = sender.send(outcome);
            if has_failed {
                tokio::time::sleep(FAILURE_LIFETIME).await;
                state.lock().entries.remove(&key);
            } else {
                state.lock().admit(key, size_bytes + ENTRY_BYTES, capacity_bytes);
            }
        });
        loading
    }

    /// Drops all that is loaded.
    pub fn clear(&self) {
        self.state.lock().shrink_to(0);
    }
}

impl<T> State<T> {
    fn admit(&mut self, key: Arc<str>, size_bytes: usize, capacity_bytes: usize) {
        self.shrink_to(capacity_bytes.saturating_sub(size_bytes));
        (self.uses, self.size_bytes) = (self.uses + 1, self.size_bytes + size_bytes);
        self.entries.entry(key.clone()).and_modify(|(_, place)| *place = Some(self.uses));
        self.loaded.insert(self.uses, (key, size_bytes));
    }

    fn shrink_to(&mut self, size_bytes: usize) {
        while self.size_bytes > size_bytes
            && let Some((_, (key, freed_bytes))) = self.loaded.pop_first()
        {
            self.entries.remove(&key);
            self.size_bytes -= freed_bytes;
        }
    }
}

#[tokio::test]
async fn what_was_used_longest_ago_gives_way() {
    let (cache, loads) = (Cache::new(3 * (1000 + ENTRY_BYTES)), Mutex::new(String::new()));
    for key in ["a", "b", "c", "a", "d", "a", "c", "b"] {
        let load = || {
            loads.lock().push_str(key);
            std::future::ready(Ok(()))
        };
        cache.get(key, 1000, load).await.unwrap();
        assert!(cache.state.lock().size_bytes <= cache.capacity_bytes);
    }
    assert_eq!(*loads.lock(), "abcdb");
}
