//! The settings of a topic.

use tidegate_protocol::NodeId;
use tidegate_protocol::records::{Compression, TimestampType};

use super::setting::{Setting, Value, ValueType, at_least, list_items, one_of, settings};

settings! {
    /// A topic's settings, with the defaults filled in.
    TopicConfig, TOPIC_SETTINGS {
        /// `delete` drops old segments, and `compact` keeps the last record of each key.
        cleanup_policy: CleanupPolicy = "cleanup.policy", "delete", from "log.cleanup.policy";
        /// The codec of stored batches. `producer` keeps the one that they came in.
        compression: TopicCompression = "compression.type", "producer", from "compression.type";
        /// The replicas, as `PARTITION:BROKER,...` or `*`, that `follower.replication.throttled.rate` applies to.
        throttled_followers: ThrottledReplicas = "follower.replication.throttled.replicas", "";
        /// The same for `leader.replication.throttled.rate`.
        throttled_leaders: ThrottledReplicas = "leader.replication.throttled.replicas", "";
        /// Keeps the topic's older records in [remote storage](tiered-storage.md).
        is_tiered: bool = "remote.storage.enable", "false";
        /// For a tiered topic, how much of each partition stays on the brokers' disks. -2 means `retention.bytes`.
        local_retention_bytes: i64 = "local.retention.bytes", "-2", in at_least(-2), from "log.local.retention.bytes";
        /// For a tiered topic, how long records stay on the brokers' disks. -2 means `retention.ms`.
        local_retention_ms: i64 = "local.retention.ms", "-2", in at_least(-2), from "log.local.retention.ms";
        /// The level of gzip, from 1 to 9, where `compression.type` names it. -1 is gzip's own default.
        gzip_level: GzipLevel = "compression.gzip.level", "-1", from "compression.gzip.level";
        /// The same for lz4, from 1 to 17. As in Kafka, 9 is its fast mode.
        lz4_level: i32 = "compression.lz4.level", "9", in 1..=17, from "compression.lz4.level";
        /// The same for zstd, up to 22.
        zstd_level: i32 = "compression.zstd.level", "3", in -131_072..=22, from "compression.zstd.level";
        /// How long compaction keeps tombstones and transaction markers.
        delete_retention_ms: i64 = "delete.retention.ms", "86400000", in at_least(0),
            from "log.cleaner.delete.retention.ms";
        /// `sync` acknowledges and shows a record once it is on disk. `write` does so once it is
        /// in the page cache, as Kafka does.
        durability: Durability = "durability", "sync", from "log.durability";
        /// How long a deleted segment's files stay for readers that are still on them.
        file_delete_delay_ms: i64 = "file.delete.delay.ms", "60000", in at_least(0),
            from "log.segment.delete.delay.ms";
        /// Under `durability=write`, syncs after this many records. 1 acts as `durability=sync`.
        flush_messages: i64 = "flush.messages", "9223372036854775807", in at_least(1),
            from "log.flush.interval.messages";
        /// Under `durability=write`, syncs records that are this old, checked every second.
        flush_ms: i64 = "flush.ms", "9223372036854775807", in at_least(0), from "log.flush.interval.ms";
        /// The bytes of log between two index entries.
        index_interval_bytes: i32 = "index.interval.bytes", "4096", in at_least(0),
            from "log.index.interval.bytes";
        /// The longest that a record waits to be compacted.
        max_compaction_lag_ms: i64 = "max.compaction.lag.ms", "9223372036854775807", in at_least(1),
            from "log.cleaner.max.compaction.lag.ms";
        /// The largest batch, after compression.
        max_message_bytes: i32 = "max.message.bytes", "1048588", in at_least(0), from "message.max.bytes";
        /// How far ahead of the broker's clock a record's timestamp may be.
        timestamp_after_max_ms: i64 = "message.timestamp.after.max.ms", "3600000", in at_least(0),
            from "log.message.timestamp.after.max.ms";
        /// How far behind the broker's clock a record's timestamp may be.
        timestamp_before_max_ms: i64 = "message.timestamp.before.max.ms", "9223372036854775807",
            in at_least(0), from "log.message.timestamp.before.max.ms";
        /// Whose clock stamps records: `CreateTime` or `LogAppendTime`.
        timestamp_type: TimestampType = "message.timestamp.type", "CreateTime",
            from "log.message.timestamp.type";
        /// The share of a log that must be uncompacted before compaction runs.
        min_cleanable_dirty_ratio: f64 = "min.cleanable.dirty.ratio", "0.5",
            from "log.cleaner.min.cleanable.ratio";
        /// The least time for which a record stays uncompacted.
        min_compaction_lag_ms: i64 = "min.compaction.lag.ms", "0", in at_least(0),
            from "log.cleaner.min.compaction.lag.ms";
        /// The replicas that must be in sync for records to be committed. The default is 2 for a
        /// topic with three replicas or more.
        min_insync_replicas: i32 = "min.insync.replicas", "1", in at_least(1), from "min.insync.replicas";
        /// Whether a new segment reserves `segment.bytes` on the disk at once.
        preallocate: bool = "preallocate", "false", from "log.preallocate";
        /// The most bytes that a partition keeps. -1 is no limit.
        retention_bytes: i64 = "retention.bytes", "-1", from "log.retention.bytes";
        /// How long a partition keeps records. -1 is for ever.
        retention_ms: i64 = "retention.ms", "604800000", in at_least(-1),
            from "log.retention.ms", "log.retention.minutes" * 60_000, "log.retention.hours" * 3_600_000;
        /// The size at which a segment rolls.
        segment_bytes: i32 = "segment.bytes", "1073741824", in at_least(1 << 20), from "log.segment.bytes";
        /// The size of index at which a segment rolls.
        segment_index_bytes: i32 = "segment.index.bytes", "10485760", in at_least(4),
            from "log.index.size.max.bytes";
        /// The most that is taken at random from `segment.ms`.
        segment_jitter_ms: i64 = "segment.jitter.ms", "0", in at_least(0),
            from "log.roll.jitter.ms", "log.roll.jitter.hours" * 3_600_000;
        /// The age at which a segment rolls.
        segment_ms: i64 = "segment.ms", "604800000", in at_least(1),
            from "log.roll.ms", "log.roll.hours" * 3_600_000;
        /// Whether the best running replica leads when no complete one is running. It can lose
        /// committed records.
        unclean_leader_election: bool = "unclean.leader.election.enable", "false",
            from "unclean.leader.election.enable";
    }
    fixed {
        "errors.deadletterqueue.group.enable": Boolean = "false";
        "max.decompressed.message.bytes": Int = "2147483639";
        "message.downconversion.enable": Boolean = "true";
        "message.format.version": String = "3.0-IV1";
        "message.timestamp.difference.max.ms": Long = "9223372036854775807";
        "remote.copy.lag.bytes": Long = "-1";
        "remote.copy.lag.ms": Long = "0";
        "remote.log.copy.disable": Boolean = "false";
        "remote.log.delete.on.disable": Boolean = "false";

    }
}

