//! A compiled module, and the pool of instances that it has for each set of parameters.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use async_trait::async_trait;
use tidegate_plugin_api::{
    Attempt, Batch, Context, Environment, Failure, Kind, Limits, LoadError, Module, Parameter,
    Params, Placement, Plugin, Rejection, TopicChange, TopicVerdict, Verdict,
};
use wasmtime::component::{ComponentNamedList, Lift, Lower, TypedFunc};

use crate::answers::Remarks;
use crate::breaker::{BatchKey, Breaker};
use crate::compile::Code;
use crate::instance::{BASE_ANSWER_BYTES, Entry, Instance, SETUP_TIMEOUT_MS};
use crate::log::shorten;
use crate::sandbox::{CallFacts, Shared};
use crate::slots::Slots;
use crate::{answers, contract};

/// One instance per core, up to 16. More would not run any sooner, and would take time from other
/// topics.
static MAX_INSTANCES: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(16));

pub(crate) struct WasmModule {
    pub code: Arc<Code>,
}

impl WasmModule {
    /// Starts the module once, which shows that its functions match the WIT.
    pub async fn probe(code: Code) -> Result<Self, LoadError> {
        let ticking = code.ticker.run();
        let limits = Limits { memory_mib: *Limits::MEMORY_MIB.end(), ..Limits::DEFAULT };
        let probe = async {
            let mut instance =
                Instance::new(&code, limits, Shared::new(Environment::default())).await?;
            Ok((instance.uses_position().await?, instance.parameters().await?))
        };
        let (uses_position, parameters) = probe.await.map_err(|failure| match failure {
            Failure::BadAnswer(reason) => contract::mismatch(code.kind, reason),
            failure => LoadError(format!("on starting, the module {failure}")),
        })?;
        drop(ticking);
        Ok(Self { code: Arc::new(Code { uses_position, parameters, ..code }) })
    }
}

#[async_trait]
impl Module for WasmModule {
    fn kind(&self) -> Kind {
        self.code.kind
    }

    fn uses_position(&self) -> bool {
        self.code.uses_position
    }

    fn digest(&self) -> &str {
        &self.code.digest
    }

    fn parameters(&self) -> &[Parameter] {
        &self.code.parameters
    }

    fn has_newer_imports(&self) -> bool {
        self.code.has_newer_imports
    }

    async fn configure(
        &self,
        params: &Params,
        limits: Limits,
        environment: Environment,
    ) -> Result<Arc<dyn Plugin>, String> {
        limits.validate()?;
        let pool = Pool::new(self.code.clone(), params.clone(), limits, environment);
        let _ticking = self.code.ticker.run();
        let first = pool.instantiate().await;
        let first = first.map_err(|failure| format!("on starting, the plugin {failure}"))??;
        pool.instances.acquire().await.put(first);
        Ok(Arc::new(pool))
    }
}

struct Pool {
    code: Arc<Code>,
    params: Params,
    limits: Limits,
    shared: Arc<Shared>,
    instances: Slots<Instance>,
    breaker: Breaker,
}

/// What the timeout of a call counts against in the breaker.
#[derive(Clone, Copy)]
enum Blame {
    Nothing,
    Plugin,
    Batch(BatchKey),
}

impl Blame {
    fn batch_key(self) -> Option<BatchKey> {
        if let Self::Batch(batch_key) = self { Some(batch_key) } else { None }
    }
}

impl Pool {
    fn new(code: Arc<Code>, params: Params, limits: Limits, environment: Environment) -> Self {
        let (shared, instances) = (Shared::new(environment), Slots::new(*MAX_INSTANCES));
        Self { code, params, limits, shared, instances, breaker: Breaker::default() }
    }

    async fn instantiate(&self) -> Result<Result<Instance, String>, Failure> {
        let mut instance = Instance::new(&self.code, self.limits, self.shared.clone()).await?;
        Ok(instance.configure(&self.params).await?.map(|()| instance))
    }

