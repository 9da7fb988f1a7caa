//! Finds plugins by name: those in the metadata, and those that are bundled in the binary.

use tidegate_metadata::{Image, Plugin, PluginVersion};
use tidegate_plugin_api::{Bundled, Parameter};
use tidegate_protocol::{ApiError, ErrorCode, Timestamp};

use super::Plugins;

impl Plugins {
    /// The deployed and the bundled plugins, sorted by name. An unused bundled one has revision 0.
    pub fn list(&self, image: &Image) -> Vec<Plugin> {
        let unused =
            self.modules.bundled().iter().filter(|it| !image.plugins.contains_key(it.name));
        let deployed = image.plugins.values().map(|plugin| Plugin::clone(plugin));
        let mut all: Vec<_> = deployed.chain(unused.map(as_plugin)).collect();
        all.sort_by(|one, other| one.name.cmp(&other.name));
        all
    }

    pub fn find(&self, image: &Image, name: &str) -> Result<Plugin, ApiError> {
        let bundled = || self.bundled(name).map(as_plugin);
        (image.plugins.get(name).map(|plugin| Plugin::clone(plugin)).or_else(bundled)).ok_or_else(
            || {
                ErrorCode::RESOURCE_NOT_FOUND.because(format!(
                    "there is no plugin {name:?}; `tidegate plugin list` shows those that there are"
                ))
            },
        )
    }

    /// What the current version says about its parameters. One that cannot be loaded says nothing.
    pub async fn parameters(&self, plugin: &Plugin) -> Vec<Parameter> {
        let Some(version) = plugin.version(None) else { return Vec::new() };
        self.modules
            .load(&version.digest)
            .await
            .map(|it| it.parameters().to_vec())
            .unwrap_or_default()
    }

    pub fn bundled(&self, name: &str) -> Option<&Bundled> {
        self.modules.bundled().iter().find(|bundled| bundled.name == name)
    }

    /// If the plugin runs an older bundled module, returns it with this binary's module as a new
    /// current version. Each edition is added only once. So a rollback stays in force, and a broker
    /// with an older binary does not undo an upgrade.
    pub(super) fn upgraded(&self, plugin: &Plugin) -> Option<Plugin> {
        let (bundled, current) = (self.bundled(&plugin.name)?, plugin.version(None)?);
        let is_newer = |than: &PluginVersion| !than.bundled || than.edition < bundled.edition;
        if !current.bundled || !plugin.versions.iter().all(is_newer) {
            return None;
        }
        let version = PluginVersion {
            number: plugin.versions.last()?.number + 1,
            deployed_at: Timestamp::now(),
            replaced: Some(current.number),
            ..first_version(bundled)
        };
        let mut plugin = Plugin { current: version.number, ..plugin.clone() };
        plugin.versions.push(version);
        Some(plugin)
    }
}

/// A bundled plugin that the metadata does not hold yet.
fn as_plugin(bundled: &Bundled) -> Plugin {
    Plugin {
        name: bundled.name.into(),
        kind: bundled.kind,
        versions: vec![first_version(bundled)],
        current: 1,
        disabled: false,
        revision: 0,
    }
}

fn first_version(bundled: &Bundled) -> PluginVersion {
    PluginVersion {
        number: 1,
        digest: bundled.digest.into(),
        size_bytes: bundled.bytes.len() as u64,
        uses_position: bundled.uses_position,
        bundled: true,
        edition: bundled.edition,
        deployed_at: Timestamp(0),
        replaced: None,
    }
}

pub(crate) fn version_of(
    plugin: &Plugin,
    version: Option<u32>,
) -> Result<&PluginVersion, ApiError> {
    let missing =
        || format!("plugin {} has no version {}", plugin.name, version.unwrap_or(plugin.current));
    plugin.version(version).ok_or_else(|| ErrorCode::RESOURCE_NOT_FOUND.because(missing()))
}
