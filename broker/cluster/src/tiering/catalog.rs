//! On the controller's broker: keeps the topics' descriptions and the schemas in remote storage, and
//! deletes the objects of deleted topics.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{StreamExt, stream};
use tidegate_metadata::config::Layers;
use tidegate_metadata::{Command, Image, Registry, RemoteCommand, Revision, Topic};
use tidegate_protocol::{ApiError, Timestamp, TopicId};
use tidegate_remote::{RemoteStore, TopicDescription};
use tokio::time::sleep_until;

use super::TICK;
use super::stored_schemas::adopt_stored_schemas;
use crate::control::ControllerClient;
use crate::replica::{MetadataWriter, ReplicaManager};
use crate::tasks::Tasks;

/// An upload that was under way when its topic was deleted has landed or failed by then.
const SECOND_SWEEP_MS: i64 = 600_000;
const CONCURRENT_DESCRIPTIONS: usize = 16;

pub(super) struct Catalog {
    pub store: Arc<RemoteStore>,
    pub replicas: Arc<ReplicaManager>,
    pub writer: Arc<MetadataWriter>,
    pub controller: Arc<ControllerClient>,
}

/// What this broker has done since it became the controller.
#[derive(Default)]
struct Done {
    has_stored_schemas: bool,
    revision: Option<Revision>,
    topics: HashMap<TopicId, TopicDescription>,
    schemas: Option<Registry>,
    swept: Vec<TopicId>,
}

impl Catalog {
    pub async fn run(self, tasks: Tasks) {
        let mut done = Done::default();
        loop {
            sleep_until(tasks.next_tick(TICK)).await;
            if self.controller.controller_id() != Some(self.replicas.id()) {
                done = Done::default();
                continue;
            }
            // The store logs its failures, and the next tick tries again.
            if !done.has_stored_schemas {
                let Ok(stored) = adopt_stored_schemas(&self).await else { continue };
                (done.has_stored_schemas, done.schemas) = (true, stored);
            }
            let image = self.replicas.image();
            if done.revision != Some(image.revision)
                && self.describe(&image, &mut done).await.is_ok()
            {
                done.revision = Some(image.revision);
            }
            let _ = self.delete_discarded(&image, &mut done).await;
        }
    }

    async fn describe(&self, image: &Image, done: &mut Done) -> Result<(), ApiError> {
        let tiered: Vec<_> = image.topics.values().filter(|topic| topic.is_tiered()).collect();
        if !tiered.is_empty() && done.schemas.as_ref() != Some(&image.registry) {
            done.schemas = None;
            self.store.put_schemas(image.cluster_id, &image.registry).await?;
            done.schemas = Some(image.registry.clone());
        }
        done.topics.retain(|id, _| image.names.contains_key(id));
        let changed = tiered.into_iter().filter_map(|topic| {
            let (known, wanted) = (done.topics.get(&topic.id), self.description_of(image, topic));
            let is_stored = known.is_some_and(|it| *it == with_partitions_of(it, wanted.clone()));
            // A write that fails may still land, so what the store has is unknown until it succeeds.
            (!is_stored).then(|| {
                self.describe_topic(image, topic.id, done.topics.remove(&topic.id), wanted)
            })
        });
        let mut described =
            stream::iter(Vec::from_iter(changed)).buffer_unordered(CONCURRENT_DESCRIPTIONS);
        // Every call ends first, so that none lands after a later round's.
        let mut outcome = Ok(());
        while let Some(result) = described.next().await {
            outcome = outcome.and(result.map(|entry| done.topics.extend([entry])));
        }
        outcome
    }

    /// `known` is what the store has, if that has been read or written.
    async fn describe_topic(
        &self,
        image: &Image,
        id: TopicId,
        known: Option<TopicDescription>,
        mut wanted: TopicDescription,
    ) -> Result<(TopicId, TopicDescription), ApiError> {
        let stored = match known {
            None => self.store.description(image.cluster_id, id).await?,
            known => known,
        };
        if let Some(stored) = &stored {
            wanted = with_partitions_of(stored, wanted);
        }
        if stored.as_ref() != Some(&wanted) {
            self.store.describe_topic(image.cluster_id, id, &wanted).await?;
        }
        Ok((id, wanted))
    }

    fn description_of(&self, image: &Image, topic: &Topic) -> TopicDescription {
        // Another cluster's default retention might delete the records as soon as they are restored.
        let (mut configs, config) = (
            topic.configs.clone(),
            Layers::new(image, &self.replicas.context().config).topic_config(&topic.configs),
        );
        configs.insert("retention.ms".into(), config.retention_ms.to_string());
        configs.insert("retention.bytes".into(), config.retention_bytes.to_string());
        let (partitions, replication_factor) =
            (topic.partition_count(), topic.replication_factor() as i32);
        TopicDescription { name: topic.name.to_string(), partitions, replication_factor, configs }
    }

    async fn delete_discarded(&self, image: &Image, done: &mut Done) -> Result<(), ApiError> {
        done.swept.retain(|id| image.discarded_remote.contains_key(id));
        for (id, time) in Vec::from_iter(image.discarded_remote.clone()) {
            let age_ms = Timestamp::now().ms_since(time);
            if age_ms >= SECOND_SWEEP_MS || age_ms >= 0 && !done.swept.contains(&id) {
                self.store.delete_topic(image.cluster_id, id).await?;
                done.swept.push(id);
            }
            if age_ms >= SECOND_SWEEP_MS {
                self.writer.submit_own(Command::Remote(RemoteCommand::Discard(id, None))).await?;
            }
        }
        Ok(())
    }
}

/// After a restore from a backup, the store may have partitions that the topic lacks.
fn with_partitions_of(stored: &TopicDescription, wanted: TopicDescription) -> TopicDescription {
    TopicDescription { partitions: wanted.partitions.max(stored.partitions), ..wanted }
}
