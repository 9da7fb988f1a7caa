//! Moves leaders and replicas between brokers.

use std::collections::BTreeSet;
use std::time::Duration;

use tidegate_metadata::{
    AclOperation, Command, Image, Intent, PartitionId, PartitionState, Revision,
};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicPartition};

use super::writable_topic;
use crate::{Caller, Node};

const JOIN_TIMEOUT: Duration = Duration::from_secs(25);

impl Node {
    /// Waits for a started broker to join, and lets it take replicas if it was drained.
    pub async fn add_broker(
        &self,
        caller: &Caller,
        broker: NodeId,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let mut revisions = self.cluster.replicas.revisions();
        let joining = revisions.wait_for(|_| self.cluster.replicas.image().is_active(broker));
        if tokio::time::timeout(JOIN_TIMEOUT, joining).await.is_err() {
            return Err(ErrorCode::BROKER_ID_NOT_REGISTERED.because(format!(
                "broker {broker} has not joined; start it with --node-id {broker}, --cluster-listen and this cluster's --voters"
            )));
        }
        self.drain_broker(caller, broker, false, expected, intent).await
    }

    /// Starts to move every replica off the broker, or with `draining` false lets it take new ones.
    pub async fn drain_broker(
        &self,
        caller: &Caller,
        broker: NodeId,
        draining: bool,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.change(caller, Command::Drain { broker, draining, expected }, intent).await.map(drop)
    }

    /// Removes a broker that holds no replicas, from the quorum too. It stops if it is running.
    pub async fn remove_broker(
        &self,
        caller: &Caller,
        broker: NodeId,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        if broker == self.cluster.replicas.id() {
            return Err(ErrorCode::INVALID_REQUEST
                .because("a broker cannot remove itself; call another one"));
        }
        self.change(caller, Command::RemoveBroker { broker, expected }, intent).await.map(drop)
    }

    /// One result for each partition.
    pub async fn elect_preferred(
        &self,
        caller: &Caller,
        partitions: Vec<PartitionId>,
    ) -> Result<Vec<ApiError>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let count = partitions.len();
        Ok(self
            .change(caller, Command::ElectPreferred { partitions }, Intent::Apply)
            .await?
            .into_partition_results(count))
    }

    pub async fn elect_unclean(
        &self,
        caller: &Caller,
        partitions: Vec<PartitionId>,
    ) -> Result<Vec<ApiError>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        self.cluster.writer.elect_unclean(&partitions, caller.actor()).await
    }

    /// Lets partitions go on without the records that no running replica can read. It returns them,
    /// each with what is wrong. No topic means all, and no indexes each one that waits for this.
    pub async fn accept_loss(
        &self,
        caller: &Caller,
        topic: Option<&str>,
        indexes: &[u32],
        intent: Intent,
    ) -> Result<Vec<(TopicPartition, String)>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.cluster.replicas.image();
        let named = topic.map(|name| writable_topic(&image, name, None)).transpose()?;
        let count = named.map_or(0, |topic| topic.partition_count() as u32);
        if let Some(index) = indexes.iter().find(|&&index| index >= count) {
            let fault = format!("name a topic that has a partition {index}");
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(fault));
        }
        let is_named = |id: PartitionId| {
            named.is_none_or(|topic| topic.id == id.topic)
                && (indexes.is_empty() || indexes.contains(&(id.index as u32)))
        };
        let waiting: Vec<_> = (image.partitions())
            .filter(|&(_, id, state)| is_named(id) && image.awaits_operator(state))
            .collect();
        let partitions = waiting.iter().map(|(_, id, _)| *id).collect();
        self.change(caller, Command::AcceptLoss { partitions }, intent).await?;
        let losses = waiting.into_iter().map(|(topic, id, state)| {
            (TopicPartition::new(topic.name.clone(), id.index), what_is_lost(&image, state))
        });
        Ok(losses.collect())
    }

    /// Gives partitions of one topic new replicas. No target cancels a reassignment.
    pub async fn reassign(
        &self,
        caller: &Caller,
        name: &str,
        targets: Vec<(i32, Option<Vec<NodeId>>)>,
        keep_replica_count: bool,
    ) -> Result<Vec<ApiError>, ApiError> {
        self.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.cluster.replicas.image();
        let topic = writable_topic(&image, name, None)?;
        // Otherwise a reassignment would be a way around a policy on the replication factor.
        let counts: BTreeSet<_> =
            targets.iter().filter_map(|(_, target)| target.as_ref().map(Vec::len)).collect();
        for replicas in counts.into_iter().filter(|&count| count != topic.replication_factor()) {
            let before = self.existing_for_policy(&image, topic);
            let after = tidegate_plugin_api::Topic {
                replication_factor: replicas as u32,
                ..before.clone()
            };
            self.plugins
                .review_topic(&image, caller, Operation::AlterConfig, Some(before), Some(after))
                .await?;
        }
        let targets: Vec<_> = targets
            .into_iter()
            .map(|(index, target)| (PartitionId { topic: topic.id, index }, target))
            .collect();
        let count = targets.len();
        Ok(self
            .change(caller, Command::Reassign { targets, keep_replica_count }, Intent::Apply)
            .await?
            .into_partition_results(count))
    }
}

fn what_is_lost(image: &Image, state: &PartitionState) -> String {
    let damaged = state.damage.iter().map(|it| format!("on broker {}, {}", it.broker, it.cause));
    let absent = (state.replicas.iter().filter(|&&id| !image.is_active(id)))
        .map(|id| format!("whatever only broker {id} has, which is not running"));
    damaged.chain(absent).collect::<Vec<_>>().join("; ")
}
