//! Numbers the broker's calls, for what a plugin may remember only until a call ends.

use std::cell::Cell;

thread_local! {
    static NUMBER: Cell<u64> = const { Cell::new(0) };
}

pub(crate) fn begin_next() {
    NUMBER.set(NUMBER.get() + 1);
}

pub(crate) fn current() -> u64 {
    NUMBER.get()
}

/// Remembers a value until the broker's call ends, so for no more than one batch.
#[derive(Default)]
pub struct PerCall<T: Copy>(Cell<Option<(u64, T)>>);

impl<T: Copy> PerCall<T> {
    pub const fn new() -> Self {
        Self(Cell::new(None))
    }

    #[inline]
    pub fn get(&self) -> Option<T> {
        self.0.get().filter(|(call, _)| *call == current()).map(|(_, value)| value)
    }

    pub fn set(&self, value: T) {
        self.0.set(Some((current(), value)));
    }
}
