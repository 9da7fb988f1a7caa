//! Samples this broker's counters, and answers other brokers' questions. It checks no ACL.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{ReplicaManager, Tasks};
use tidegate_metadata::PartitionId;
use tidegate_protocol::{ApiError, Offset, Timestamp};
use tidegate_rpc::{Network, Rpc};
use tokio::time::Instant;

use super::history::{History, INTERVAL, Sample};
use crate::coordinators::LocalGroups;
use crate::data_dir::DataDir;
use crate::offsets::{LATEST_TIME, OffsetFinder};
use crate::telemetry::Telemetry;

#[derive(Serialize, Deserialize)]
pub(super) struct GetHistory {
    pub since: Timestamp,
    pub until: Timestamp,
    pub step_ms: i64,
}

impl Rpc for GetHistory {
    const METHOD: &'static str = "monitor.history.v1";
    /// With the size of the disk, and its free bytes.
    type Reply = (Vec<Sample>, Option<(u64, u64)>);
}

/// Asks about these topics and views.
#[derive(Serialize, Deserialize)]
pub(super) struct GetFigures(pub BTreeSet<Arc<str>>);

#[derive(Serialize, Deserialize)]
pub(super) struct Figures {
    /// Those that the broker leads.
    pub partitions: Vec<(Arc<str>, PartitionFigures)>,
    /// Each name with a group of that broker that has committed offsets in it.
    pub readers: BTreeSet<(Arc<str>, String)>,
}

impl Rpc for GetFigures {
    const METHOD: &'static str = "monitor.figures.v1";
    type Reply = Figures;
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct PartitionFigures {
    pub index: i32,
    pub start: Offset,
    pub end: Offset,
    pub size_bytes: u64,
    pub records_per_second: f64,
}

/// The counters at one moment.
struct Counts {
    at: Instant,
    /// Produced, fetched and cross-rack bytes, and produced records.
    traffic: [f64; 4],
    produce_latency: Vec<(f64, u64)>,
    ends: HashMap<PartitionId, Offset>,
}

pub(crate) struct LocalFigures {
    replicas: Arc<ReplicaManager>,
    groups: Arc<LocalGroups>,
    finder: Arc<OffsetFinder>,
    telemetry: Arc<Telemetry>,
    data_dir: Arc<DataDir>,
    history: Mutex<History>,
    /// Records a second, of the partitions that grew in the last interval.
    rates: Mutex<HashMap<PartitionId, f64>>,
}

impl LocalFigures {
    pub fn start(
        network: &Network,
        tasks: &Tasks,
        replicas: &Arc<ReplicaManager>,
        groups: &Arc<LocalGroups>,
        finder: &Arc<OffsetFinder>,
        telemetry: &Arc<Telemetry>,
        data_dir: &Arc<DataDir>,
    ) {
        let service = Arc::new(Self {
            replicas: replicas.clone(),
            groups: groups.clone(),
            finder: finder.clone(),
            telemetry: telemetry.clone(),
            data_dir: data_dir.clone(),
            history: Mutex::default(),
            rates: Mutex::default(),
        });
        network.router().serve(&service, Self::serve_history);
        network.router().serve(&service, Self::serve_figures);
        tasks.spawn(service.keep_sampling(tasks.clone()));
    }

    async fn keep_sampling(self: Arc<Self>, tasks: Tasks) {
        let mut before = self.counts();
        loop {
            tokio::time::sleep_until(tasks.next_tick(INTERVAL)).await;
            let (time, now) = (Timestamp::now(), self.counts());
            let seconds = (now.at - before.at).as_secs_f64().max(1.0);
            let grown = now.ends.iter().filter_map(|(id, end)| {
                let records = *end - *before.ends.get(id)?;
                (records > 0).then(|| (*id, records as f64 / seconds))
            });
            *self.rates.lock() = grown.collect();
            let [produced_bytes, fetched_bytes, cross_rack_bytes, produced_records] =
                std::array::from_fn(|place| (now.traffic[place] - before.traffic[place]) / seconds);
            let sample = Sample {
                time,
                produced_bytes,
                fetched_bytes,
                cross_rack_bytes,
                produced_records,
                produce_latency: percentile_99(&before.produce_latency, &now.produce_latency),
                lag: self.lag().await as f64,
            };
            self.history.lock().push(sample);
            before = now;
        }
    }

