//! Makes the partitions on this broker match the metadata.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tidegate_metadata::config::{Layers, TopicConfig};
use tidegate_metadata::{BrokerEpoch, Image, PartitionId, PartitionState, Topic};
use tidegate_protocol::{ApiError, ErrorCode, TopicId, TopicPartition};

use crate::{Cluster, Partition};

const PARALLEL_OPENS: usize = 32;
const REOPEN_INTERVAL: Duration = Duration::from_secs(3);

/// The metadata at one revision, with the partitions that already act on it.
#[derive(Default)]
pub struct Snapshot {
    pub image: Arc<Image>,
    topics: HashMap<TopicId, Arc<HostedTopic>>,
}

/// A topic, whether or not this broker holds any of it.
pub struct HostedTopic {
    pub topic: Arc<Topic>,
    pub config: Arc<TopicConfig>,
    /// By index. An error is why the replica's log cannot be opened.
    replicas: Vec<Option<Result<Arc<Partition>, ApiError>>>,
}

impl HostedTopic {
    /// This broker's replica, which may be a follower.
    pub fn partition(&self, index: i32) -> Result<&Arc<Partition>, ApiError> {
        match usize::try_from(index).ok().and_then(|index| self.replicas.get(index)) {
            Some(Some(replica)) => replica.as_ref().map_err(Clone::clone),
            Some(None) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER.into()),
            None => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into()),
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.replicas.iter().flatten().flatten()
    }

    fn failed_indexes(&self) -> impl Iterator<Item = i32> {
        (0..)
            .zip(&self.replicas)
            .filter(|(_, replica)| matches!(replica, Some(Err(_))))
            .map(|(index, _)| index)
    }
}

impl Snapshot {
    pub fn topic(&self, name: &str) -> Option<&Arc<HostedTopic>> {
        self.topics.get(&self.image.topics.get(name)?.id)
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<HostedTopic>> {
        self.topics.get(&id)
    }

    pub fn partition(&self, id: PartitionId) -> Result<&Arc<Partition>, ApiError> {
        self.topic_by_id(id.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?.partition(id.index)
    }

    /// Every replica on this broker whose log is open.
    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.topics.values().flat_map(|topic| topic.partitions())
    }

    /// The replicas on this broker whose logs cannot be opened.
    pub fn failed_partitions(&self) -> impl Iterator<Item = PartitionId> {
        (self.topics.iter()).flat_map(|(&topic, hosted)| {
            hosted.failed_indexes().map(move |index| PartitionId { topic, index })
        })
    }
}

impl Cluster {
    /// Starts at the broker's own registration. An older image would name it the leader of
    /// partitions that have moved on, and would not know all of its folders.
    pub(crate) async fn follow_metadata(self: Arc<Self>, epoch: BrokerEpoch) {
        let mut images = self.quorum.image.clone();
        let mut first = true;
        loop {
            let image = images.borrow_and_update().clone();
            if image.brokers.get(&self.id()).is_none_or(|me| me.epoch != epoch) {
                return;
            }
            if std::mem::take(&mut first) {
                self.delete_stray_folders(&image).await;
            }
            let snapshot = Arc::new(self.reconcile(image).await);
            self.snapshot.store(snapshot.clone());
            self.revision.send_replace(snapshot.image.revision);
            let has_failures = snapshot.failed_partitions().next().is_some();
            tokio::select! {
                changed = images.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(REOPEN_INTERVAL), if has_failures => {}
            }
        }
    }

