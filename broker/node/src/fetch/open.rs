//! Stage 1: works out a request's limits.

use std::time::Duration;

use tidegate_cluster::Isolation;
use tidegate_metadata::config::BrokerConfig;
use tidegate_protocol::messages::FetchRequest;
use tidegate_protocol::millis;
use tidegate_storage::FirstBatch;
use tokio::time::Instant;

use crate::caller::Caller;
use crate::quotas::Quota;
use crate::views::ScanTime;

/// The longest that a fetch is held, whatever it asks for.
const MAX_WAIT_MS: i32 = 300_000;

/// How long all the views of one round may filter. Without this limit, a fetch from many partitions
/// with a backlog would always exceed the client's timeout.
pub(super) const SCAN_TIME: Duration = Duration::from_millis(500);

/// What the partitions of one request share.
pub(super) struct FetchContext<'a> {
    pub caller: &'a Caller,
    pub version: i16,
    pub isolation: Isolation,
    pub deadline: Instant,
    max_bytes: usize,
    min_bytes: usize,
    first_batch: FirstBatch,
    /// Followers fetch on the cluster port, so a client that claims to be one is refused.
    pub poses_as_replica: bool,
    /// Set by `tidegate consume`, which can also read a message with an error.
    pub wants_skip_markers: bool,
    /// The consumer's `client.rack`. Only one that has it may read from a follower.
    pub rack: Option<Box<str>>,
}

impl<'a> FetchContext<'a> {
    /// A client that is too far over its quota gets no records, and gets its reply at once.
    pub fn new(
        caller: &'a Caller,
        version: i16,
        request: &FetchRequest,
        quota: Option<&Quota<'_>>,
        config: &BrokerConfig,
    ) -> Self {
        let (quota_bytes, first_batch, max_wait_ms) = match quota {
            Some(quota) if quota.is_overdrawn() => (0, FirstBatch::MustFit, 0),
            _ => (quota.map_or(usize::MAX, Quota::burst_bytes), FirstBatch::AnySize, MAX_WAIT_MS),
        };
        let max_bytes =
            quota_bytes.min(request.max_bytes.clamp(0, config.fetch_max_bytes) as usize);
        Self {
            caller,
            version,
            isolation: Isolation::from_code(request.isolation_level),
            deadline: Instant::now() + millis(request.max_wait_ms.min(max_wait_ms)),
            max_bytes,
            min_bytes: (request.min_bytes.max(0) as usize).min(max_bytes.max(1)),
            first_batch,
            poses_as_replica: request.replica_id.is_set()
                || request.replica_state.replica_id.is_set(),
            wants_skip_markers: request.wants_skip_markers,
            rack: Some(&*request.rack_id).filter(|rack| !rack.is_empty()).map(Box::from),
        }
    }
}

/// One pass over a request's partitions: what it has found, and what it may still add.
pub(super) struct Round {
    pub remaining_bytes: usize,
    /// Only the first partition with records may exceed the limits.
    pub first_batch: FirstBatch,
    pub scan_time: ScanTime,
    found_bytes: usize,
    is_urgent: bool,
}

impl Round {
    pub fn new(fetch: &FetchContext<'_>) -> Self {
        Self {
            remaining_bytes: fetch.max_bytes,
            first_batch: fetch.first_batch,
            scan_time: ScanTime::new(SCAN_TIME),
            found_bytes: 0,
            is_urgent: false,
        }
    }

    /// Counts what one partition adds to the reply.
    pub fn count(&mut self, size_bytes: usize, is_urgent: bool) {
        if size_bytes > 0 {
            self.remaining_bytes = self.remaining_bytes.saturating_sub(size_bytes);
            self.first_batch = FirstBatch::MustFit;
        }
        self.found_bytes += size_bytes;
        self.is_urgent |= is_urgent;
    }

    /// Whether the reply should be sent now.
    pub fn is_enough(&self, fetch: &FetchContext<'_>) -> bool {
        self.is_urgent || self.found_bytes >= fetch.min_bytes
    }
}
