//! Stores an attachment or a view, once its plugins have accepted their parameters.

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::{Command, Feature, Intent, Plugin, Target};
use tidegate_plugin_api::{Environment, Limits, Module, Params, Placement};
use tidegate_protocol::{ApiError, ErrorCode};

use crate::caller::Caller;
use crate::changes::Changes;
use crate::plugins::{ModuleStore, Plugins, version_of};

/// Where a rule is to act.
pub(super) enum Site {
    Attachment(Target),
    View { topic: Arc<str> },
}

pub(crate) struct RuleInstaller {
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    modules: Arc<ModuleStore>,
    plugins: Arc<Plugins>,
}

impl RuleInstaller {
    pub fn new(
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        modules: &Arc<ModuleStore>,
        plugins: &Arc<Plugins>,
    ) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.clone(),
            changes: changes.clone(),
            modules: modules.clone(),
            plugins: plugins.clone(),
        })
    }

    /// Submits `command`. `uses` has each plugin of the rule, with its version and parameters.
    pub(super) async fn install(
        &self,
        caller: &Caller,
        uses: Vec<(Plugin, Option<u32>, Params)>,
        limits: Limits,
        site: Site,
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
        self.plugins.schemas().expect_changes();
        // Keep the modules until the change is in force, so that they are not loaded twice.
        let mut modules = Vec::new();
        for (plugin, version, params) in &uses {
            let module = self.modules.load(&version_of(plugin, *version)?.digest).await?;
            let what = format!("the parameters for {}", plugin.name);
            let started = self.start(&*module, params, limits, &site, &what).await?;
            self.check_site(&*started, &site, &what).await?;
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

    async fn start(
        &self,
        module: &dyn Module,
        params: &Params,
        limits: Limits,
        site: &Site,
        what: &str,
    ) -> Result<Arc<dyn tidegate_plugin_api::Plugin>, ApiError> {
        if module.has_newer_imports() {
            self.replicas.image().require(Feature::NEWER_PLUGINS)?;
        }
        let viewed_topic = if let Site::View { topic } = site { Some(topic) } else { None };
        let configured =
            module.configure(params, limits, self.plugins.environment(viewed_topic)).await;
        configured.map_err(|reason| refused(what, &reason))
    }

    /// Lets the plugin check its parameters against each topic that it will see.
    async fn check_site(
        &self,
        plugin: &dyn tidegate_plugin_api::Plugin,
        site: &Site,
        what: &str,
    ) -> Result<(), ApiError> {
        let (image, snapshot) = (self.replicas.image(), self.replicas.snapshot());
        let mut topics: Vec<_> = match site {
            Site::View { topic } => vec![Some(&**topic)],
            Site::Attachment(Target::Topic(topic)) => vec![Some(&**topic)],
            Site::Attachment(target) => {
                image.topics.keys().filter(|it| target.covers(it)).map(|it| Some(&**it)).collect()
            }
        };
        if topics.is_empty() {
            topics.push(None);
        }
        for topic in topics {
            let is_compacted = topic
                .and_then(|it| snapshot.topic(it))
                .is_some_and(|it| it.config.cleanup_policy.compact);
            let placement =
                Placement { topic, is_view: matches!(site, Site::View { .. }), is_compacted };
            let reason = match plugin.validate(placement).await {
                Ok(Ok(())) => continue,
                Ok(Err(reason)) => reason,
                Err(failure) => format!("the plugin {failure}"),
            };
            return Err(refused(
                what,
                &topic.map_or(reason.clone(), |it| format!("for topic {it}, {reason}")),
            ));
        }
        Ok(())
    }
}

fn refused(what: &str, reason: &str) -> ApiError {
    ErrorCode::INVALID_CONFIG.because(format!("{what} are refused: {reason}"))
}

pub(super) async fn check_params(
    module: &dyn Module,
    params: &Params,
    limits: Limits,
    environment: Environment,
    what: &str,
) -> Result<(), ApiError> {
    module
        .configure(params, limits, environment)
        .await
        .map(drop)
        .map_err(|reason| refused(what, &reason))
}
