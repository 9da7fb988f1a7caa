//! Fetch sessions (KIP-227). A fetch without a session gets a temporary one.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{TopicKey, Watch, Watcher};
use tidegate_metadata::{PartitionId, Revision};
use tidegate_protocol::messages::FetchRequest;
use tidegate_protocol::messages::fetch::FetchPartition;
use tidegate_protocol::{ErrorCode, Offset, TopicId};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::caller::Caller;

const SHARDS: usize = 16;
/// A session that has been unused for this long may be evicted for a new one.
const STALE_AFTER: Duration = Duration::from_secs(120);
/// The memory for all kept sessions, and for one. A client whose session does not fit fetches
/// without.
const ALL_SESSIONS_BYTES: usize = 128 << 20;
const ONE_SESSION_BYTES: usize = 16 << 20;
/// The approximate size of an entry and its key, without the topic's name.
const ENTRY_BYTES: usize = 256;
const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;

pub(super) struct FetchSessions {
    shards: [Mutex<HashMap<i32, Slot>>; SHARDS],
    free_slots: AtomicUsize,
    memory: Arc<Semaphore>,
}

struct Slot {
    principal: Arc<str>,
    next_epoch: i32,
    used: Instant,
    /// `None` while a request is using the session.
    session: Option<FetchSession>,
}

#[derive(Default)]
pub(super) struct FetchSession {
    /// 0 for a temporary session.
    id: i32,
    uses_ids: bool,
    pub watcher: Arc<Watcher>,
    /// Indexed by the watcher's tokens.
    pub entries: Vec<Entry>,
    /// The entries that may have changed, in the order in which they are served.
    pub active: Vec<usize>,
    /// By topic and then by index, so that a name is not hashed again for each partition.
    tokens: HashMap<TopicKey, BTreeMap<i32, usize>>,
    forgotten: Vec<usize>,
    revision: Revision,
    /// The session's largest size so far. Forgetting partitions frees no memory.
    size_bytes: usize,
    longest_name: usize,
    memory: Option<OwnedSemaphorePermit>,
}

pub(super) struct Entry {
    pub topic: TopicKey,
    pub wanted: FetchPartition,
    /// The watermarks that the client was last sent.
    pub last_sent: Option<[Offset; 3]>,
    pub is_active: bool,
    /// The partition that has this entry's watch. If the topic is created again, the same name
    /// leads to another partition.
    pub watched: Option<PartitionId>,
    token: usize,
    is_forgotten: bool,
}

impl Entry {
    /// Returns the watch to leave on `partition`, or `None` if the partition already has it.
    pub fn watch(&mut self, watcher: &Arc<Watcher>, partition: PartitionId) -> Option<Watch> {
        if self.watched == Some(partition) {
            return None;
        }
        self.unwatch(watcher);
        Some(watcher.watch(self.token))
    }

    fn activate(&mut self, active: &mut Vec<usize>) {
        if !self.is_forgotten && !std::mem::replace(&mut self.is_active, true) {
            active.push(self.token);
        }
    }

    fn unwatch(&mut self, watcher: &Watcher) {
        if self.watched.take().is_some() {
            watcher.cancel(self.token);
        }
    }
}

impl FetchSessions {
    pub fn new(slots: usize) -> Self {
        Self {
            shards: Default::default(),
            free_slots: AtomicUsize::new(slots),
            memory: Arc::new(Semaphore::new(ALL_SESSIONS_BYTES)),
        }
    }

    pub(super) fn open(
        &self,
        caller: &Caller,
        uses_ids: bool,
        request: FetchRequest,
    ) -> Result<FetchSession, ErrorCode> {
        let (id, epoch) = (request.session_id, request.session_epoch);
        let mut session = if epoch == OPENING_EPOCH || epoch == CLOSING_EPOCH {
            if id != 0 {
                self.remove(id, &caller.principal);
            }
            let id = if epoch == OPENING_EPOCH { self.reserve(caller) } else { 0 };
            FetchSession { id, uses_ids, ..FetchSession::default() }
        } else {
            let mut shard = self.shard(id).lock();
            let slot = shard
                .get_mut(&id)
                .filter(|slot| slot.principal == caller.principal)
                .ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
            if slot.session.as_ref().is_some_and(|session| session.uses_ids != uses_ids) {
                return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
            }
            let session = slot
                .session
                .take_if(|_| slot.next_epoch == epoch)
                .ok_or(ErrorCode::INVALID_FETCH_SESSION_EPOCH)?;
            (slot.next_epoch, slot.used) = (epoch.checked_add(1).unwrap_or(1), Instant::now());
            session
        };
        session.update(request);
        Ok(session)
    }

