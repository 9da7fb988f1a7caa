//! A thread that advances wasmtime's epoch, which interrupts running plugins. It sleeps while no
//! plugin is running.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, Thread};
use std::time::Duration;

const TICK: Duration = Duration::from_millis(1);

#[derive(Default)]
struct State {
    running_calls: AtomicUsize,
    /// Whether a call began since the last tick. This keeps the thread awake, so that a stream of
    /// short calls need not wake it each time.
    called: AtomicBool,
    stopped: AtomicBool,
}

pub(crate) struct Ticker {
    state: Arc<State>,
    thread: Thread,
}

/// Keeps the epoch advancing until it is dropped.
pub(crate) struct Ticking<'a>(&'a State);

impl Ticker {
    pub fn start(engine: wasmtime::Engine) -> std::io::Result<Self> {
        let state = Arc::<State>::default();
        let shared = state.clone();
        let handle = thread::Builder::new().name("plugin-epoch".into()).spawn(move || {
            ask_for_short_slices();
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

/// Asks the scheduler for short time slices. From Linux 6.12, such a thread gets a core as soon as
/// it wakes. Otherwise a tick could wait for milliseconds behind the plugin that it should
/// interrupt.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn ask_for_short_slices() {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_OTHER as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: 100_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `attributes`. If it refuses, the thread keeps its usual slice.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

#[cfg(not(target_os = "linux"))]
fn ask_for_short_slices() {}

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