    fn counts(&self) -> Counts {
        let (metrics, snapshot) = (self.telemetry.metrics(), self.replicas.snapshot());
        let produce = metrics.used_apis().find(|api| api.name == "Produce");
        let traffic = [
            &metrics.produced_bytes,
            &metrics.fetched_bytes,
            &metrics.cross_rack_bytes,
            &metrics.produced_records,
        ];
        let ends = snapshot.partitions().map(|it| (it.id(), it.status().bounds.high_watermark));
        Counts {
            at: Instant::now(),
            traffic: traffic.map(|counter| counter.get()),
            produce_latency: produce.map(|api| api.latency.buckets()).unwrap_or_default(),
            ends: ends.collect(),
        }
    }

    /// It leaves views out, because counting their lag would run filters while nobody looks.
    async fn lag(&self) -> i64 {
        let image = self.replicas.image();
        let commits = self.groups.positions().into_iter();
        let commits =
            commits.filter(|(_, partition, _)| image.topics.contains_key(&partition.topic));
        let commits: Vec<_> = commits.map(|(_, partition, offset)| (partition, offset)).collect();
        let partitions = BTreeSet::from_iter(commits.iter().map(|it| it.0.clone()));
        let partitions = Vec::from_iter(partitions);
        let ends = self.finder.find(&partitions, LATEST_TIME).await;
        let lags = commits.iter().filter_map(|(partition, offset)| {
            let end = (*ends[partitions.binary_search(partition).ok()?].as_ref().ok()?)?;
            Some(end.0.saturating_sub(offset.0.max(0)).max(0))
        });
        lags.fold(0, i64::saturating_add)
    }

    async fn serve_history(
        self: Arc<Self>,
        GetHistory { since, until, step_ms }: GetHistory,
    ) -> Result<<GetHistory as Rpc>::Reply, ApiError> {
        Ok((self.history.lock().in_steps(since, until, step_ms), self.data_dir.space()))
    }

    async fn serve_figures(
        self: Arc<Self>,
        GetFigures(names): GetFigures,
    ) -> Result<Figures, ApiError> {
        let (snapshot, mut partitions) = (self.replicas.snapshot(), Vec::new());
        for topic in names.iter().filter_map(|name| snapshot.image.topics.get(name)) {
            for (id, _) in topic.indexed_partitions() {
                let status = snapshot.partition(id).ok().map(|partition| partition.status());
                let Some(status) = status.filter(|status| status.is_leader) else { continue };
                let figures = PartitionFigures {
                    index: id.index,
                    start: status.bounds.log_start,
                    end: status.bounds.high_watermark,
                    size_bytes: status.size_bytes,
                    records_per_second: self.rates.lock().get(&id).copied().unwrap_or(0.0),
                };
                partitions.push((topic.name.clone(), figures));
            }
        }
        let commits = self.groups.positions().into_iter();
        let readers = commits.map(|(group, partition, _)| (partition.topic, group));
        Ok(Figures { partitions, readers: readers.filter(|it| names.contains(&it.0)).collect() })
    }
}

/// The bound of the bucket that holds the 99th percentile of what was observed in between.
fn percentile_99(before: &[(f64, u64)], now: &[(f64, u64)]) -> f64 {
    let earlier = before.iter().map(|it| it.1).chain(std::iter::repeat(0));
    let counts: Vec<_> = now.iter().zip(earlier).map(|(it, old)| (it.0, it.1 - old)).collect();
    let mut remaining = (counts.iter().map(|it| it.1).sum::<u64>() * 99).div_ceil(100);
    let mut latency = 0.0;
    for (bound, count) in counts.into_iter().filter(|it| it.0.is_finite()) {
        if remaining > 0 {
            (latency, remaining) = (bound, remaining.saturating_sub(count));
        }
    }
    latency
}

#[test]
fn the_percentile_counts_only_the_last_interval() {
    let buckets =
        |counts: [u64; 3]| Vec::from_iter([0.1, 1.0, f64::INFINITY].into_iter().zip(counts));
    assert_eq!(percentile_99(&buckets([0, 50, 0]), &buckets([99, 51, 0])), 0.1);
    assert_eq!(percentile_99(&[], &buckets([98, 0, 2])), 1.0);
    assert_eq!(percentile_99(&buckets([5, 5, 0]), &buckets([5, 5, 0])), 0.0);
}
