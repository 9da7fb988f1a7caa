//! Produce and fetch quotas, as token buckets.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_metadata::{Image, QuotaEntity, QuotaName};
use tokio::time::Instant;

use crate::{Caller, Node};

/// How much unused quota a client can save up.
const BURST: Duration = Duration::from_secs(1);
/// The longest single pause, which stays under clients' request timeouts. Debt carries over.
const MAX_THROTTLE: Duration = Duration::from_secs(10);
const SHARDS: usize = 32;

/// For each quota in use, the time at which the bytes so far are paid for.
#[derive(Default)]
pub(crate) struct Buckets {
    shards: [Mutex<HashMap<Bucket, Instant>>; SHARDS],
    hasher: RandomState,
}

type Bucket = (&'static str, QuotaEntity);

impl Node {
    /// Charges `bytes` to the caller's quota, and returns how long it must pause, in milliseconds.
    pub(crate) fn throttle_ms(
        &self,
        image: &Image,
        caller: &Caller,
        key: &'static str,
        bytes: usize,
    ) -> i32 {
        if image.quotas.is_empty() {
            return 0;
        }
        let mut candidates = QuotaEntity::candidates(caller.user(), &caller.client_id);
        let Some((entity, rate)) = candidates
            .find_map(|entity| Some((entity.clone(), *image.quotas.get(&entity)?.get(key)?)))
        else {
            return 0;
        };
        let own = |name, actual: &str| {
            if name == QuotaName::Any { name } else { QuotaName::Named(actual.into()) }
        };
        let bucket = QuotaEntity {
            user: own(entity.user, caller.user()),
            client_id: own(entity.client_id, &caller.client_id),
        };

        let shard = &self.quotas.shards[self.quotas.hasher.hash_one(&bucket) as usize % SHARDS];
        let (now, mut buckets) = (Instant::now(), shard.lock());
        if buckets.len() == buckets.capacity() {
            buckets.retain(|_, paid| *paid > now);
        }
        let paid = buckets.entry((key, bucket)).or_insert(now);
        // Capping the debt lets a raised quota take effect soon.
        *paid = ((*paid).max(now) + Duration::from_secs_f64(bytes as f64 / rate))
            .min(now + MAX_THROTTLE * 6);
        paid.saturating_duration_since(now + BURST).min(MAX_THROTTLE).as_millis() as i32
    }
}
