//! Transaction markers: sending them to the partitions' leaders, and writing them there.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_cluster::{MarkerEpoch, ReplicaManager};
use tidegate_coordinator::transaction::{Markers, Protocol};
use tidegate_metadata::OFFSETS_TOPIC;
use tidegate_protocol::records::{Marker, TransactionOutcome};
use tidegate_protocol::{ApiError, ErrorCode, NodeId, ProducerEpoch, ProducerId, TopicPartition};
use tidegate_rpc::{Network, Rpc};
use tokio::time::Instant;

use crate::coordinators::groups::LocalGroups;
use crate::coordinators::loaded::COMMIT_TIMEOUT;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_MARKERS_AT_ONCE: usize = 4096;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_millis(500);

pub(super) fn outcome_of(committed: bool) -> TransactionOutcome {
    if committed { TransactionOutcome::Commit } else { TransactionOutcome::Abort }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct WriteMarkers {
    pub producer_id: ProducerId,
    pub producer_epoch: ProducerEpoch,
    pub coordinator_epoch: i32,
    pub committed: bool,
    /// Whether the epoch is above that of the transaction's records.
    pub epoch_is_raised: bool,
    pub partitions: Vec<TopicPartition>,
}

impl Rpc for WriteMarkers {
    const METHOD: &'static str = "transactions.markers.v1";
    /// One for each partition.
    type Reply = Vec<ErrorCode>;
}

pub(super) struct MarkerSender {
    network: Arc<Network>,
    replicas: Arc<ReplicaManager>,
}

impl MarkerSender {
    pub fn new(network: &Arc<Network>, replicas: &Arc<ReplicaManager>) -> Arc<Self> {
        Arc::new(Self { network: network.clone(), replicas: replicas.clone() })
    }

    /// Returns once every partition that still exists has committed its marker. It retries without
    /// end.
    pub async fn send(&self, markers: &Markers, coordinator_epoch: i32) {
        let template = WriteMarkers {
            producer_id: markers.producer.id,
            producer_epoch: markers.producer.epoch,
            coordinator_epoch,
            committed: markers.outcome == TransactionOutcome::Commit,
            epoch_is_raised: markers.protocol == Protocol::V2,
            partitions: Vec::new(),
        };
        let (mut unmarked, mut pause) = (markers.partitions.clone(), FIRST_RETRY_PAUSE);
        loop {
            let image = self.replicas.image();
            let mut calls = BTreeMap::<NodeId, WriteMarkers>::new();
            for partition in unmarked {
                if let Some(state) = image
                    .topics
                    .get(&partition.topic)
                    .and_then(|topic| topic.partition(partition.partition))
                {
                    calls
                        .entry(state.leader)
                        .or_insert_with(|| template.clone())
                        .partitions
                        .push(partition);
                }
            }
            let calls = calls.into_iter().map(|(leader, call)| async move {
                let calling = self.network.call(leader, &call, CALL_TIMEOUT);
                let codes = self.replicas.unless_fenced(leader, calling).await.unwrap_or_default();
                // A partition that has seen a later producer epoch already has this transaction's
                // marker.
                let is_done = |index: &usize| {
                    matches!(
                        codes.get(*index),
                        Some(&(ErrorCode::NONE | ErrorCode::INVALID_PRODUCER_EPOCH))
                    )
                };
                call.partitions
                    .into_iter()
                    .enumerate()
                    .filter(|(index, _)| !is_done(index))
                    .map(|(_, partition)| partition)
                    .collect::<Vec<_>>()
            });
            unmarked = join_all(calls).await.concat();
            let Some(first) = unmarked.first() else { return };
            tracing::debug!(transactional_id = ?markers.transactional_id, %first, count = unmarked.len(), "markers are yet to be written");
            tokio::time::sleep(pause).await;
            pause = LONGEST_RETRY_PAUSE.min(pause * 2);
        }
    }
}

pub(crate) struct MarkerWriter {
    replicas: Arc<ReplicaManager>,
    groups: Arc<LocalGroups>,
}

impl MarkerWriter {
    pub fn start(
        replicas: &Arc<ReplicaManager>,
        groups: &Arc<LocalGroups>,
        network: &Network,
    ) -> Arc<Self> {
        let service = Arc::new(Self { replicas: replicas.clone(), groups: groups.clone() });
        network
            .router()
            .serve(&service, |writer, call| async move { Ok(writer.write_markers(call).await) });
        service
    }

    pub(super) async fn write_markers(&self, call: WriteMarkers) -> Vec<ErrorCode> {
        let WriteMarkers { producer_id, producer_epoch, coordinator_epoch, .. } = call;
        let marker = Marker {
            producer_id,
            producer_epoch,
            coordinator_epoch,
            outcome: outcome_of(call.committed),
        };
        let epoch = if call.epoch_is_raised { MarkerEpoch::Raised } else { MarkerEpoch::Any };
        let mut codes = Vec::new();
        for partitions in call.partitions.chunks(MAX_MARKERS_AT_ONCE) {
            let writes = partitions.iter().map(|it| self.write_marker(it, marker, epoch));
            let outcomes = join_all(writes).await.into_iter();
            codes.extend(
                outcomes.map(|it| it.map_or_else(|error| error.code, |()| ErrorCode::NONE)),
            );
            tokio::task::coop::consume_budget().await;
        }
        codes
    }

    async fn write_marker(
        &self,
        partition: &TopicPartition,
        marker: Marker,
        epoch: MarkerEpoch,
    ) -> Result<(), ApiError> {
        let snapshot = self.replicas.snapshot();
        let replica = snapshot
            .topic(&partition.topic)
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?
            .partition(partition.partition)?;
        if &*partition.topic != OFFSETS_TOPIC {
            return replica
                .append_marker(marker, epoch)?
                .commit
                .wait(Instant::now() + COMMIT_TIMEOUT)
                .await;
        }
        self.groups.write_marker(partition.partition, marker, epoch).await
    }
}
