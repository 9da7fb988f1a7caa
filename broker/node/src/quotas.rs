//! The quotas on bytes, on the time that requests take, and on partitions, as token buckets.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{
    CONSUMER_BYTE_RATE, CONTROLLER_MUTATION_RATE, Image, PRODUCER_BYTE_RATE, QuotaEntity,
    QuotaName, REQUEST_PERCENTAGE,
};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::time::Instant;

use crate::caller::Caller;

/// How much unused quota a client can save up.
const BURST: Duration = Duration::from_secs(1);
/// The longest pause for a consumer. It stays under clients' request timeouts.
const MAX_FETCH_PAUSE: Duration = Duration::from_secs(10);
/// The longest pause for a producer. Its bytes have already arrived, so it must pause for all of
/// them.
const MAX_PRODUCE_PAUSE: Duration = Duration::from_secs(300);
/// The longest pause after one request, for the time that requests have taken. It is Kafka's.
const MAX_REQUEST_PAUSE: Duration = Duration::from_secs(1);
/// Topics are created in bursts, so this quota saves up for as long as Kafka's does.
const MUTATION_BURST: Duration = Duration::from_secs(11);
const NANOS_PER_PERCENT: f64 = 1e7;
const SHARDS: usize = 32;

type Bucket = (&'static str, QuotaEntity);

struct Debt {
    /// The time by which the bytes so far are paid for, at `rate`.
    paid: Instant,
    rate: f64,
}

/// The quota that applies to one request.
pub(crate) struct Quota<'a> {
    shard: &'a Mutex<HashMap<Bucket, Debt>>,
    bucket: Bucket,
    /// In bytes, nanoseconds or partitions a second.
    rate: f64,
    burst: Duration,
    max_pause: Duration,
}

/// Tracks how far each client is over its quota.
pub struct QuotaManager {
    replicas: Arc<ReplicaManager>,
    shards: [Mutex<HashMap<Bucket, Debt>>; SHARDS],
    hasher: RandomState,
}