    /// Starts an instance for a call whose slot is empty.
    async fn another_instance(&self) -> Result<Instance, Failure> {
        let started = self.instantiate().await.map_err(|failure| {
            if matches!(failure, Failure::Timeout { .. }) {
                self.breaker.timed_out(None, Instant::now());
            }
            Failure::NoInstance(failure.to_string())
        })?;
        started.map_err(|reason| Failure::NoInstance(format!("refused its parameters: {reason}")))
    }

    /// Calls one instance. The instance returns to the pool only after a valid answer, so a failed
    /// or cancelled call leaves no state behind for the next.
    async fn call<Input, Output, Checked>(
        &self,
        select: impl FnOnce(Entry) -> Option<TypedFunc<Input, (Output,)>>,
        (input, facts): (Input, CallFacts),
        max_answer_bytes: usize,
        blame: Blame,
        check: impl FnOnce(Output, Remarks) -> Result<Checked, String>,
    ) -> Result<Checked, Failure>
    where
        Input: ComponentNamedList + Lower,
        Output: Lift + 'static,
    {
        let slot = self.instances.acquire().await;
        let batch_key = blame.batch_key();
        if self.breaker.is_open(batch_key, Instant::now) {
            return Err(Failure::BreakerOpen);
        }
        let _ticking = self.code.ticker.run();
        let outcome = async {
            let mut instance = match slot.take() {
                Some(instance) => instance,
                None => Box::pin(self.another_instance()).await?,
            };
            let function = select(instance.entry)
                .ok_or_else(|| Failure::BadAnswer(format!("it is a {}", self.code.kind)))?;
            instance.set_facts(facts);
            let answer =
                instance.call(function, input, self.limits.timeout_ms, max_answer_bytes).await?;
            let checked = check(answer, instance.take_remarks()).map_err(Failure::BadAnswer)?;
            slot.put(instance);
            Ok(checked)
        }
        .await;
        if matches!(outcome, Err(Failure::Timeout { .. })) && !matches!(blame, Blame::Nothing) {
            self.breaker.timed_out(batch_key, Instant::now());
        }
        outcome
    }

    /// Calls the plugin for each part of a batch, and joins the answers. `call` also gets the index
    /// of the part's first record.
    ///
    /// The breaker is reset only when the whole batch succeeds. Otherwise a batch that always times
    /// out in a late part would never open it.
    async fn call_in_parts<'a, T, F>(
        &self,
        batch: Batch<'a>,
        blame: Blame,
        call: impl Fn(Batch<'a>, u32) -> F,
    ) -> Result<Vec<T>, Failure>
    where
        F: Future<Output = Result<Vec<T>, Failure>>,
    {
        let (mut answers, mut first) = (Vec::new(), 0);
        for part in batch.parts() {
            if first == 0 {
                answers = call(part, first).await?;
            } else {
                // Yield between parts, because each may end before a tick makes it yield.
                tokio::task::yield_now().await;
                answers.extend(call(part, first).await?);
            }
            first += part.count;
        }
        self.breaker.answered(blame.batch_key());
        Ok(answers)
    }
}

/// The size limit of the answer for a batch. The plugin's memory limit does not bound an answer,
/// because its lists may overlap in that memory.
fn max_answer_bytes(batch: Batch) -> usize {
    let grown = BASE_ANSWER_BYTES + 4 * batch.records.len() + 1024 * batch.count as usize;
    grown.min(128 << 20)
}

macro_rules! entry {
    ($variant:ident) => {
        |entry| if let Entry::$variant(function) = entry { Some(function) } else { None }
    };
}

