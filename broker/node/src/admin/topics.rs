//! Creates, alters and deletes topics, each under the topic policies.

use std::sync::Arc;

use tidegate_metadata::config::Layers;
use tidegate_metadata::controller::check_revision;
use tidegate_metadata::{
    AclOperation, Command, Configs, Image, Intent, NewTopic, Reply, Revision, Subject, Topic,
    TopicEdit, is_internal_topic,
};
use tidegate_plugin_api::Operation;
use tidegate_protocol::{ApiError, ErrorCode, NodeId, TopicId};

use super::{ConfigChange, despite_conflicts};
use crate::{Caller, Node};

#[derive(Clone, Debug, Default)]
pub struct TopicSpec {
    pub name: String,
    /// `None` takes the broker's default.
    pub partitions: Option<i32>,
    pub replication_factor: Option<i32>,
    /// Each partition's replicas. It takes the place of the two counts.
    pub assignment: Vec<Vec<NodeId>>,
    pub configs: Configs,
}

/// A topic as it was created, or would be, with whatever the policies amended.
#[derive(Clone, Debug)]
pub struct CreatedTopic {
    /// Not set under [`Intent::ValidateOnly`].
    pub id: TopicId,
    pub topic: NewTopic,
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

impl Node {
    pub async fn create_topic(
        &self,
        caller: &Caller,
        spec: TopicSpec,
        intent: Intent,
    ) -> Result<CreatedTopic, ApiError> {
        self.create_topic_as(caller, spec, Operation::Create, intent).await
    }

    /// `operation` is what the topic policies are told.
    pub(crate) async fn create_topic_as(
        &self,
        caller: &Caller,
        spec: TopicSpec,
        operation: Operation,
        intent: Intent,
    ) -> Result<CreatedTopic, ApiError> {
        let TopicSpec { name, partitions, replication_factor, assignment, configs } = spec;
        if !self.allows_cluster(caller, AclOperation::Create) {
            self.authorize_topic(caller, AclOperation::Create, &name)?;
        }
        if is_internal_topic(&name) && !self.cluster.replicas.image().topics.contains_key(&*name) {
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
                    partitions.unwrap_or(self.config().num_partitions),
                    replication_factor.unwrap_or(self.config().default_replication_factor),
                ),
            };
        let mut topic = NewTopic { name, partitions, replication_factor, assignment, configs };
        let image = self.cluster.replicas.image();
        if self.plugins.has_topic_policies(&image, &topic.name) {
            // A policy judges only what could otherwise be done.
            self.change(caller, Command::CreateTopic(topic.clone()), Intent::ValidateOnly).await?;
            let asked = self.for_policy(
                &image,
                &topic.name,
                partitions,
                replication_factor as usize,
                topic.configs,
            );
            let amended = self
                .plugins
                .review_topic(&image, caller, operation, None, Some(asked))
                .await
                .inspect_err(|error| self.report_refusal(caller, &topic.name, intent, error))?;
            let amended = amended.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?;
            (topic.partitions, topic.replication_factor) =
                (amended.partitions as i32, amended.replication_factor as i32);
            topic.configs = amended.configs;
        }
        let id = match self.change(caller, Command::CreateTopic(topic.clone()), intent).await? {
            Reply::Created(id) if intent == Intent::Apply => id,
            _ => TopicId::ZERO,
        };
        Ok(CreatedTopic { id, topic })
    }