impl QuotaManager {
    pub(crate) fn new(replicas: &Arc<ReplicaManager>) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.clone(),
            shards: Default::default(),
            hasher: RandomState::new(),
        })
    }

    /// How long the caller must still pause for what it has produced, at its present quota.
    pub fn produce_pause(&self, caller: &Caller) -> Duration {
        self.for_produce(&self.replicas.image(), caller).map_or(Duration::ZERO, |it| it.charge(0))
    }

    /// Whether the caller's debt is so large that a produce request with a reply would be refused.
    pub fn is_produce_quota_overdrawn(&self, caller: &Caller) -> bool {
        self.for_produce(&self.replicas.image(), caller).is_some_and(|it| it.is_overdrawn())
    }

    pub(crate) fn for_produce(&self, image: &Image, caller: &Caller) -> Option<Quota<'_>> {
        self.quota(image, caller, PRODUCER_BYTE_RATE, MAX_PRODUCE_PAUSE)
    }

    pub(crate) fn for_fetch(&self, image: &Image, caller: &Caller) -> Option<Quota<'_>> {
        self.quota(image, caller, CONSUMER_BYTE_RATE, MAX_FETCH_PAUSE)
    }

    fn for_requests(&self, image: &Image, caller: &Caller) -> Option<Quota<'_>> {
        let quota = self.quota(image, caller, REQUEST_PERCENTAGE, MAX_REQUEST_PAUSE)?;
        Some(Quota { rate: (quota.rate * NANOS_PER_PERCENT).min(f64::MAX), ..quota })
    }

    /// Whether the caller's requests must be timed.
    pub fn has_request_quota(&self, caller: &Caller) -> bool {
        self.for_requests(&self.replicas.image(), caller).is_some()
    }

    /// Charges the time for which a request kept a thread busy, and returns the pause that is due.
    pub fn charge_request(&self, caller: &Caller, busy: Duration) -> Duration {
        let quota = self.for_requests(&self.replicas.image(), caller);
        quota.map_or(Duration::ZERO, |it| it.charge(busy.as_nanos() as usize).min(it.max_pause))
    }

    /// The throttle time of a reply that moves `bytes`: the longer of the two quotas' pauses.
    pub(crate) fn throttle_ms(
        &self,
        image: &Image,
        caller: &Caller,
        quota: Option<Quota<'_>>,
        bytes: usize,
    ) -> i32 {
        let for_time = self.for_requests(image, caller).map_or(0, |it| it.throttle_ms(0));
        quota.map_or(0, |it| it.throttle_ms(bytes)).max(for_time)
    }

    /// Charges partitions that were created or deleted, and returns how long the caller must wait
    /// before it may change more.
    pub fn charge_mutations(&self, caller: &Caller, partitions: i32) -> Duration {
        let quota =
            self.quota(&self.replicas.image(), caller, CONTROLLER_MUTATION_RATE, Duration::MAX);
        quota.map_or(Duration::ZERO, |it| {
            Quota { burst: MUTATION_BURST, ..it }.charge(partitions as usize)
        })
    }

    pub(crate) fn check_mutations(&self, caller: &Caller) -> Result<(), ApiError> {
        match self.charge_mutations(caller, 0).as_millis() {
            0 => Ok(()),
            ms => Err(ErrorCode::THROTTLING_QUOTA_EXCEEDED
                .because(format!("the {CONTROLLER_MUTATION_RATE} quota is used up for {ms} ms"))),
        }
    }

    fn quota(
        &self,
        image: &Image,
        caller: &Caller,
        key: &'static str,
        max_pause: Duration,
    ) -> Option<Quota<'_>> {
        if image.quotas.is_empty() {
            return None;
        }
        let (entity, rate) = QuotaEntity::candidates(caller.user(), &caller.client_id)
            .find_map(|entity| Some((entity.clone(), *image.quotas.get(&entity)?.get(key)?)))?;
        let own = |name, actual: &str| {
            if name == QuotaName::Any { name } else { QuotaName::Named(actual.into()) }
        };
        let entity = QuotaEntity {
            user: own(entity.user, caller.user()),
            client_id: own(entity.client_id, &caller.client_id),
        };
        let shard = &self.shards[self.hasher.hash_one(&entity) as usize % SHARDS];
        Some(Quota { shard, bucket: (key, entity), rate, burst: BURST, max_pause })
    }
}

impl Quota<'_> {
    /// The most unused quota that a client can save up.
    pub fn burst_bytes(&self) -> usize {
        (self.rate * BURST.as_secs_f64()) as usize
    }

    /// Whether the debt is longer than the longest pause. Pauses alone then cannot hold the client
    /// to its rate, so the request must move no records.
    pub fn is_overdrawn(&self) -> bool {
        self.charge(0) > self.max_pause
    }

    /// Charges `bytes`, and returns how long the caller must pause, in milliseconds.
    fn throttle_ms(&self, bytes: usize) -> i32 {
        self.charge(bytes).min(self.max_pause).as_millis() as i32
    }

    /// Adds `bytes` to the debt, and returns the time until the debt falls to the allowed burst.
    fn charge(&self, bytes: usize) -> Duration {
        let (now, rate, mut buckets) = (Instant::now(), self.rate, self.shard.lock());
        if buckets.len() == buckets.capacity() {
            buckets.retain(|_, debt| debt.paid > now);
        }
        let debt = buckets.entry(self.bucket.clone()).or_insert(Debt { paid: now, rate });
        // If the quota was raised, the earlier bytes are paid off sooner. If it was lowered, the
        // new rate applies only to new bytes.
        let earlier = debt.paid.saturating_duration_since(now).mul_f64((debt.rate / rate).min(1.0));
        let owed = earlier + Duration::from_secs_f64(bytes as f64 / rate);
        *debt = Debt { paid: now + owed, rate };
        owed.saturating_sub(self.burst)
    }
}
