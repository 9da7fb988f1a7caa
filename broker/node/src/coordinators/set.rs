//! Keeps a coordinator loaded for each partition of an internal topic that this broker leads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{Partition, ReplicaManager, Tasks};
use tidegate_coordinator::partition_for;
use tidegate_metadata::Image;
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::{ErrorCode, LeaderEpoch, NodeId};
use tokio::sync::watch;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::loaded::{LoadedCoordinator, Loader, Machine};

/// Requests wait for a load until this long after the load began, and are then told to retry. If
/// each had its own wait, a request for many groups would exceed its client's timeout.
const LOAD_WAIT: Duration = Duration::from_secs(2);
const TOPIC_WAIT: Duration = Duration::from_millis(500);
const FIRST_RELOAD_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_RELOAD_PAUSE: Duration = Duration::from_secs(5);

enum Current<M> {
    Loading { since: Instant },
    Loaded(Arc<LoadedCoordinator<M>>),
}

impl<M> Current<M> {
    fn loading() -> Self {
        Self::Loading { since: Instant::now() }
    }

    fn coordinator(&self) -> Option<Arc<LoadedCoordinator<M>>> {
        match self {
            Self::Loading { .. } => None,
            Self::Loaded(coordinator) => Some(coordinator.clone()),
        }
    }
}

/// One leader epoch in which this broker leads a partition.
struct Term<M> {
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    coordinator: watch::Receiver<Current<M>>,
    _end: DropGuard,
}

pub(super) struct CoordinatorSet<M> {
    loader: Arc<Loader<M>>,
    terms: Mutex<BTreeMap<i32, Term<M>>>,
}

/// The broker that coordinates `key`, if the internal topic exists and that partition has a leader.
pub(crate) fn coordinator_of(image: &Image, topic: &str, key: &str) -> Result<NodeId, ErrorCode> {
    let partition = image
        .topics
        .get(topic)
        .and_then(|topic| topic.partition(partition_for(key, topic.partition_count())));
    partition
        .map(|partition| partition.leader)
        .filter(|leader| leader.is_set())
        .ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)
}

impl<M: Machine> CoordinatorSet<M> {
    pub fn new(
        config: &BrokerConfig,
        replicas: &Arc<ReplicaManager>,
        tasks: &Tasks,
        new_machine: impl Fn() -> M + Send + Sync + 'static,
    ) -> Self {
        let loader = Loader {
            replicas: replicas.clone(),
            tasks: tasks.clone(),
            max_decompressed_bytes: config.decompressed_max_bytes as usize,
            new_machine: Box::new(new_machine),
        };
        Self { loader: Arc::new(loader), terms: Mutex::default() }
    }

    /// Loads and closes coordinators as leadership changes. It calls `on_image` with each image.
    pub async fn follow_metadata(&self, mut on_image: impl FnMut(Arc<Image>)) {
        let mut revisions = self.loader.replicas.revisions();
        loop {
            self.follow_leadership();
            on_image(self.loader.replicas.image());
            if revisions.changed().await.is_err() {
                return;
            }
        }
    }

    /// Starts and ends terms to match the metadata.
    fn follow_leadership(&self) {
        let mut terms = self.terms.lock();
        let snapshot = self.loader.replicas.snapshot();
        let mut old = std::mem::take(&mut *terms);
        let Some(hosted) = snapshot.topic(M::TOPIC) else { return };
        for (id, state) in hosted
            .topic
            .indexed_partitions()
            .filter(|(_, state)| state.leader == self.loader.replicas.id())
        {
            let Ok(partition) = hosted.partition(id.index) else { continue };
            let unchanged = old.remove(&id.index).filter(|term| {
                term.epoch == state.leader_epoch && Arc::ptr_eq(&term.partition, partition)
            });
            terms.insert(
                id.index,
                unchanged.unwrap_or_else(|| self.start_term(partition, state.leader_epoch)),
            );
        }
    }

