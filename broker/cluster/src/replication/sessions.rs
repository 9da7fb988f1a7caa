//! A leader's memory of what each follower fetches.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, Offset};
use tidegate_rpc::Rpc;
use tidegate_storage::Chunk;
use tokio::time::{Instant, timeout_at};

use super::{MAX_WAIT, RETRY_PAUSE, ReplicaFetch};
use crate::partition::{Position, Step};
use crate::{Cluster, Watcher};

/// The limits of one reply, but for one oversized batch.
const MAX_REPLY_BYTES: usize = 16 << 20;
const MAX_PARTITION_BYTES: usize = 4 << 20;

#[derive(Default)]
pub(crate) struct FollowerSessions(Mutex<BTreeMap<NodeId, Slot>>);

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
    told: [(Offset, Offset); 2],
    is_queued: bool,
    is_watched: bool,
}

type Reply = (<ReplicaFetch as Rpc>::Reply, Vec<Chunk>);

impl Cluster {
    pub(super) async fn serve_replica_fetch(
        self: Arc<Self>,
        fetch: ReplicaFetch,
    ) -> Result<Reply, ApiError> {
        let id = (fetch.broker_epoch, fetch.session);
        let mut session = {
            let mut slots = self.follower_sessions.0.lock();
            if fetch.request == 0 && slots.get(&fetch.follower).is_none_or(|slot| slot.id < id) {
                slots.insert(
                    fetch.follower,
                    Slot { id, next_request: 0, session: Some(Session::default()) },
                );
            }
            let slot = slots
                .get_mut(&fetch.follower)
                .filter(|slot| slot.id == id && slot.next_request == fetch.request);
            slot.and_then(|slot| slot.session.take())
                .ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?
        };
        fetch.moved.iter().for_each(|&(id, position)| session.place(id, position));

        let deadline = Instant::now() + if fetch.hurry { RETRY_PAUSE } else { MAX_WAIT };
        let (mut reply, mut is_urgent) = (Reply::default(), false);
        while !is_urgent
            && self
                .follower_sessions
                .0
                .lock()
                .get(&fetch.follower)
                .is_some_and(|slot| slot.id == id)
        {
            is_urgent = session.collect(&self, &fetch, &mut reply).await;
            if is_urgent || timeout_at(deadline, session.watcher.changed()).await.is_err() {
                std::mem::take(&mut session.uninformed)
                    .into_iter()
                    .for_each(|token| session.enqueue(token));
                session.collect(&self, &fetch, &mut reply).await;
                break;
            }
        }
        if let Some(slot) =
            self.follower_sessions.0.lock().get_mut(&fetch.follower).filter(|slot| slot.id == id)
        {
            (slot.next_request, slot.session) = (fetch.request + 1, Some(session));
        }
        Ok(reply)
    }
}

impl Session {
    fn place(&mut self, id: PartitionId, position: Position) {
        let token = *self.tokens.entry(id).or_insert_with(|| {
            self.entries.push(Entry {
                id,
                position: None,
                told: Default::default(),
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

    /// Adds news to `reply`, and says whether the follower must act on any of it.
    async fn collect(
        &mut self,
        cluster: &Cluster,
        fetch: &ReplicaFetch,
        (news, chunks): &mut Reply,
    ) -> bool {
        for token in self.watcher.take_changed() {
            self.entries[token].is_watched = false;
            self.enqueue(token);
        }
        let snapshot = cluster.snapshot();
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
                Ok((lanes, _)) => {
                    lanes.iter().any(|lane| lane.step != Step::Nothing)
                        || lanes[0].log_start > position.log_start
                            && lanes[0].log_start != entry.told[0].1
                }
                Err(_) => true,
            };
            if let Ok((lanes, _)) = &outcome {
                if lanes.iter().zip(position.ends).any(|(lane, (end, _))| lane.high_watermark < end)
                {
                    self.uninformed.insert(token);
                }
                let told = lanes.map(|lane| (lane.high_watermark, lane.log_start));
                if std::mem::replace(&mut entry.told, told) == told && !needs_action {
                    continue;
                }
            }
            if needs_action {
                (entry.position, is_urgent) = (None, true);
            }
            news.push((
                entry.id,
                outcome.map(|(lanes, body)| {
                    bytes += body.iter().map(Chunk::size_bytes).sum::<usize>();
                    chunks.extend(body);
                    lanes
                }),
            ));
        }
        is_urgent
    }
}
