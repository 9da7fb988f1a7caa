//! One use of a plugin, by an attachment or a view: loading it, calling it and recording the call.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use parking_lot::Mutex;
use tidegate_metadata::{Attachment, Mode, OnError};
use tidegate_plugin_api::{
    Environment, Failure, Kind, Limits, LogLevel, LogSink, Params, Placement, Plugin, Schemas,
};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};
use tokio::sync::OnceCell;

use super::label::Label;
use super::log::LogWriter;
use super::modules::ModuleStore;
use super::refusals::{RefusalCount, RefusalCounts};
use super::usage::{Activity, Counters, Fault, Usage};
use crate::caller::Caller;

/// A module with its parameters and limits, loaded when it is first needed.
pub(crate) struct Instance {
    pub plugin_name: String,
    pub counters: Arc<Counters>,
    setup: Setup,
    modules: Arc<ModuleStore>,
    environment: Environment,
    log_writer: Arc<LogWriter>,
    pub(super) refusals: RefusalCounts,
    loaded: OnceCell<Arc<dyn Plugin>>,
    /// The counters when this module and these parameters took over.
    inherited: Usage,
    last_fault: Mutex<Option<Fault>>,
}

#[derive(PartialEq)]
pub(super) struct Setup {
    pub digest: String,
    pub params: Params,
    pub limits: Limits,
}

impl Instance {
    /// Returns `earlier` if nothing has changed. Otherwise, the new instance keeps the earlier
    /// one's counters if it is of the same plugin.
    pub(super) fn reuse_or_new(
        earlier: Option<&Arc<Self>>,
        plugin_name: &str,
        setup: Setup,
        modules: &Arc<ModuleStore>,
        environment: Environment,
        log_writer: impl FnOnce() -> LogWriter,
    ) -> Arc<Self> {
        match earlier.filter(|earlier| earlier.plugin_name == plugin_name) {
            Some(earlier) if earlier.setup == setup => earlier.clone(),
            earlier => Arc::new(Self {
                plugin_name: plugin_name.into(),
                counters: earlier.map(|earlier| earlier.counters.clone()).unwrap_or_default(),
                setup,
                modules: modules.clone(),
                environment,
                refusals: RefusalCounts::default(),
                log_writer: Arc::new(log_writer()),
                loaded: OnceCell::new(),
                inherited: earlier.map(|earlier| earlier.counters.usage()).unwrap_or_default(),
                last_fault: Mutex::default(),
            }),
        }
    }

    /// Returns the plugin only if it is running already.
    pub fn loaded(&self) -> Option<&Arc<dyn Plugin>> {
        self.loaded.get()
    }

    /// Returns the plugin, and loads it if needed. A failure to load is the broker's fault, so the
    /// error is retriable whatever the rule's `on_error` says.
    pub async fn get(&self) -> Result<&Arc<dyn Plugin>, ApiError> {
        if let Some(plugin) = self.loaded.get() {
            return Ok(plugin);
        }
        let Setup { digest, params, limits } = &self.setup;
        let loading = self.loaded.get_or_try_init(|| async {
            let module = self.modules.load(digest).await.map_err(|error| error.to_string())?;
            let environment =
                Environment { log: self.log_writer.clone(), ..self.environment.clone() };
            let plugin = module.configure(params, *limits, environment).await?;
            self.last_fault.lock().take();
            Ok(plugin)
        });
        Box::pin(loading).await.map_err(|reason: String| {
            let (plugin, fault) = (&self.plugin_name, Fault::of_loading(&reason));
            self.log(LogLevel::Error, &fault.details);
            let error = ErrorCode::KAFKA_STORAGE_ERROR
                .because(format!("plugin {plugin} {}", fault.details));
            if self.last_fault.lock().replace(fault).is_none() {
                let rule = &self.log_writer.source;
                tracing::error!(
                    rule,
                    plugin,
                    reason,
                    "a rule cannot start, so what it guards is refused until it is put right"
                );
            }
            error
        })
    }

    pub fn params(&self) -> &Params {
        &self.setup.params
    }

    /// Why the parameters would not suit a place if the registry were `schemas`. It starts a copy
    /// of the plugin, which keeps what it looks up. `None` also if that copy fails.
    pub async fn objection(
        &self,
        placement: Placement<'_>,
        schemas: &Arc<dyn Schemas>,
    ) -> Option<String> {
        let Setup { digest, params, limits } = &self.setup;
        let environment = Environment { schemas: schemas.clone(), ..self.environment.clone() };
        let module = self.modules.load(digest).await.ok()?;
        let copy = module.configure(params, *limits, environment).await.ok()?;
        copy.validate(placement).await.ok()?.err()
    }

    /// Counts, logs and remembers a call that failed. `place` says where the record is. It is
    /// empty, or starts with a comma.
    pub fn note_failure(&self, caller: &Caller, failure: &Failure, place: &str) {
        self.counters.add_failure();
        self.log_for(
            LogLevel::Error,
            caller,
            &format!("plugin {} {failure}{place}", self.plugin_name),
        );
        *self.last_fault.lock() = Some(Fault::of_call(failure, place));
    }

