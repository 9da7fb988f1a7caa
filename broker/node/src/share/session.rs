//! Share sessions: what a member reads from this broker, and whose its locks are.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tidegate_coordinator::share::Holder;
use tidegate_protocol::{ApiError, ErrorCode};

use super::{LoadedPartition, PartitionKey};

/// The session epochs of a request that opens a session, and of one that closes it.
pub(super) const OPENING_EPOCH: i32 = 0;
pub(super) const CLOSING_EPOCH: i32 = -1;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct SessionKey {
    pub group_id: String,
    pub member_id: String,
    /// Member ids are no secret, so they alone must not lead to a session.
    pub principal: Arc<str>,
}

pub(super) struct ShareSession {
    pub key: SessionKey,
    pub holder: Holder,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The epoch of the last request.
    epoch: i32,
    fetched: BTreeSet<PartitionKey>,
    /// It includes partitions that are no longer fetched, because the session may still hold locks.
    attached: BTreeMap<PartitionKey, Arc<LoadedPartition>>,
}

impl ShareSession {
    /// Updates the partitions to fetch, and returns them.
    pub fn update_fetched(
        &self,
        added: impl Iterator<Item = PartitionKey>,
        forgotten: impl Iterator<Item = PartitionKey>,
    ) -> Vec<PartitionKey> {
        let fetched = &mut self.state.lock().fetched;
        fetched.extend(added);
        forgotten.for_each(|key| _ = fetched.remove(&key));
        fetched.iter().copied().collect()
    }

    pub fn attached(&self, key: PartitionKey) -> Option<Arc<LoadedPartition>> {
        self.state.lock().attached.get(&key).filter(|loaded| !loaded.is_closed()).cloned()
    }

    pub fn attach(&self, key: PartitionKey, loaded: &Arc<LoadedPartition>) {
        let attached = &mut self.state.lock().attached;
        attached.retain(|_, loaded| !loaded.is_closed());
        attached.insert(key, loaded.clone());
    }

    fn release_locks(&self) {
        let attached = std::mem::take(&mut self.state.lock().attached);
        attached.values().for_each(|loaded| loaded.release_all(&self.holder));
    }
}

/// A fetch that outlasted its session may have acquired more.
impl Drop for ShareSession {
    fn drop(&mut self) {
        self.release_locks();
    }
}

pub(super) struct ShareSessions {
    open: Mutex<HashMap<SessionKey, Arc<ShareSession>>>,
    max_sessions: usize,
    opened: AtomicU64,
}

impl ShareSessions {
    pub fn new(max_sessions: usize) -> Arc<Self> {
        Arc::new(Self { open: Mutex::default(), max_sessions, opened: AtomicU64::new(0) })
    }

    /// Opens a session, in place of any that the member has.
    pub fn open(
        self: &Arc<Self>,
        key: SessionKey,
        connection: &ShareConnection,
    ) -> Result<Arc<ShareSession>, ApiError> {
        let holder =
            Holder { session: self.opened.fetch_add(1, Relaxed), principal: key.principal.clone() };
        let mut open = self.open.lock();
        if open.len() >= self.max_sessions && !open.contains_key(&key) {
            return Err(ErrorCode::SHARE_SESSION_LIMIT_REACHED.because(format!(
                "the broker has {} share sessions, which is group.share.max.share.sessions",
                self.max_sessions
            )));
        }
        let session = Arc::new(ShareSession { key: key.clone(), holder, state: Mutex::default() });
        let replaced = open.insert(key, session.clone());
        drop(open);
        replaced.inspect(|replaced| replaced.release_locks());
        let mut owned = connection.0.lock();
        owned.retain(|(_, session)| session.strong_count() > 0);
        owned.push((self.clone(), Arc::downgrade(&session)));
        Ok(session)
    }

    /// Finds a session, and moves it on to the request's epoch.
    pub fn resume(&self, key: &SessionKey, epoch: i32) -> Result<Arc<ShareSession>, ApiError> {
        if epoch == OPENING_EPOCH {
            return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH.into());
        }
        let session =
            self.open.lock().get(key).cloned().ok_or(ErrorCode::SHARE_SESSION_NOT_FOUND)?;
        if epoch != CLOSING_EPOCH {
            let state = &mut *session.state.lock();
            if epoch != state.epoch.checked_add(1).unwrap_or(1) {
                return Err(ErrorCode::INVALID_SHARE_SESSION_EPOCH.into());
            }
            state.epoch = epoch;
        }
        Ok(session)
    }

    pub fn close(&self, session: &Arc<ShareSession>) {
        let mut open = self.open.lock();
        if open.get(&session.key).is_some_and(|current| Arc::ptr_eq(current, session)) {
            open.remove(&session.key);
        }
        drop(open);
        session.release_locks();
    }
}

/// The share sessions that were opened on one connection. Dropping it closes them, so that the
/// records of a consumer that has gone need not wait for their locks to run out.
#[derive(Default)]
pub struct ShareConnection(Mutex<Vec<(Arc<ShareSessions>, Weak<ShareSession>)>>);

impl Drop for ShareConnection {
    fn drop(&mut self) {
        for (sessions, session) in self.0.get_mut() {
            session.upgrade().inspect(|session| sessions.close(session));
        }
    }
}
