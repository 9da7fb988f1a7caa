//! On a partition that has plugins, lets each producer write only one batch at a time.
//!
//! A retry on a new connection must wait for the original. Otherwise a plugin could refuse the
//! retry while the original is being stored. Other producers and other partitions do not wait.

use std::pin::pin;

use parking_lot::Mutex;
use tidegate_protocol::{ApiError, ErrorCode, ProducerId};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

const SHARDS: usize = 32;

type Key = (ProducerId, i32);

#[derive(Default)]
pub(crate) struct ProducerLocks([LockShard; SHARDS]);

#[derive(Default)]
struct LockShard {
    /// The list is short: a connection writes one batch at a time, and so holds at most one key.
    held: Mutex<Vec<Key>>,
    released: Notify,
}

pub(crate) struct ProducerLock<'a> {
    shard: &'a LockShard,
    key: Key,
}

impl ProducerLocks {
    pub async fn lock(
        &self,
        producer: ProducerId,
        partition: i32,
        deadline: Instant,
    ) -> Result<ProducerLock<'_>, ApiError> {
        let hash = (producer.0 as usize).wrapping_mul(7).wrapping_add(partition as usize);
        let (shard, key) = (&self.0[hash % SHARDS], (producer, partition));
        loop {
            // Subscribe before the attempt, so that a release just after it is not missed.
            let released = pin!(shard.released.notified());
            if shard.try_take(key) {
                return Ok(ProducerLock { shard, key });
            }
            timeout_at(deadline, released).await.map_err(|_| {
                ErrorCode::REQUEST_TIMED_OUT
                    .because("an earlier batch of this producer is still being written")
            })?;
        }
    }
}

impl LockShard {
    fn try_take(&self, key: Key) -> bool {
        let mut held = self.held.lock();
        let is_free = !held.contains(&key);
        held.extend(is_free.then_some(key));
        is_free
    }
}

impl Drop for ProducerLock<'_> {
    fn drop(&mut self) {
        self.shard.held.lock().retain(|key| *key != self.key);
        self.shard.released.notify_waiters();
    }
}

#[tokio::test(start_paused = true)]
async fn only_the_same_producer_and_partition_waits() {
    use futures_util::FutureExt;
    let (locks, deadline) =
        (ProducerLocks::default(), Instant::now() + tidegate_protocol::millis(100));
    let lock = |producer, partition| locks.lock(ProducerId(producer), partition, deadline);
    let stalled = lock(0, 0).await.unwrap();
    for other in 1..=SHARDS as i32 {
        assert!(
            lock(other.into(), 0).now_or_never().is_some()
                && lock(0, other).now_or_never().is_some()
        );
    }
    let mut retry = pin!(lock(0, 0));
    assert!(retry.as_mut().now_or_never().is_none());
    drop(stalled);
    let _retried = retry.await.unwrap();
    assert_eq!(lock(0, 0).await.err().unwrap().code, ErrorCode::REQUEST_TIMED_OUT);
}
