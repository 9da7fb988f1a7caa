//! Gives each call a slot of its own. Calls share a lock only while they outnumber the slots.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use tokio::sync::Notify;

pub(crate) struct Slots<T> {
    slots: Box<[Slot<T>]>,
    /// Set while a call waits, so that new ones line up behind it. If that call is cancelled, the
    /// next one clears it.
    is_crowded: AtomicBool,
    /// Held by the first call in line, which alone waits for `freed`.
    line: tokio::sync::Mutex<()>,
    /// With nobody waiting, a notification takes no lock.
    freed: Notify,
}

struct Slot<T> {
    is_taken: AtomicBool,
    /// Only the call that has taken the slot locks this.
    content: Mutex<Option<T>>,
}

/// A slot, until this is dropped.
pub(crate) struct Turn<'a, T> {
    slot: &'a Slot<T>,
    freed: &'a Notify,
}

impl<T> Slots<T> {
    pub fn new(count: usize) -> Self {
        let empty = |_| Slot { is_taken: AtomicBool::new(false), content: Mutex::new(None) };
        Self {
            slots: (0..count).map(empty).collect(),
            is_crowded: AtomicBool::new(false),
            line: Default::default(),
            freed: Notify::new(),
        }
    }

    pub async fn turn(&self) -> Turn<'_, T> {
        if !self.is_crowded.load(SeqCst)
            && let Some(turn) = self.first_free()
        {
            return turn;
        }
        let _first_in_line = self.line.lock().await;
        self.is_crowded.store(true, SeqCst);
        loop {
            if let Some(turn) = self.first_free() {
                self.is_crowded.store(false, SeqCst);
                return turn;
            }
            self.freed.notified().await;
        }
    }

    /// Taking the first leaves the later slots empty until calls overlap.
    fn first_free(&self) -> Option<Turn<'_, T>> {
        let slot = self.slots.iter().find(|slot| !slot.is_taken.swap(true, SeqCst))?;
        Some(Turn { slot, freed: &self.freed })
    }
}

impl<T> Turn<'_, T> {
    pub fn take(&self) -> Option<T> {
        self.slot.content.lock().take()
    }

    pub fn put(&self, content: T) {
        *self.slot.content.lock() = Some(content);
    }
}

impl<T> Drop for Turn<'_, T> {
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
            Poll::Ready(turn) => Some(turn),
            Poll::Pending => None,
        }
    }
    let slots = Slots::<()>::new(1);
    let call = || Box::pin(slots.turn());
    let line = slots.line.try_lock().unwrap();
    let running = poll(&mut call()).unwrap();
    drop(line);

    let (mut cancelled, mut waiting, mut late) = (call(), call(), call());
    assert!(poll(&mut cancelled).is_none() && poll(&mut waiting).is_none());
    drop((running, cancelled));
    assert!(poll(&mut late).is_none());
    assert!(poll(&mut waiting).is_some() && poll(&mut late).is_some());
    assert!(!slots.is_crowded.load(SeqCst));
}
