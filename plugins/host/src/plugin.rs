//! A compiled module, and the pool of instances that it has for each set of parameters.

use std::sync::{Arc, LazyLock};
use std::time::Instant;

use async_trait::async_trait;
use tidegate_plugin_api::{
    Batch, Context, Failure, Kind, Limits, LoadError, LogSink, Module, Params, Plugin, Rejection,
    TopicChange, TopicVerdict, Verdict,
};
use wasmtime::component::{ComponentNamedList, Lift, Lower, TypedFunc};

use crate::breaker::Breaker;
use crate::compile::Code;
use crate::instance::{BASE_ANSWER_BYTES, Entry, Instance};
use crate::log::LimitedLog;
use crate::slots::Slots;
use crate::{answers, contract};

/// More instances than cores would run no sooner, and would crowd out other topics.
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
        let probe = async { Instance::new(&code, limits, None).await?.uses_position().await };
        let uses_position = probe.await.map_err(|failure| match failure {
            Failure::BadAnswer(reason) => contract::mismatch(code.kind, reason),
            failure => LoadError(format!("on starting, the module {failure}")),
        })?;
        drop(ticking);
        Ok(Self { code: Arc::new(Code { uses_position, ..code }) })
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

    async fn configure(
        &self,
        params: &Params,
        limits: Limits,
        log: Arc<dyn LogSink>,
    ) -> Result<Arc<dyn Plugin>, String> {
        limits.validate()?;
        let pool = Pool {
            code: self.code.clone(),
            params: params.clone(),
            limits,
            log: Arc::new(LimitedLog::new(log)),
            instances: Slots::new(*MAX_INSTANCES),
            breaker: Breaker::default(),
        };
        let _ticking = self.code.ticker.run();
        let first = pool.instantiate().await;
        let first = first.map_err(|failure| format!("on starting, the plugin {failure}"))??;
        pool.instances.turn().await.put(first);
        Ok(Arc::new(pool))
    }
}

struct Pool {
    code: Arc<Code>,
    params: Params,
    limits: Limits,
    log: Arc<LimitedLog>,
    instances: Slots<Instance>,
    breaker: Breaker,
}

/// Only the timeout of a final attempt counts towards the breaker.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Attempt {
    BeforeRetry,
    Final,
}

impl Pool {
    async fn instantiate(&self) -> Result<Result<Instance, String>, Failure> {
        let mut instance = Instance::new(&self.code, self.limits, Some(self.log.clone())).await?;
        Ok(instance.configure(&self.params).await?.map(|()| instance))
    }

    /// An instance returns to the pool only after a good answer, so a failed or cancelled call
    /// leaves nothing behind for the next.
    async fn call<Input, Output, Checked>(
        &self,
        select: impl FnOnce(Entry) -> Option<TypedFunc<Input, (Output,)>>,
        input: Input,
        max_answer_bytes: usize,
        attempt: Attempt,
        check: impl FnOnce(Output) -> Result<Checked, String>,
    ) -> Result<Checked, Failure>
    where
        Input: ComponentNamedList + Lower,
        Output: Lift + 'static,
    {
        let turn = self.instances.turn().await;
        if self.breaker.is_open(Instant::now) {
            return Err(Failure::BreakerOpen);
        }
        let _ticking = self.code.ticker.run();
        let outcome = async {
            let mut instance = match turn.take() {
                Some(instance) => instance,
                None => Box::pin(self.instantiate()).await?.map_err(Failure::BadAnswer)?,
            };
            let function = select(instance.entry)
                .ok_or_else(|| Failure::BadAnswer(format!("it is a {}", self.code.kind)))?;
            let answer =
                instance.call(function, input, self.limits.timeout_ms, max_answer_bytes).await?;
            let checked = check(answer).map_err(Failure::BadAnswer)?;
            turn.put(instance);
            Ok(checked)
        }
        .await;
        match outcome {
            Ok(_) => self.breaker.answered(),
            Err(Failure::Timeout { .. }) if attempt == Attempt::Final => {
                self.breaker.timed_out(Instant::now())
            }
            Err(_) => {}
        }
        outcome
    }
}

/// Lists in an answer may overlap in the plugin's memory, so its limit does not bound them.
fn max_answer_bytes(batch: Batch) -> usize {
    let grown = BASE_ANSWER_BYTES + 4 * batch.records.len() + 1024 * batch.count as usize;
    grown.min(128 << 20)
}

macro_rules! entry {
    ($variant:ident) => {
        |entry| if let Entry::$variant(function) = entry { Some(function) } else { None }
    };
}

impl Pool {
    async fn verdicts(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        attempt: Attempt,
    ) -> Result<Vec<Verdict>, Failure> {
        let check = |answer| answers::verdicts(answer, batch.count);
        let input = (context.into(), batch.into());
        self.call(entry!(Apply), input, max_answer_bytes(batch), attempt, check).await
    }
}

#[async_trait]
impl Plugin for Pool {
    async fn review_topic(&self, change: &TopicChange) -> Result<TopicVerdict, Failure> {
        let check = |answer| answers::decision(answer, change.operation);
        self.call(entry!(Review), (change.into(),), BASE_ANSWER_BYTES, Attempt::Final, check).await
    }

    async fn check_records(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<Rejection>, Failure> {
        let check = |answer| answers::rejections(answer, batch.count);
        let input = (context.into(), batch.into());
        self.call(entry!(Check), input, max_answer_bytes(batch), Attempt::Final, check).await
    }

    async fn partition(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
        partition_count: u32,
        position: u64,
    ) -> Result<Vec<Option<i32>>, Failure> {
        let check = |answer| answers::partitions(answer, batch.count, partition_count);
        let position = if self.code.uses_position { position } else { 0 };
        let input = (context.into(), batch.into(), partition_count, position);
        self.call(entry!(Partition), input, max_answer_bytes(batch), Attempt::Final, check).await
    }

    async fn filter(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<Verdict>, Failure> {
        self.verdicts(context, batch, Attempt::Final).await
    }

    async fn filter_before_retry(
        &self,
        context: Context<'_>,
        batch: Batch<'_>,
    ) -> Result<Vec<Verdict>, Failure> {
        self.verdicts(context, batch, Attempt::BeforeRetry).await
    }
}
