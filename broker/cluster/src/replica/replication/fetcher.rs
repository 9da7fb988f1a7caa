//! One task per leader copies every partition that this broker follows there.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use tidegate_metadata::{BrokerEpoch, Feature, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, TopicId};
use tidegate_rpc::Network;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{EndWait, IDLE_WAIT, RETRY_PAUSE, ReplicaFetch};
use crate::partition::{LogFetchResult, LogKind, Partition, Position, Step};
use crate::replica::manager::ReplicaManager;
use crate::replica::snapshot::Snapshot;
use crate::tasks::Tasks;

const FETCH_TIMEOUT: Duration = IDLE_WAIT.saturating_add(Duration::from_secs(2));
const END_WAIT_TIMEOUT: Duration = Duration::from_millis(200);
/// This part of a throttled partition's grant is charged ahead, so that not all ask at once.
const DEPOSIT: f64 = 0.1;
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The partitions to copy from one leader, with its epoch in each.
type Assignment = OrdMap<PartitionId, LeaderEpoch>;

pub(crate) struct Fetchers {
    pub replicas: Arc<ReplicaManager>,
    pub network: Arc<Network>,
    pub tasks: Tasks,
    pub broker_epoch: BrokerEpoch,
    pub(in crate::replica) throttle: super::throttle::Throttle,
}

impl Fetchers {
    /// Starts a task for each leader, and keeps its assignment up to date.
    pub async fn run(self: Arc<Self>) {
        let mut fetchers = BTreeMap::<NodeId, watch::Sender<Assignment>>::new();
        let (mut revisions, mut before) = (self.replicas.revisions(), Arc::<Snapshot>::default());
        revisions.mark_changed();
        while revisions.changed().await.is_ok() {
            let snapshot = self.replicas.snapshot();
            let mut wanted: BTreeMap<_, _> =
                fetchers.iter().map(|(&leader, it)| (leader, it.borrow().clone())).collect();
            for topic in before.outdated_by(&snapshot.image) {
                for (leader, id, _) in self.followed(&before, topic) {
                    wanted.entry(leader).or_default().remove(&id);
                }
                for (leader, id, epoch) in self.followed(&snapshot, topic) {
                    wanted.entry(leader).or_default().insert(id, epoch);
                }
            }
            for (leader, new) in wanted {
                let fetcher = fetchers.entry(leader).or_insert_with(|| {
                    let (sender, assignment) = watch::channel(Assignment::new());
                    self.tasks.spawn(self.clone().fetch_from(leader, assignment));
                    sender
                });
                fetcher.send_if_modified(|old| {
                    let differs = old.diff(&new).next().is_some();
                    *old = new;
                    differs
                });
            }
            before = snapshot;
        }
    }

    /// The topic's open replicas that another broker leads.
    fn followed(
        &self,
        snapshot: &Snapshot,
        topic: TopicId,
    ) -> impl Iterator<Item = (NodeId, PartitionId, LeaderEpoch)> {
        let open = snapshot.topic_by_id(topic).into_iter().flat_map(|it| it.partitions());
        open.filter_map(move |partition| {
            let state = snapshot.image.partition(partition.id())?;
            let is_followed = state.leader.is_set() && state.leader != self.replicas.id();
            is_followed.then_some((state.leader, partition.id(), state.leader_epoch))
        })
    }

    async fn fetch_from(
        self: Arc<Self>,
        leader: NodeId,
        mut assignments: watch::Receiver<Assignment>,
    ) {
        let mut truncating = BTreeMap::new();
        for session in 0.. {
            let assignment = assignments.borrow_and_update().clone();
            let mut fetcher = Fetcher {
                shared: &self,
                leader,
                session,
                assignment,
                moved: Vec::new(),
                paused: Vec::new(),
                retry_at: Instant::now(),
                sent: BTreeMap::new(),
                logged: BTreeMap::new(),
                truncating: &mut truncating,
            };
            match fetcher.run(&mut assignments).await {
                Ok(()) if assignments.has_changed().is_err() => return,
                Ok(()) => {}
                Err(error) => {
                    tracing::debug!(%leader, %error, "cannot fetch from the leader");
                    sleep(RETRY_PAUSE * 2).await;
                }
            }
        }
    }
}

