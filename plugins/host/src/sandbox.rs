//! The limits on an instance's time and memory, and the functions that the host gives it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tidegate_plugin_api::{Failure, Limits};
use wasmtime::component::{Linker, WasmStr};
use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, UpdateDeadline};

use crate::log::{LimitedLog, shorten};
use crate::{contract, size, wit};

/// A call that has run for less than this does not yield at a tick, because it will probably end
/// before the next.
const SHORTEST_SLICE: Duration = Duration::from_micros(250);
const YIELDS_PER_PAUSE: usize = 3;
/// The most that a call's first slice is charged, because that slice is not measured in CPU time.
const FIRST_SLICE: Duration = Duration::from_millis(1);
/// The most that any slice is charged. A slice that took longer was delayed by the machine, not by
/// the plugin.
const LONGEST_SLICE: Duration = Duration::from_millis(20);

/// The host's state for one instance.
pub(crate) struct Sandbox {
    limits: Limits,
    memory_bytes: usize,
    timeout_ms: u32,
    spent: Duration,
    /// Shared with the future that yields, which restarts the slice so that time spent waiting for
    /// a thread is not charged.
    slice: Arc<Mutex<Slice>>,
    log: Option<Arc<LimitedLog>>,
}

/// The part of a call since it last started running on a thread.
#[derive(Clone, Copy)]
struct Slice {
    began_at: Instant,
    /// The thread's CPU time when the slice began. Reading it is a system call, so it is `None` for
    /// a call's first slice, which is usually the only one.
    processor_time: Option<Duration>,
}

impl Slice {
    fn first() -> Self {
        Self { began_at: Instant::now(), processor_time: None }
    }

    /// The time to charge for this slice. It is based on CPU time, so that an overloaded broker
    /// does not mistake a good plugin for a slow one.
    fn running_time(self) -> Duration {
        let most =
            self.processor_time.map_or(FIRST_SLICE, |then| processor_time().saturating_sub(then));
        most.min(self.began_at.elapsed()).min(LONGEST_SLICE)
    }
}

fn processor_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}

impl Sandbox {
    fn on_tick(&mut self) -> wasmtime::Result<UpdateDeadline> {
        let slice = *self.slice.lock();
        if slice.began_at.elapsed() < SHORTEST_SLICE {
            return Ok(UpdateDeadline::Continue(1));
        }
        self.spent += slice.running_time();
        if self.spent >= Duration::from_millis(self.timeout_ms.into()) {
            return Err(Failure::Timeout { limit_ms: self.timeout_ms }.into());
        }
        let slice = self.slice.clone();
        // Use tokio's yield. Wasmtime's own wakes the task at once, and tokio then rarely polls its
        // sockets.
        let pause = async move {
            // Yield the core too, because the kernel threads of a disk sync may be waiting for it.
            std::thread::yield_now();
            // Each yield polls the sockets, and lets another connection's request take one more
            // step.
            for _ in 0..YIELDS_PER_PAUSE {
                tokio::task::yield_now().await;
            }
            *slice.lock() =
                Slice { began_at: Instant::now(), processor_time: Some(processor_time()) };
        };
        Ok(UpdateDeadline::YieldCustom(1, Box::pin(pause)))
    }

    /// One budget covers all of an instance's memories and tables.
    fn grow(&mut self, bytes: usize) -> wasmtime::Result<bool> {
        self.memory_bytes = self.memory_bytes.saturating_add(bytes);
        let limit_mib = self.limits.memory_mib;
        if self.memory_bytes > (limit_mib as usize) << 20 {
            return Err(Failure::OutOfMemory { limit_mib }.into());
        }
        Ok(true)
    }
}

impl ResourceLimiter for Sandbox {
    fn memory_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow(to - from)
    }

    fn table_growing(
        &mut self,
        from: usize,
        to: usize,
        _: Option<usize>,
    ) -> wasmtime::Result<bool> {
        self.grow((to - from).saturating_mul(size_of::<usize>()))
    }

    /// Limits the number of memories, because each reserves gigabytes of address space however
    /// little it uses.
    fn memories(&self) -> usize {
        4
    }

    fn instances(&self) -> usize {
        size::MAX_CORE_INSTANCES
    }
}

/// Provides the WIT's `host` interface.
pub(crate) fn linker(engine: &Engine) -> wasmtime::Result<Linker<Sandbox>> {
    fn read(store: &StoreContextMut<Sandbox>, text: &WasmStr) -> String {
        text.to_str(store).map_or_else(|_| "(not valid text)".into(), |text| shorten(&text))
    }
    let mut linker = Linker::<Sandbox>::new(engine);
    let mut host = linker.instance(&contract::interface("host", contract::VERSION))?;
    host.func_wrap("log", |store, (level, message): (wit::Level, WasmStr)| {
        if let Some(log) = &store.data().log {
            log.write(level.into(), || read(&store, &message));
        }
        Ok(())
    })?;
    host.func_wrap("abort", |store, (message,): (WasmStr,)| -> wasmtime::Result<()> {
        Err(Failure::Trap(read(&store, &message)).into())
    })?;
    Ok(linker)
}

/// A store that enforces `limits`.
pub(crate) fn new_store(
    engine: &Engine,
    limits: Limits,
    log: Option<Arc<LimitedLog>>,
) -> Store<Sandbox> {
    let slice = Arc::new(Mutex::new(Slice::first()));
    let sandbox =
        Sandbox { limits, memory_bytes: 0, timeout_ms: 0, spent: Duration::ZERO, slice, log };
    let mut store = Store::new(engine, sandbox);
    store.limiter(|sandbox| sandbox);
    store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
    store
}

/// Gives the next call `timeout_ms` of running time.
pub(crate) fn start_clock(store: &mut Store<Sandbox>, timeout_ms: u32) {
    let sandbox = store.data_mut();
    (sandbox.timeout_ms, sandbox.spent) = (timeout_ms, Duration::ZERO);
    *sandbox.slice.lock() = Slice::first();
    store.set_epoch_deadline(1);
}
