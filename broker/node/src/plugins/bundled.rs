//! The plugins inside the binary, and how a cluster moves to a newer binary's modules.

use tidegate_metadata::{Actor, Command, Image, Intent, Plugin, PluginVersion};
use tidegate_plugin_api::Bundled;
use tidegate_protocol::{ApiError, Timestamp};

use super::Plugins;

impl Plugins {
    pub(super) fn bundled(&self, name: &str) -> Option<&Bundled> {
        self.engine.bundled().iter().find(|bundled| bundled.name == name)
    }

    /// The plugin with this binary's module as a new current version, if it runs an older bundled
    /// one. An edition is added only once, so a rollback holds, and an old broker undoes nothing.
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

    /// Writes the upgrades into the metadata. This broker runs them already.
    pub(super) async fn record_upgrades(&self, image: &Image) -> Result<(), ApiError> {
        for plugin in image.plugins.values().filter_map(|plugin| self.upgraded(plugin)) {
            let (name, version, expected) =
                (plugin.name.clone(), plugin.current, Some(plugin.revision));
            let command = Command::PutPlugin { plugin, expected };
            self.cluster.writer.submit(command, Actor::internal(), Intent::Apply).await?;
            tracing::info!(
                plugin = name,
                version,
                "a bundled plugin now runs this binary's module"
            );
        }
        Ok(())
    }
}

/// A bundled plugin that the metadata does not hold yet.
pub(super) fn as_plugin(bundled: &Bundled) -> Plugin {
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
