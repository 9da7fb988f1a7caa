//! Finds a partition's dead-letter topic, and has it created when it is first needed.

use std::sync::Arc;

use tidegate_cluster::{Destination, Destinations, MetadataWriter, Partition, ReplicaManager};
use tidegate_metadata::{Command, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode};

pub(crate) struct DeadLetterTopics {
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    destinations: Destinations,
}

impl DeadLetterTopics {
    pub fn new(
        replicas: &Arc<ReplicaManager>,
        writer: &Arc<MetadataWriter>,
        destinations: &Destinations,
    ) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.clone(),
            writer: writer.clone(),
            destinations: destinations.clone(),
        })
    }

    /// The partition of topic `name` that takes the dead letters of `source`.
    pub async fn destination(
        &self,
        source: &Partition,
        name: &str,
    ) -> Result<Destination, ApiError> {
        self.find(source, name).await.map_err(|error| {
            // A producer gives up at once if waiting cannot help, and otherwise retries.
            let code = match error.code {
                ErrorCode::INVALID_TOPIC_EXCEPTION | ErrorCode::POLICY_VIOLATION => {
                    ErrorCode::POLICY_VIOLATION
                }
                _ => ErrorCode::KAFKA_STORAGE_ERROR,
            };
            code.because(format!("cannot divert records to {name}: {error}"))
        })
    }

    async fn find(&self, source: &Partition, name: &str) -> Result<Destination, ApiError> {
        let (source_name, source) = (&source.name().topic, source.id());
        if !self.replicas.image().takes_dead_letters_of(name, source_name) {
            let command = Command::UseDeadLetterTopic { source: source.topic, name: name.into() };
            self.writer.submit_own(command).await?;
        }
        let image = self.replicas.image();
        let topic = image.topics.get(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let to = PartitionId { topic: topic.id, index: source.index % topic.partition_count() };
        self.destinations.find(source, to).await
    }
}
