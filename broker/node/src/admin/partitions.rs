//! Elects partitions' leaders, moves their replicas, and accepts the loss of their records.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_cluster::{MetadataWriter, ReplicaManager};
use tidegate_metadata::{AclOperation, Command, Image, Intent, PartitionId, PartitionState};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicPartition};

use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::Changes;
use crate::lookup::writable_topic;
use crate::plugins::TopicPolicies;

/// One topic's name, with something for each of some of its partitions, by index.
pub type ByPartition<T> = (String, Vec<(i32, T)>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ElectionType {
    Preferred,
    /// It may elect a replica that lacks committed records.
    Unclean,
}

pub struct PartitionAdmin {
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    changes: Arc<Changes>,
    policies: Arc<TopicPolicies>,
}

impl PartitionAdmin {
    pub(crate) fn new(
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        writer: &Arc<MetadataWriter>,
        changes: &Arc<Changes>,
        policies: &Arc<TopicPolicies>,
    ) -> Arc<Self> {
        Arc::new(Self {
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            writer: writer.clone(),
            changes: changes.clone(),
            policies: policies.clone(),
        })
    }

    /// Returns a result for each partition in `wanted`, or with `None` for every partition.
    pub async fn elect_leaders(
        &self,
        caller: &Caller,
        election: ElectionType,
        wanted: Option<Vec<(String, Vec<i32>)>>,
    ) -> Result<Vec<ByPartition<ApiError>>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
        let wanted = wanted.unwrap_or_else(|| {
            let topics = image.topics.values();
            topics.map(|it| (it.name.to_string(), (0..it.partition_count()).collect())).collect()
        });
        let partitions = wanted.iter().flat_map(|(name, indexes)| {
            let topic = image.topics.get(name.as_str()).map(|topic| topic.id).unwrap_or_default();
            indexes.iter().map(move |&index| PartitionId { topic, index })
        });
        let partitions: Vec<_> = partitions.collect();
        let results = match election {
            ElectionType::Unclean => self.writer.elect_unclean(&partitions, caller.actor()).await?,
            ElectionType::Preferred => {
                let (count, command) = (partitions.len(), Command::ElectPreferred { partitions });
                self.changes
                    .submit(caller, command, Intent::Apply)
                    .await?
                    .into_partition_results(count)
            }
        };
        let mut results = results.into_iter();
        let topics = wanted.into_iter().map(|(name, indexes)| {
            (
                name,
                indexes
                    .into_iter()
                    .map(|index| (index, results.next().unwrap_or_default()))
                    .collect(),
            )
        });
        Ok(topics.collect())
    }

    /// Lets partitions continue without the records that no running replica can read. Returns those
    /// partitions, each with a description of the loss. Without `topic` it applies to all topics,
    /// and with no `indexes` to every partition that waits for this decision.
    pub async fn accept_loss(
        &self,
        caller: &Caller,
        topic: Option<&str>,
        indexes: &[u32],
        intent: Intent,
    ) -> Result<Vec<(TopicPartition, String)>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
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
        self.changes.submit(caller, Command::AcceptLoss { partitions }, intent).await?;
        let losses = waiting.into_iter().map(|(topic, id, state)| {
            (TopicPartition::new(topic.name.clone(), id.index), what_is_lost(&image, state))
        });
        Ok(losses.collect())
    }

    /// Lists the partitions that are being reassigned.
    pub fn list_reassignments(
        &self,
        caller: &Caller,
    ) -> Result<Vec<ByPartition<PartitionState>>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Describe)?;
        let image = self.replicas.image();
        let topics = image.topics.values().filter_map(|topic| {
            let moving = topic.indexed_partitions().filter(|(_, state)| state.is_reassigning());
            let moving: Vec<_> =
                moving.map(|(id, state)| (id.index, PartitionState::clone(state))).collect();
            (!moving.is_empty()).then(|| (topic.name.to_string(), moving))
        });
        Ok(topics.collect())
    }

    /// Gives partitions new replicas, and returns a result for each. A target of `None` cancels the
    /// partition's reassignment.
    pub async fn reassign(
        &self,
        caller: &Caller,
        topics: Vec<ByPartition<Option<Vec<NodeId>>>>,
        keep_replica_count: bool,
    ) -> Result<Vec<ByPartition<ApiError>>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let mut results = Vec::new();
        for (name, targets) in topics {
            let indexes: Vec<_> = targets.iter().map(|(index, _)| *index).collect();
            let outcome = self.reassign_topic(caller, &name, targets, keep_replica_count).await;
            let errors = outcome.unwrap_or_else(|error| vec![error; indexes.len()]);
            results.push((name, indexes.into_iter().zip(errors).collect()));
        }
        Ok(results)
    }

    /// Authorizes again, because the caller may have lost its right while earlier topics were
    /// changed.
    async fn reassign_topic(
        &self,
        caller: &Caller,
        name: &str,
        targets: Vec<(i32, Option<Vec<NodeId>>)>,
        keep_replica_count: bool,
    ) -> Result<Vec<ApiError>, ApiError> {
        self.authorizer.authorize_cluster(caller, AclOperation::Alter)?;
        let image = self.replicas.image();
        let topic = writable_topic(&image, name, None)?;
        // Run the topic policies, or a reassignment could bypass a policy on the replication
        // factor.
        let counts: BTreeSet<_> =
            targets.iter().filter_map(|(_, target)| target.as_ref().map(Vec::len)).collect();
        for replicas in counts.into_iter().filter(|&count| count != topic.replication_factor()) {
            let before = self.policies.existing(&image, topic);
            let after = tidegate_plugin_api::Topic {
                replication_factor: replicas as u32,
                ..before.clone()
            };
            self.policies
                .review(&image, caller, Operation::AlterConfig, Some(before), Some(after))
                .await
                .inspect_err(|error| {
                    self.policies.report_refusal(caller, name, Intent::Apply, error)
                })?;
        }
        let targets: Vec<_> = targets
            .into_iter()
            .map(|(index, target)| (PartitionId { topic: topic.id, index }, target))
            .collect();
        let count = targets.len();
        Ok(self
            .changes
            .submit(caller, Command::Reassign { targets, keep_replica_count }, Intent::Apply)
            .await?
            .into_partition_results(count))
    }
}

fn what_is_lost(image: &Image, state: &PartitionState) -> String {
    let damaged = state.damage.iter().map(|it| format!("on broker {}, {}", it.broker, it.cause));
    let absent = (state.replicas.iter().filter(|&&id| !image.is_active(id)))
        .map(|id| format!("broker {id} is not running, and may have records that the others lack"));
    damaged.chain(absent).collect::<Vec<_>>().join("; ")
}
