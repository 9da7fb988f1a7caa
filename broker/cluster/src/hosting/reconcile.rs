//! Makes the partitions on this broker match the metadata.
//!
//! Nothing here waits for a disk for long. Opening, mending and deleting are jobs, so one slow
//! partition, or ten thousand deleted ones, hold up no other change.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use tidegate_metadata::config::{Layers, TopicConfig};
use tidegate_metadata::{BrokerEpoch, Image, PartitionId, PartitionState, Topic};
use tidegate_protocol::TopicPartition;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};

use super::jobs::{Mend, ReplicaFolder};
use super::{HostedTopic, Replica, Snapshot};
use crate::{Cluster, Partition};

const PARALLEL_OPENS: usize = 32;
/// Few, so that they leave threads for the logs that clients wait for.
const PARALLEL_DELETIONS: usize = 2;
/// How long a change waits for its jobs, so that clients mostly find a new partition open.
const JOB_PATIENCE: Duration = Duration::from_millis(100);
/// The least time between two snapshots that only finished jobs cause.
const JOB_BATCHING: Duration = Duration::from_millis(20);
const REOPEN_INTERVAL: Duration = Duration::from_secs(3);

/// A job's folder, and the replica that it leaves there.
type Outcome = (TopicPartition, Option<(PartitionId, Replica)>);

struct Reconciler {
    cluster: Arc<Cluster>,
    snapshot: Arc<Snapshot>,
    jobs: JoinSet<Outcome>,
    /// A folder has one job at a time, also across topics of one name.
    busy: HashSet<TopicPartition>,
    /// What jobs have opened, or failed to, and no snapshot shows yet.
    opened: HashMap<PartitionId, (TopicPartition, Replica)>,
    opens: Arc<Semaphore>,
    deletions: Arc<Semaphore>,
}

