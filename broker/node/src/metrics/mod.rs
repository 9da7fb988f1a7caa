//! Renders the Prometheus metrics. Requests only add to atomics in `telemetry`. Everything else is
//! read at the scrape.
//!
//! Labels hold the names of APIs, errors, topics, groups and plugins. The number of series is
//! capped.

mod mirrors;
mod placement;
mod scrape;
mod share;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidegate_cluster::{ControllerClient, ReplicaManager, ReplicaStatus, Scrubber};

use self::scrape::{Scrape, label, one};
use crate::coordinators::GroupLag;
use crate::data_dir::DataDir;
use crate::plugins::{Plugins, Usage};
use crate::telemetry::Telemetry;

/// It is for the operator, and checks no ACL. Serve it only on the metrics port.
pub struct MetricsExporter {
    replicas: Arc<ReplicaManager>,
    controller: Arc<ControllerClient>,
    scrubber: Arc<Scrubber>,
    data_dir: Arc<DataDir>,
    telemetry: Arc<Telemetry>,
    plugins: Arc<Plugins>,
    lag: Arc<GroupLag>,
    copier: Arc<crate::mirrors::Copier>,
}

impl MetricsExporter {
    pub(crate) fn new(
        replicas: &Arc<ReplicaManager>,
        controller: &Arc<ControllerClient>,
        scrubber: &Arc<Scrubber>,
        data_dir: &Arc<DataDir>,
        telemetry: &Arc<Telemetry>,
        plugins: &Arc<Plugins>,
        (lag, copier): (&Arc<GroupLag>, Arc<crate::mirrors::Copier>),
    ) -> Arc<Self> {
        Arc::new(Self {
            replicas: replicas.clone(),
            controller: controller.clone(),
            scrubber: scrubber.clone(),
            data_dir: data_dir.clone(),
            telemetry: telemetry.clone(),
            plugins: plugins.clone(),
            lag: lag.clone(),
            copier,
        })
    }

    /// All metrics, in the OpenMetrics text format.
    pub async fn render(&self) -> String {
        let mut scrape = Scrape::default();
        self.scrape_traffic(&mut scrape);
        self.scrape_replicas(&mut scrape);
        self.scrape_health(&mut scrape);
        self.scrape_plugins(&mut scrape);
        mirrors::scrape_mirrors(&mut scrape, &self.replicas.image(), &self.copier);
        placement::scrape_placement(&mut scrape, &self.replicas);
        self.scrape_lag(&mut scrape).await;
        self.scrape_share_groups(&mut scrape).await;
        scrape.into_text()
    }

    fn scrape_traffic(&self, scrape: &mut Scrape) {
        let metrics = self.telemetry.metrics();
        let apis = || metrics.used_apis().map(|api| (vec![label("api", api.name)], api));
        let requests = apis().map(|(labels, api)| {
            (labels, api.latency.buckets().iter().map(|(_, count)| *count as f64).sum())
        });
        let errors = apis().flat_map(|(labels, api)| {
            api.errors().map(move |(code, count)| {
                ([&labels[..], &[label("error", &code.to_string())]].concat(), count)
            })
        });
        scrape.counter("requests", "Kafka requests.", requests);
        scrape.counter("request_errors", "Error codes in Kafka replies.", errors);
        scrape.histogram(
            "request_duration_seconds",
            "Time until a reply is ready, with a fetch's wait.",
            apis().map(|(labels, api)| (labels, &api.latency)),
        );
        scrape.counter(
            "produced_bytes",
            "Bytes of batches received.",
            one(metrics.produced_bytes.get()),
        );
        scrape.counter(
            "produced_records",
            "Records appended.",
            one(metrics.produced_records.get()),
        );
        scrape.counter(
            "fetched_bytes",
            "Bytes of batches sent to consumers.",
            one(metrics.fetched_bytes.get()),
        );
        scrape.counter(
            "cross_rack_bytes",
            "Bytes of batches sent to consumers whose client.rack is not this broker's rack.",
            one(metrics.cross_rack_bytes.get()),
        );
        scrape.gauge(
            "connections",
            "Open Kafka connections.",
            one(metrics.connections.load(Relaxed) as f64),
        );
        scrape.counter(
            "refused_connections",
            "Connections over a limit.",
            one(metrics.refused_connections.get()),
        );
        scrape.counter(
            "failed_logins",
            "Failed SASL logins and TLS handshakes.",
            one(metrics.failed_logins.get()),
        );
    }

