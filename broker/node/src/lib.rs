//! What a broker does: produce, fetch, views, routing and administration. It has no sockets.
//!
//! Every operation takes its [`Caller`] and authorizes it here, so that the Kafka listener and the
//! gRPC services are two thin faces on the same rules.

mod admin;
mod auth;
mod coordinators;
mod fetch;
mod inflate;
mod log_limiter;
mod login;
mod metadata;
mod metrics;
mod offsets;
mod plugins;
mod produce;
mod quotas;
mod refusals;
mod reply_memory;
mod sessions;
mod trace;

use std::sync::Arc;

pub use admin::{ConfigChange, CreatedTopic, TopicAlteration, TopicSpec};
pub use auth::{ANONYMOUS, Caller};
pub use coordinators::{
    GroupMember, GroupOffset, GroupReport, GroupSummary, OffsetReset, ResetPosition,
};
pub use fetch::Fetched;
pub use log_limiter::LogLimiter;
pub use metrics::{ApiMetrics, Metrics};
pub use plugins::{LogCursor, LogLine, PluginReport, Usage, Violation};
pub use produce::PendingProduce;
pub use sessions::Authenticated;
use tidegate_cluster::Cluster;
use tidegate_metadata::config::BrokerConfig;
use tidegate_plugin_api::Engine;
pub use trace::Sampling;

pub struct Node {
    cluster: Arc<Cluster>,
    plugins: Arc<plugins::Plugins>,
    coordinators: coordinators::Coordinators,
    fetch_sessions: fetch::Sessions,
    inflater: inflate::Inflater,
    reply_memory: reply_memory::ReplyMemory,
    quotas: quotas::Buckets,
    passwords: login::Passwords,
    sessions: Arc<sessions::Sessions>,
    refusals: refusals::Refusals,
    metrics: Metrics,
    /// `None` while tracing is off.
    tracer: Option<trace::Tracer>,
}

impl Node {
    pub fn start(
        cluster: Arc<Cluster>,
        engine: Arc<dyn Engine>,
        sampling: Option<Sampling>,
    ) -> Arc<Self> {
        let config = &cluster.config.broker;
        let node = Arc::new(Self {
            plugins: plugins::Plugins::start(cluster.clone(), engine),
            coordinators: coordinators::Coordinators::new(&cluster),
            fetch_sessions: fetch::Sessions::new(config.fetch_session_slots as usize),
            inflater: inflate::Inflater::new(config.decompressed_max_bytes as usize),
            reply_memory: reply_memory::ReplyMemory::new(config.view_reply_bytes as usize),
            quotas: Default::default(),
            passwords: Default::default(),
            sessions: sessions::Sessions::start(&cluster),
            refusals: refusals::Refusals::start(&cluster),
            metrics: Metrics::default(),
            tracer: sampling.map(trace::Tracer::new),
            cluster,
        });
        node.cluster.network.router().serve(&node, Self::serve_offsets);
        coordinators::start(&node);
        node
    }

    pub fn cluster(&self) -> &Arc<Cluster> {
        &self.cluster
    }

    pub fn config(&self) -> &BrokerConfig {
        &self.cluster.config.broker
    }

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// The size of the data folder's file system, and the space left on it.
    pub fn disk_space(&self) -> Option<(u64, u64)> {
        let stats = rustix::fs::statvfs(self.cluster.folder.path()).ok()?;
        Some((stats.f_blocks * stats.f_frsize, stats.f_bavail * stats.f_frsize))
    }
}