/// Settings of Kafka 3 that Kafka 4 removed. They are accepted, because mirroring tools copy them,
/// but are described only if a topic sets them.
pub(super) const RETIRED: [&str; 3] = [
    "message.downconversion.enable",
    "message.format.version",
    "message.timestamp.difference.max.ms",
];

impl TopicConfig {
    /// Whether a record is on disk before it is acknowledged or shown.
    pub fn syncs_every_write(&self) -> bool {
        self.durability == Durability::Sync || self.flush_messages == 1
    }

    /// The level at which to compress with `compression.type`. `None` is the codec's default.
    pub fn compression_level(&self) -> Option<i32> {
        match self.compression? {
            Compression::Gzip => self.gzip_level.0,
            Compression::Lz4 => Some(self.lz4_level).filter(|&level| level != 9),
            Compression::Zstd => Some(self.zstd_level),
            Compression::None | Compression::Snappy => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GzipLevel(Option<i32>);

impl Value for GzipLevel {
    const TYPE: ValueType = ValueType::Int;

    fn parse(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(-1) => Ok(Self(None)),
            Ok(level @ 1..=9) => Ok(Self(Some(level))),
            _ => Err("it must be -1, or from 1 to 9".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Sync,
    Write,
}

impl Value for Durability {
    fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &[("sync", Self::Sync), ("write", Self::Write)])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

impl Value for CleanupPolicy {
    const TYPE: ValueType = ValueType::List;

    fn parse(text: &str) -> Result<Self, String> {
        list_items(text).try_for_each(|item| one_of(item, &[("compact", ()), ("delete", ())]))?;
        let has = |policy| list_items(text).any(|item| item == policy);
        Ok(Self { delete: has("delete"), compact: has("compact") })
    }
}

/// `None` keeps the producer's codec.
pub type TopicCompression = Option<Compression>;

impl Value for TopicCompression {
    fn parse(text: &str) -> Result<Self, String> {
        let choices = [
            ("producer", None),
            ("uncompressed", Some(Compression::None)),
            ("gzip", Some(Compression::Gzip)),
            ("snappy", Some(Compression::Snappy)),
            ("lz4", Some(Compression::Lz4)),
            ("zstd", Some(Compression::Zstd)),
        ];
        one_of(text, &choices)
    }
}

impl Value for TimestampType {
    fn parse(text: &str) -> Result<Self, String> {
        one_of(text, &[("CreateTime", Self::CreateTime), ("LogAppendTime", Self::LogAppendTime)])
    }
}

pub fn enables_remote_storage(configs: &crate::Configs) -> bool {
    configs.get("remote.storage.enable").is_some_and(|it| bool::parse(it.trim()) == Ok(true))
}

/// Whether a topic config names brokers, and so means nothing in another cluster.
pub fn names_brokers(key: &str) -> bool {
    key.ends_with(".throttled.replicas")
}

/// Partitions, each with a broker. `None` stands for all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThrottledReplicas(Option<std::collections::BTreeSet<(i32, NodeId)>>);

impl ThrottledReplicas {
    pub fn has(&self, partition: i32, broker: NodeId) -> bool {
        self.0.as_ref().is_none_or(|listed| listed.contains(&(partition, broker)))
    }
}

impl Value for ThrottledReplicas {
    const TYPE: ValueType = ValueType::List;

    fn parse(text: &str) -> Result<Self, String> {
        let replica = |item: &str| {
            let (partition, broker) = item.split_once(':')?;
            Some((partition.parse().ok()?, NodeId(broker.parse().ok()?)))
        };
        match list_items(text).map(replica).collect() {
            None if text != "*" => Err("it must be *, or a list of PARTITION:BROKER".into()),
            listed => Ok(Self(listed)),
        }
    }
}
