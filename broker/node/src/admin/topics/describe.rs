//! Lists and describes topics for an operator. `discovery` does so for Kafka clients.

use std::sync::Arc;

use tidegate_metadata::{
    AclOperation, Configs, Image, PartitionState, ResourceType, Revision, Topic,
};
use tidegate_protocol::{ApiError, ErrorCode, TopicId};

use super::TopicAdmin;
use crate::caller::Caller;
use crate::lookup::not_found;

#[derive(Clone, Debug)]
pub struct TopicSummary {
    pub name: Arc<str>,
    pub id: TopicId,
    pub partitions: i32,
    pub replication_factor: usize,
    /// The configs that are set on the topic. `None` if the caller may not describe them.
    pub configs: Option<Configs>,
    pub revision: Revision,
    /// The name of the mirror that copies it.
    pub mirror: Option<String>,
}

#[derive(Clone, Debug)]
pub struct TopicReport {
    pub summary: TopicSummary,
    pub partitions: Vec<Arc<PartitionState>>,
    /// The names of the topic's views that the caller may describe.
    pub views: Vec<Arc<str>>,
}

impl TopicAdmin {
    /// Lists the topics that the caller may describe, sorted by name.
    pub fn list(&self, caller: &Caller) -> impl Iterator<Item = TopicSummary> {
        let topics = self.replicas.image().topics.clone().into_iter();
        let visible = topics.filter(|(name, _)| self.authorizer.may_describe_topic(caller, name));
        visible.map(|(_, topic)| self.summary(caller, &topic))
    }

    pub fn describe(&self, caller: &Caller, name: &str) -> Result<TopicReport, ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Describe, name)?;
        let image = self.replicas.image();
        let topic = find(&image, name)?;
        let views = image.views.values().filter(|view| {
            view.topic == topic.name && self.authorizer.may_describe_topic(caller, &view.name)
        });
        Ok(TopicReport {
            summary: self.summary(caller, topic),
            partitions: topic.partitions.iter().cloned().collect(),
            views: views.map(|view| view.name.clone()).collect(),
        })
    }

    pub(super) fn may_see_configs(&self, caller: &Caller, topic: &str) -> bool {
        self.authorizer.allows(caller, AclOperation::DescribeConfigs, ResourceType::Topic, topic)
    }

    pub(super) fn summary(&self, caller: &Caller, topic: &Topic) -> TopicSummary {
        TopicSummary {
            name: topic.name.clone(),
            id: topic.id,
            partitions: topic.partition_count(),
            replication_factor: topic.replication_factor(),
            configs: self.may_see_configs(caller, &topic.name).then(|| topic.configs.clone()),
            revision: topic.revision,
            mirror: self.replicas.image().mirror_of(&topic.name).map(|it| it.mirror.clone()),
        }
    }
}

fn find<'a>(image: &'a Image, name: &str) -> Result<&'a Topic, ApiError> {
    match image.topics.get(name) {
        Some(topic) => Ok(topic),
        None if image.views.contains_key(name) => Err(ErrorCode::RESOURCE_NOT_FOUND
            .because(format!("{name} is a view; see `tidegate view describe {name}`"))),
        None => Err(not_found("topic", name)),
    }
}
