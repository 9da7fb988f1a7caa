//! Makes the partitions on this broker match the metadata.
//!
//! Nothing here waits for a disk for long. Opening, repairing and deleting are jobs, so one slow
//! partition, or ten thousand deleted ones, hold up no other change.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use imbl::OrdSet;
use tidegate_metadata::config::{Layers, TopicConfig};
use tidegate_metadata::{BrokerEpoch, Image, PartitionId, PartitionState, Topic};
use tidegate_protocol::{TopicId, TopicPartition};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::folder::{Repair, ReplicaFolder};
use super::manager::ReplicaManager;
use super::snapshot::{HostedTopic, Replica, Snapshot};
use crate::control::{ControllerClient, why_deposed};
use crate::partition::{Partition, ReplicaContext};

const PARALLEL_OPENS: usize = 32;
/// Deletions are few, so that they leave threads for the logs that clients wait for.
const PARALLEL_DELETIONS: usize = 2;
/// How long a change waits for its jobs, so that clients mostly find a new partition open.
const JOB_WAIT: Duration = Duration::from_millis(100);
/// The least time between two snapshots that only finished jobs cause.
const JOB_BATCHING: Duration = Duration::from_millis(20);
const REOPEN_INTERVAL: Duration = Duration::from_secs(3);

/// The replicas that had a folder when the broker started.
pub(crate) type FoundReplicas = BTreeMap<PartitionId, TopicPartition>;

/// A job's folder, and the replica that it leaves there.
type Outcome = (TopicPartition, Option<(PartitionId, Replica)>);

pub(super) struct Reconciler {
    context: Arc<ReplicaContext>,
    controller: Arc<ControllerClient>,
    snapshot: Arc<Snapshot>,
    jobs: JoinSet<Outcome>,
    /// A folder has one job at a time, also across topics of one name.
    busy: HashSet<TopicPartition>,
    /// What jobs have opened, or failed to, and no snapshot shows yet.
    opened: HashMap<PartitionId, (TopicPartition, Replica)>,
    opens: Arc<Semaphore>,
    deletions: Arc<Semaphore>,
}

impl Reconciler {
    pub fn new(context: &Arc<ReplicaContext>, controller: &Arc<ControllerClient>) -> Self {
        Self {
            context: context.clone(),
            controller: controller.clone(),
            snapshot: Arc::default(),
            jobs: JoinSet::new(),
            busy: HashSet::new(),
            opened: HashMap::new(),
            opens: Arc::new(Semaphore::new(PARALLEL_OPENS)),
            deletions: Arc::new(Semaphore::new(PARALLEL_DELETIONS)),
        }
    }

    /// Must start after the broker's own registration. An older image would name the broker as the
    /// leader of partitions that have moved on, and would not know all of its folders.
    pub async fn run(
        mut self,
        replicas: Arc<ReplicaManager>,
        epoch: BrokerEpoch,
        found: FoundReplicas,
    ) {
        let (mut images, mut found) = (self.controller.images(), Some(found));
        loop {
            let image = images.borrow_and_update().clone();
            if why_deposed(&image, self.context.me, epoch).is_some() {
                return;
            }
            match found.take() {
                Some(found) => self.act_on_first(image, &found).await,
                None => self.act_on(image).await,
            }
            let snapshot = self.snapshot.clone();
            replicas.publish(snapshot.clone());
            let has_failures = snapshot.failures().next().is_some();
            if has_failures {
                self.context.activity.note();
            }
            let finishing = async {
                while self.finish_job().await {
                    if snapshot.has_unsettled_topics() || !self.opened.is_empty() {
                        return sleep(JOB_BATCHING).await;
                    }
                }
                std::future::pending().await
            };
            tokio::select! {
                changed = images.changed() => if changed.is_err() { return },
                () = finishing => {}
                () = sleep(REOPEN_INTERVAL), if has_failures => {}
            }
        }
    }

    /// The broker asks for leaderships after its first snapshot, so that one has every log open.
    async fn act_on_first(&mut self, image: Arc<Image>, found: &FoundReplicas) {
        self.delete_strays(&image, found);
        self.reconcile(image.clone());
        while self.snapshot.topics.values().any(|topic| topic.is_opening()) {
            let awaited: usize = self.snapshot.topics.values().map(|it| it.opening_count()).sum();
            while self.opened.len() < awaited && self.finish_job().await {}
            self.reconcile(image.clone());
        }
    }

