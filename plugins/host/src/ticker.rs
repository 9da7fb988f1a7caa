//! Advances wasmtime's epoch, which interrupts running plugins, and sleeps while there are none.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
struct State {
    running_calls: AtomicUsize,
    /// Whether a call began since the last tick. It keeps a stream of short calls from having to
    /// wake the thread each time.
    called: AtomicBool,
    stopped: AtomicBool,
}

pub(crate) struct Ticker {
    state: Arc<State>,
    thread: Thread,
}

/// Keeps the epoch moving.
pub(crate) struct Ticking<'a>(&'a State);

impl Ticker {
    pub fn start(engine: wasmtime::Engine) -> std::io::Result<Self> {
        let state = Arc::<State>::default();
        let shared = state.clone();
        let handle = thread::Builder::new().name("plugin-epoch".into()).spawn(move || {
            while !shared.stopped.load(SeqCst) {
                if shared.called.swap(false, SeqCst) || shared.running_calls.load(SeqCst) > 0 {
                    thread::sleep(TICK);
                    engine.increment_epoch();
                } else {
                    thread::park();
                }
            }
        })?;
        Ok(Self { state, thread: handle.thread().clone() })
    }

    pub fn run(&self) -> Ticking<'_> {
        self.state.running_calls.fetch_add(1, SeqCst);
        if !self.state.called.swap(true, SeqCst) {
            self.thread.unpark();
        }
        Ticking(&self.state)
    }
}

impl Drop for Ticking<'_> {
    fn drop(&mut self) {
        self.0.running_calls.fetch_sub(1, SeqCst);
    }
}

impl Drop for Ticker {
    fn drop(&mut self) {
        self.state.stopped.store(true, SeqCst);
        self.thread.unpark();
    }
}
