//! One running copy of a plugin, with its limits on time and memory.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tidegate_plugin_api::{Failure, Kind, Limits, Params};
use wasmtime::component::{ComponentNamedList, Lift, Linker, Lower, TypedFunc, WasmStr};
use wasmtime::{Engine, ResourceLimiter, Store, StoreContextMut, Trap, UpdateDeadline};

use crate::compile::Code;
use crate::log::{LimitedLog, shorten};
use crate::{contract, size, wit};

/// Starting up may parse a schema or compile a pattern, which no call has to pay for again.
const SETUP_TIMEOUT_MS: u32 = 5000;
/// A call that has only just begun is likely to end before the next tick.
const SHORTEST_SLICE: Duration = Duration::from_micros(250);
const TURNS_PER_PAUSE: usize = 3;
/// What a call's first slice counts as at most, since it is not measured on the processor's clock.
const FIRST_SLICE: Duration = Duration::from_millis(1);
/// A slice that took longer was held up by the machine, not by the plugin.
const LONGEST_SLICE: Duration = Duration::from_millis(20);
/// Every answer may be this large. One about a batch may grow with the batch.
pub(crate) const BASE_ANSWER_BYTES: usize = 1 << 20;

/// What the host keeps beside an instance.
pub(crate) struct Sandbox {
    limits: Limits,
    memory_bytes: usize,
    timeout_ms: u32,
    spent: Duration,
    /// Shared with the future that yields, since time spent waiting for a thread does not count.
    slice: Arc<Mutex<Slice>>,
    log: Option<Arc<LimitedLog>>,
}

/// The part of a call since it last got a thread.
#[derive(Clone, Copy)]
struct Slice {
    began_at: Instant,
    /// The thread's processor time then. Reading it is a system call, so a call's first slice, which
    /// is usually its only one, goes without.
    processor_time: Option<Duration>,
}

impl Slice {
    fn first() -> Self {
        Self { began_at: Instant::now(), processor_time: None }
    }

    /// A broker that is short of processor time must not take a good plugin for a slow one.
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
        // Wasmtime's own yield wakes itself at once, and tokio then rarely polls its sockets.
        let pause = async move {
            // A sync's kernel threads may be waiting for this core.
            std::thread::yield_now();
            // Each turn polls the sockets and lets a neighbour's request take one more step.
            for _ in 0..TURNS_PER_PAUSE {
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

    /// Each memory reserves gigabytes of address space, however little of it is used.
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

/// The function that does a plugin's work. Calls shorten the lifetimes.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Review(TypedFunc<(wit::Change<'static>,), (wit::Decision,)>),
    Check(TypedFunc<(wit::Context<'static>, wit::Batch<'static>), (Vec<wit::Rejection>,)>),
    Partition(TypedFunc<(wit::Context<'static>, wit::Batch<'static>, u32, u64), (Vec<i32>,)>),
    Apply(TypedFunc<(wit::Context<'static>, wit::Batch<'static>), (wit::Answer,)>),
}

pub(crate) struct Instance {
    store: Store<Sandbox>,
    pub entry: Entry,
    configure: TypedFunc<(wit::Pairs<'static>,), (Result<(), String>,)>,
    uses_position: Option<TypedFunc<(), (bool,)>>,
}

impl Instance {
    /// The caller keeps the ticker running, here and in every other method.
    pub async fn new(
        code: &Code,
        limits: Limits,
        log: Option<Arc<LimitedLog>>,
    ) -> Result<Self, Failure> {
        let slice = Arc::new(Mutex::new(Slice::first()));
        let sandbox =
            Sandbox { limits, memory_bytes: 0, timeout_ms: 0, spent: Duration::ZERO, slice, log };
        let mut store = Store::new(code.linked.engine(), sandbox);
        store.limiter(|sandbox| sandbox);
        store.epoch_deadline_callback(|mut store| store.data_mut().on_tick());
        start_clock(&mut store, SETUP_TIMEOUT_MS);
        let instance = code.linked.instantiate_async(&mut store).await.map_err(failure)?;

        let component = code.linked.component();
        let interface = component.get_export_index(None, code.interface.as_str());
        macro_rules! function {
            ($name:literal) => {{
                let wrong = |why| Failure::BadAnswer(format!("its function `{}` {why}", $name));
                let index = component.get_export_index(interface.as_ref(), $name);
                let index = index.ok_or_else(|| wrong("is missing".to_owned()))?;
                let function = instance.get_typed_func(&mut store, index);
                function.map_err(|error| wrong(format!("does not match the WIT: {error:#}")))?
            }};
        }
        let (entry, uses_position) = match code.kind {
            Kind::TopicPolicy => (Entry::Review(function!("review")), None),
            Kind::RecordPolicy => (Entry::Check(function!("check")), None),
            Kind::Filter => (Entry::Apply(function!("apply")), None),
            Kind::Partitioner => {
                (Entry::Partition(function!("partition")), Some(function!("uses-position")))
            }
        };
        Ok(Self { configure: function!("configure"), store, entry, uses_position })
    }

    pub async fn uses_position(&mut self) -> Result<bool, Failure> {
        let Some(function) = self.uses_position else { return Ok(false) };
        self.call(function, (), SETUP_TIMEOUT_MS, BASE_ANSWER_BYTES).await
    }

    /// The inner error is the plugin's reason for refusing the parameters.
    pub async fn configure(&mut self, params: &Params) -> Result<Result<(), String>, Failure> {
        let params = (wit::pairs(params),);
        let answer = self.call(self.configure, params, SETUP_TIMEOUT_MS, BASE_ANSWER_BYTES).await?;
        Ok(answer.map_err(|reason| shorten(&reason)))
    }

    /// After an error the instance is of no further use.
    pub async fn call<Input, Output>(
        &mut self,
        function: TypedFunc<Input, (Output,)>,
        input: Input,
        timeout_ms: u32,
        max_answer_bytes: usize,
    ) -> Result<Output, Failure>
    where
        Input: ComponentNamedList + Lower,
        Output: Lift + 'static,
    {
        start_clock(&mut self.store, timeout_ms);
        self.store.set_hostcall_fuel(max_answer_bytes);
        let (output,) = function.call_async(&mut self.store, input).await.map_err(failure)?;
        Ok(output)
    }
}

fn start_clock(store: &mut Store<Sandbox>, timeout_ms: u32) {
    let sandbox = store.data_mut();
    (sandbox.timeout_ms, sandbox.spent) = (timeout_ms, Duration::ZERO);
    *sandbox.slice.lock() = Slice::first();
    store.set_epoch_deadline(1);
}

fn failure(error: wasmtime::Error) -> Failure {
    match (error.downcast_ref::<Failure>(), error.downcast_ref::<Trap>()) {
        (Some(failure), _) => failure.clone(),
        (_, Some(trap)) => Failure::Trap(trap.to_string()),
        // What is left comes from reading the answer out of the plugin's memory.
        _ => Failure::BadAnswer(shorten(&error.root_cause().to_string())),
    }
}
