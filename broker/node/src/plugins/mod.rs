//! The plugins at work on this broker, and the operations that manage them.

mod attach;
mod bundled;
mod deploy;
mod instance;
mod journal;
mod live;
mod modules;
mod notices;
mod report;
mod topic_policy;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
pub(crate) use instance::Attached;
pub use journal::{LogLine, Usage};
pub(crate) use live::{Chain, Live, TopicRules};
use parking_lot::Mutex;
pub use report::{LogCursor, PluginReport, Violation};
use tidegate_cluster::Cluster;
use tidegate_metadata::Image;
use tidegate_plugin_api::Engine;
use tokio::time::{Instant, timeout};

use self::modules::{UNNAMED_FOR, named_modules};

const UPGRADE_RETRY_PAUSE: Duration = Duration::from_secs(5);

pub(crate) struct Plugins {
    cluster: Arc<Cluster>,
    engine: Arc<dyn Engine>,
    live: ArcSwap<Live>,
    /// Held to replace `live`.
    journals: Mutex<HashMap<String, Arc<journal::Journal>>>,
    /// When each module was stored that the metadata has yet to name. Held to change their files.
    arrivals: tokio::sync::Mutex<HashMap<String, Instant>>,
}

impl Plugins {
    pub fn start(cluster: Arc<Cluster>, engine: Arc<dyn Engine>) -> Arc<Self> {
        let (live, journals, arrivals) = Default::default();
        let plugins = Arc::new(Self { cluster, engine, live, journals, arrivals });
        let router = plugins.cluster.network.router();
        router.serve_with_body(&plugins, Self::serve_module);
        router.serve_with_body(&plugins, Self::accept_module);
        router.serve(&plugins, Self::serve_usage);
        router.serve(&plugins, Self::serve_lines);
        router.serve(&plugins, Self::serve_activity);
        plugins.cluster.tasks.spawn(plugins.clone().keep_ready());
        plugins
    }

    /// Loads plugins before traffic needs them, and keeps on this broker a copy of every module
    /// and of no other.
    async fn keep_ready(self: Arc<Self>) {
        let mut revisions = self.cluster.replicas.revisions();
        // The first image that is published holds this run's registration, and so all before it.
        if revisions.wait_for(|&revision| revision > 0).await.is_err() {
            return;
        }
        let (mut stored, mut last) = (BTreeSet::new(), Arc::<Image>::default());
        let mut next_sweep = Instant::now();
        loop {
            let image = self.cluster.replicas.image();
            let before = std::mem::replace(&mut last, image.clone());
            // Usually another broker has been quicker, and the next revision shows it.
            let upgrading = self.record_upgrades(&image).await;
            let pause = if upgrading.is_ok() { UNNAMED_FOR } else { UPGRADE_RETRY_PAUSE };
            let has_changed = !live::same_plugins(&image, &before);
            if has_changed {
                let live = self.live(&image);
                futures_util::future::join_all(
                    live.instances().map(|instance| instance.get(&self)),
                )
                .await;
            }
            for digest in named_modules(&image) {
                if !stored.contains(&digest) && self.module_bytes(&digest).await.is_ok() {
                    stored.insert(digest);
                }
            }
            if has_changed || Instant::now() >= next_sweep {
                let named = self.sweep_modules().await;
                stored.retain(|digest| named.contains(digest));
                next_sweep = Instant::now() + UNNAMED_FOR;
            }
            if let Ok(Err(_)) = timeout(pause, revisions.changed()).await {
                return;
            }
        }
    }
}
