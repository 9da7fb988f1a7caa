//! The two logs that a partition can have, and the settings of each.

use tidegate_metadata::config::{BrokerConfig, TopicConfig};
use tidegate_storage::{CleanupPolicy, LogConfig};

const OUTBOX_SEGMENT_BYTES: u64 = 16 << 20;
/// How long a delivered segment's file waits to be reused.
const OUTBOX_SPARE_MS: i64 = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LogKind {
    /// The records that consumers read.
    Main = 0,
    /// Batches that wait to be delivered to other partitions.
    Outbox = 1,
}

impl LogKind {
    pub(crate) const BOTH: [Self; 2] = [Self::Main, Self::Outbox];

    pub(crate) fn log_config(self, topic: &TopicConfig, broker: &BrokerConfig) -> LogConfig {
        // A tiered topic's own retention applies to the local log too, through the remote log's start.
        let local = |own: i64, total: i64| {
            if topic.is_tiered && own != -2 && (own >= 0 || total < 0) { own } else { total }
        };
        let main = LogConfig {
            cleanup_policy: CleanupPolicy {
                delete: topic.cleanup_policy.delete || topic.is_tiered,
                compact: topic.cleanup_policy.compact && !topic.is_tiered,
            },
            segment_bytes: topic.segment_bytes as u64,
            segment_ms: topic.segment_ms,
            segment_jitter_ms: topic.segment_jitter_ms,
            segment_index_bytes: topic.segment_index_bytes as u64,
            index_interval_bytes: topic.index_interval_bytes as u64,
            preallocate: topic.preallocate,
            retention_ms: Some(local(topic.local_retention_ms, topic.retention_ms))
                .filter(|&ms| ms >= 0),
            retention_bytes: u64::try_from(local(
                topic.local_retention_bytes,
                topic.retention_bytes,
            ))
            .ok(),
            file_delete_delay_ms: topic.file_delete_delay_ms,
            delete_retention_ms: topic.delete_retention_ms,
            min_compaction_lag_ms: topic.min_compaction_lag_ms,
            max_compaction_lag_ms: topic.max_compaction_lag_ms,
            min_cleanable_dirty_ratio: topic.min_cleanable_dirty_ratio,
            dedupe_buffer_bytes: broker.cleaner_buffer_bytes as usize,
            producer_id_expiration_ms: broker.producer_id_expiration_ms,
            max_decompressed_bytes: broker.decompressed_max_bytes as usize,
            reuses_files: false,
        };
        match self {
            Self::Main => main,
            // Only delivery trims the outbox.
            Self::Outbox => LogConfig {
                segment_bytes: OUTBOX_SEGMENT_BYTES
                    .max(topic.max_message_bytes as u64 * 2)
                    .min(i32::MAX as u64),
                reuses_files: true,
                file_delete_delay_ms: OUTBOX_SPARE_MS,
                retention_ms: None,
                retention_bytes: None,
                producer_id_expiration_ms: main.producer_id_expiration_ms,
                ..LogConfig::default()
            },
        }
    }
}
