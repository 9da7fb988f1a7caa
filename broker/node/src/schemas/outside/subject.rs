//! One subject's versions, as an outside registry last listed them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tidegate_metadata::{Deleted, SchemaId};
use tidegate_plugin_api::Unreachable;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::definitions::Definitions;

/// After this long, a listing is still used, and fetched again meanwhile.
const FRESH: Duration = Duration::from_secs(5);
/// After this long, a caller waits for the new listing.
const STALE: Duration = Duration::from_secs(15);
/// How long it waits before it uses the old one after all.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause after a failure, for callers who can do with the old listing.
const RETRY: Duration = Duration::from_secs(1);
const CONCURRENT_VERSIONS: usize = 4;
const MAX_VERSIONS: usize = 10_000;

pub(super) struct Listing {
    /// By version, with the soft-deleted ones.
    pub ids: BTreeMap<u32, SchemaId>,
    pub live_ids: BTreeSet<SchemaId>,
}

#[derive(Default)]
struct State {
    /// The last listing, and when its fetch began.
    listing: Option<(Instant, Arc<Listing>)>,
    /// Set if the last fetch failed: when it ended, and why.
    failure: Option<(Instant, Unreachable)>,
    is_fetching: bool,
}

pub(super) struct Subject {
    name: String,
    definitions: Arc<Definitions>,
    state: Mutex<State>,
    /// Changes when a fetch ends.
    fetches: watch::Sender<()>,
}

impl Subject {
    pub fn new(name: &str, definitions: &Arc<Definitions>) -> Arc<Self> {
        let (name, definitions) = (name.into(), definitions.clone());
        Arc::new(Self { name, definitions, state: Mutex::default(), fetches: Default::default() })
    }

    /// A listing that is recent and newer than `doubted_at`, or while the registry is out of reach,
    /// the last one.
    pub async fn recent(
        self: &Arc<Self>,
        doubted_at: Instant,
    ) -> Result<Arc<Listing>, Unreachable> {
        let last = {
            let state = &mut *self.state.lock();
            if let Some((began, listing)) = state.listing.clone() {
                let (age, failed_at) = (began.elapsed(), state.failure.as_ref().map(|it| it.0));
                // One wait is enough for an outage.
                if failed_at.is_some() || age < STALE && began >= doubted_at {
                    if failed_at.map_or(age > FRESH, |it| it.elapsed() > RETRY) {
                        self.start_fetch(state);
                    }
                    return Ok(listing);
                }
            }
            state.listing.clone()
        };
        let Some((_, last)) = last else { return self.current().await };
        Ok(timeout(PATIENCE, self.current()).await.ok().and_then(Result::ok).unwrap_or(last))
    }

    /// A listing whose fetch began after this call. Those who wait share one fetch.
    pub async fn current(self: &Arc<Self>) -> Result<Arc<Listing>, Unreachable> {
        let (asked, mut fetches) = (Instant::now(), self.fetches.subscribe());
        loop {
            match &mut *self.state.lock() {
                State { listing: Some((began, listing)), .. } if *began >= asked => {
                    return Ok(listing.clone());
                }
                State { failure: Some((ended, why)), .. } if *ended >= asked => {
                    return Err(why.clone());
                }
                state => self.start_fetch(state),
            }
            fetches.changed().await.expect("the subject holds the sender");
        }
    }

    /// The fetch is a task, so that a long one ends although each caller gives up.
    fn start_fetch(self: &Arc<Self>, state: &mut State) {
        if std::mem::replace(&mut state.is_fetching, true) {
            return;
        }
        let (subject, last) = (self.clone(), state.listing.clone());
        tokio::spawn(async move {
            let began = Instant::now();
            let outcome = subject.fetch(last.map(|it| it.1.ids.clone()).unwrap_or_default()).await;
            let state = &mut *subject.state.lock();
            match outcome {
                Ok(listing) => {
                    (state.listing, state.failure) = (Some((began, listing.into())), None)
                }
                Err(why) => state.failure = Some((Instant::now(), why)),
            }
            state.is_fetching = false;
            subject.fetches.send_replace(());
        });
    }

    /// Fetches only the versions that `ids` lacks.
    async fn fetch(&self, mut ids: BTreeMap<u32, SchemaId>) -> Result<Listing, Unreachable> {
        let api = &self.definitions.api;
        let live = api.numbers(&self.name, Deleted::Hidden).await?;
        let all = &api.numbers(&self.name, Deleted::Shown).await? | &live;
        if all.len() > MAX_VERSIONS {
            return Err(Unreachable(format!("{} has over {MAX_VERSIONS} versions", self.name)));
        }
        ids.retain(|number, _| all.contains(number));
        // After a permanent delete, the same numbers name other schemas.
        if let Some((&number, &id)) = ids.last_key_value()
            && self.id_of(number).await? != Some((number, id))
        {
            ids.clear();
        }
        let new: Vec<_> = all.into_iter().filter(|number| !ids.contains_key(number)).collect();
        let fetching = stream::iter(new).map(|number| self.id_of(number));
        let found: Vec<_> = fetching.buffer_unordered(CONCURRENT_VERSIONS).try_collect().await?;
        ids.extend(found.into_iter().flatten());
        let live_ids = live.iter().filter_map(|number| ids.get(number).copied()).collect();
        Ok(Listing { ids, live_ids })
    }

    /// Learns the schema too. A mask needs every listed version, even during an outage.
    async fn id_of(&self, number: u32) -> Result<Option<(u32, SchemaId)>, Unreachable> {
        let Some(found) = self.definitions.api.version(&self.name, Some(number)).await? else {
            return Ok(None);
        };
        let id = found.id;
        self.definitions.learn(found).await.map(|_| Some((number, id)))
    }
}
