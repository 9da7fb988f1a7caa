//! A leader's memory of what each follower fetches.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Offset};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::Chunk;
use tokio::time::{Instant, timeout_at};

use super::throttle::Throttle;
use super::{EndWait, IDLE_WAIT, MAX_WAIT, RETRY_PAUSE, ReplicaFetch};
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
    throttle: Throttle,
}

struct Slot {
    id: (BrokerEpoch, u64),
    next_request: u64,
    /// No request before this one may wait.
    first_to_wait: u64,
    watcher: Arc<Watcher>,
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
    /// Entries that the throttle holds back, and when to look at them again.
    held: BTreeSet<usize>,
    held_until: Option<Instant>,
}

struct Entry {
    id: PartitionId,
    /// `None` after a reply that the follower must act on.
    position: Option<Position>,
    /// The high watermarks and log starts last sent.
    last_sent: [(Offset, Offset); 2],
    /// While it is being moved: the log's size when it was last served, and the growth not yet sent.
    inflow: Option<(u64, u64)>,
    is_queued: bool,
    is_watched: bool,
}

type Reply = (<ReplicaFetch as Rpc>::Reply, Vec<Chunk>);

impl FollowerSessions {
    pub fn start(replicas: &Arc<ReplicaManager>, network: &Network, tasks: &Tasks) {
        let sessions = Arc::new(Self {
            replicas: replicas.clone(),
            slots: Mutex::default(),
            throttle: Throttle::default(),
        });
        network.router().serve_with_body(&sessions, |sessions, fetch, _| sessions.serve(fetch));
        network.router().serve(&sessions, |sessions, call| async move { sessions.end_wait(call) });
        tasks.keep_alive(sessions);
    }

    async fn serve(self: Arc<Self>, fetch: ReplicaFetch) -> Result<Reply, ApiError> {
        let id = (fetch.broker_epoch, fetch.session);
        let mut session = self.take_session(&fetch).ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        fetch.moved.iter().for_each(|&(id, position)| session.place(id, position));

        if let Some(revision) = fetch.revision {
            // A follower may hear of a new leader first. An error would make it pause for as long.
            let _ = self.replicas.await_revision(revision, RETRY_PAUSE).await;
        }
        let (began, mut reply) = (Instant::now(), Reply::default());
        while let Some(may_wait) = self.may_wait(&fetch) {
            let is_urgent = session.collect(&self, &fetch, &mut reply).await || !may_wait;
            let wait = match fetch.short_wait || !session.held.is_empty() {
                true => RETRY_PAUSE,
                false if reply.0.is_empty() && session.uninformed.is_empty() => IDLE_WAIT,
                false => MAX_WAIT,
            };
            if is_urgent || timeout_at(began + wait, session.watcher.changed()).await.is_err() {
                for token in std::mem::take(&mut session.uninformed) {
                    session.enqueue(token);
                }
                session.collect(&self, &fetch, &mut reply).await;
                break;
            }
        }
        if let Some(slot) = self.slots.lock().get_mut(&fetch.follower).filter(|it| it.id == id) {
            (slot.next_request, slot.session) = (fetch.request + 1, Some(session));
        }
        Ok(reply)
    }

    /// `None` if a newer session has replaced the request's.
    fn may_wait(&self, fetch: &ReplicaFetch) -> Option<bool> {
        let slots = self.slots.lock();
        let slot = slots.get(&fetch.follower)?;
        (slot.id == (fetch.broker_epoch, fetch.session))
            .then_some(fetch.request >= slot.first_to_wait)
    }

    fn end_wait(&self, call: EndWait) -> Result<(), ApiError> {
        let (id, mut slots) = ((call.broker_epoch, call.session), self.slots.lock());
        let slot = slots.get_mut(&call.follower).filter(|slot| slot.id == id);
        let slot = slot.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        slot.first_to_wait = slot.first_to_wait.max(call.request + 1);
        slot.watcher.interrupt();
        Ok(())
    }

    /// `None` unless the request is the next one of the follower's newest session.
    fn take_session(&self, fetch: &ReplicaFetch) -> Option<Session> {
        let (id, mut slots) = ((fetch.broker_epoch, fetch.session), self.slots.lock());
        if fetch.request == 0 && slots.get(&fetch.follower).is_none_or(|slot| slot.id < id) {
            let session = Session::default();
            let watcher = session.watcher.clone();
            let slot =
                Slot { id, next_request: 0, first_to_wait: 0, watcher, session: Some(session) };
            if let Some(replaced) = slots.insert(fetch.follower, slot) {
                replaced.watcher.interrupt();
            }
        }
        let slot = slots.get_mut(&fetch.follower)?;
        slot.session.take_if(|_| slot.id == id && slot.next_request == fetch.request)
    }
}

impl Entry {
    /// How much of `sent_bytes` only makes up for the log's growth.
    fn take_inflow(&mut self, size_bytes: u64, sent_bytes: u64) -> u64 {
        let inflow_bytes =
            self.inflow.map_or(0, |(before, left)| left + size_bytes.saturating_sub(before));
        self.inflow = Some((size_bytes, inflow_bytes.saturating_sub(sent_bytes)));
        inflow_bytes.min(sent_bytes)
    }
}

impl Session {
    fn place(&mut self, id: PartitionId, position: Position) {
        let token = *self.tokens.entry(id).or_insert_with(|| {
            self.entries.push(Entry {
                id,
                position: None,
                last_sent: Default::default(),
                inflow: None,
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
        FollowerSessions { replicas, throttle, .. }: &FollowerSessions,
        fetch: &ReplicaFetch,
        (results, chunks): &mut Reply,
    ) -> bool {
        for token in self.watcher.take_changed() {
            self.entries[token].is_watched = false;
            self.enqueue(token);
        }
        if self.held_until.take_if(|until| *until <= Instant::now()).is_some() {
            std::mem::take(&mut self.held).into_iter().for_each(|token| self.enqueue(token));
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
            let limit = throttle.for_sending(
                &snapshot,
                &replicas.context().config,
                entry.id,
                fetch.follower,
            );
            if limit.is_some_and(|limit| !throttle.is_open(limit)) {
                self.held.insert(token);
                self.held_until.get_or_insert_with(|| Instant::now() + RETRY_PAUSE / 2);
                continue;
            }
            let max_bytes = limit
                .map_or(MAX_PARTITION_BYTES, |it| it.grant_bytes())
                .min(position.max_bytes.unwrap_or(usize::MAX));
            let watch = (!entry.is_watched).then(|| self.watcher.watch(token));
            let serving = async {
                let follower = (fetch.follower, fetch.broker_epoch);
                snapshot
                    .partition(entry.id)?
                    .serve_follower(follower, position, max_bytes, &snapshot.image, watch)
                    .await
            };
            let outcome = serving.await;
            entry.is_watched = outcome.is_ok();
            if let (Some(limit), Ok((_, body)), Ok(partition)) =
                (limit, &outcome, snapshot.partition(entry.id))
            {
                let sent_bytes = body.iter().map(Chunk::size_bytes).sum::<usize>() as u64;
                let free_bytes = if limit.spares_inflow {
                    entry.take_inflow(partition.status().size_bytes, sent_bytes)
                } else {
                    0
                };
                throttle.charge((sent_bytes - free_bytes) as f64);
            }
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
                is_urgent |= position.has_consumers;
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
