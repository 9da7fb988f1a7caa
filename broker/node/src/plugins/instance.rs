//! One use of a plugin, by an attachment or a view: loading it, calling it and recording the call.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Instant;

use tidegate_metadata::{Attachment, Mode, OnError};
use tidegate_plugin_api::{Failure, Kind, Limits, LogLevel, LogSink, Params, Plugin};
use tidegate_protocol::{ApiError, ErrorCode};
use tokio::sync::OnceCell;

use super::Plugins;
use super::journal::{Counters, Pen};
use crate::Caller;

/// A module with its parameters and limits, loaded when it is first needed.
pub(crate) struct Instance {
    pub plugin_name: String,
    pub counters: Arc<Counters>,
    setup: Setup,
    pen: Arc<Pen>,
    loaded: OnceCell<Arc<dyn Plugin>>,
}

#[derive(PartialEq)]
pub(super) struct Setup {
    pub digest: String,
    pub params: Params,
    pub limits: Limits,
}

impl Instance {
    /// Keeps `earlier` if nothing has changed, and its counters if the plugin is the same.
    pub(super) fn reuse_or_new(
        earlier: Option<&Arc<Self>>,
        plugin_name: &str,
        setup: Setup,
        pen: impl FnOnce() -> Pen,
    ) -> Arc<Self> {
        match earlier.filter(|earlier| earlier.plugin_name == plugin_name) {
            Some(earlier) if earlier.setup == setup => earlier.clone(),
            earlier => Arc::new(Self {
                plugin_name: plugin_name.into(),
                counters: earlier.map(|earlier| earlier.counters.clone()).unwrap_or_default(),
                setup,
                pen: Arc::new(pen()),
                loaded: OnceCell::new(),
            }),
        }
    }

    /// A module that cannot be loaded is the broker's fault, so the error is retriable whatever
    /// the plugin's on-error says.
    pub async fn get(&self, plugins: &Plugins) -> Result<&Arc<dyn Plugin>, ApiError> {
        if let Some(plugin) = self.loaded.get() {
            return Ok(plugin);
        }
        let Setup { digest, params, limits } = &self.setup;
        let loading = self.loaded.get_or_try_init(|| async {
            let module = plugins.load(digest).await.map_err(|error| error.to_string())?;
            module.configure(params, *limits, self.pen.clone()).await
        });
        Box::pin(loading).await.map_err(|reason| {
            self.log(LogLevel::Error, &format!("cannot be loaded: {reason}"));
            ErrorCode::KAFKA_STORAGE_ERROR
                .because(format!("plugin {} cannot be loaded: {reason}", self.plugin_name))
        })
    }

    pub fn log(&self, level: LogLevel, message: &str) {
        self.pen.log(level, message);
    }

    /// Records what the plugin did, and to whom.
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

pub(crate) struct Attached {
    pub attachment: Arc<Attachment>,
    pub kind: Kind,
    pub uses_position: bool,
    pub instance: Arc<Instance>,
    /// A partitioner in shadow counts by itself, so that it does not disturb the one that acts.
    pub shadow_position: AtomicU64,
    pub(super) is_enabled: bool,
}

impl Attached {
    pub fn is_shadow(&self) -> bool {
        self.attachment.mode == Mode::Shadow
    }

    /// Makes one call, counts it, and applies the attachment's on-error. `None` means that the
    /// plugin failed and is to be treated as absent.
    pub async fn call<'a, T, F>(
        &'a self,
        plugins: &Plugins,
        caller: &Caller,
        records: u32,
        call: impl FnOnce(&'a dyn Plugin) -> F,
    ) -> Result<Option<T>, ApiError>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let instance = &self.instance;
        let plugin = match instance.get(plugins).await {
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
        instance.counters.add_failure();
        let message = format!("plugin {} {failure}", instance.plugin_name);
        instance.log_for(LogLevel::Error, caller, &message);
        match self.attachment.on_error {
            _ if self.is_shadow() => Ok(None),
            // The broker's fault, as in `Instance::get`.
            _ if matches!(failure, Failure::NoInstance(_)) => {
                Err(ErrorCode::KAFKA_STORAGE_ERROR.because(message))
            }
            OnError::Pass => Ok(None),
            OnError::Retry => Err(ErrorCode::KAFKA_STORAGE_ERROR.because(message)),
            OnError::Fail | OnError::Drop => Err(ErrorCode::POLICY_VIOLATION.because(message)),
        }
    }

    /// Counts and logs a refusal, or in shadow what would have been one.
    pub fn note_refusal(&self, caller: &Caller, count: usize, what: &str) {
        self.instance.counters.add_refusals(count);
        let verb = if self.is_shadow() { "would refuse" } else { "refused" };
        self.instance.log_for(LogLevel::Warn, caller, &format!("{verb} {what}"));
    }
}
