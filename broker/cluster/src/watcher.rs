//! Tells a fetch which of its partitions have changed, so that its cost follows the busy
//! partitions and not all that it names.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug, Default)]
pub struct Watcher {
    changed: Mutex<Vec<usize>>,
    wake: Notify,
}

impl Watcher {
    /// Asks for `token` to be reported once, at the next change of whatever takes the watch.
    pub fn watch(self: &Arc<Self>, token: usize) -> Watch {
        Watch { watcher: Arc::downgrade(self), token }
    }

    pub fn take_changed(&self) -> Vec<usize> {
        std::mem::take(&mut self.changed.lock())
    }

    /// Waits until something may have changed.
    pub async fn changed(&self) {
        self.wake.notified().await;
    }

    /// Ends the current or the next wait.
    pub fn interrupt(&self) {
        self.wake.notify_one();
    }
}

#[derive(Debug)]
pub struct Watch {
    watcher: Weak<Watcher>,
    token: usize,
}

#[derive(Debug, Default)]
pub(crate) struct Watches(Vec<Watch>);

impl Watches {
    pub fn add(&mut self, watch: Watch) {
        // An idle partition never fires, so the watches of finished fetches are dropped here.
        if self.0.len() == self.0.capacity() {
            self.0.retain(|watch| watch.watcher.strong_count() > 0);
        }
        self.0.push(watch);
    }

    pub fn fire(&mut self) {
        for Watch { watcher, token } in self.0.drain(..) {
            if let Some(watcher) = watcher.upgrade() {
                watcher.changed.lock().push(token);
                watcher.interrupt();
            }
        }
    }
}
