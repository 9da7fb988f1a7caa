//! The plugins at work on this broker, and the operations that manage them.

mod attach;
mod deploy;
mod instance;
mod journal;
mod live;
mod modules;
mod report;
mod topic_policy;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arc_swap::ArcSwap;
pub(crate) use instance::Attached;
pub use journal::{LogLine, Usage};
pub(crate) use live::{Chain, Live, TopicRules};
use parking_lot::Mutex;
pub use report::{LogCursor, PluginReport, Violation};
use tidegate_cluster::Cluster;
use tidegate_metadata::Image;
use tidegate_plugin_api::Engine;

pub(crate) struct Plugins {
    cluster: Arc<Cluster>,
    engine: Arc<dyn Engine>,
    live: ArcSwap<Live>,
    /// Held to replace `live`.
    journals: Mutex<HashMap<String, Arc<journal::Journal>>>,
    /// Held to write a module's file.
    storing: tokio::sync::Mutex<()>,
}

impl Plugins {
    pub fn start(cluster: Arc<Cluster>, engine: Arc<dyn Engine>) -> Arc<Self> {
        let (live, journals, storing) = Default::default();
        let plugins = Arc::new(Self { cluster, engine, live, journals, storing });
        let router = plugins.cluster.network().router();
        router.serve_with_body(&plugins, Self::serve_module);
        router.serve_with_body(&plugins, Self::accept_module);
        router.serve(&plugins, Self::serve_usage);
        router.serve(&plugins, Self::serve_lines);
        plugins.cluster.spawn(plugins.clone().keep_ready());
        plugins
    }

    /// Loads plugins before traffic needs them, and keeps a copy of every module on this broker.
    async fn keep_ready(self: Arc<Self>) {
        let mut revisions = self.cluster.revisions();
        let (mut stored, mut last) = (BTreeSet::new(), Arc::<Image>::default());
        while revisions.changed().await.is_ok() {
            let image = self.cluster.image();
            let wanted: BTreeSet<_> = image
                .plugins
                .values()
                .flat_map(|plugin| &plugin.versions)
                .map(|version| version.digest.clone())
                .collect();
            let before = std::mem::replace(&mut last, image.clone());
            if !live::same_plugins(&image, &before) {
                let live = self.live(&image);
                futures_util::future::join_all(
                    live.instances().map(|instance| instance.get(&self)),
                )
                .await;
            }
            for digest in wanted.difference(&stored.clone()) {
                if self.module_bytes(digest).await.is_ok() {
                    stored.insert(digest.clone());
                }
            }
            for digest in
                stored.extract_if(.., |digest| !wanted.contains(digest)).collect::<Vec<_>>()
            {
                self.forget_module(&digest).await;
            }
        }
    }
}
