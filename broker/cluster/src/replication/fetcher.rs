//! One task per leader copies every partition that this broker follows there.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bytes::Bytes;
use tidegate_metadata::PartitionId;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId};
use tidegate_storage::Chunk;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::{MAX_WAIT, RETRY_PAUSE, ReplicaFetch};
use crate::partition::{LaneKind, LaneNews, Position, Step};
use crate::{Cluster, Partition};

const FETCH_TIMEOUT: Duration = MAX_WAIT.saturating_add(Duration::from_secs(5));
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// The partitions to copy from one leader, with its epoch in each.
type Assignment = BTreeMap<PartitionId, LeaderEpoch>;

impl Cluster {
    pub(super) async fn run_fetchers(self: Arc<Self>) {
        let mut fetchers = BTreeMap::<NodeId, watch::Sender<Assignment>>::new();
        let mut revisions = self.revisions();
        while revisions.changed().await.is_ok() {
            let snapshot = self.snapshot();
            let mut wanted = BTreeMap::<NodeId, Assignment>::new();
            for partition in snapshot.partitions() {
                let state = snapshot.image.partition(partition.id());
                if let Some(state) =
                    state.filter(|state| state.leader.is_set() && state.leader != self.id())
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
                    self.spawn(self.clone().fetch_from(leader, assignment));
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
        let mut realigning = BTreeMap::new();
        for session in 0.. {
            let assignment = assignments.borrow_and_update().clone();
            let mut fetcher = Fetcher {
                cluster: &self,
                leader,
                session,
                assignment,
                moved: Vec::new(),
                resting: Vec::new(),
                retry_at: Instant::now(),
                told: BTreeMap::new(),
                logged: BTreeMap::new(),
                realigning: &mut realigning,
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
    cluster: &'a Cluster,
    leader: NodeId,
    session: u64,
    assignment: Assignment,
    /// The partitions whose position the leader must be told.
    moved: Vec<PartitionId>,
    /// Those that failed, which are named again at `retry_at`.
    resting: Vec<PartitionId>,
    retry_at: Instant,
    /// What the leader was told. Retention or a repair here may have moved the log since.
    told: BTreeMap<PartitionId, Position>,
    /// When each partition's failure was last logged.
    logged: BTreeMap<PartitionId, Instant>,
    /// A truncation rereads the log, so it runs in a task of its own, which holds the other end of
    /// this pointer. The partition rests meanwhile, across sessions too.
    realigning: &'a mut BTreeMap<PartitionId, Weak<()>>,
}

impl Fetcher<'_> {
    async fn run(&mut self, assignments: &mut watch::Receiver<Assignment>) -> Result<(), ApiError> {
        if self.assignment.is_empty() {
            let _ = assignments.changed().await;
            return Ok(());
        }
        let broker_epoch = self.cluster.broker_epoch().ok_or(ErrorCode::BROKER_NOT_AVAILABLE)?;
        self.moved = self.assignment.keys().copied().collect();
        for request in 0.. {
            if Instant::now() >= self.retry_at {
                self.moved.append(&mut self.resting);
                self.retry_at = Instant::now() + RETRY_PAUSE;
            }
            let snapshot = self.cluster.snapshot();
            let mut moved = Vec::with_capacity(self.moved.len());
            self.moved.sort_unstable();
            self.moved.dedup();
            self.realigning.retain(|_, task| task.strong_count() > 0);
            self.resting.extend(self.moved.extract_if(.., |id| self.realigning.contains_key(id)));
            for id in self.moved.drain(..) {
                // The syncs were all started by the appends, so waiting in turn loses no time.
                match async { snapshot.partition(id)?.position(self.leader).await }.await {
                    Ok(position) if position.leader_epoch == self.assignment[&id] => {
                        moved.push((id, position))
                    }
                    _ => self.resting.push(id),
                }
            }
            self.told.extend(moved.iter().copied());
            let (follower, session, hurry) =
                (self.cluster.id(), self.session, !self.resting.is_empty());
            let fetch = ReplicaFetch { follower, broker_epoch, session, request, moved, hurry };
            let (news, chunks) = tokio::select! {
                reply = self.cluster.network.call_with_body(self.leader, &fetch, Vec::new(), FETCH_TIMEOUT) => reply?,
                _ = assignments.changed() => return Ok(()),
            };
            let mut chunks = chunks.into_iter();
            for (id, lanes) in news {
                let told = *self.told.get(&id).ok_or(ErrorCode::INVALID_REQUEST)?;
                let partition = snapshot.partition(id)?;
                let lanes = match lanes {
                    Ok(lanes) => lanes,
                    Err(error) => {
                        self.rest_after(partition, &error);
                        continue;
                    }
                };
                let bodies = [
                    next_body(&mut chunks, lanes[0]).await?,
                    next_body(&mut chunks, lanes[1]).await?,
                ];
                if lanes.iter().any(|lane| matches!(lane.step, Step::Truncate(..) | Step::Reset(_)))
                {
                    let (partition, running) = (partition.clone(), Arc::new(()));
                    self.realigning.insert(id, Arc::downgrade(&running));
                    self.resting.push(id);
                    self.cluster.spawn(async move {
                        if let Err(error) = apply(&partition, told, lanes, bodies).await
                            && !is_change_of_leader(&error)
                        {
                            tracing::warn!(partition = %partition.name(), "cannot realign with the leader: {error}");
                        }
                        drop(running);
                    });
                    continue;
                }
                let awaits_position = lanes.iter().any(|lane| lane.step != Step::Nothing)
                    || lanes[0].log_start > told.log_start;
                if let Err(error) = apply(partition, told, lanes, bodies).await {
                    self.rest_after(partition, &error);
                } else if awaits_position {
                    self.moved.push(id);
                }
            }
        }
        Ok(())
    }

    fn rest_after(&mut self, partition: &Partition, error: &ApiError) {
        let id = partition.id();
        self.resting.push(id);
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

async fn next_body(
    chunks: &mut impl Iterator<Item = Chunk>,
    news: LaneNews,
) -> Result<Bytes, ApiError> {
    match news.step {
        Step::Append | Step::Reset(_) => {
            chunks.next().ok_or(ErrorCode::INVALID_REQUEST)?.into_bytes().await
        }
        Step::Nothing | Step::Truncate(..) => Ok(Bytes::new()),
    }
}

async fn apply(
    partition: &Arc<Partition>,
    told: Position,
    lanes: [LaneNews; 2],
    bodies: [Bytes; 2],
) -> Result<(), ApiError> {
    for ((kind, news), body) in LaneKind::BOTH.into_iter().zip(lanes).zip(bodies) {
        let (end, _) = told.ends[kind as usize];
        partition.follow(told.leader_epoch, kind, end, news, body).await?;
    }
    Ok(())
}