/// One session with one leader. It ends when the assignment changes, unless that only grows.
struct Fetcher<'a> {
    shared: &'a Fetchers,
    leader: NodeId,
    session: u64,
    assignment: Assignment,
    /// The partitions whose position the leader must be told.
    moved: Vec<PartitionId>,
    /// The partitions that failed. They are tried again at `retry_at`.
    paused: Vec<PartitionId>,
    retry_at: Instant,
    /// The positions that the leader was sent. Retention or a repair here may have moved the log since.
    sent: BTreeMap<PartitionId, Position>,
    /// When each partition's failure was last logged.
    logged: BTreeMap<PartitionId, Instant>,
    /// A truncation rereads the log, so it runs in a task of its own. The partition is paused for
    /// as long as that task holds the other end of this pointer, across sessions too.
    truncating: &'a mut BTreeMap<PartitionId, Weak<()>>,
}

impl Fetcher<'_> {
    async fn run(&mut self, assignments: &mut watch::Receiver<Assignment>) -> Result<(), ApiError> {
        if self.assignment.is_empty() {
            let _ = assignments.changed().await;
            return Ok(());
        }
        let broker_epoch = self.shared.broker_epoch;
        self.moved = self.assignment.keys().copied().collect();
        let mut has_grown = true;
        for request in 0.. {
            if Instant::now() >= self.retry_at {
                self.moved.append(&mut self.paused);
                self.retry_at = Instant::now() + RETRY_PAUSE;
            }
            let snapshot = self.shared.replicas.snapshot();
            let mut moved = Vec::with_capacity(self.moved.len());
            self.moved.sort_unstable();
            self.moved.dedup();
            self.truncating.retain(|_, task| task.strong_count() > 0);
            self.paused.extend(self.moved.extract_if(.., |id| self.truncating.contains_key(id)));
            let Fetchers { throttle, replicas, .. } = self.shared;
            for id in self.moved.drain(..) {
                let limit = throttle.for_fetching(&snapshot, &replicas.context().config, id);
                if limit.is_some_and(|limit| !throttle.is_open(limit)) {
                    self.paused.push(id);
                    continue;
                }
                let max_bytes = limit.map(|it| it.grant_bytes());
                // The syncs were all started by the appends, so waiting for one after another loses no time.
                match async { snapshot.partition(id)?.position(self.leader).await }.await {
                    Ok(position) if position.leader_epoch == self.assignment[&id] => {
                        max_bytes.inspect(|&bytes| throttle.charge(bytes as f64 * DEPOSIT));
                        moved.push((id, Position { max_bytes, ..position }))
                    }
                    _ => self.paused.push(id),
                }
            }
            self.sent.extend(moved.iter().copied());
            let (follower, session, short_wait) =
                (self.shared.replicas.id(), self.session, !self.paused.is_empty());
            let revision = std::mem::take(&mut has_grown).then_some(snapshot.image.revision);
            let fetch = ReplicaFetch {
                follower,
                broker_epoch,
                session,
                request,
                moved,
                short_wait,
                revision,
            };
            let network = &self.shared.network;
            let mut fetching =
                pin!(network.call_with_body(self.leader, &fetch, Vec::new(), FETCH_TIMEOUT));
            let (partitions, chunks) = loop {
                tokio::select! {
                    biased;
                    reply = &mut fetching => break reply?,
                    changed = assignments.changed() => {
                        let new = assignments.borrow_and_update().clone();
                        has_grown = changed.is_ok() && self.grow(new, request).await;
                        if !has_grown {
                            return Ok(());
                        }
                    }
                }
            };
            let mut chunks = chunks.into_iter();
            for (id, logs) in partitions {
                let sent = *self.sent.get(&id).ok_or(ErrorCode::INVALID_REQUEST)?;
                let partition = snapshot.partition(id)?;
                let logs = match logs {
                    Ok(logs) => logs,
                    Err(error) => {
                        self.pause_after(partition, &error);
                        continue;
                    }
                };
                let bodies =
                    [logs[0].take_body(&mut chunks).await?, logs[1].take_body(&mut chunks).await?];
                if let Some(granted) = sent.max_bytes.filter(|_| !bodies[0].is_empty()) {
                    throttle.charge(bodies[0].len() as f64 - granted as f64 * DEPOSIT);
                }
                if logs.iter().any(|log| matches!(log.step, Step::Truncate(..) | Step::Reset(_))) {
                    let (partition, running) = (partition.clone(), Arc::new(()));
                    self.truncating.insert(id, Arc::downgrade(&running));
                    self.paused.push(id);
                    self.shared.tasks.spawn(async move {
                        if let Err(error) = apply(&partition, sent, logs, bodies).await
                            && !is_change_of_leader(&error)
                        {
                            tracing::warn!(partition = %partition.name(), "cannot realign with the leader: {error}");
                        }
                        drop(running);
                    });
                    continue;
                }
                let awaits_position = logs.iter().any(|log| log.step != Step::Nothing)
                    || logs[0].log_start > sent.log_start;
                if let Err(error) = apply(partition, sent, logs, bodies).await {
                    self.pause_after(partition, &error);
                } else if awaits_position {
                    self.moved.push(id);
                }
            }
        }
        Ok(())
    }

    /// Takes on a larger assignment, and ends the wait of the request that is out. A new session
    /// would name every partition again. Returns `false` if one is needed.
    async fn grow(&mut self, new: Assignment, request: u64) -> bool {
        let Fetchers { replicas, network, broker_epoch, .. } = self.shared;
        for change in self.assignment.diff(&new) {
            let DiffItem::Add(&id, _) = change else { return false };
            self.moved.push(id);
        }
        self.assignment = new;
        let (follower, broker_epoch, session) = (replicas.id(), *broker_epoch, self.session);
        let call = EndWait { follower, broker_epoch, session, request };
        replicas.image().feature_level >= Feature::GROWING_FETCH_SESSIONS.level
            && network.call(self.leader, &call, END_WAIT_TIMEOUT).await.is_ok()
    }

    fn pause_after(&mut self, partition: &Partition, error: &ApiError) {
        let id = partition.id();
        self.paused.push(id);
        if !is_change_of_leader(error)
            && self.logged.get(&id).is_none_or(|at| at.elapsed() >= LOG_INTERVAL)
        {
            self.logged.insert(id, Instant::now());
            tracing::warn!(partition = %partition.name(), leader = %self.leader, "cannot follow the leader: {error}");
        }
    }
}

/// Whether the error says only that two brokers have different revisions of the metadata.
fn is_change_of_leader(error: &ApiError) -> bool {
    matches!(
        error.code,
        ErrorCode::FENCED_LEADER_EPOCH
            | ErrorCode::UNKNOWN_LEADER_EPOCH
            | ErrorCode::NOT_LEADER_OR_FOLLOWER
            | ErrorCode::UNKNOWN_TOPIC_ID
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    )
}

async fn apply(
    partition: &Arc<Partition>,
    sent: Position,
    results: [LogFetchResult; 2],
    bodies: [Bytes; 2],
) -> Result<(), ApiError> {
    // The outbox goes first, so that no batch is appended without its linked entry.
    for ((kind, result), body) in LogKind::BOTH.into_iter().zip(results).zip(bodies).rev() {
        partition.follow(sent, kind, result, body).await?;
    }
    Ok(())
}