    async fn act_on(&mut self, image: Arc<Image>) {
        while let Some(outcome) = self.jobs.try_join_next() {
            self.note_outcome(outcome);
        }
        let (earlier_jobs, deadline) = (self.jobs.len(), Instant::now() + JOB_WAIT);
        self.reconcile(image.clone());
        if self.jobs.len() > earlier_jobs {
            while self.jobs.len() > earlier_jobs
                && timeout_at(deadline, self.finish_job()).await.is_ok()
            {}
            self.reconcile(image);
        }
    }

    /// Waits for a job to end. `false` if there is none.
    async fn finish_job(&mut self) -> bool {
        self.jobs.join_next().await.map(|outcome| self.note_outcome(outcome)).is_some()
    }

    fn note_outcome(&mut self, outcome: Result<Outcome, tokio::task::JoinError>) {
        // A job is cancelled only when the runtime stops.
        let (name, replica) = match outcome {
            Ok(outcome) => outcome,
            Err(failure) if failure.is_panic() => std::panic::resume_unwind(failure.into_panic()),
            Err(_) => return,
        };
        self.busy.remove(&name);
        self.opened.extend(replica.map(|(id, replica)| (id, (name, replica))));
    }

    fn reconcile(&mut self, image: Arc<Image>) {
        let before = self.snapshot.clone();
        let mut outdated = before.outdated_by(&image);
        self.delete_removed(&before, &outdated, &image);
        let same_defaults = image.broker_configs == before.image.broker_configs
            && image.agreed_defaults == before.image.agreed_defaults;
        if !same_defaults {
            outdated.extend(before.topics.keys());
        }
        let (mut topics, mut unsettled) = (before.topics.clone(), OrdSet::new());
        for id in outdated {
            let Some(topic) = image.topic_by_id(id) else {
                topics.remove(&id);
                continue;
            };
            let old = before.topics.get(&id);
            let hosted = match old.filter(|_| same_defaults) {
                Some(old)
                    if old.topic.configs == topic.configs
                        && old.topic.replication_factor() == topic.replication_factor() =>
                {
                    self.host_topic(&image, topic, old.config.clone(), Some(old))
                }
                _ => {
                    let layers = Layers::new(&image, &self.context.config);
                    let config = layers
                        .for_replicas(topic.replication_factor())
                        .topic_config(&topic.configs);
                    self.host_topic(&image, topic, Arc::new(config), old)
                }
            };
            if !hosted.is_settled {
                unsettled.insert(id);
            }
            topics.insert(id, hosted);
        }
        let snapshot = Snapshot { image, topics, unsettled };
        if snapshot.image.brokers != before.image.brokers {
            snapshot.partitions().for_each(|partition| partition.expand_isr(&snapshot.image));
        }
        self.snapshot = Arc::new(snapshot);
    }

    fn host_topic(
        &mut self,
        image: &Image,
        topic: &Arc<Topic>,
        config: Arc<TopicConfig>,
        old: Option<&Arc<HostedTopic>>,
    ) -> Arc<HostedTopic> {
        let host = |(id, state): (PartitionId, &Arc<PartitionState>)| {
            let earlier = old.and_then(|old| old.replicas.get(id.index as usize)?.clone());
            let folder = self.folder(id, topic.name.clone());
            self.is_replica(image, id).then(|| self.host_replica(folder, earlier, state, &config))
        };
        let replicas: Vec<_> = topic.indexed_partitions().map(host).collect();
        let is_settled = replicas.iter().flatten().all(|it| matches!(it, Replica::Open(_)));
        Arc::new(HostedTopic { topic: topic.clone(), config, replicas, is_settled })
    }

