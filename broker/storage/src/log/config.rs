/// The setting `cleanup.policy`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CleanupPolicy {
    pub delete: bool,
    pub compact: bool,
}

/// A log's settings. A field that is named after a Kafka setting has that setting's meaning and
/// default.
#[derive(Clone, Debug, PartialEq)]
pub struct LogConfig {
    pub cleanup_policy: CleanupPolicy,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub segment_index_bytes: u64,
    pub index_interval_bytes: u64,
    pub preallocate: bool,
    /// `None` is unlimited.
    pub retention_ms: Option<i64>,
    /// `None` is unlimited.
    pub retention_bytes: Option<u64>,
    pub file_delete_delay_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    /// `log.cleaner.dedupe.buffer.size`: the most memory that one compaction's key map takes.
    pub dedupe_buffer_bytes: usize,
    pub producer_id_expiration_ms: i64,
    /// The most that compaction and time lookups let one batch decompress to.
    pub max_decompressed_bytes: usize,
    /// Whether a new segment overwrites a discarded file that is waiting for
    /// `file_delete_delay_ms`. This must never change for a given folder.
    ///
    /// Such a log replaces each batch's base timestamp and recomputes its CRC. Its ranges must not
    /// be sent with `sendfile`, because a socket keeps referring to pages that may be overwritten.
    pub reuses_files: bool,
}

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            cleanup_policy: CleanupPolicy { delete: true, compact: false },
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            segment_jitter_ms: 0,
            segment_index_bytes: 10 << 20,
            index_interval_bytes: 4096,
            preallocate: false,
            retention_ms: Some(7 * DAY_MS),
            retention_bytes: None,
            file_delete_delay_ms: 60_000,
            delete_retention_ms: DAY_MS,
            min_compaction_lag_ms: 0,
            max_compaction_lag_ms: i64::MAX,
            min_cleanable_dirty_ratio: 0.5,
            dedupe_buffer_bytes: 128 << 20,
            producer_id_expiration_ms: DAY_MS,
            max_decompressed_bytes: 256 << 20,
            reuses_files: false,
        }
    }
}

impl LogConfig {
    /// `segment_bytes`, capped because the index stores positions in 31 bits.
    pub(super) fn segment_limit_bytes(&self) -> u64 {
        self.segment_bytes.min(i32::MAX as u64)
    }
}
