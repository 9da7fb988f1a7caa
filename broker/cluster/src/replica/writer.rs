//! Changes the metadata, and waits until the partitions act on the change.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{Actor, Command, Intent, PartitionId, Reply, Revision};
use tidegate_protocol::{ApiError, ErrorCode, NodeId};
use tidegate_rpc::{Network, Rpc};
use tokio::time::{sleep, timeout};

use super::manager::ReplicaManager;
use crate::control::{ControllerClient, Election, Submitted, compare_logs};

/// How long a command waits for this broker to act on it.
const APPLY_TIMEOUT: Duration = Duration::from_secs(15);
const AWAIT_ATTEMPTS: usize = 20;
const AWAIT_TIMEOUT: Duration = Duration::from_secs(1);
const AWAIT_PAUSE: Duration = Duration::from_millis(500);

#[derive(Serialize, Deserialize)]
struct AwaitRevision(Revision);

impl Rpc for AwaitRevision {
    const METHOD: &'static str = "metadata.await.v1";
    type Reply = ();
}

pub struct MetadataWriter {
    controller: Arc<ControllerClient>,
    replicas: Arc<ReplicaManager>,
    network: Arc<Network>,
}

impl MetadataWriter {
    pub(crate) fn start(
        controller: &Arc<ControllerClient>,
        replicas: &Arc<ReplicaManager>,
        network: &Arc<Network>,
    ) -> Arc<Self> {
        network.router().serve(replicas, |replicas, AwaitRevision(revision)| async move {
            replicas.await_revision(revision, APPLY_TIMEOUT * 2).await
        });
        Arc::new(Self {
            controller: controller.clone(),
            replicas: replicas.clone(),
            network: network.clone(),
        })
    }

    /// Has the controller decide `command`, and returns once this broker acts on the outcome.
    pub async fn submit(
        &self,
        command: Command,
        actor: Actor,
        intent: Intent,
    ) -> Result<Submitted, ApiError> {
        let altered = if let Command::AlterTopic { id, .. } = command { Some(id) } else { None };
        let submitted = self.controller.propose(command, actor, intent).await?;
        self.replicas.await_revision(submitted.revision, APPLY_TIMEOUT).await?;
        let created = if let Reply::Created(id) = submitted.reply { Some(id) } else { None };
        if let Some(id) = created.or(altered) {
            let is_open =
                |_: &_| self.replicas.snapshot().topic_by_id(id).is_none_or(|it| !it.is_opening());
            // The topic exists even if its logs take longer than this to open.
            let _ = timeout(APPLY_TIMEOUT, self.replicas.revisions().wait_for(is_open)).await;
        }
        Ok(submitted)
    }

    /// Submits a command that the broker gives of its own accord, and not for a caller.
    pub async fn submit_own(&self, command: Command) -> Result<Submitted, ApiError> {
        self.submit(command, Actor::internal(), Intent::Apply).await
    }

    /// Returns once every live broker acts on `revision`. One that dies meanwhile is not waited for.
    pub async fn await_everywhere(&self, revision: Revision) -> Result<(), ApiError> {
        let image = self.replicas.image();
        let waits = image.live_brokers().map(|broker| self.await_on(broker.id(), revision));
        join_all(waits).await.into_iter().collect()
    }

    async fn await_on(&self, broker: NodeId, revision: Revision) -> Result<(), ApiError> {
        for _ in 0..AWAIT_ATTEMPTS {
            let pause = sleep(AWAIT_PAUSE);
            let outcome = self.network.call(broker, &AwaitRevision(revision), AWAIT_TIMEOUT).await;
            if outcome.is_ok() || !self.replicas.image().is_active(broker) {
                return Ok(());
            }
            pause.await;
        }
        Err(ErrorCode::REQUEST_TIMED_OUT
            .because(format!("the change was made, but broker {broker} has not confirmed it")))
    }

    /// Makes the running replica with the best log the leader of each partition that has none,
    /// although a stopped replica may hold more. Returns a result for each partition.
    pub async fn elect_unclean(
        &self,
        partitions: &[PartitionId],
        actor: Actor,
    ) -> Result<Vec<ApiError>, ApiError> {
        let image = self.replicas.image();
        let elections: Vec<_> = partitions
            .iter()
            .map(|&partition| Election { partition, may_be_unclean: true })
            .collect();
        let outcomes = compare_logs(&self.network, &image, &elections).await;
        let winners: Vec<_> = outcomes.iter().flatten().copied().collect();
        let count = winners.len();
        let submitted =
            self.submit(Command::ElectBestLogs { winners }, actor, Intent::Apply).await?;
        let mut results = submitted.reply.into_partition_results(count).into_iter();
        let result = |(outcome, &id): (Result<_, String>, &PartitionId)| match outcome {
            Ok(_) => results.next().unwrap_or_default(),
            Err(_) if image.partition(id).is_some_and(|state| state.leader.is_set()) => {
                ErrorCode::ELECTION_NOT_NEEDED.into()
            }
            Err(why) => ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.because(why),
        };
        Ok(outcomes.into_iter().zip(partitions).map(result).collect())
    }
}
