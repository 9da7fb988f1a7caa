//! The limits on an instance's time and memory, and the host's state for it.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tidegate_plugin_api::{Context, Environment, Failure, Limits};
use wasmtime::{Engine, ResourceLimiter, Store, UpdateDeadline};

use crate::answers::Remarks;
use crate::log::LimitedLog;
use crate::size;

/// A call that has run for less than this does not yield at a tick, because it will probably end
/// before the next.
const SHORTEST_SLICE: Duration = Duration::from_micros(250);
const YIELDS_PER_PAUSE: usize = 3;
/// The most that a call's first slice is charged, because that slice is not measured in CPU time.
const FIRST_SLICE: Duration = Duration::from_millis(1);
/// The most that any slice is charged. A slice that took longer was delayed by the machine, not by
/// the plugin.
const LONGEST_SLICE: Duration = Duration::from_millis(20);
/// How long one call may wait for the broker, in all.
const LONGEST_WAIT: Duration = Duration::from_secs(10);

/// What the instances of one configured plugin share.
pub(crate) struct Shared {
    pub environment: Environment,
    /// Writes to the environment's log.
    pub log: LimitedLog,
}

impl Shared {
    pub fn new(environment: Environment) -> Arc<Self> {
        Arc::new(Self { log: LimitedLog::new(environment.log.clone()), environment })
    }
}

/// The host's state for one instance.
pub(crate) struct Sandbox {
    limits: Limits,
    memory_bytes: usize,
    timeout_ms: u32,
    spent: Duration,
    /// Shared with the future that yields, which restarts the slice so that time spent waiting for
    /// a thread is not charged.
    slice: Arc<Mutex<Slice>>,
    waited: Duration,
    pub shared: Arc<Shared>,
    pub remarks: Remarks,
    pub call: CallFacts,
}

/// What a plugin can ask about the running call, besides its arguments.
#[derive(Default)]
pub(crate) struct CallFacts {
    pub claims: Option<Arc<str>>,
    pub has_valid_values: bool,
}

impl From<Context<'_>> for CallFacts {
    fn from(context: Context<'_>) -> Self {
        Self { claims: context.claims.cloned(), has_valid_values: false }
    }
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
        self.charge(slice)?;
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

    fn charge(&mut self, slice: Slice) -> Result<(), Failure> {
        self.spent += slice.running_time();
        if self.spent >= Duration::from_millis(self.timeout_ms.into()) {
            return Err(Failure::Timeout { limit_ms: self.timeout_ms });
        }
        Ok(())
    }

    /// Waits for an answer from the schema registry, with the plugin's clock stopped.
    pub async fn wait_for<T>(&mut self, answer: impl Future<Output = T>) -> Result<T, Failure> {
        let mut answer = std::pin::pin!(answer);
        // An answer from memory is part of the running slice, so a loop of them still yields.
        let first_poll = std::future::poll_fn(|cx| Poll::Ready(answer.as_mut().poll(cx))).await;
        if let Poll::Ready(answer) = first_poll {
            return Ok(answer);
        }
        let (slice, began_at) = (*self.slice.lock(), Instant::now());
        self.charge(slice)?;
        let answer = tokio::time::timeout(LONGEST_WAIT.saturating_sub(self.waited), answer).await;
        self.waited += began_at.elapsed();
        *self.slice.lock() = Slice::first();
        answer
            .map_err(|_| Failure::Unavailable("the schema registry took too long to answer".into()))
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

/// A store that enforces `limits`.
pub(crate) fn new_store(engine: &Engine, limits: Limits, shared: Arc<Shared>) -> Store<Sandbox> {
    let slice = Arc::new(Mutex::new(Slice::first()));
    let sandbox = Sandbox {
        limits,
        memory_bytes: 0,
        timeout_ms: 0,
        spent: Duration::ZERO,
        slice,
        waited: Duration::ZERO,
        shared,
        remarks: Remarks::default(),
        call: CallFacts::default(),
    };
    let mut store = Store::new(engine, sandbox);
    store.limiter(|sandbox| sandbox);
    store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
    store
}

/// Gives the next call `timeout_ms` of running time.
pub(crate) fn start_clock(store: &mut Store<Sandbox>, timeout_ms: u32) {
    let sandbox = store.data_mut();
    (sandbox.timeout_ms, sandbox.spent, sandbox.waited) =
        (timeout_ms, Duration::ZERO, Duration::ZERO);
    *sandbox.slice.lock() = Slice::first();
    store.set_epoch_deadline(1);
}