    fn scrape_replicas(&self, scrape: &mut Scrape) {
        let (snapshot, me) = (self.replicas.snapshot(), self.replicas.id());
        let replicas: Vec<_> = snapshot
            .partitions()
            .map(|partition| (vec![label("topic", &partition.name().topic)], partition.status()))
            .collect();
        let by_topic = |value: fn(&ReplicaStatus) -> f64| {
            replicas.iter().map(move |(labels, status)| (labels.clone(), value(status)))
        };
        scrape.histogram(
            "sync_duration_seconds",
            "Time of one sync of a log.",
            [(Vec::new(), self.replicas.sync_times())],
        );
        let journal = self.replicas.journal();
        scrape.counter(
            "journal_written_bytes",
            "Bytes written to the journal.",
            [(Vec::new(), journal.written_bytes() as f64)],
        );
        scrape.gauge(
            "journal_used_bytes",
            "The part of log.journal.bytes that cannot be overwritten yet.",
            [(Vec::new(), journal.used_bytes() as f64)],
        );
        scrape.gauge(
            "log_size_bytes",
            "Bytes in this broker's logs.",
            by_topic(|status| status.size_bytes as f64),
        );
        scrape.gauge(
            "follower_lag_records",
            "Records that the slowest followers lack.",
            by_topic(|status| status.follower_lag as f64),
        );
        scrape.gauge(
            "route_backlog_bytes",
            "Routed bytes that are not yet delivered.",
            by_topic(|status| status.route_backlog_bytes as f64),
        );
        let failed = snapshot.failed_partitions().count()
            + replicas.iter().filter(|(_, status)| !status.is_writable).count();
        scrape.gauge("replicas", "Replicas on this broker.", one(replicas.len() as f64));
        scrape.gauge("failed_replicas", "Replicas whose logs take no writes.", one(failed as f64));
        let (mut led, mut under_replicated, mut under_min_isr, mut offline) = (0, 0, 0, 0);
        for (topic, _, state) in snapshot.image.partitions() {
            let min_isr = snapshot
                .topic_by_id(topic.id)
                .map_or(1, |hosted| state.min_isr(hosted.config.min_insync_replicas));
            led += u32::from(state.leader == me);
            under_replicated += u32::from(
                state.leader == me && state.isr.len() < state.replicas.len() - state.adding.len(),
            );
            under_min_isr += u32::from(state.leader == me && state.isr.len() < min_isr);
            offline += u32::from(!state.leader.is_set());
        }
        scrape.gauge("leader_partitions", "Partitions that this broker leads.", one(led));
        scrape.gauge(
            "under_replicated_partitions",
            "Led partitions with a replica out of sync.",
            one(under_replicated),
        );
        scrape.gauge(
            "under_min_isr_partitions",
            "Led partitions below min.insync.replicas.",
            one(under_min_isr),
        );
        scrape.gauge(
            "offline_partitions",
            "Partitions of the cluster with no leader.",
            one(offline),
        );
        scrape.gauge(
            "live_brokers",
            "Brokers that are not fenced.",
            one(snapshot.image.live_brokers().count() as f64),
        );
        scrape.gauge(
            "is_controller",
            "1 on the leader of the metadata quorum.",
            one(self.controller.controller_id() == Some(me)),
        );
        if let Some((total, free)) = self.data_dir.space() {
            scrape.gauge(
                "disk_total_bytes",
                "Size of the data folder's file system.",
                one(total as f64),
            );
            scrape.gauge(
                "disk_free_bytes",
                "Free space on the data folder's file system.",
                one(free as f64),
            );
        }
    }

    fn scrape_health(&self, scrape: &mut Scrape) {
        let (image, health) = (self.replicas.image(), self.scrubber.counts());
        let damaged =
            image.partitions().filter(|(_, _, it)| it.damage_of(self.replicas.id()).is_some());
        scrape.gauge(
            "has_quorum",
            "1 while this broker reaches a controller that a majority of the voters follows.",
            one(self.controller.has_quorum()),
        );
        scrape.gauge("feature_level", "The cluster's feature level.", one(image.feature_level.0));
        scrape.gauge(
            "damaged_replicas",
            "Replicas on this broker that are damaged or being repaired.",
            one(damaged.count() as f64),
        );
        scrape.counter(
            "damage_found",
            "Times that a replica or the metadata was found damaged.",
            one(health.damage_found as f64),
        );
        scrape.counter("repairs", "Damage that was repaired.", one(health.repairs as f64));
        scrape.counter(
            "scrubbed_bytes",
            "Bytes of logs that the background scrub has checked.",
            one(health.scrubbed_bytes as f64),
        );
    }

    fn scrape_plugins(&self, scrape: &mut Scrape) {
        let active = self.plugins.active(&self.replicas.image());
        let attached =
            active.attached.iter().map(|attached| (&*attached.attachment.name, &attached.instance));
        let uses: Vec<_> = attached
            .chain(active.filters())
            .map(|(source, instance)| {
                (
                    vec![label("plugin", &instance.plugin_name), label("source", source)],
                    instance.counters.usage(),
                )
            })
            .collect();
        let of = |value: fn(&Usage) -> f64| {
            uses.iter().map(move |(labels, usage)| (labels.clone(), value(usage)))
        };
        scrape.counter(
            "plugin_calls",
            "Calls of a plugin, by attachment or view.",
            of(|usage| usage.calls as f64),
        );
        scrape.counter(
            "plugin_records",
            "Records shown to a plugin.",
            of(|usage| usage.records as f64),
        );
        scrape.counter(
            "plugin_refusals",
            "What a plugin refused or dropped, or in shadow would have.",
            of(|usage| usage.refusals as f64),
        );
        scrape.counter(
            "plugin_failures",
            "Calls that gave no verdict.",
            of(|usage| usage.failures as f64),
        );
        scrape.counter(
            "plugin_seconds",
            "Time in a plugin.",
            of(|usage| usage.time_nanos as f64 / 1e9),
        );
    }

    async fn scrape_lag(&self, scrape: &mut Scrape) {
        let lags = self.lag.local_lags().await.into_iter().map(|((group, partition), lag)| {
            (vec![label("group", &group), label("topic", &partition.topic)], lag as f64)
        });
        scrape.gauge(
            "consumer_lag_records",
            "Records past the commits of the groups that this broker coordinates.",
            lags,
        );
    }
}
