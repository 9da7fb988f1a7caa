//! Stage 7: waits for a change in one of the partitions.

use std::pin::{Pin, pin};

use futures_util::FutureExt;
use tidegate_cluster::Watcher;
use tokio::time::{Instant, timeout_at};

/// Returns whether to read again. A busy partition changes all the time, which must not keep a
/// fetch that finds nothing to send waiting past its deadline or past `stop_waiting`.
pub(super) async fn wait_for_change(
    watcher: &Watcher,
    deadline: Instant,
    stop_waiting: Pin<&mut impl Future<Output = ()>>,
) -> bool {
    if Instant::now() >= deadline {
        return false;
    }
    let mut changed = pin!(watcher.changed());
    if changed.as_mut().now_or_never().is_some() {
        return stop_waiting.now_or_never().is_none();
    }
    // Polling `stop_waiting` takes a lock that all connections share, so look for a change first.
    tokio::select! {
        biased;
        changed = timeout_at(deadline, changed) => changed.is_ok(),
        () = stop_waiting => false,
    }
}

#[tokio::test(start_paused = true)]
async fn constant_changes_outlast_neither_the_deadline_nor_a_drain() {
    use std::future::{pending, ready};

    use super::open::SCAN_TIME;
    let (watcher, now) = (Watcher::default(), Instant::now());
    watcher.interrupt();
    assert!(wait_for_change(&watcher, now + SCAN_TIME, pin!(pending())).await);
    watcher.interrupt();
    assert!(!wait_for_change(&watcher, now, pin!(pending())).await);
    watcher.interrupt();
    assert!(!wait_for_change(&watcher, now + SCAN_TIME, pin!(ready(()))).await);
}