    /// Changes configs and adds partitions in one step, and returns the topic's own configs.
    pub async fn alter_topic(
        &self,
        caller: &Caller,
        name: &str,
        alteration: TopicAlteration,
        intent: Intent,
    ) -> Result<Configs, ApiError> {
        if alteration.partitions.is_some() {
            self.authorize_topic(caller, AclOperation::Alter, name)?;
        }
        if alteration.configs.is_some() || alteration.partitions.is_none() {
            self.authorize_topic(caller, AclOperation::AlterConfigs, name)?;
        }
        if alteration.partitions.is_some() && is_internal_topic(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(format!("more partitions in {name} would move groups and transactions away from their records")));
        }
        despite_conflicts(alteration.expected, || self.try_alter(caller, name, &alteration, intent))
            .await
    }

    async fn try_alter(
        &self,
        caller: &Caller,
        name: &str,
        alteration: &TopicAlteration,
        intent: Intent,
    ) -> Result<Configs, ApiError> {
        let image = self.cluster.replicas.image();
        let topic = writable_topic(&image, name, alteration.expected)?;
        let configs = match &alteration.configs {
            Some(change) => change.apply(
                &topic.configs,
                &Layers::new(&image, &self.cluster.config).describe_topic(&topic.configs),
            )?,
            None => topic.configs.clone(),
        };
        let mut edit = TopicEdit {
            configs,
            partitions: alteration.partitions,
            assignment: alteration.assignment.clone(),
        };
        let command = |edit: &TopicEdit| Command::AlterTopic {
            id: topic.id,
            expected: topic.revision,
            edit: edit.clone(),
        };
        if self.plugins.has_topic_policies(&image, name) {
            self.change(caller, command(&edit), Intent::ValidateOnly).await?;
            let total = edit.partitions.unwrap_or(topic.partition_count());
            let steps = [
                (Operation::AlterConfig, alteration.configs.is_some()),
                (Operation::AddPartitions, edit.partitions.is_some()),
            ];
            for (operation, _) in steps.into_iter().filter(|(_, is_asked)| *is_asked) {
                let after =
                    self.for_policy(&image, name, total, topic.replication_factor(), edit.configs);
                let before = self.existing_for_policy(&image, topic);
                let amended = self
                    .plugins
                    .review_topic(&image, caller, operation, Some(before), Some(after))
                    .await
                    .inspect_err(|error| self.report_refusal(caller, name, intent, error))?;
                edit.configs = amended.ok_or(ErrorCode::UNKNOWN_SERVER_ERROR)?.configs;
            }
        }
        self.change(caller, command(&edit), intent).await?;
        Ok(edit.configs)
    }

    /// A dry run asks whether a change would pass, so its refusal is only an answer.
    fn report_refusal(&self, caller: &Caller, topic: &str, intent: Intent, error: &ApiError) {
        if intent == Intent::Apply {
            self.refusals.report(caller, Subject::Topic, topic, &error.to_string());
        }
    }

    /// Returns the deleted topic's id.
    pub async fn delete_topic(
        &self,
        caller: &Caller,
        name: &str,
        expected: Option<Revision>,
        intent: Intent,
    ) -> Result<TopicId, ApiError> {
        if !self.allows_cluster(caller, AclOperation::Delete) {
            self.authorize_topic(caller, AclOperation::Delete, name)?;
        }
        if !self.config().delete_topic_enable {
            return Err(ErrorCode::TOPIC_DELETION_DISABLED.because("Topic deletion is disabled."));
        }
        if is_internal_topic(name) {
            return Err(ErrorCode::INVALID_TOPIC_EXCEPTION
                .because(format!("{name} is internal, and cannot be deleted")));
        }
        despite_conflicts(expected, || async {
            let image = self.cluster.replicas.image();
            let topic = writable_topic(&image, name, expected)?;
            let before = self.existing_for_policy(&image, topic);
            self.plugins
                .review_topic(&image, caller, Operation::Delete, Some(before), None)
                .await
                .inspect_err(|error| self.report_refusal(caller, name, intent, error))?;
            self.change(
                caller,
                Command::DeleteTopic { id: topic.id, expected: topic.revision },
                intent,
            )
            .await?;
            Ok(topic.id)
        })
        .await
    }

    /// For a topic that someone else has just created, which this broker may not show yet.
    pub(crate) async fn await_topic(&self, name: &str) -> Option<Arc<Topic>> {
        let mut revisions = self.cluster.replicas.revisions();
        let appearing =
            revisions.wait_for(|_| self.cluster.replicas.image().topics.contains_key(name));
        let _ = tokio::time::timeout(std::time::Duration::from_secs(2), appearing).await;
        self.cluster.replicas.image().topics.get(name).cloned()
    }

    pub(crate) fn existing_for_policy(
        &self,
        image: &Image,
        topic: &Topic,
    ) -> tidegate_plugin_api::Topic {
        self.for_policy(
            image,
            &topic.name,
            topic.partition_count(),
            topic.replication_factor(),
            topic.configs.clone(),
        )
    }

    fn for_policy(
        &self,
        image: &Image,
        name: &str,
        partitions: i32,
        replicas: usize,
        configs: Configs,
    ) -> tidegate_plugin_api::Topic {
        let defaults = Layers::new(image, &self.cluster.config)
            .for_replicas(replicas)
            .describe_topic(&Configs::new());
        let defaults = defaults
            .into_iter()
            .filter_map(|config| Some((config.name.into(), config.value?)))
            .collect();
        tidegate_plugin_api::Topic {
            name: name.into(),
            partitions: partitions as u32,
            replication_factor: replicas as u32,
            configs,
            defaults,
        }
    }
}

/// The topic of that name, with a clear refusal if it is a view.
pub(crate) fn writable_topic<'a>(
    image: &'a Image,
    name: &str,
    expected: Option<Revision>,
) -> Result<&'a Arc<Topic>, ApiError> {
    if let Some(view) = image.views.get(name) {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION.because(format!(
            "{name} is a read-only view of {}; manage it with `tidegate view`",
            view.topic
        )));
    }
    let topic = image.topics.get(name).ok_or_else(|| unknown_topic(name))?;
    check_revision(&format!("topic {name}"), Some(topic.revision), expected)?;
    Ok(topic)
}

pub(crate) fn unknown_topic(name: &str) -> ApiError {
    let name = &name[..name.floor_char_boundary(256)];
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("there is no topic {name:?}"))
}
