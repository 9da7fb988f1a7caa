//! Creates, alters and deletes topics. The topic policies review each change.

mod describe;

use std::sync::Arc;

use tidegate_cluster::ReplicaManager;
use tidegate_metadata::config::{Described, Layers, StaticConfig};
use tidegate_metadata::{
    AclOperation, Command, Configs, Intent, MirroredTopic, NewTopic, Reply, Revision, Topic,
    TopicEdit, is_internal_topic,
};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicId};

pub use self::describe::{TopicReport, TopicSummary};
use super::configs::ConfigChange;
use crate::auth::Authorizer;
use crate::caller::Caller;
use crate::changes::{Changes, retry_conflicts};
use crate::lookup::writable_topic;
use crate::plugins::TopicPolicies;
use crate::quotas::QuotaManager;

#[derive(Clone, Debug, Default)]
pub struct TopicSpec {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    /// Each partition's replicas. It is an alternative to the two counts.
    pub assignment: Vec<Vec<NodeId>>,
    pub configs: Configs,
}

/// A topic as it was created, or would be, with whatever the policies amended.
#[derive(Clone, Debug)]
pub struct CreatedTopic {
    /// Not set under [`Intent::ValidateOnly`].
    pub id: TopicId,
    pub topic: NewTopic,
    /// `None` if the topic is not stored, as under [`Intent::ValidateOnly`].
    pub revision: Option<Revision>,
    /// Every config in effect, with the defaults. `None` if the caller may not describe them.
    pub described: Option<Vec<Described>>,
}

#[derive(Clone, Debug, Default)]
pub struct TopicAlteration {
    pub configs: Option<ConfigChange>,
    /// A new, larger total.
    pub partitions: Option<i32>,
    /// The replicas of the added partitions.
    pub assignment: Option<Vec<Vec<NodeId>>>,
    pub expected: Option<Revision>,
}

pub struct TopicAdmin {
    config: Arc<StaticConfig>,
    authorizer: Arc<Authorizer>,
    replicas: Arc<ReplicaManager>,
    changes: Arc<Changes>,
    policies: Arc<TopicPolicies>,
    quotas: Arc<QuotaManager>,
}

impl TopicAdmin {
    pub(crate) fn new(
        config: &Arc<StaticConfig>,
        authorizer: &Arc<Authorizer>,
        replicas: &Arc<ReplicaManager>,
        changes: &Arc<Changes>,
        policies: &Arc<TopicPolicies>,
        quotas: &Arc<QuotaManager>,
    ) -> Arc<Self> {
        Arc::new(Self {
            config: config.clone(),
            authorizer: authorizer.clone(),
            replicas: replicas.clone(),
            changes: changes.clone(),
            policies: policies.clone(),
            quotas: quotas.clone(),
        })
    }

    /// Submits a command that creates or deletes this many partitions, within the caller's quota.
    async fn mutate(
        &self,
        caller: &Caller,
        command: Command,
        partitions: i32,
        intent: Intent,
    ) -> Result<Reply, ApiError> {
        if partitions <= 0 || intent == Intent::ValidateOnly {
            return self.changes.submit(caller, command, intent).await;
        }
        self.quotas.check_mutations(caller)?;
        let reply = self.changes.submit(caller, command, intent).await?;
        self.quotas.charge_mutations(caller, partitions);
        Ok(reply)
    }

    pub async fn create(
        &self,
        caller: &Caller,
        spec: TopicSpec,
        intent: Intent,
    ) -> Result<CreatedTopic, ApiError> {
        self.create_as(caller, spec, Operation::Create, intent).await
    }

    /// `operation` is what the topic policies are told.
    pub(crate) async fn create_as(
        &self,
        caller: &Caller,
        spec: TopicSpec,
        operation: Operation,
        intent: Intent,
    ) -> Result<CreatedTopic, ApiError> {
        if !self.authorizer.allows_cluster(caller, AclOperation::Create) {
            self.authorizer.authorize_topic(caller, AclOperation::Create, &spec.name)?;
        }
        self.create_authorized(caller, spec, operation, intent, &Command::CreateTopic).await
    }

