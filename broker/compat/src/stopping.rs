//! Ends the threads of a scope even when its own thread panics.

use std::sync::atomic::{AtomicBool, Ordering};

/// Sets the flag when it is dropped. Without it, a panic would leave [`std::thread::scope`] waiting
/// for threads that wait for the flag.
#[must_use = "the flag is set as soon as this is dropped"]
pub struct Stopping<'a>(pub &'a AtomicBool);

impl Drop for Stopping<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}
