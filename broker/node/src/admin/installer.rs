//! Stores an attachment or a view, once its plugins have accepted their parameters.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{Command, Intent, Plugin};
use tidegate_plugin_api::{Environment, Limits, Module, Params};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::caller::Caller;
use crate::changes::Changes;
use crate::plugins::{ModuleStore, version_of};

pub(crate) struct RuleInstaller {
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    modules: Arc<ModuleStore>,
}

impl RuleInstaller {
    pub fn new(
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        modules: &Arc<ModuleStore>,
    ) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.clone(),
            changes: changes.clone(),
            modules: modules.clone(),
        })
    }

    /// Submits `command`. `uses` has each plugin of the rule, with its version and parameters.
    pub async fn install(
        &self,
        caller: &Caller,
        uses: Vec<(Plugin, Option<u32>, Params)>,
        limits: Limits,
        command: Command,
        intent: Intent,
    ) -> Result<(), ApiError> {
        let unused_bundled =
            uses.iter().map(|(plugin, _, _)| plugin).filter(|plugin| plugin.revision == 0);
        let command = Command::WithBundled {
            plugins: unused_bundled.cloned().collect(),
            then: Box::new(command),
        };
        self.changes.submit(caller, command.clone(), Intent::ValidateOnly).await?;
        // Keep the modules until the change is in force, so that they are not loaded twice.
        let mut modules = Vec::new();
        for (plugin, version, params) in &uses {
            let module = self.modules.load(&version_of(plugin, *version)?.digest).await?;
            check_params(&*module, params, limits, &format!("the parameters for {}", plugin.name))
                .await?;
            modules.push(module);
        }
        let image = self.replicas.image();
        let has_changed = |plugin: &Plugin| {
            image.plugins.get(&plugin.name).is_some_and(|now| now.current != plugin.current)
        };
        if uses.iter().any(|(plugin, _, _)| has_changed(plugin)) {
            return Err(ErrorCode::INVALID_UPDATE_VERSION
                .because("the plugin got a new version meanwhile; try again"));
        }
        self.changes.submit(caller, command, intent).await.map(drop)
    }
}

pub(super) async fn check_params(
    module: &dyn Module,
    params: &Params,
    limits: Limits,
    what: &str,
) -> Result<(), ApiError> {
    let configured = module.configure(params, limits, Environment::default()).await;
    configured.map(drop).map_err(|reason| {
        ErrorCode::INVALID_CONFIG.because(format!("{what} are refused: {reason}"))
    })
}
