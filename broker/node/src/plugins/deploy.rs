//! A plugin's life cycle: deploy, roll back, disable and delete.

use std::sync::Arc;

use bytes::Bytes;
use tidegate_metadata::controller::check_revision;
use tidegate_metadata::{AclOperation, Command, Image, Intent, Plugin, PluginVersion, Revision};
use tidegate_plugin_api::{Limits, LogLevel, LogSink, Module, Params};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::bundled::as_plugin;
use super::modules::named_modules;
use crate::admin::despite_conflicts;
use crate::{Caller, Node};

impl Node {
    /// The deployed and the bundled plugins, sorted by name. An unused bundled one has revision 0.
    pub fn list_plugins(&self, caller: &Caller) -> Result<Vec<Plugin>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.cluster.replicas.image();
        let unused = self
            .plugins
            .engine
            .bundled()
            .iter()
            .filter(|bundled| !image.plugins.contains_key(bundled.name));
        let mut all: Vec<_> = image
            .plugins
            .values()
            .map(|plugin| Plugin::clone(plugin))
            .chain(unused.map(as_plugin))
            .collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(all)
    }

    pub async fn plugin_module(
        &self,
        caller: &Caller,
        name: &str,
        version: Option<u32>,
    ) -> Result<Bytes, ApiError> {
        self.authorize_cluster(caller, AclOperation::DescribeConfigs)?;
        let plugin = self.find_plugin(&self.cluster.replicas.image(), name)?;
        self.plugins.module_bytes(&version_of(&plugin, version)?.digest).await
    }

    /// Adds a version and makes it current. The same bytes as the current version only replace
    /// the brokers' copies, which may be lost or damaged.
    pub async fn deploy_plugin(
        &self,
        caller: &Caller,
        name: &str,
        bytes: Bytes,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        tidegate_metadata::check_name("Plugin", name)?;
        let module = self.plugins.compile(bytes.clone()).await?;
        let outcome = despite_conflicts(expected, || async {
            let image = self.cluster.replicas.image();
            let new = || Plugin {
                name: name.into(),
                kind: module.kind(),
                versions: Vec::new(),
                current: 0,
                disabled: false,
                revision: 0,
            };
            let mut plugin = self.find_plugin(&image, name).unwrap_or_else(|_| new());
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
                    self.plugins.distribute(&bytes).await?;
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
            check_params_in_use(&image, name, &*module).await?;
            if intent == Intent::Apply {
                self.put_plugin(caller, plugin.clone(), Intent::ValidateOnly).await?;
                self.plugins.distribute(&bytes).await?;
            }
            self.put_plugin(caller, plugin, intent).await
        })
        .await;
        // Nothing else would ever remove the compiled code of a module that was refused. That of
        // one that passed a dry run stays, because its deploy is likely to follow.
        if outcome.is_err()
            && !named_modules(&self.cluster.replicas.image()).contains(module.digest())
        {
            self.plugins.engine.evict(module.digest()).await;
        }
        outcome
    }

    /// Makes `version` current, or without one the version that the current one replaced.
    pub async fn rollback_plugin(
        &self,
        caller: &Caller,
        name: &str,
        version: Option<u32>,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        despite_conflicts(expected, || async {
            let image = self.cluster.replicas.image();
            let mut plugin = self.plugin_at(&image, name, expected)?;
            plugin.current = version.or(version_of(&plugin, None)?.replaced).ok_or_else(|| {
                ErrorCode::INVALID_REQUEST.because(format!("plugin {name} is at its first version"))
            })?;
            check_params_in_use(
                &image,
                name,
                &*self.plugins.load(&version_of(&plugin, None)?.digest).await?,
            )
            .await?;
            self.put_plugin(caller, plugin, intent).await
        })
        .await
    }

    pub async fn set_plugin_disabled(
        &self,
        caller: &Caller,
        name: &str,
        disabled: bool,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        despite_conflicts(expected, || async {
            let plugin = self.plugin_at(&self.cluster.replicas.image(), name, expected)?;
            if plugin.disabled == disabled {
                Ok(plugin)
            } else {
                self.put_plugin(caller, Plugin { disabled, ..plugin }, intent).await
            }
        })
        .await
    }

    /// A bundled plugin goes back to what the binary carries.
    pub async fn delete_plugin(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        if self.find_plugin(&self.cluster.replicas.image(), name)?.revision == 0 {
            return Err(ErrorCode::INVALID_REQUEST
                .because(format!("plugin {name} is part of the binary, and cannot be deleted")));
        }
        self.change(caller, Command::DeletePlugin { name: name.into(), expected }, intent)
            .await
            .map(drop)
    }

    pub(super) fn find_plugin(&self, image: &Image, name: &str) -> Result<Plugin, ApiError> {
        let bundled = || self.plugins.bundled(name).map(as_plugin);
        (image.plugins.get(name).map(|plugin| Plugin::clone(plugin)).or_else(bundled)).ok_or_else(
            || {
                ErrorCode::RESOURCE_NOT_FOUND.because(format!(
                    "there is no plugin {name:?}; `tidegate plugin list` shows those that there are"
                ))
            },
        )
    }

    fn plugin_at(
        &self,
        image: &Image,
        name: &str,
        expected: Option<Revision>,
    ) -> Result<Plugin, ApiError> {
        let plugin = self.find_plugin(image, name)?;
        check_revision(&format!("plugin {name}"), Some(plugin.revision), expected)?;
        Ok(plugin)
    }

    async fn put_plugin(
        &self,
        caller: &Caller,
        plugin: Plugin,
        intent: Intent,
    ) -> Result<Plugin, ApiError> {
        self.change(
            caller,
            Command::PutPlugin { plugin: plugin.clone(), expected: Some(plugin.revision) },
            intent,
        )
        .await?;
        let stored = self
            .cluster
            .replicas
            .image()
            .plugins
            .get(&plugin.name)
            .filter(|_| intent == Intent::Apply)
            .map(|stored| stored.revision);
        Ok(Plugin { revision: stored.unwrap_or(plugin.revision), ..plugin })
    }
}

/// Checks the parameters of everything that follows the plugin's current version.
async fn check_params_in_use(
    image: &Image,
    name: &str,
    module: &dyn Module,
) -> Result<(), ApiError> {
    for attachment in
        image.attachments.values().filter(|one| one.plugin == name && one.version.is_none())
    {
        check_params(
            module,
            &attachment.params,
            attachment.limits,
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
                &format!("the parameters of view {}", view.name),
            )
            .await?;
        }
    }
    Ok(())
}

pub(super) async fn check_params(
    module: &dyn Module,
    params: &Params,
    limits: Limits,
    what: &str,
) -> Result<(), ApiError> {
    struct Unheard;
    impl LogSink for Unheard {
        fn log(&self, _: LogLevel, _: &str) {}
    }
    let configured = module.configure(params, limits, Arc::new(Unheard)).await;
    configured.map(drop).map_err(|reason| {
        ErrorCode::INVALID_CONFIG.because(format!("{what} are refused: {reason}"))
    })
}

pub(super) fn version_of(
    plugin: &Plugin,
    version: Option<u32>,
) -> Result<&PluginVersion, ApiError> {
    let missing =
        || format!("plugin {} has no version {}", plugin.name, version.unwrap_or(plugin.current));
    plugin.version(version).ok_or_else(|| ErrorCode::RESOURCE_NOT_FOUND.because(missing()))
}
