//! A plugin's life cycle: deploy, roll back, disable and delete.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::controller::check_revision;
use tidegate_metadata::{
    AclOperation, Command, Feature, Image, Intent, Plugin, PluginVersion, Revision,
};
use tidegate_plugin_api::Module;
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::installer::check_params;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::{Changes, retry_conflicts};
use crate::plugins::{ModuleStore, Plugins, named_modules, version_of};

pub struct PluginAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    plugins: Arc<Plugins>,
    modules: Arc<ModuleStore>,
}

impl PluginAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        plugins: &Arc<Plugins>,
        modules: &Arc<ModuleStore>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            plugins: plugins.clone(),
            modules: modules.clone(),
        })
    }

    /// Lets a front end refuse a deploy before it reads the upload. [`Self::deploy`] checks again.
    pub fn authorize_deploy(&self, caller: &Caller) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)
    }

    /// The deployed and the bundled plugins, sorted by name. An unused bundled one has revision 0.
    pub fn list(&self, caller: &Caller) -> Result<Vec<Plugin>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        Ok(self.plugins.list(&self.replicas.image()))
    }

    pub async fn module(
        &self,
        caller: &Caller,
        name: &str,
        version: Option<u32>,
    ) -> Result<Bytes, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        let plugin = self.plugins.find(&self.replicas.image(), name)?;
        self.modules.bytes(&version_of(&plugin, version)?.digest).await
    }

    /// Adds a version, and makes it current. If the bytes are those of the current version, it only
    /// replaces the brokers' copies, which may have been lost or damaged.
    pub async fn deploy(
        &self,
        caller: &Caller,
        name: &str,
        bytes: Bytes,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.authorize_deploy(caller)?;
        tidegate_metadata::check_name("Plugin", name)?;
        let module = self.modules.compile(bytes.clone()).await?;
        let outcome = retry_conflicts(expected, || async {
            let image = self.replicas.image();
            let new = || Plugin {
                name: name.into(),
                kind: module.kind(),
                versions: Vec::new(),
                current: 0,
                disabled: false,
                revision: 0,
            };
            let mut plugin = self.plugins.find(&image, name).unwrap_or_else(|_| new());
            check_revision(&format!("plugin {name}"), Some(plugin.revision), expected)?;
            if plugin.kind != module.kind() {
                return Err(ErrorCode::INVALID_REQUEST.because(format!(
                    "plugin {name} is a {}, and the module is a {}",
                    plugin.kind,
                    module.kind()
                )));
            }
            if plugin.version(None).is_some_and(|current| current.digest == module.digest()) {
                // An unused bundled plugin has no copies.
                if intent == Intent::Apply && plugin.revision > 0 {
                    self.modules.distribute(&bytes).await?;
                }
                return Ok(plugin);
            }
            let replaced = plugin.version(None).map(|current| current.number);
            plugin.current = plugin.versions.last().map_or(1, |last| last.number + 1);
            plugin.versions.push(PluginVersion {
                number: plugin.current,
                digest: module.digest().into(),
                size_bytes: bytes.len() as u64,
                uses_position: module.uses_position(),
                bundled: false,
                edition: 0,
                deployed_at: Timestamp::now(),
                replaced,
            });
            check_params_in_use(&self.plugins, &image, name, &*module).await?;
            if intent == Intent::Apply {
                self.put_plugin(caller, plugin.clone(), Intent::ValidateOnly).await?;
                self.modules.distribute(&bytes).await?;
            }
            self.put_plugin(caller, plugin, intent).await
        })
        .await;
        // Remove the compiled code of a refused module, because nothing else would. After a
        // successful dry run the code stays, because the real deploy is likely to follow.
        if outcome.is_err() && !named_modules(&self.replicas.image()).contains(module.digest()) {
            self.modules.evict(module.digest()).await;
        }
        outcome
    }

    /// Makes `version` current. With `None`, goes back to the version that the current one
    /// replaced.
    pub async fn rollback(
        &self,
        caller: &Caller,
        name: &str,
        version: Option<u32>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        retry_conflicts(expected, || async {
            let image = self.replicas.image();
            let mut plugin = self.plugin_at(&image, name, expected)?;
            plugin.current = version.or(version_of(&plugin, None)?.replaced).ok_or_else(|| {
                ErrorCode::INVALID_REQUEST.because(format!("plugin {name} is at its first version"))
            })?;
            check_params_in_use(
                &self.plugins,
                &image,
                name,
                &*self.modules.load(&version_of(&plugin, None)?.digest).await?,
            )
            .await?;
            self.put_plugin(caller, plugin, intent).await
        })
        .await
    }

    pub async fn set_disabled(
        &self,
        caller: &Caller,
        name: &str,
        disabled: bool,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        retry_conflicts(expected, || async {
            let plugin = self.plugin_at(&self.replicas.image(), name, expected)?;
            if plugin.disabled == disabled {
                Ok(plugin)
            } else {
                self.put_plugin(caller, Plugin { disabled, ..plugin }, intent).await
            }
        })
        .await
    }

    /// Deleting a bundled plugin resets it to the module in the binary.
    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        if self.plugins.find(&self.replicas.image(), name)?.revision == 0 {
            return Err(ErrorCode::INVALID_REQUEST
                .because(format!("plugin {name} is part of the binary, and cannot be deleted")));
        }
        self.changes
            .submit(caller, Command::DeletePlugin { name: name.into(), expected }, intent)
            .await
            .map(drop)
    }

    fn plugin_at(
        &self,
        image: &Image,
        name: &str,
        expected: Option<Revision>,
    ) -> Result<Plugin, ApiError> {
        let plugin = self.plugins.find(image, name)?;
        check_revision(&format!("plugin {name}"), Some(plugin.revision), expected)?;
        Ok(plugin)
    }

    async fn put_plugin(
        &self,
        caller: &Caller,
        plugin: Plugin,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.changes
            .submit(
                caller,
                Command::PutPlugin { plugin: plugin.clone(), expected: Some(plugin.revision) },
                intent,
            )
            .await?;
        let stored = self
            .replicas
            .image()
            .plugins
            .get(&plugin.name)
            .filter(|_| intent == Intent::Apply)
            .map(|stored| stored.revision);
        Ok(Plugin { revision: stored.unwrap_or(plugin.revision), ..plugin })
    }
}

/// Checks that `module` accepts the parameters of each rule that uses the plugin's current version.
async fn check_params_in_use(
    plugins: &Plugins,
    image: &Image,
    name: &str,
    module: &dyn Module,
) -> Result<(), ApiError> {
    if module.has_newer_imports() {
        image.require(Feature::NEWER_PLUGINS)?;
    }
    for attachment in
        image.attachments.values().filter(|one| one.plugin == name && one.version.is_none())
    {
        check_params(
            module,
            &attachment.params,
            attachment.limits,
            plugins.environment(None),
            &format!("the parameters of attachment {}", attachment.name),
        )
        .await?;
    }
    for view in image.views.values() {
        for filter in view.filters.iter().filter(|one| one.plugin == name && one.version.is_none())
        {
            check_params(
                module,
                &filter.params,
                view.limits,
                plugins.environment(Some(&view.topic)),
                &format!("the parameters of view {}", view.name),
            )
            .await?;
        }
    }
    Ok(())
}
