//! One running copy of a plugin, and the calls into it.

use std::sync::Arc;

use tidegate_plugin_api::{Failure, Kind, Limits, Parameter, Params};
use wasmtime::component::{ComponentNamedList, Lift, Lower, TypedFunc};
use wasmtime::{Store, Trap};

use crate::answers::{self, Remarks};
use crate::compile::Code;
use crate::log::shorten;
use crate::sandbox::{self, CallFacts, Sandbox, Shared, start_clock};
use crate::wit;

/// The time limit for starting an instance. It is long because start-up may parse a schema or
/// compile a pattern, which saves every call from doing so.
pub(crate) const SETUP_TIMEOUT_MS: u32 = 5000;
/// The size limit of any answer. An answer about a batch gets more, in proportion to the batch.
pub(crate) const BASE_ANSWER_BYTES: usize = 1 << 20;

/// The exported function that does a plugin's work. The `'static` lifetimes shorten to those of
/// each call's arguments.
#[derive(Clone, Copy)]
pub(crate) enum Entry {
    Review(TypedFunc<(wit::Change<'static>,), (wit::Decision,)>),
    Check(TypedFunc<(wit::Context<'static>, wit::Batch<'static>), (Vec<wit::Rejection>,)>),
    Partition(TypedFunc<(wit::Context<'static>, wit::Batch<'static>, u32, u64), (Vec<i32>,)>),
    Apply(TypedFunc<(wit::Context<'static>, wit::Batch<'static>), (wit::Answer,)>),
}

pub(crate) type Validate = TypedFunc<(wit::Target<'static>,), (Result<(), String>,)>;

pub(crate) struct Instance {
    store: Store<Sandbox>,
    pub entry: Entry,
    configure: TypedFunc<(wit::Pairs<'static>,), (Result<(), String>,)>,
    uses_position: Option<TypedFunc<(), (bool,)>>,
    parameters: Option<TypedFunc<(), (Vec<wit::Parameter>,)>>,
    pub validate: Option<Validate>,
}

impl Instance {
    /// The caller must keep the ticker running during this method and every other.
    pub async fn new(code: &Code, limits: Limits, shared: Arc<Shared>) -> Result<Self, Failure> {
        let mut store = sandbox::new_store(code.linked.engine(), limits, shared);
        start_clock(&mut store, SETUP_TIMEOUT_MS);
        let instance = code.linked.instantiate_async(&mut store).await.map_err(failure)?;

        let component = code.linked.component();
        macro_rules! function {
            ($name:literal) => {
                function!(code.interface, $name)
            };
            ($interface:expr, $name:literal) => {{
                let interface = component.get_export_index(None, $interface.as_str());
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
        let (parameters, validate) = match &code.description {
            Some(name) => (Some(function!(name, "parameters")), Some(function!(name, "validate"))),
            None => (None, None),
        };
        Ok(Self {
            configure: function!("configure"),
            store,
            entry,
            uses_position,
            parameters,
            validate,
        })
    }

    pub async fn parameters(&mut self) -> Result<Vec<Parameter>, Failure> {
        let Some(function) = self.parameters else { return Ok(Vec::new()) };
        self.call(function, (), SETUP_TIMEOUT_MS, BASE_ANSWER_BYTES).await.map(answers::parameters)
    }

    /// They last for the next call only.
    pub fn set_facts(&mut self, facts: CallFacts) {
        self.store.data_mut().call = facts;
    }

    /// The remarks that the last call made.
    pub fn take_remarks(&mut self) -> Remarks {
        std::mem::take(&mut self.store.data_mut().remarks)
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

    /// Calls a function. After an error, the instance must not be used again.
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
        self.store.data_mut().remarks = Remarks::with_room(max_answer_bytes);
        self.store.set_hostcall_fuel(max_answer_bytes);
        let (output,) = function.call_async(&mut self.store, input).await.map_err(failure)?;
        self.set_facts(CallFacts::default());
        Ok(output)
    }
}

fn failure(error: wasmtime::Error) -> Failure {
    match (error.downcast_ref::<Failure>(), error.downcast_ref::<Trap>()) {
        (Some(failure), _) => failure.clone(),
        (_, Some(trap)) => Failure::Trap(trap.to_string()),
        // Any other error comes from reading the answer out of the plugin's memory.
        _ => Failure::BadAnswer(shorten(&error.root_cause().to_string())),
    }
}
