//! A fixed set of slots, each used by one call at a time. Calls share a lock only while they
//! outnumber the slots.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Slots<T> {
    slots: Box<[Slot<T>]>,
    /// Set while a call is waiting, so that new calls queue behind it. If the waiting call is
    /// cancelled, the next one clears the flag.
    has_waiter: AtomicBool,
    /// Held by the first waiting call, which is the only one that listens to `freed`.
    queue: tokio::sync::Mutex<()>,
    /// Notifying takes no lock while no call is waiting.
    freed: Notify,
}

struct Slot<T> {
    is_taken: AtomicBool,
    /// Only the call that has taken the slot locks this.
    content: Mutex<Option<T>>,
}

/// The exclusive use of a slot, until this is dropped.
pub(crate) struct SlotGuard<'a, T> {
    slot: &'a Slot<T>,
    freed: &'a Notify,
}

impl<T> Slots<T> {
    pub fn new(count: usize) -> Self {
        let empty = |_| Slot { is_taken: AtomicBool::new(false), content: Mutex::new(None) };
        Self {
            slots: (0..count).map(empty).collect(),
            has_waiter: AtomicBool::new(false),
            queue: Default::default(),
            freed: Notify::new(),
        }
    }

    pub async fn acquire(&self) -> SlotGuard<'_, T> {
        if !self.has_waiter.load(SeqCst)
            && let Some(guard) = self.first_free()
        {
            return guard;
        }
        let _first_in_queue = self.queue.lock().await;
        self.has_waiter.store(true, SeqCst);
        loop {
            if let Some(guard) = self.first_free() {
                self.has_waiter.store(false, SeqCst);
                return guard;
            }
            self.freed.notified().await;
        }
    }

    /// Takes the first free slot, so that later slots stay empty unless calls overlap.
    fn first_free(&self) -> Option<SlotGuard<'_, T>> {
        let slot = self.slots.iter().find(|slot| !slot.is_taken.swap(true, SeqCst))?;
        Some(SlotGuard { slot, freed: &self.freed })
    }
}

impl<T> SlotGuard<'_, T> {
    pub fn take(&self) -> Option<T> {
        self.slot.content.lock().take()
    }

    pub fn put(&self, content: T) {
        *self.slot.content.lock() = Some(content);
    }
}

impl<T> Drop for SlotGuard<'_, T> {
    fn drop(&mut self) {
        self.slot.is_taken.store(false, SeqCst);
        self.freed.notify_one();
    }
}

#[test]
fn a_free_slot_needs_no_lock_and_a_waiting_call_is_not_overtaken() {
    use std::task::{Context, Poll, Waker};
    fn poll<F: Future + Unpin>(call: &mut F) -> Option<F::Output> {
        match std::pin::Pin::new(call).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(guard) => Some(guard),
            Poll::Pending => None,
        }
    }
    let slots = Slots::<()>::new(1);
    let call = || Box::pin(slots.acquire());
    let queue = slots.queue.try_lock().unwrap();
    let running = poll(&mut call()).unwrap();
    drop(queue);

    let (mut cancelled, mut waiting, mut late) = (call(), call(), call());
    assert!(poll(&mut cancelled).is_none() && poll(&mut waiting).is_none());
    drop((running, cancelled));
    assert!(poll(&mut late).is_none());
    assert!(poll(&mut waiting).is_some() && poll(&mut late).is_some());
    assert!(!slots.has_waiter.load(SeqCst));
}
