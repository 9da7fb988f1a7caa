//! Keeps a coordinator loaded for each partition of an internal topic that this broker leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{Cluster, Partition};
use tidegate_coordinator::partition_for;
use tidegate_metadata::Image;
use tidegate_protocol::{ErrorCode, LeaderEpoch, NodeId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::shard::{Machine, Shard};

/// Requests wait for a load until this long after it began, and are then told to try again. If each
/// had a wait of its own, a request for many groups would outlast its client.
const LOAD_WAIT: Duration = Duration::from_secs(2);
const FIRST_RELOAD_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RELOAD_PAUSE: Duration = Duration::from_secs(5);

enum Current<M> {
    Loading { since: Instant },
    Loaded(Arc<Shard<M>>),
}

impl<M> Current<M> {
    fn loading() -> Self {
        Self::Loading { since: Instant::now() }
    }

    fn shard(&self) -> Option<Arc<Shard<M>>> {
        match self {
            Self::Loading { .. } => None,
            Self::Loaded(shard) => Some(shard.clone()),
        }
    }
}

/// One term as a partition's leader.
struct Term<M> {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    shard: watch::Receiver<Current<M>>,
    _end: DropGuard,
}

pub(super) struct Shards<M> {
    cluster: Arc<Cluster>,
    terms: Mutex<BTreeMap<i32, Term<M>>>,
}

/// The broker that coordinates `key`, if the internal topic exists and that partition has a leader.
pub(super) fn coordinator_of(image: &Image, topic: &str, key: &str) -> Result<NodeId, ErrorCode> {
    let partition = image
        .topics
        .get(topic)
        .and_then(|topic| topic.partition(partition_for(key, topic.partition_count())));
    partition
        .map(|partition| partition.leader)
        .filter(|leader| leader.is_set())
        .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}

impl<M: Machine> Shards<M> {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        Self { cluster: cluster.clone(), terms: Mutex::default() }
    }

    /// Starts and ends terms to match the metadata.
    pub fn follow_leadership(&self) {
        let mut terms = self.terms.lock();
        let snapshot = self.cluster.replicas.snapshot();
        let mut old = std::mem::take(&mut *terms);
        let Some(hosted) = snapshot.topic(M::TOPIC) else { return };
        for (id, state) in hosted
            .topic
            .indexed_partitions()
            .filter(|(_, state)| state.leader == self.cluster.replicas.id())
        {
            let Ok(partition) = hosted.partition(id.index) else { continue };
            let going_on = old.remove(&id.index).filter(|term| {
                term.epoch == state.leader_epoch && Arc::ptr_eq(&term.partition, partition)
            });
            terms.insert(
                id.index,
                going_on.unwrap_or_else(|| self.start_term(partition, state.leader_epoch)),
            );
        }
    }

    fn start_term(&self, partition: &Arc<Partition>, epoch: LeaderEpoch) -> Term<M> {
        let (ended, (sender, shard)) =
            (CancellationToken::new(), watch::channel(Current::loading()));
        let serve =
            serve(self.cluster.clone(), partition.clone(), epoch, ended.clone(), Published(sender));
        let serve = ended.clone().run_until_cancelled_owned(serve);
        self.cluster.tasks.spawn(async move { _ = serve.await });
        Term { partition: partition.clone(), epoch, shard, _end: ended.drop_guard() }
    }

    /// The shard that holds a group id or a transactional id.
    pub async fn for_key(&self, key: &str) -> Result<Arc<Shard<M>>, ErrorCode> {
        let partition_count = self
            .cluster
            .replicas
            .image()
            .topics
            .get(M::TOPIC)
            .ok_or(ErrorCode::NOT_COORDINATOR)?
            .partition_count();
        self.at(partition_for(key, partition_count)).await
    }

    pub async fn at(&self, index: i32) -> Result<Arc<Shard<M>>, ErrorCode> {
        let find = || self.terms.lock().get(&index).map(|term| term.shard.clone());
        // A client can learn of a new leader before the task that follows the metadata does.
        let found = find().or_else(|| {
            self.follow_leadership();
            find()
        });
        when_loaded(found.ok_or(ErrorCode::NOT_COORDINATOR)?).await
    }

    pub async fn all(&self) -> Result<Vec<Arc<Shard<M>>>, ErrorCode> {
        self.follow_leadership();
        let terms: Vec<_> = self.terms.lock().values().map(|term| term.shard.clone()).collect();
        futures_util::future::try_join_all(terms.into_iter().map(when_loaded)).await
    }

    /// The shards that are loaded now.
    pub fn loaded(&self) -> Vec<Arc<Shard<M>>> {
        self.terms.lock().values().filter_map(|term| term.shard.borrow().shard()).collect()
    }
}

async fn when_loaded<M>(
    mut shard: watch::Receiver<Current<M>>,
) -> Result<Arc<Shard<M>>, ErrorCode> {
    let deadline = match &*shard.borrow() {
        Current::Loading { since } => *since + LOAD_WAIT,
        Current::Loaded(shard) => return Ok(shard.clone()),
    };
    if deadline <= Instant::now() {
        return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    }
    let loaded = timeout_at(deadline, shard.wait_for(|current| current.shard().is_some()))
        .await
        .map_err(|_| ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;
    loaded.ok().and_then(|current| current.shard()).ok_or(ErrorCode::NOT_COORDINATOR)
}

/// Shows requests the current shard, and closes it however the term ends.
struct Published<M>(watch::Sender<Current<M>>);

impl<M> Published<M> {
    fn replace(&self, shard: Current<M>) {
        if let Current::Loaded(old) = self.0.send_replace(shard) {
            old.close();
        }
    }
}

impl<M> Drop for Published<M> {
    fn drop(&mut self) {
        self.replace(Current::loading());
    }
}

async fn serve<M: Machine>(
    cluster: Arc<Cluster>,
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    ended: CancellationToken,
    published: Published<M>,
) {
    let mut pause = FIRST_RELOAD_PAUSE;
    loop {
        match Shard::load(cluster.clone(), partition.clone(), epoch, ended.child_token()).await {
            Ok(shard) => {
                published.replace(Current::Loaded(shard.clone()));
                shard.keep_time().await;
                published.replace(Current::loading());
                pause = FIRST_RELOAD_PAUSE;
            }
            Err(error) if error.code == ErrorCode::CORRUPT_MESSAGE => {
                tracing::error!(partition = %partition.name(), %error, "the coordinator cannot load");
                pause = LONGEST_RELOAD_PAUSE;
            }
            Err(error) if pause == LONGEST_RELOAD_PAUSE => {
                tracing::warn!(partition = %partition.name(), %error, "the coordinator cannot load")
            }
            Err(error) => {
                tracing::debug!(partition = %partition.name(), %error, "the coordinator cannot load yet")
            }
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_RELOAD_PAUSE.min(pause * 2);
    }
}