    /// Puts the session back, and returns the id for the reply.
    pub(super) fn close(&self, mut session: FetchSession) -> i32 {
        let id = session.id;
        if id == 0 {
            return 0;
        }
        if session.memory.as_ref().map(OwnedSemaphorePermit::num_permits)
            != Some(session.size_bytes)
        {
            session.memory = None;
            if session.size_bytes <= ONE_SESSION_BYTES {
                session.memory =
                    self.memory.clone().try_acquire_many_owned(session.size_bytes as u32).ok();
            }
        }
        let mut shard = self.shard(id).lock();
        match shard.get_mut(&id) {
            Some(slot) if !session.is_empty() && session.memory.is_some() => {
                slot.session = Some(session);
                id
            }
            _ => {
                self.free_slots.fetch_add(shard.remove(&id).iter().len(), Ordering::Relaxed);
                0
            }
        }
    }

    /// A new id, or 0 if all slots are in use.
    fn reserve(&self, caller: &Caller) -> i32 {
        let id = fastrand::i32(1..);
        let mut shard = self.shard(id).lock();
        let stale = shard.extract_if(|_, slot| slot.used.elapsed() > STALE_AFTER).count();
        self.free_slots.fetch_add(stale, Ordering::Relaxed);
        if shard.contains_key(&id)
            || self
                .free_slots
                .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |free| free.checked_sub(1))
                .is_err()
        {
            return 0;
        }
        shard.insert(
            id,
            Slot {
                principal: caller.principal.clone(),
                next_epoch: 1,
                used: Instant::now(),
                session: None,
            },
        );
        id
    }

    fn remove(&self, id: i32, principal: &Arc<str>) {
        let mut shard = self.shard(id).lock();
        if shard.get(&id).is_some_and(|slot| slot.principal == *principal) {
            shard.remove(&id);
            self.free_slots.fetch_add(1, Ordering::Relaxed);
        }
    }

    fn shard(&self, id: i32) -> &Mutex<HashMap<i32, Slot>> {
        &self.shards[id as usize % SHARDS]
    }
}

impl FetchSession {
    pub fn is_empty(&self) -> bool {
        self.entries.len() == self.forgotten.len()
    }

    fn update(&mut self, request: FetchRequest) {
        let uses_ids = self.uses_ids;
        let key = |name: String, id: TopicId| {
            if uses_ids { TopicKey::Id(id) } else { TopicKey::Name(name.into()) }
        };
        for topic in request.topics {
            self.want(key(topic.topic, topic.topic_id), topic.partitions);
        }
        let forgotten_before = self.forgotten.len();
        for topic in request.forgotten_topics_data {
            self.forget(&key(topic.topic, topic.topic_id), &topic.partitions);
        }
        if self.forgotten.len() > forgotten_before {
            self.active.retain(|&token| !self.entries[token].is_forgotten);
        }
    }

    fn want(&mut self, topic: TopicKey, partitions: Vec<FetchPartition>) {
        if partitions.is_empty() {
            return;
        }
        let name_bytes = if let TopicKey::Name(name) = &topic { name.len() } else { 0 };
        let tokens = self.tokens.entry(topic);
        // Entries share one copy of the name, which also makes comparing them cheap.
        let topic = tokens.key().clone();
        let tokens = tokens.or_default();
        for wanted in partitions {
            let token = *tokens.entry(wanted.partition).or_insert_with(|| {
                let token = self.forgotten.pop().unwrap_or(self.entries.len());
                let entry = Entry {
                    topic: topic.clone(),
                    wanted: FetchPartition::default(),
                    last_sent: None,
                    is_active: false,
                    watched: None,
                    token,
                    is_forgotten: false,
                };
                self.entries.splice(token..self.entries.len().min(token + 1), [entry]);
                token
            });
            self.entries[token].wanted = wanted;
            self.entries[token].activate(&mut self.active);
        }
        self.longest_name = self.longest_name.max(name_bytes);
        self.size_bytes = self.entries.len() * (ENTRY_BYTES + self.longest_name);
    }

    /// The caller takes the entries out of `active`, once for all topics.
    fn forget(&mut self, topic: &TopicKey, partitions: &[i32]) {
        let Some(tokens) = self.tokens.get_mut(topic) else { return };
        for token in partitions.iter().filter_map(|index| tokens.remove(index)) {
            let entry = &mut self.entries[token];
            (entry.is_forgotten, entry.is_active) = (true, false);
            entry.unwatch(&self.watcher);
            self.forgotten.push(token);
        }
        if tokens.is_empty() {
            self.tokens.remove(topic);
        }
    }

    /// Activates the entries whose partitions have changed. New metadata activates all of them,
    /// because it may have changed an ACL or a view.
    pub fn collect_changes(&mut self, revision: Revision) {
        for token in self.watcher.take_changed() {
            self.entries[token].watched = None;
            self.entries[token].activate(&mut self.active);
        }
        if std::mem::replace(&mut self.revision, revision) != revision {
            self.entries.iter_mut().for_each(|entry| entry.activate(&mut self.active));
        }
    }
}