    async fn reconcile(&self, image: Arc<Image>) -> Snapshot {
        let before = self.snapshot();
        for partition in before.partitions() {
            if !self.is_replica(&image, partition.id()) {
                partition.delete().await;
            }
        }
        for id in before.failed_partitions().filter(|&id| !self.is_replica(&image, id)) {
            let topic = before.topics[&id.topic].topic.name.clone();
            self.delete_unopened(id, &TopicPartition::new(topic, id.index)).await;
        }
        let same_defaults = image.broker_configs == before.image.broker_configs
            && image.agreed_defaults == before.image.agreed_defaults;
        let mut topics = HashMap::with_capacity(image.topics.len());
        for topic in image.topics.values() {
            let old = before.topics.get(&topic.id);
            let hosted = match old.filter(|_| same_defaults) {
                Some(old)
                    if Arc::ptr_eq(&old.topic, topic) && old.failed_indexes().next().is_none() =>
                {
                    old.clone()
                }
                Some(old) if old.topic.configs == topic.configs => {
                    self.host_topic(topic, old.config.clone(), Some(old)).await
                }
                _ => {
                    let config = Layers::new(&image, &self.config).topic_config(&topic.configs);
                    self.host_topic(topic, Arc::new(config), old).await
                }
            };
            topics.insert(topic.id, hosted);
        }
        let snapshot = Snapshot { image, topics };
        if snapshot.image.brokers != before.image.brokers {
            snapshot.partitions().for_each(|partition| partition.consider_joiners(&snapshot.image));
        }
        snapshot
    }

    async fn host_topic(
        &self,
        topic: &Arc<Topic>,
        config: Arc<TopicConfig>,
        old: Option<&Arc<HostedTopic>>,
    ) -> Arc<HostedTopic> {
        let placements: Vec<_> =
            topic.indexed_partitions().map(|(id, state)| (id, state.clone())).collect();
        let hosting = futures_util::stream::iter(placements).map(|(id, state)| {
            let config = config.clone();
            async move {
                if !state.replicas.contains(&self.id()) {
                    return None;
                }
                let earlier = old.and_then(|old| old.replicas.get(id.index as usize)?.as_ref());
                if let Some(Ok(partition)) = earlier {
                    partition.update(state, config).await;
                    return earlier.cloned();
                }
                let name = TopicPartition::new(topic.name.clone(), id.index);
                let opened = self.open_replica(id, &name, state, config).await;
                if let Err(error) = &opened
                    && earlier.and_then(|earlier| earlier.as_ref().err()) != Some(error)
                {
                    tracing::error!(partition = %name, "the partition is offline: {error}");
                }
                Some(opened)
            }
        });
        let replicas = hosting.buffered(PARALLEL_OPENS).collect().await;
        Arc::new(HostedTopic { topic: topic.clone(), config, replicas })
    }

    async fn open_replica(
        &self,
        id: PartitionId,
        name: &TopicPartition,
        state: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) -> Result<Arc<Partition>, ApiError> {
        // An empty log that led in its place would make the other replicas drop their records.
        if self.hides_lost_folder(id, &state).await? {
            return Err(ErrorCode::KAFKA_STORAGE_ERROR.because(format!(
                "the folder of {name} is gone, and is made again once the controller knows that"
            )));
        }
        Ok(Partition::open(self.host.clone(), id, name.clone(), state, config).await?)
    }

    /// Whether the replica's folder has gone since the start, and other replicas still count on it.
    pub(crate) async fn hides_lost_folder(
        &self,
        id: PartitionId,
        state: &PartitionState,
    ) -> Result<bool, ApiError> {
        match self.found.get(&id) {
            Some(name) if state.counts_on(self.id()) && state.replicas.len() > 1 => {
                Ok(!self.folder().holds(name, id.topic).await?)
            }
            _ => Ok(false),
        }
    }

    /// Deletes what was deleted or moved away while this broker was down.
    async fn delete_stray_folders(&self, image: &Image) {
        for (&id, name) in &self.found {
            if !self.is_replica(image, id) {
                self.delete_unopened(id, name).await;
            }
        }
    }

    /// Whatever else has the replica's name by now is left alone.
    async fn delete_unopened(&self, id: PartitionId, name: &TopicPartition) {
        let deleting = async {
            if !self.folder().holds(name, id.topic).await? {
                return Ok(());
            }
            tracing::info!(partition = %name, "deleting a replica that is no longer this broker's");
            self.folder().delete_partition(name).await
        };
        if let Err(error) = deleting.await {
            tracing::error!(partition = %name, "cannot delete the replica: {error}");
        }
    }

    fn is_replica(&self, image: &Image, id: PartitionId) -> bool {
        image.partition(id).is_some_and(|state| state.replicas.contains(&self.id()))
    }
}