impl Cluster {
    /// Starts at the broker's own registration. An older image would name it the leader of
    /// partitions that have moved on, and would not know all of its folders.
    pub(crate) async fn follow_metadata(self: Arc<Self>, epoch: BrokerEpoch) {
        let mut images = self.quorum.image.clone();
        let mut reconciler = Reconciler {
            cluster: self.clone(),
            snapshot: Arc::default(),
            jobs: JoinSet::new(),
            busy: HashSet::new(),
            opened: HashMap::new(),
            opens: Arc::new(Semaphore::new(PARALLEL_OPENS)),
            deletions: Arc::new(Semaphore::new(PARALLEL_DELETIONS)),
        };
        loop {
            let image = images.borrow_and_update().clone();
            if self.why_deposed(&image, epoch).is_some() {
                return;
            }
            reconciler.act_on(image).await;
            let snapshot = reconciler.snapshot.clone();
            self.quorum
                .reserve
                .cover(snapshot.image.topics.values().map(|it| it.partitions.len()).sum());
            self.snapshot.store(snapshot.clone());
            self.revision.send_replace(snapshot.image.revision);
            let has_failures = snapshot.failures().next().is_some();
            if has_failures {
                self.host.activity.note();
            }
            let finishing = async {
                while reconciler.finish_job().await {
                    if snapshot.has_unsettled_topics() || !reconciler.opened.is_empty() {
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
}

impl Reconciler {
    async fn act_on(&mut self, image: Arc<Image>) {
        let is_first = self.snapshot.image.revision == 0;
        if is_first {
            self.delete_strays(&image);
        }
        while let Some(outcome) = self.jobs.try_join_next() {
            self.take_in(outcome);
        }
        let (earlier_jobs, deadline) = (self.jobs.len(), Instant::now() + JOB_PATIENCE);
        self.reconcile(image.clone());
        if is_first {
            // The broker asks for work after its first snapshot, so that must have every log open.
            while self.snapshot.topics.values().any(|topic| topic.is_opening()) {
                let awaited: usize =
                    self.snapshot.topics.values().map(|it| it.opening_count()).sum();
                while self.opened.len() < awaited && self.finish_job().await {}
                self.reconcile(image.clone());
            }
        } else if self.jobs.len() > earlier_jobs {
            while self.jobs.len() > earlier_jobs
                && timeout_at(deadline, self.finish_job()).await.is_ok()
            {}
            self.reconcile(image);
        }
    }

    /// Waits for a job to end. `false` if there is none.
    async fn finish_job(&mut self) -> bool {
        self.jobs.join_next().await.map(|outcome| self.take_in(outcome)).is_some()
    }

    fn take_in(&mut self, outcome: Result<Outcome, tokio::task::JoinError>) {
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
        self.delete_leavers(&before, &image);
        let same_defaults = image.broker_configs == before.image.broker_configs
            && image.agreed_defaults == before.image.agreed_defaults;
        let mut topics = HashMap::with_capacity(image.topics.len());
        for topic in image.topics.values() {
            let old = before.topics.get(&topic.id);
            let hosted = match old.filter(|_| same_defaults) {
                Some(old) if Arc::ptr_eq(&old.topic, topic) && old.is_settled => old.clone(),
                Some(old)
                    if old.topic.configs == topic.configs
                        && old.topic.replication_factor() == topic.replication_factor() =>
                {
                    self.host_topic(&image, topic, old.config.clone(), Some(old))
                }
                _ => {
                    let layers = Layers::new(&image, &self.cluster.config);
                    let config = layers
                        .for_replicas(topic.replication_factor())
                        .topic_config(&topic.configs);
                    self.host_topic(&image, topic, Arc::new(config), old)
                }
            };
            topics.insert(topic.id, hosted);
        }
        let snapshot = Snapshot { image, topics };
        if snapshot.image.brokers != before.image.brokers {
            snapshot.partitions().for_each(|partition| partition.consider_joiners(&snapshot.image));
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
            let folder = ReplicaFolder::new(&self.cluster, id, topic.name.clone());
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
            failure.report(&folder);
        }
        let replica = fresh.or(earlier).unwrap_or(Replica::Opening);
        let me = self.cluster.id();
        let (open, mend) = match &replica {
            Replica::Open(partition) => {
                partition.update(state.clone(), config.clone());
                let mend = Mend::due(me, state).filter(|_| partition.awaits_mending());
                let Some(mend) = mend else { return replica };
                partition.retire();
                (Some(partition.clone()), Some(mend))
            }
            _ if self.busy.contains(&folder.name) => return replica,
            Replica::Opening => (None, None),
            Replica::Failed(failure) => {
                let mend = Mend::due(me, state).filter(|_| failure.is_damage);
                if mend.is_none() && failure.at.elapsed() < REOPEN_INTERVAL {
                    return replica;
                }
                (None, mend)
            }
        };
        let (id, state, config) = (folder.id, state.clone(), config.clone());
        self.start(folder.name.clone(), self.opens.clone(), async move {
            Some((id, folder.open(open, mend, state, config).await))
        });
        // A failure stays in view while the log is tried again.
        if mend.is_some() { Replica::Opening } else { replica }
    }

    fn delete_leavers(&mut self, before: &Snapshot, image: &Image) {
        let finished: Vec<_> =
            self.opened.keys().copied().filter(|&id| !self.is_replica(image, id)).collect();
        for id in finished {
            if let Some((name, replica)) = self.opened.remove(&id) {
                self.delete(
                    ReplicaFolder::new(&self.cluster, id, name.topic),
                    replica.open().cloned(),
                );
            }
        }
        for hosted in before.topics.values() {
            if image.topic_by_id(hosted.topic.id).is_some_and(|now| Arc::ptr_eq(now, &hosted.topic))
            {
                continue;
            }
            for (id, replica) in hosted.indexed_replicas() {
                if !self.is_replica(image, id) && !matches!(replica, Replica::Opening) {
                    let folder = ReplicaFolder::new(&self.cluster, id, hosted.topic.name.clone());
                    self.delete(folder, replica.open().cloned());
                }
            }
        }
    }

    /// Deletes what was deleted or moved away while this broker was down.
    fn delete_strays(&mut self, image: &Image) {
        let cluster = self.cluster.clone();
        for (&id, name) in &cluster.found {
            if !self.is_replica(image, id) {
                self.delete(ReplicaFolder::new(&cluster, id, name.topic.clone()), None);
            }
        }
        let points = cluster.folder().recovery_points();
        for (topic, index) in points.replicas() {
            let id = PartitionId { topic, index };
            if !self.is_replica(image, id) && !cluster.found.contains_key(&id) {
                points.forget_replica((topic, index));
            }
        }
    }

    /// A replica whose folder has a job is deleted when that job hands it over.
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

    fn is_replica(&self, image: &Image, id: PartitionId) -> bool {
        image.partition(id).is_some_and(|state| state.replicas.contains(&self.cluster.id()))
    }
}