    /// `command` gives what creates the topic, as the policies have left it.
    pub(crate) async fn create_authorized(
        &self,
        caller: &Caller,
        spec: TopicSpec,
        operation: Operation,
        intent: Intent,
        command: &(dyn Fn(NewTopic) -> Command + Sync),
    ) -> Result<CreatedTopic, ApiError> {
        let TopicSpec { name, partitions, replication_factor, assignment, configs } = spec;
        if is_internal_topic(&name) && !self.replicas.image().topics.contains_key(&*name) {
            return Err(
                ErrorCode::INVALID_REQUEST.because(format!("the broker creates {name} itself"))
            );
        }
        let (partitions, replication_factor) =
            match (assignment.first(), partitions.or(replication_factor)) {
                (Some(_), Some(_)) => {
                    return Err(ErrorCode::INVALID_REQUEST.because(
                        "give either an assignment, or partitions and a replication factor",
                    ));
                }
                (Some(first), None) => (assignment.len() as i32, first.len().max(1) as i32),
                (None, _) => (
                    partitions.unwrap_or(self.config.broker.num_partitions),
                    replication_factor.unwrap_or(self.config.broker.default_replication_factor),
                ),
            };
        let mut topic = NewTopic { name, partitions, replication_factor, assignment, configs };
        let image = self.replicas.image();
        if self.policies.apply_to(&image, &topic.name) {
            // Validate first, so that policies see only changes that the controller would accept.
            self.changes.submit(caller, command(topic.clone()), Intent::ValidateOnly).await?;
            let asked = self.policies.proposed(
                &image,
                &topic.name,
                partitions,
                replication_factor as usize,
                topic.configs,
            );
            let amended = self
                .policies
                .review(&image, caller, operation, None, Some(asked))
                .await
                .inspect_err(|error| {
                    self.policies.report_refusal(caller, &topic.name, intent, error)
                })?;
            let amended = amended.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            (topic.partitions, topic.replication_factor) =
                (amended.partitions as i32, amended.replication_factor as i32);
            topic.configs = amended.configs;
        }
        self.check_has_store(&topic.configs)?;
        self.policies.check_compaction(&image, &topic.name, None, &topic.configs).await?;
        let id = match self.mutate(caller, command(topic.clone()), topic.partitions, intent).await?
        {
            Reply::Created(id) if intent == Intent::Apply => id,
            _ => TopicId::ZERO,
        };
        let image = self.replicas.image();
        let revision = image.topic_by_id(id).map(|stored| stored.revision);
        let described = self.may_see_configs(caller, &topic.name).then(|| {
            let layers = Layers::new(&image, &self.config);
            layers.for_replicas(topic.replication_factor as usize).describe_topic(&topic.configs)
        });
        if described.is_none() {
            // A policy may have added configs.
            topic.configs.clear();
        }
        Ok(CreatedTopic { id, topic, revision, described })
    }