#[async_trait]
impl Plugin for Pool {
    /// It gets as long as a start does, because it may read every version of a schema.
    async fn validate(&self, placement: Placement<'_>) -> Result<Result<(), String>, Failure> {
        let (slot, _ticking) = (self.instances.acquire().await, self.code.ticker.run());
        let mut instance = match slot.take() {
            Some(instance) => instance,
            None => self.another_instance().await?,
        };
        let answer = match instance.validate {
            Some(function) => {
                instance
                    .call(function, (placement.into(),), SETUP_TIMEOUT_MS, BASE_ANSWER_BYTES)
                    .await?
            }
            None => Ok(()),
        };
        slot.put(instance);
        Ok(answer.map_err(|reason| shorten(&reason)))
    }

    async fn review_topic(&self, change: &TopicChange) -> Result<TopicVerdict, Failure> {
        let check = |answer, _| answers::decision(answer, change.operation);
        let input = ((change.into(),), CallFacts::default());
        let verdict =
            self.call(entry!(Review), input, BASE_ANSWER_BYTES, Blame::Plugin, check).await?;
        self.breaker.answered(None);
        Ok(verdict)
    }

    async fn check_records(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<Rejection>, Failure> {
        self.call_in_parts(batch, Blame::Plugin, |part, first| {
            let check = move |answer, _| answers::rejections(answer, part.count, first);
            let facts = CallFacts { has_valid_values: part.has_valid_values, ..context.into() };
            let input = ((context.into(), part.into()), facts);
            self.call(entry!(Check), input, max_answer_bytes(part), Blame::Plugin, check)
        })
        .await
    }

    async fn partition(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        partition_count: u32,
        position: u64,
    ) -> Result<Vec<Option<i32>>, Failure> {
        self.call_in_parts(batch, Blame::Plugin, |part, first| {
            let check = move |answer, _| answers::partitions(answer, part.count, partition_count);
            let position =
                if self.code.uses_position { position.wrapping_add(first.into()) } else { 0 };
            let input = ((context.into(), part.into(), partition_count, position), context.into());
            self.call(entry!(Partition), input, max_answer_bytes(part), Blame::Plugin, check)
        })
        .await
    }

    async fn attempt_filter(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        attempt: Attempt,
    ) -> Result<Vec<Verdict>, Failure> {
        let blame = match attempt {
            Attempt::Final => Blame::Plugin,
            Attempt::BeforeRetry => Blame::Nothing,
            Attempt::Repeated => {
                Blame::Batch(BatchKey { partition: context.partition, offset: batch.base_offset.0 })
            }
        };
        self.call_in_parts(batch, blame, |part, _| {
            let check = move |answer, remarks| answers::verdicts(answer, remarks, part.count);
            let input = ((context.into(), part.into()), context.into());
            self.call(entry!(Apply), input, max_answer_bytes(part), blame, check)
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use tidegate_plugin_api::{OnFilterError, run_chain};
    use tidegate_protocol::records::BatchHeader;

    use super::*;
    use crate::compile::Compiler;

    #[tokio::test]
    async fn no_record_is_dropped_because_an_instance_does_not_start() {
        let module = include_bytes!("../modules/header-filter.wasm");
        let code = Compiler::new(None).unwrap().compile(String::new(), module).unwrap();
        // Without its parameters, every instance of this filter fails to start.
        let pool =
            Pool::new(Arc::new(code), Params::default(), Limits::DEFAULT, Environment::default());
        let filters: [Arc<dyn Plugin>; 1] = [Arc::new(pool)];
        let context =
            Context { topic: "", partition: 0, principal: "", client_id: "", claims: None };
        let batch = Batch::stored(&BatchHeader { record_count: 1, ..BatchHeader::default() }, &[]);
        let mut dropped = 0;
        let mut observe = |call: tidegate_plugin_api::FilterCall<'_>| dropped += call.dropped;
        let outcome = run_chain(&filters, context, batch, OnFilterError::Drop, &mut observe).await;
        assert!(matches!(outcome.unwrap_err().failure, Failure::NoInstance(_)));
        assert_eq!(dropped, 0);
    }
}
