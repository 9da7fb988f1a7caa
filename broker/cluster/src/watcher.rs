//! Tells a fetch which of its partitions have changed, so that its cost follows the busy
//! partitions and not all that it names.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug, Default)]
pub struct Watcher {
    tokens: Mutex<Tokens>,
    /// Rises with each cancellation. It separates a token's later watches from its earlier ones.
    generation: AtomicU64,
    wake: Notify,
}

#[derive(Debug, Default)]
struct Tokens {
    changed: Vec<usize>,
    /// For each token, the generation before which its watches are void. Empty until one is cancelled.
    valid_from: Vec<u64>,
}

impl Tokens {
    fn wants(&self, watch: &Watch) -> bool {
        self.valid_from.get(watch.token).is_none_or(|&generation| generation <= watch.generation)
    }
}

impl Watcher {
    /// Asks for `token` to be reported once, at the next change of whatever takes the watch.
    pub fn watch(self: &Arc<Self>, token: usize) -> Watch {
        Watch { watcher: Arc::downgrade(self), token, generation: self.generation.load(Relaxed) }
    }

    /// Voids the watches that `token` has out, so that it can stand for another partition.
    pub fn cancel(&self, token: usize) {
        let valid_from = &mut self.tokens.lock().valid_from;
        valid_from.resize(valid_from.len().max(token + 1), 0);
        valid_from[token] = self.generation.fetch_add(1, Relaxed) + 1;
    }

    pub fn take_changed(&self) -> Vec<usize> {
        std::mem::take(&mut self.tokens.lock().changed)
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
    generation: u64,
}

impl Watch {
    fn is_wanted(&self) -> bool {
        self.watcher.upgrade().is_some_and(|watcher| {
            watcher.generation.load(Relaxed) == self.generation || watcher.tokens.lock().wants(self)
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Watches(Vec<Watch>);

impl Watches {
    pub fn add(&mut self, watch: Watch) {
        // An idle partition never fires, so finished and cancelled watches are dropped here.
        if self.0.len() == self.0.capacity() {
            self.0.retain(Watch::is_wanted);
            // Otherwise a sweep that frees little would run again at once.
            self.0.reserve(self.0.len());
        }
        self.0.push(watch);
    }

    pub fn fire(&mut self) {
        for watch in self.0.drain(..) {
            let Some(watcher) = watch.watcher.upgrade() else { continue };
            let mut tokens = watcher.tokens.lock();
            if tokens.wants(&watch) {
                tokens.changed.push(watch.token);
                drop(tokens);
                watcher.interrupt();
            }
        }
    }
}

#[test]
fn cancelled_watches_neither_fire_nor_pile_up() {
    let (watcher, mut watches) = (Arc::<Watcher>::default(), Watches::default());
    watches.add(watcher.watch(0));
    for _ in 0..1000 {
        watcher.cancel(1);
        watches.add(watcher.watch(1));
    }
    assert!(watches.0.len() <= 8);
    watches.fire();
    assert_eq!(watcher.take_changed(), [0, 1]);
}
