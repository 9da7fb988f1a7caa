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