    fn start_term(&self, partition: &Arc<Partition>, epoch: LeaderEpoch) -> Term<M> {
        let (ended, (sender, coordinator)) =
            (CancellationToken::new(), watch::channel(Current::loading()));
        let serve =
            serve(self.loader.clone(), partition.clone(), epoch, ended.clone(), Published(sender));
        let serve = ended.clone().run_until_cancelled_owned(serve);
        self.loader.tasks.spawn(async move { _ = serve.await });
        Term { partition: partition.clone(), epoch, coordinator, _end: ended.drop_guard() }
    }

    /// The coordinator that holds a group id or a transactional id.
    pub async fn for_key(&self, key: &str) -> Result<Arc<LoadedCoordinator<M>>, ErrorCode> {
        let replicas = &self.loader.replicas;
        // A client can learn of the new topic from another broker before this one has opened it.
        let is_open =
            |_: &_| replicas.snapshot().topic(M::TOPIC).is_some_and(|it| !it.is_opening());
        if !is_open(&0) {
            let _ = timeout(TOPIC_WAIT, replicas.revisions().wait_for(is_open)).await;
        }
        let image = replicas.image();
        let partition_count =
            image.topics.get(M::TOPIC).ok_or(ErrorCode::NOT_COORDINATOR)?.partition_count();
        self.at(partition_for(key, partition_count)).await
    }

    pub async fn at(&self, index: i32) -> Result<Arc<LoadedCoordinator<M>>, ErrorCode> {
        let find = || self.terms.lock().get(&index).map(|term| term.coordinator.clone());
        // A client can learn of a new leader before the task that follows the metadata does.
        let found = find().or_else(|| {
            self.follow_leadership();
            find()
        });
        when_loaded(found.ok_or(ErrorCode::NOT_COORDINATOR)?).await
    }

    pub async fn all(&self) -> Result<Vec<Arc<LoadedCoordinator<M>>>, ErrorCode> {
        self.follow_leadership();
        let terms: Vec<_> =
            self.terms.lock().values().map(|term| term.coordinator.clone()).collect();
        futures_util::future::try_join_all(terms.into_iter().map(when_loaded)).await
    }

    /// The coordinators that are loaded now.
    pub fn loaded(&self) -> Vec<Arc<LoadedCoordinator<M>>> {
        self.terms
            .lock()
            .values()
            .filter_map(|term| term.coordinator.borrow().coordinator())
            .collect()
    }
}

async fn when_loaded<M>(
    mut coordinator: watch::Receiver<Current<M>>,
) -> Result<Arc<LoadedCoordinator<M>>, ErrorCode> {
    let deadline = match &*coordinator.borrow() {
        Current::Loading { since } => *since + LOAD_WAIT,
        Current::Loaded(coordinator) => return Ok(coordinator.clone()),
    };
    if deadline <= Instant::now() {
        return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
    }
    let loaded =
        timeout_at(deadline, coordinator.wait_for(|current| current.coordinator().is_some()))
            .await
            .map_err(|_| ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)?;
    loaded.ok().and_then(|current| current.coordinator()).ok_or(ErrorCode::NOT_COORDINATOR)
}

/// Publishes the current coordinator to requests, and closes it however the term ends.
struct Published<M>(watch::Sender<Current<M>>);

impl<M> Published<M> {
    fn replace(&self, coordinator: Current<M>) {
        if let Current::Loaded(old) = self.0.send_replace(coordinator) {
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
    loader: Arc<Loader<M>>,
    partition: Arc<Partition>,
    epoch: LeaderEpoch,
    ended: CancellationToken,
    published: Published<M>,
) {
    let mut pause = FIRST_RELOAD_PAUSE;
    loop {
        match LoadedCoordinator::load(&loader, partition.clone(), epoch, ended.child_token()).await
        {
            Ok(coordinator) => {
                published.replace(Current::Loaded(coordinator.clone()));
                coordinator.run_timer().await;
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

/// A client asks a broker for a listing, not a coordinator. So it must retry at the same broker,
/// and not look for another coordinator.
pub(super) fn listing_error(error: ErrorCode) -> ErrorCode {
    if error == ErrorCode::NOT_COORDINATOR {
        ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
    } else {
        error
    }
}
