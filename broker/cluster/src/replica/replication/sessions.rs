//! A leader's memory of what each follower fetches.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Offset};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::Chunk;
use tokio::time::{Instant, timeout_at};

use super::{MAX_WAIT, RETRY_PAUSE, ReplicaFetch};
use crate::partition::{Position, Step};
use crate::replica::manager::ReplicaManager;
use crate::tasks::Tasks;
use crate::watcher::Watcher;

/// The limits of one reply. A single larger batch is still sent.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_PARTITION_BYTES: usize = 4 << 20;

pub(crate) struct FollowerSessions {
    replicas: Arc<ReplicaManager>,
    slots: Mutex<BTreeMap<NodeId, Slot>>,
}

struct Slot {
    id: (BrokerEpoch, u64),
    next_request: u64,
    /// `None` while a request uses it.
    session: Option<Session>,
}

#[derive(Default)]
struct Session {
    watcher: Arc<Watcher>,
    tokens: HashMap<PartitionId, usize>,
    entries: Vec<Entry>,
    /// The entries to look at, oldest first, so that a full reply starves none.
    queue: VecDeque<usize>,
    /// Entries whose follower holds records that it does not yet know to be committed. It is told
    /// with the next reply, since waking it for that alone would double the round trips.
    uninformed: BTreeSet<usize>,
}

struct Entry {
    id: PartitionId,
    /// `None` after a reply that the follower must act on.
    position: Option<Position>,
    /// The high watermarks and log starts last sent.
    last_sent: [(Offset, Offset); 2],
    is_queued: bool,
    is_watched: bool,
}

type Reply = (<ReplicaFetch as Rpc>::Reply, Vec<Chunk>);

impl FollowerSessions {
    pub fn start(replicas: &Arc<ReplicaManager>, network: &Network, tasks: &Tasks) {
        let sessions = Arc::new(Self { replicas: replicas.clone(), slots: Mutex::default() });
        network.router().serve_with_body(&sessions, |sessions, fetch, _| sessions.serve(fetch));
        tasks.keep_alive(sessions);
    }

    async fn serve(self: Arc<Self>, fetch: ReplicaFetch) -> Result<Reply, ApiError> {
        let id = (fetch.broker_epoch, fetch.session);
        let mut session = self.take_session(&fetch).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        fetch.moved.iter().for_each(|&(id, position)| session.place(id, position));

        let deadline = Instant::now() + if fetch.short_wait { RETRY_PAUSE } else { MAX_WAIT };
        let mut reply = Reply::default();
        while self.slots.lock().get(&fetch.follower).is_some_and(|slot| slot.id == id) {
            let is_urgent = session.collect(&self.replicas, &fetch, &mut reply).await;
            if is_urgent || timeout_at(deadline, session.watcher.changed()).await.is_err() {
                for token in std::mem::take(&mut session.uninformed) {
                    session.enqueue(token);
                }
                session.collect(&self.replicas, &fetch, &mut reply).await;
                break;
            }
        }
        if let Some(slot) = self.slots.lock().get_mut(&fetch.follower).filter(|it| it.id == id) {
            (slot.next_request, slot.session) = (fetch.request + 1, Some(session));
        }
        Ok(reply)
    }

    /// `None` unless the request is the next one of the follower's newest session.
    fn take_session(&self, fetch: &ReplicaFetch) -> Option<Session> {
        let (id, mut slots) = ((fetch.broker_epoch, fetch.session), self.slots.lock());
        if fetch.request == 0 && slots.get(&fetch.follower).is_none_or(|slot| slot.id < id) {
            let slot = Slot { id, next_request: 0, session: Some(Session::default()) };
            slots.insert(fetch.follower, slot);
        }
        let slot = slots.get_mut(&fetch.follower)?;
        slot.session.take_if(|_| slot.id == id && slot.next_request == fetch.request)
    }
}

impl Session {
    fn place(&mut self, id: PartitionId, position: Position) {
        let token = *self.tokens.entry(id).or_insert_with(|| {
            self.entries.push(Entry {
                id,
                position: None,
                last_sent: Default::default(),
                is_queued: false,
                is_watched: false,
            });
            self.entries.len() - 1
        });
        self.entries[token].position = Some(position);
        self.enqueue(token);
    }

    fn enqueue(&mut self, token: usize) {
        if !std::mem::replace(&mut self.entries[token].is_queued, true) {
            self.queue.push_back(token);
        }
    }

    /// Adds the changed partitions to `reply`. Returns whether the follower must act on any of them.
    async fn collect(
        &mut self,
        replicas: &ReplicaManager,
        fetch: &ReplicaFetch,
        (results, chunks): &mut Reply,
    ) -> bool {
        for token in self.watcher.take_changed() {
            self.entries[token].is_watched = false;
            self.enqueue(token);
        }
        let snapshot = replicas.snapshot();
        let (mut bytes, mut is_urgent) =
            (chunks.iter().map(Chunk::size_bytes).sum::<usize>(), false);
        while bytes < MAX_REPLY_BYTES
            && let Some(token) = self.queue.pop_front()
        {
            let entry = &mut self.entries[token];
            entry.is_queued = false;
            let Some(position) = entry.position else { continue };
            let watch = (!entry.is_watched).then(|| self.watcher.watch(token));
            let serving = async {
                let follower = (fetch.follower, fetch.broker_epoch);
                snapshot
                    .partition(entry.id)?
                    .serve_follower(follower, position, MAX_PARTITION_BYTES, &snapshot.image, watch)
                    .await
            };
            let outcome = serving.await;
            entry.is_watched = outcome.is_ok();
            let needs_action = match &outcome {
                Ok((logs, _)) => {
                    logs.iter().any(|log| log.step != Step::Nothing)
                        || logs[0].log_start > position.log_start
                            && logs[0].log_start != entry.last_sent[0].1
                }
                Err(_) => true,
            };
            if let Ok((logs, _)) = &outcome {
                if logs.iter().zip(position.ends).any(|(log, (end, _))| log.high_watermark < end) {
                    self.uninformed.insert(token);
                }
                let offsets = logs.map(|log| (log.high_watermark, log.log_start));
                if std::mem::replace(&mut entry.last_sent, offsets) == offsets && !needs_action {
                    continue;
                }
            }
            if needs_action {
                (entry.position, is_urgent) = (None, true);
            }
            results.push((
                entry.id,
                outcome.map(|(logs, body)| {
                    bytes += body.iter().map(Chunk::size_bytes).sum::<usize>();
                    chunks.extend(body);
                    logs
                }),
            ));
        }
        is_urgent
    }
}
