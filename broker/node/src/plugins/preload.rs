//! The background task that prepares plugins before a request needs them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::MetadataWriter;
use tidegate_metadata::{Command, Feature, Image};
use tidegate_protocol::ApiError;
use tokio::time::{Instant, timeout};

use super::Plugins;
use super::active::same_plugins;
use super::modules::{KEEP_UNNAMED_FOR, named_modules};

const UPGRADE_RETRY_PAUSE: Duration = Duration::from_secs(5);

impl Plugins {
    /// Follows the metadata. It loads the plugins that are in force, stores every module that the
    /// metadata names, and removes the other modules.
    pub async fn preload(self: Arc<Self>, writer: Arc<MetadataWriter>) {
        let mut revisions = self.replicas.revisions();
        // The first published image holds this run's registration, and so every change from before
        // the start.
        if revisions.wait_for(|&revision| revision > 0).await.is_err() {
            return;
        }
        let (mut stored, mut last) = (BTreeSet::new(), Arc::<Image>::default());
        let mut next_cleanup = Instant::now();
        loop {
            let image = self.replicas.image();
            let before = std::mem::replace(&mut last, image.clone());
            // A failure usually means that another broker has recorded the upgrade first.
            let upgrading = self.record_upgrades(&writer, &image).await;
            let pause = if upgrading.is_ok() { KEEP_UNNAMED_FOR } else { UPGRADE_RETRY_PAUSE };
            let has_changed = !same_plugins(&image, &before);
            if has_changed {
                let active = self.active(&image);
                futures_util::future::join_all(active.instances().map(|instance| instance.get()))
                    .await;
            }
            for digest in named_modules(&image) {
                if !stored.contains(&digest) && self.modules.bytes(&digest).await.is_ok() {
                    stored.insert(digest);
                }
            }
            if has_changed || Instant::now() >= next_cleanup {
                let named = self.modules.remove_unused().await;
                stored.retain(|digest| named.contains(digest));
                next_cleanup = Instant::now() + KEEP_UNNAMED_FOR;
            }
            if let Ok(Err(_)) = timeout(pause, revisions.changed()).await {
                return;
            }
        }
    }

    /// Records the upgrades of bundled plugins in the metadata. This broker already runs them.
    async fn record_upgrades(
        &self,
        writer: &MetadataWriter,
        image: &Image,
    ) -> Result<(), ApiError> {
        if image.require(Feature::NEWER_PLUGINS).is_err() {
            // An older broker would take up the new version too, and might be unable to start it.
            return Ok(());
        }
        for plugin in image.plugins.values().filter_map(|plugin| self.upgraded(plugin)) {
            let (name, version, expected) =
                (plugin.name.clone(), plugin.current, Some(plugin.revision));
            let command = Command::PutPlugin { plugin, expected };
            writer.submit_own(command).await?;
            tracing::info!(
                plugin = name,
                version,
                "a bundled plugin now runs this binary's module"
            );
        }
        Ok(())
    }
}
