//! One task per leader copies every partition that this broker follows there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId};
use tidegate_rpc::Network;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{MAX_WAIT, RETRY_PAUSE, ReplicaFetch};
use crate::partition::{LogFetchResult, LogKind, Partition, Position, Step};
use crate::replica::manager::ReplicaManager;
use crate::tasks::Tasks;

const FETCH_TIMEOUT: Duration = MAX_WAIT.saturating_add(Duration::from_secs(5));
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The partitions to copy from one leader, with its epoch in each.
type Assignment = BTreeMap<PartitionId, LeaderEpoch>;

pub(crate) struct Fetchers {
    pub replicas: Arc<ReplicaManager>,
    pub network: Arc<Network>,
    pub tasks: Tasks,
    pub broker_epoch: BrokerEpoch,
}

impl Fetchers {
    /// Starts a task for each leader, and keeps its assignment up to date.
    pub async fn run(self: Arc<Self>) {
        let mut fetchers = BTreeMap::<NodeId, watch::Sender<Assignment>>::new();
        let mut revisions = self.replicas.revisions();
        revisions.mark_changed();
        while revisions.changed().await.is_ok() {
            let snapshot = self.replicas.snapshot();
            let mut wanted = BTreeMap::<NodeId, Assignment>::new();
            for partition in snapshot.partitions() {
                let state = snapshot.image.partition(partition.id());
                if let Some(state) = state
                    .filter(|state| state.leader.is_set() && state.leader != self.replicas.id())
                {
                    wanted
                        .entry(state.leader)
                        .or_default()
                        .insert(partition.id(), state.leader_epoch);
                }
            }
            for &leader in wanted.keys() {
                fetchers.entry(leader).or_insert_with(|| {
                    let (sender, assignment) = watch::channel(Assignment::new());
                    self.tasks.spawn(self.clone().fetch_from(leader, assignment));
                    sender
                });
            }
            for (leader, fetcher) in &fetchers {
                let new = wanted.remove(leader).unwrap_or_default();
                fetcher.send_if_modified(|old| std::mem::replace(old, new) != *old);
            }
        }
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

/// One session with one leader. It ends when the assignment changes.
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
            for id in self.moved.drain(..) {
                // The syncs were all started by the appends, so waiting for one after another loses no time.
                match async { snapshot.partition(id)?.position(self.leader).await }.await {
                    Ok(position) if position.leader_epoch == self.assignment[&id] => {
                        moved.push((id, position))
                    }
                    _ => self.paused.push(id),
                }
            }
            self.sent.extend(moved.iter().copied());
            let (follower, session, short_wait) =
                (self.shared.replicas.id(), self.session, !self.paused.is_empty());
            let fetch =
                ReplicaFetch { follower, broker_epoch, session, request, moved, short_wait };
            let (partitions, chunks) = tokio::select! {
                reply = self.shared.network.call_with_body(self.leader, &fetch, Vec::new(), FETCH_TIMEOUT) => reply?,
                _ = assignments.changed() => return Ok(()),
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