    fn host_replica(
        &mut self,
        folder: ReplicaFolder,
        earlier: Option<Replica>,
        state: &Arc<PartitionState>,
        config: &Arc<TopicConfig>,
    ) -> Replica {
        let fresh = self.opened.remove(&folder.id).map(|(_, replica)| replica);
        if let Some(Replica::Failed(failure)) = &fresh
            && !matches!(&earlier, Some(Replica::Failed(known)) if known.error == failure.error)
        {
            self.context.damage_found.fetch_add(failure.is_damage.into(), Relaxed);
            tracing::error!(partition = %folder.name, "the replica is offline: {}", failure.error);
        }
        let replica = fresh.or(earlier).unwrap_or(Replica::Opening);
        let me = self.context.me;
        let (open, repair) = match &replica {
            Replica::Open(partition) => {
                partition.update(state.clone(), config.clone());
                let repair = Repair::due(me, state).filter(|_| partition.awaits_repair());
                let Some(repair) = repair else { return replica };
                partition.retire();
                (Some(partition.clone()), Some(repair))
            }
            _ if self.busy.contains(&folder.name) => return replica,
            Replica::Opening => (None, None),
            Replica::Failed(failure) => {
                let repair = Repair::due(me, state).filter(|_| failure.is_damage);
                if repair.is_none() && failure.at.elapsed() < REOPEN_INTERVAL {
                    return replica;
                }
                (None, repair)
            }
        };
        let (id, state, config) = (folder.id, state.clone(), config.clone());
        self.start(folder.name.clone(), self.opens.clone(), async move {
            Some((id, folder.open(open, repair, state, config).await))
        });
        // Snapshots keep showing a failure while the log is tried again.
        if repair.is_some() { Replica::Opening } else { replica }
    }

    fn delete_removed(&mut self, before: &Snapshot, outdated: &BTreeSet<TopicId>, image: &Image) {
        let finished: Vec<_> =
            self.opened.keys().copied().filter(|&id| !self.is_replica(image, id)).collect();
        for id in finished {
            if let Some((name, replica)) = self.opened.remove(&id) {
                self.delete(self.folder(id, name.topic), replica.open().cloned());
            }
        }
        for hosted in outdated.iter().filter_map(|id| before.topics.get(id)) {
            if image.topic_by_id(hosted.topic.id).is_some_and(|now| Arc::ptr_eq(now, &hosted.topic))
            {
                continue;
            }
            for (id, replica) in hosted.indexed_replicas() {
                if !self.is_replica(image, id) && !matches!(replica, Replica::Opening) {
                    let folder = self.folder(id, hosted.topic.name.clone());
                    self.delete(folder, replica.open().cloned());
                }
            }
        }
    }

    /// Deletes what was deleted or moved away while this broker was down.
    fn delete_strays(&mut self, image: &Image, found: &FoundReplicas) {
        for (&id, name) in found {
            if !self.is_replica(image, id) {
                self.delete(self.folder(id, name.topic.clone()), None);
            }
        }
        let points = self.context.folder.recovery_points();
        for (topic, index) in points.replicas() {
            let id = PartitionId { topic, index };
            if !self.is_replica(image, id) && !found.contains_key(&id) {
                points.forget_replica((topic, index));
            }
        }
    }

    /// If the folder has a job running, `delete_removed` comes back to it once that job has ended.
    fn delete(&mut self, folder: ReplicaFolder, open: Option<Arc<Partition>>) {
        open.iter().for_each(|partition| partition.retire());
        if !self.busy.contains(&folder.name) {
            self.start(folder.name.clone(), self.deletions.clone(), async move {
                folder.delete(open).await;
                None
            });
        }
    }

    fn start(
        &mut self,
        name: TopicPartition,
        limit: Arc<Semaphore>,
        job: impl Future<Output = Option<(PartitionId, Replica)>> + Send + 'static,
    ) {
        self.busy.insert(name.clone());
        self.jobs.spawn(async move {
            let _permit = limit.acquire().await;
            (name, Box::pin(job).await)
        });
    }

    fn folder(&self, id: PartitionId, topic: Arc<str>) -> ReplicaFolder {
        let (context, controller) = (self.context.clone(), self.controller.clone());
        ReplicaFolder { context, controller, id, name: TopicPartition::new(topic, id.index) }
    }

    fn is_replica(&self, image: &Image, id: PartitionId) -> bool {
        image.partition(id).is_some_and(|state| state.replicas.contains(&self.context.me))
    }
}
