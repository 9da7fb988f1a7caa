//! A group's lag. On a view it counts only the records that the group would get.
//!
//! Many clients commit only the offsets of records that they have delivered, so their offset stays
//! before any dropped records at the end of the log. To count the lag, the partition's leader runs
//! the filters from that offset for a limited time, and continues when it is next asked. Records
//! that it has not reached yet all count as lag.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{Isolation, Partition, ReadSpec, ReplicaManager};
use tidegate_plugin_api::{ChainResult, Context, KeptRecords, run_chain};
use tidegate_protocol::records::Batches;
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, NodeId, Offset, TopicPartition};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::FirstBatch;
use tokio::time::Instant;

use super::filter::{on_error, records_from};
use super::scan::STEP_BYTES;
use crate::compression::CompressionPool;
use crate::plugins::{FilterChain, KeptCount, Plugins, Reader, ScanStart};

/// How long a leader filters to answer one call.
const COUNT_TIME: Duration = Duration::from_millis(500);
const ASK_TIMEOUT: Duration = Duration::from_secs(3);

/// The offsets of one partition that a group has yet to pass.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Backlog {
    pub partition: TopicPartition,
    pub committed: Offset,
    pub end: Offset,
    /// `None` if no member has been seen since the coordinator started.
    pub reader: Option<Reader>,
}

#[derive(Default, Serialize, Deserialize)]
struct CountKept(Vec<Backlog>);

impl Rpc for CountKept {
    const METHOD: &'static str = "view.count-kept.v1";
    type Reply = Vec<Option<i64>>;
}

pub(crate) struct ViewLag {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
    plugins: Arc<Plugins>,
    compression: Arc<CompressionPool>,
}

impl ViewLag {
    pub fn start(
        network: &Arc<Network>,
        replicas: &Arc<ReplicaManager>,
        plugins: &Arc<Plugins>,
        compression: &Arc<CompressionPool>,
    ) -> Arc<Self> {
        let service = Arc::new(Self {
            network: network.clone(),
            replicas: replicas.clone(),
            plugins: plugins.clone(),
            compression: compression.clone(),
        });
        network.router().serve(&service, Self::serve_kept_counts);
        service
    }

    /// Returns the lag of each backlog. It checks no ACL.
    pub async fn lags(&self, backlogs: Vec<Backlog>) -> Vec<i64> {
        let image = self.replicas.image();
        let mut lags: Vec<_> = backlogs.iter().map(|it| (it.end - it.committed).max(0)).collect();
        let mut by_leader = BTreeMap::<NodeId, (Vec<usize>, CountKept)>::new();
        for (place, backlog) in backlogs.into_iter().enumerate() {
            let TopicPartition { topic: name, partition: index } = &backlog.partition;
            if lags[place] > 0
                && image.views.contains_key(&**name)
                && let Some(state) =
                    image.topic_behind(name).and_then(|topic| topic.partition(*index))
            {
                let (places, question) = by_leader.entry(state.leader).or_default();
                places.push(place);
                question.0.push(backlog);
            }
        }
        let asking = by_leader
            .iter()
            .map(|(&leader, (_, question))| self.network.call(leader, question, ASK_TIMEOUT));
        for ((places, _), counts) in by_leader.values().zip(join_all(asking).await) {
            for (&place, count) in places.iter().zip(counts.unwrap_or_default()) {
                lags[place] = count.unwrap_or(lags[place]);
            }
        }
        lags
    }

    async fn serve_kept_counts(
        self: Arc<Self>,
        CountKept(backlogs): CountKept,
    ) -> Result<Vec<Option<i64>>, ApiError> {
        let (deadline, mut counts) = (Instant::now() + COUNT_TIME, Vec::new());
        for (left, backlog) in (1..=backlogs.len() as u32).rev().zip(backlogs) {
            // One group that is far behind must not use up the time of the others.
            let share = deadline.saturating_duration_since(Instant::now()) / left;
            counts.push(self.count_kept(backlog, Instant::now() + share).await);
        }
        Ok(counts)
    }

    async fn count_kept(&self, backlog: Backlog, deadline: Instant) -> Option<i64> {
        let Backlog {
            partition: TopicPartition { topic: view, partition: index },
            committed,
            end,
            reader,
        } = backlog;
        let snapshot = self.replicas.snapshot();
        let active = self.plugins.active(&snapshot.image);
        let chain = active.chains.get(&*view)?;
        let reader = if chain.depends_on_reader { reader? } else { Reader::default() };
        let partition = snapshot.topic(&chain.view.topic)?.partition(index).ok()?;
        let log_start = partition.bounds(LeaderEpoch::NONE).ok()?.log_start;
        let offset = committed.max(log_start);
        let start = ScanStart { reader, partition: index, offset, drops_control_batches: true };
        let mut count =
            chain.kept_counts.take(&start).unwrap_or(KeptCount { records: 0, until: start.offset });
        let Reader { principal, client_id, claims } = &start.reader;
        let claims = claims.as_ref();
        let context = Context { topic: &view, partition: index, principal, client_id, claims };
        while count.until < end && Instant::now() < deadline {
            // Ignore the error. Consumers of the view get the same one, and it is reported there.
            if self.count_step(chain, context, partition, &mut count, deadline).await.is_err() {
                break;
            }
            tokio::task::yield_now().await;
        }
        let lag = count.records + (end - count.until).max(0);
        chain.kept_counts.remember(start, count);
        Some(lag)
    }

    /// Counts the kept records in one read of the log. It does not add to the plugins' counters.
    async fn count_step(
        &self,
        chain: &FilterChain,
        context: Context<'_>,
        partition: &Partition,
        count: &mut KeptCount,
        deadline: Instant,
    ) -> Result<(), ApiError> {
        let plugins = chain.load_filters(false).await?;
        let spec = ReadSpec {
            offset: count.until,
            max_bytes: STEP_BYTES,
            first_batch: FirstBatch::AnySize,
            isolation: Isolation::ReadUncommitted,
            leader_epoch: LeaderEpoch::NONE,
        };
        let located = partition.read(spec, None)?.job.run().await?;
        let bytes = located.ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?.range.read().await?;
        for batch in Batches::new(&bytes) {
            let batch = batch?;
            let (header, mut stopped_after) = (batch.header, None);
            if !header.is_control() {
                let all = self
                    .compression
                    .decompress(header.compression()?, &bytes, batch.payload())
                    .await?;
                let input = records_from(&header, &all, count.until);
                let judged =
                    run_chain(&plugins, context, input, on_error(chain), &mut |_| {}).await;
                let ChainResult { survivors, stopped_after: stop } =
                    judged.map_err(|_| ErrorCode::KAFKA_STORAGE_ERROR)?;
                count.records += i64::from(match survivors {
                    KeptRecords::All => input.count,
                    KeptRecords::None => 0,
                    KeptRecords::Some { count, .. } => count,
                });
                stopped_after = stop;
            }
            count.until = header.base_offset
                + i64::from(stopped_after.unwrap_or(header.last_offset_delta))
                + 1;
            if stopped_after.is_some() || Instant::now() >= deadline {
                break;
            }
        }
        Ok(())
    }
}
