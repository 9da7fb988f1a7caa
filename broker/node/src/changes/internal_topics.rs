//! Creates the coordinators' topics when they are first needed. No policy or ACL applies.

use std::sync::Arc;

use tidegate_metadata::{Command, Configs, NewTopic, OFFSETS_TOPIC, Topic};
use tidegate_protocol::{ApiError, ErrorCode};

use super::Changes;

impl Changes {
    /// Creates `__consumer_offsets` or `__transaction_state` if it does not exist.
    pub async fn ensure_internal_topic(&self, name: &str) -> Result<Arc<Topic>, ApiError> {
        let (image, config) = (self.replicas.image(), &self.config.broker);
        if let Some(topic) = image.topics.get(name) {
            return Ok(topic.clone());
        }
        let mut configs = Configs::from([("cleanup.policy".into(), "compact".into())]);
        let (partitions, wanted_replicas, segment_bytes) = if name == OFFSETS_TOPIC {
            configs.insert("compression.type".into(), "producer".into());
            (
                config.offsets_topic_partitions,
                config.offsets_topic_replication_factor,
                config.offsets_topic_segment_bytes,
            )
        } else {
            let fixed = [
                ("compression.type", "uncompressed"),
                ("durability", "sync"),
                ("unclean.leader.election.enable", "false"),
            ];
            configs.extend(fixed.map(|(key, value)| (key.into(), value.into())));
            configs
                .insert("min.insync.replicas".into(), config.transaction_log_min_isr.to_string());
            (
                config.transaction_log_partitions,
                config.transaction_log_replication_factor,
                config.transaction_log_segment_bytes,
            )
        };
        configs.insert("segment.bytes".into(), segment_bytes.to_string());
        let replication_factor = wanted_replicas
            .min(image.brokers.values().filter(|broker| !broker.draining).count() as i32);
        let topic = NewTopic {
            name: name.into(),
            partitions,
            replication_factor,
            assignment: Vec::new(),
            configs,
        };
        match self.writer.submit_own(Command::CreateTopic(topic)).await {
            Err(error) if error.code != ErrorCode::TOPIC_ALREADY_EXISTS => return Err(error),
            _ => {}
        }
        self.await_topic(name).await.ok_or_else(|| ErrorCode::LEADER_NOT_AVAILABLE.into())
    }

    /// Waits briefly for a topic that someone else has just created, which this broker may not know
    /// yet.
    pub async fn await_topic(&self, name: &str) -> Option<Arc<Topic>> {
        let mut revisions = self.replicas.revisions();
        let appearing = revisions.wait_for(|_| self.replicas.image().topics.contains_key(name));
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), appearing).await;
        self.replicas.image().topics.get(name).cloned()
    }
}