    /// What this module has done with these parameters.
    pub(super) fn activity(&self) -> Activity {
        let (now, then) = (self.counters.usage(), self.inherited);
        Activity {
            calls: now.calls - then.calls,
            records: now.records - then.records,
            refusals: now.refusals - then.refusals,
            rewrites: now.rewrites - then.rewrites,
            last_fault: self.last_fault.lock().clone(),
        }
    }

    pub fn log(&self, level: LogLevel, message: &str) {
        self.log_writer.log(level, message);
    }

    /// Logs what the plugin did, with the caller that it did it to.
    pub fn log_for(&self, level: LogLevel, caller: &Caller, what: &str) {
        self.log(
            level,
            &format!(
                "principal={} client.id={}: {what}",
                caller.principal,
                caller.actor().client_id
            ),
        );
    }
}

/// An attachment, with the instance that runs it.
pub(crate) struct Attached {
    pub attachment: Arc<Attachment>,
    pub label: Label,
    pub kind: Kind,
    pub uses_position: bool,
    /// Whether it is the bundled `valid-schema`, and checks values.
    pub validates_values: bool,
    pub instance: Arc<Instance>,
    /// A shadow partitioner has a position of its own, so that it does not disturb the acting one.
    pub shadow_position: AtomicU64,
    pub is_enabled: bool,
}

/// What became of the records that a rule objects to, with the log's words for it.
enum Effect {
    Real(&'static str),
    Shadow(&'static str),
}

impl Attached {
    pub fn is_shadow(&self) -> bool {
        self.attachment.mode == Mode::Shadow
    }

    /// Makes one call, counts it, and applies the attachment's on-error. `None` means that the
    /// plugin failed and is to be treated as absent.
    pub async fn call<'a, T, F>(
        &'a self,
        caller: &Caller,
        records: u32,
        call: impl FnOnce(&'a dyn Plugin) -> F,
    ) -> Result<Option<T>, ApiError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let instance = &self.instance;
        let plugin = match instance.get().await {
            Err(_) if self.is_shadow() => return Ok(None),
            plugin => plugin?,
        };
        let started = Instant::now();
        let outcome = call(&**plugin).await;
        instance.counters.add_call(records, started.elapsed());
        let failure = match outcome {
            Ok(verdict) => return Ok(Some(verdict)),
            Err(failure) => failure,
        };
        instance.note_failure(caller, &failure, "");
        let message = format!("plugin {} {failure}", instance.plugin_name);
        match self.attachment.on_error {
            _ if self.is_shadow() => Ok(None),
            _ if failure.is_brokers_fault() => Err(ErrorCode::KAFKA_STORAGE_ERROR.because(message)),
            OnError::Pass => Ok(None),
            // The plugin was not called, so this must not look like a policy violation.
            _ if failure == Failure::BreakerOpen => {
                Err(ErrorCode::KAFKA_STORAGE_ERROR.because(message))
            }
            OnError::Retry => Err(ErrorCode::KAFKA_STORAGE_ERROR.because(message)),
            OnError::Fail | OnError::Drop => Err(ErrorCode::POLICY_VIOLATION.because(message)),
        }
    }

    pub fn note_diverted(&self, caller: &Caller, count: usize, what: &str) {
        self.note(caller, Effect::Real("diverted"), count, what);
    }

    /// For records that are stored whatever the rule says of them.
    pub fn note_unenforced(&self, caller: &Caller, count: usize, what: &str) {
        self.note(caller, Effect::Shadow("would refuse"), count, what);
    }

    /// For records that a shadow partitioner would put in another partition.
    pub fn note_unmoved(&self, caller: &Caller, count: usize, what: &str) {
        self.note(caller, Effect::Shadow("would move"), count, what);
    }

    /// Counts and logs a refusal, or in shadow mode what would have been one.
    pub fn note_refusal(&self, caller: &Caller, count: usize, what: &str) {
        if self.is_shadow() {
            self.note_unenforced(caller, count, what);
        } else {
            self.note(caller, Effect::Real("refused"), count, what);
        }
    }

    fn note(&self, caller: &Caller, effect: Effect, count: usize, what: &str) {
        self.instance.counters.add_refusals(count);
        let (verb, refused, shadow) = match effect {
            Effect::Real(verb) => (verb, count as u64, 0),
            Effect::Shadow(verb) => (verb, 0, count as u64),
        };
        self.instance.refusals.add(RefusalCount {
            attachment: self.attachment.name.clone(),
            principal: caller.principal.to_string(),
            client_id: caller.client_id.to_string(),
            refused,
            shadow,
            last_at: Timestamp::now(),
            example: what.into(),
        });
        self.instance.log_for(LogLevel::Warn, caller, &format!("{verb} {what}"));
    }
}