    /// Changes configs and adds partitions in one step. Returns the topic as it is after the
    /// change, or as it would be.
    pub async fn alter(
        &self,
        caller: &Caller,
        name: &str,
        alteration: TopicAlteration,
        intent: Intent,
    ) -> Result<TopicSummary, ApiError> {
        if alteration.partitions.is_some() {
            self.authorizer.authorize_topic(caller, AclOperation::Alter, name)?;
        }
        if alteration.configs.is_some() || alteration.partitions.is_none() {
            self.authorizer.authorize_topic(caller, AclOperation::AlterConfigs, name)?;
        }
        if alteration.partitions.is_some() && is_internal_topic(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(format!(
                "more partitions in {name} would move groups and transactions away from their \
                 records"
            )));
        }
        retry_conflicts(alteration.expected, || {
            self.try_alter(caller, name, &alteration, intent, None)
        })
        .await
    }

    /// It checks no ACL. `mirrored` is given if a mirror alters the topic.
    pub(crate) async fn try_alter(
        &self,
        caller: &Caller,
        name: &str,
        alteration: &TopicAlteration,
        intent: Intent,
        mirrored: Option<&MirroredTopic>,
    ) -> Result<TopicSummary, ApiError> {
        let image = self.replicas.image();
        let topic = writable_topic(&image, name, alteration.expected)?;
        let configs = match &alteration.configs {
            Some(change) => change.apply(
                &topic.configs,
                &Layers::new(&image, &self.config).describe_topic(&topic.configs),
            )?,
            None => topic.configs.clone(),
        };
        let mut edit = TopicEdit {
            configs,
            partitions: alteration.partitions,
            assignment: alteration.assignment.clone(),
        };
        let command = |edit: &TopicEdit| {
            for_mirror(
                name,
                mirrored,
                Command::AlterTopic { id: topic.id, expected: topic.revision, edit: edit.clone() },
            )
        };
        if self.policies.apply_to(&image, name) {
            self.changes.submit(caller, command(&edit), Intent::ValidateOnly).await?;
            let total = edit.partitions.unwrap_or(topic.partition_count());
            let steps = [
                (Operation::AlterConfig, alteration.configs.is_some()),
                (Operation::AddPartitions, edit.partitions.is_some()),
            ];
            for (operation, _) in steps.into_iter().filter(|(_, is_asked)| *is_asked) {
                let after = self.policies.proposed(
                    &image,
                    name,
                    total,
                    topic.replication_factor(),
                    edit.configs,
                );
                let before = self.policies.existing(&image, topic);
                let amended = self
                    .policies
                    .review(&image, caller, operation, Some(before), Some(after))
                    .await
                    .inspect_err(|error| {
                        self.policies.report_refusal(caller, name, intent, error)
                    })?;
                edit.configs = amended.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?.configs;
            }
        }
        if !topic.is_tiered() {
            self.check_has_store(&edit.configs)?;
        }
        self.policies.check_compaction(&image, name, Some(&topic.configs), &edit.configs).await?;
        let added =
            edit.partitions.map_or(0, |total| total.saturating_sub(topic.partition_count()));
        self.mutate(caller, command(&edit), added, intent).await?;
        let stored = self.replicas.image().topics.get(name).unwrap_or(topic).clone();
        let summary =
            self.summary(caller, &Topic { configs: edit.configs, ..Topic::clone(&stored) });
        Ok(TopicSummary { partitions: edit.partitions.unwrap_or(summary.partitions), ..summary })
    }

    pub(crate) fn check_has_store(&self, configs: &Configs) -> Result<(), ApiError> {
        if tidegate_metadata::config::enables_remote_storage(configs)
            && self.config.broker.remote_url.is_empty()
        {
            return Err(ErrorCode::INVALID_CONFIG
                .because("remote.storage.enable needs remote.storage.url on the brokers"));
        }
        Ok(())
    }

    /// Also returns the topic's name, if the topic exists and the caller may describe it.
    pub async fn delete_by_id(
        &self,
        caller: &Caller,
        id: TopicId,
    ) -> (Option<String>, Result<(), ApiError>) {
        let Some(topic) = self.replicas.image().topic_by_id(id).cloned() else {
            return (None, Err(ErrorCode::UNKNOWN_TOPIC_ID.into()));
        };
        let name =
            self.authorizer.may_describe_topic(caller, &topic.name).then(|| topic.name.to_string());
        let outcome = self.delete(caller, &topic.name, Some(topic.revision), Intent::Apply).await;
        (name, outcome.map(drop))
    }

    /// Returns the deleted topic's id.
    pub async fn delete(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<TopicId, ApiError> {
        if !self.authorizer.allows_cluster(caller, AclOperation::Delete) {
            self.authorizer.authorize_topic(caller, AclOperation::Delete, name)?;
        }
        if !self.config.broker.delete_topic_enable {
            return Err(ErrorCode::TOPIC_DELETION_DISABLED.because("Topic deletion is disabled."));
        }
        if is_internal_topic(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION
                .because(format!("{name} is internal, and cannot be deleted")));
        }
        retry_conflicts(expected, || async {
            let image = self.replicas.image();
            let topic = writable_topic(&image, name, expected)?;
            let before = self.policies.existing(&image, topic);
            self.policies
                .review(&image, caller, Operation::Delete, Some(before), None)
                .await
                .inspect_err(|error| self.policies.report_refusal(caller, name, intent, error))?;
            let command = Command::DeleteTopic { id: topic.id, expected: topic.revision };
            self.mutate(caller, command, topic.partition_count(), intent).await?;
            Ok(topic.id)
        })
        .await
    }
}

pub(crate) fn for_mirror(
    topic: &str,
    mirrored: Option<&MirroredTopic>,
    change: Command,
) -> Command {
    match mirrored {
        Some(mirrored) => Command::ForMirror(topic.into(), mirrored.clone(), change.into()),
        None => change,
    }
}
