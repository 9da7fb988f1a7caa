//! A counting limit that all partitions can share without contending for a lock.
//!
//! Tokio's semaphore locks its queue at every release. A [`Budget`] uses only atomics until it runs
//! out.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::sync::{Mutex, Notify};

/// A fixed number of units, such as bytes or permits. Waiters are served in order of arrival.
#[derive(Debug)]
pub struct Budget(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    total: usize,
    free: AtomicUsize,
    waiters: AtomicUsize,
    /// Held by the first waiter, which is the only one that listens to `freed`.
    queue: Mutex<()>,
    freed: Notify,
}

/// Units taken from a [`Budget`]. Dropping the share gives them back.
#[derive(Debug)]
#[must_use]
pub struct Share {
    of: Arc<Shared>,
    units: usize,
}

impl Budget {
    pub fn new(total: usize) -> Self {
        Self(Arc::new(Shared { total, free: total.into(), ..Shared::default() }))
    }

    /// Waits for `units`, or for the whole budget if that is smaller. Cancelling the wait loses
    /// nothing.
    pub async fn take(&self, units: usize) -> Share {
        let units = units.min(self.0.total);
        if self.0.waiters.load(SeqCst) > 0 || !self.0.try_take(units) {
            Box::pin(self.0.wait_for(units)).await;
        }
        Share { of: self.0.clone(), units }
    }

    /// `None` unless `units` are free now and nobody waits for them.
    pub fn try_take(&self, units: usize) -> Option<Share> {
        let is_taken = self.0.waiters.load(SeqCst) == 0 && self.0.try_take(units);
        is_taken.then(|| Share { of: self.0.clone(), units })
    }
}

impl Shared {
    fn try_take(&self, units: usize) -> bool {
        self.free.fetch_update(SeqCst, SeqCst, |free| free.checked_sub(units)).is_ok()
    }

    /// No wake-up is lost. A waiter counts itself before it reads `free`, and a dropped share adds
    /// to `free` before it reads `waiters`, so at least one of the two sees the other.
    async fn wait_for(&self, units: usize) {
        self.waiters.fetch_add(1, SeqCst);
        let _counted = Waiter(&self.waiters);
        let _first = self.queue.lock().await;
        while !self.try_take(units) {
            self.freed.notified().await;
        }
    }
}

struct Waiter<'a>(&'a AtomicUsize);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

impl Share {
    /// Moves up to `units` into a share of their own.
    pub fn split_off(&mut self, units: usize) -> Self {
        let units = units.min(self.units);
        self.units -= units;
        Self { of: self.of.clone(), units }
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.of.free.fetch_add(self.units, SeqCst);
        if self.of.waiters.load(SeqCst) > 0 {
            self.of.freed.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::{FutureExt, poll};

    use super::*;

    #[tokio::test]
    async fn a_small_request_does_not_pass_a_large_one_unless_that_gives_up() {
        let budget = Budget::new(10);
        let held = budget.take(6).await;
        let (mut large, mut small) = (budget.take(8).boxed(), budget.take(1).boxed());
        assert!(poll!(&mut large).is_pending() && poll!(&mut small).is_pending());
        drop(large);
        assert!(poll!(small).is_ready());

        let mut more_than_all = budget.take(11).boxed();
        assert!(poll!(&mut more_than_all).is_pending());
        drop(held);
        assert!(poll!(more_than_all).is_ready());
        assert_eq!((budget.0.free.load(SeqCst), budget.0.waiters.load(SeqCst)), (10, 0));
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 4)]
    async fn threads_never_hold_too_much_and_all_get_their_turn() {
        let (budget, held) = (Arc::new(Budget::new(5)), Arc::new(AtomicUsize::new(0)));
        let tasks = (0..8).map(|task| {
            let (budget, held) = (budget.clone(), held.clone());
            tokio::spawn(async move {
                for units in (task..task + 3000).map(|turn| turn % 5 + 1) {
                    drop(budget.take(units).now_or_never());
                    let _share = budget.take(units).await;
                    assert!(held.fetch_add(units, SeqCst) + units <= 5);
                    tokio::task::yield_now().await;
                    held.fetch_sub(units, SeqCst);
                }
            })
        });
        let all = futures_util::future::try_join_all(tasks);
        tokio::time::timeout(Duration::from_secs(60), all).await.unwrap().unwrap();
        assert_eq!(budget.0.free.load(SeqCst), 5);
    }
}
