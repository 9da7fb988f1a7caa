//! A broker's part in an election that compares logs.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, PartitionId};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::Chunk;

use super::manager::ReplicaManager;
use super::snapshot::{Replica, Snapshot};
use crate::control::ControllerClient;
use crate::log_report::{CopyOutbox, LogEnds, LogReport};
use crate::partition::{LogFetchResult, LogKind, Position, Step};
use crate::tasks::Tasks;

const APPLY_TIMEOUT: Duration = Duration::from_secs(1);
const READ_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_READ_BYTES: usize = 4 << 20;

/// Reads the outbox of a partition that has no leader, from where the caller's ends.
#[derive(Serialize, Deserialize)]
struct ReadOutbox(PartitionId, Position);

impl Rpc for ReadOutbox {
    const METHOD: &'static str = "replica.read-outbox.v1";
    type Reply = LogFetchResult;
}

pub(super) struct ElectionResponder {
    replicas: Arc<ReplicaManager>,
    controller: Arc<ControllerClient>,
    network: Arc<Network>,
    broker_epoch: BrokerEpoch,
}

impl ElectionResponder {
    pub fn start(
        replicas: &Arc<ReplicaManager>,
        controller: &Arc<ControllerClient>,
        network: &Arc<Network>,
        broker_epoch: BrokerEpoch,
        tasks: &Tasks,
    ) {
        let responder = Arc::new(Self {
            replicas: replicas.clone(),
            controller: controller.clone(),
            network: network.clone(),
            broker_epoch,
        });
        network.router().serve(&responder, Self::report_log_ends);
        // A truncation must not stop halfway because the controller has stopped waiting.
        network.router().serve(&responder, |responder, copy: CopyOutbox| async move {
            tokio::spawn(responder.copy_outbox(copy))
                .await
                .map_err(|cause| ErrorCode::BROKER_NOT_AVAILABLE.because(cause.to_string()))?
        });
        network
            .router()
            .serve_with_body(&responder, |responder, read, _| responder.read_outbox(read));
        tasks.keep_alive(responder);
    }

    async fn report_log_ends(
        self: Arc<Self>,
        LogEnds(asked): LogEnds,
    ) -> Result<<LogEnds as Rpc>::Reply, ApiError> {
        // The controller asks right after a change, which the partitions here may not act on yet.
        let newest = self.controller.newest_image().revision;
        let _ = self.replicas.await_revision(newest, APPLY_TIMEOUT).await;
        let snapshot = self.replicas.snapshot();
        let reports = asked.iter().map(|&(id, epoch)| self.report(&snapshot, id, epoch));
        Ok((self.broker_epoch, reports.collect()))
    }

    fn report(
        &self,
        snapshot: &Snapshot,
        id: PartitionId,
        partition_epoch: i32,
    ) -> Option<LogReport> {
        // At any other partition epoch, the replica may still be following a leader.
        if snapshot.image.partition(id).is_none_or(|it| it.partition_epoch != partition_epoch) {
            return Some(LogReport::Busy);
        }
        let damaged = || {
            let points = self.replicas.context().folder.recovery_points();
            let points = points.replica((id.topic, id.index));
            LogReport::Damaged((points.committed_epoch, points.committed[LogKind::Main as usize]))
        };
        match snapshot.replica(id)? {
            Replica::Open(partition) => {
                Some(partition.report(partition_epoch).unwrap_or_else(damaged))
            }
            Replica::Opening => Some(LogReport::Busy),
            Replica::Failed(failure) => failure.is_damage.then(damaged),
        }
    }

    /// The other replica's entries may have been delivered. A leader that lacked them would route
    /// their producers' retries a second time.
    async fn copy_outbox(self: Arc<Self>, copy: CopyOutbox) -> Result<(), ApiError> {
        let partition = self.replicas.snapshot().partition(copy.partition)?.clone();
        let mut is_done = false;
        loop {
            // This also waits for the sync of what was copied.
            let position = partition.position(NodeId::NONE).await?;
            if is_done {
                return Ok(());
            }
            let read = ReadOutbox(copy.partition, position);
            let (result, chunks) =
                self.network.call_with_body(copy.from, &read, Vec::new(), READ_TIMEOUT).await?;
            let mut body = result.take_body(&mut chunks.into_iter()).await?;
            if matches!(result.step, Step::Truncate(..) | Step::Reset(_))
                && partition.has_uncommitted_links()
            {
                return Ok(());
            }
            is_done = result.step == Step::Nothing;
            if result.step == Step::Append {
                let new_bytes = partition.bytes_before_first_retry(&body);
                is_done = new_bytes < body.len();
                body.truncate(new_bytes);
            }
            partition.follow(position, LogKind::Outbox, result, body).await?;
        }
    }

    async fn read_outbox(
        self: Arc<Self>,
        ReadOutbox(id, position): ReadOutbox,
    ) -> Result<(LogFetchResult, Vec<Chunk>), ApiError> {
        let partition = self.replicas.snapshot().partition(id)?.clone();
        let (result, chunk) = partition.read_outbox(position, MAX_READ_BYTES).await?;
        Ok((result, chunk.into_iter().collect()))
    }
}
