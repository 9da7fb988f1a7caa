//! `TopicService`.

use tidegate_metadata::{AclOperation, Image, ResourceType, Topic, is_internal_topic};
use tidegate_node::{CreatedTopic, TopicAlteration, TopicSpec};
use tidegate_proto as proto;
use tidegate_protocol::{ErrorCode, NodeId};

use super::config::{configs, edits};
use super::{Call, Outcome, asked_page, attachment, count, intent, not_found};
use crate::page::page;

service!(topic_service_server::TopicService {
    list_topics(ListTopicsRequest) -> ListTopicsResponse,
    get_topic(GetTopicRequest) -> GetTopicResponse,
    create_topic(CreateTopicRequest) -> CreateTopicResponse,
    update_topic(UpdateTopicRequest) -> UpdateTopicResponse,
    delete_topic(DeleteTopicRequest) -> DeleteTopicResponse,
});

impl Call {
    async fn list_topics(
        &self,
        request: proto::ListTopicsRequest,
    ) -> Outcome<proto::ListTopicsResponse> {
        let image = self.image();
        let visible = (image.topics.values())
            .filter(|topic| request.include_internal || !is_internal_topic(&topic.name))
            .filter(|topic| self.may_describe(&topic.name));
        let (topics, next_page_token) = page(visible, |it| it.name.clone(), asked_page!(request))?;
        let topics = topics.into_iter().map(|topic| self.summary(topic)).collect();
        Ok(proto::ListTopicsResponse { topics, next_page_token })
    }

    async fn get_topic(&self, request: proto::GetTopicRequest) -> Outcome<proto::GetTopicResponse> {
        self.node.authorize_topic(&self.caller, AclOperation::Describe, &request.name)?;
        let image = self.image();
        let topic = find(&image, &request.name)?;
        let ids = |brokers: &[NodeId]| brokers.iter().map(|id| id.0).collect();
        let partitions = (0..).zip(&topic.partitions).map(|(index, state)| proto::Partition {
            index,
            leader: state.leader.is_set().then_some(state.leader.0),
            leader_epoch: state.leader_epoch.0,
            replicas: ids(&state.replicas),
            isr: ids(&state.isr),
            damage: (state.damage.iter())
                .map(|it| proto::Damage { broker: it.broker.0, cause: it.cause.clone() })
                .collect(),
            repairs: state.repairs,
        });
        let views =
            image.views.values().filter(|it| it.topic == topic.name && self.may_describe(&it.name));
        let described = self.node.describe_topic_configs(&self.caller, &topic.name);
        let (attachments, notices) =
            self.node.topic_rules(&self.caller, &topic.name).await.unwrap_or_default();
        let records = match request.count_records {
            true => Some(self.node.count_records(&self.caller, &topic.name).await?),
            false => None,
        };
        Ok(proto::GetTopicResponse {
            attachments: attachments.iter().map(|it| attachment::to_proto(it)).collect(),
            notices: attachment::notices(notices),
            records,
            topic: Some(self.summary(topic)),
            partitions: partitions.collect(),
            configs: described.map(configs).unwrap_or_default(),
            views: views.map(|view| view.name.to_string()).collect(),
        })
    }

    async fn create_topic(
        &self,
        request: proto::CreateTopicRequest,
    ) -> Outcome<proto::CreateTopicResponse> {
        let spec = TopicSpec {
            name: request.name,
            partitions: request.partitions.map(count),
            replication_factor: request.replication_factor.map(count),
            assignment: Vec::new(),
            configs: request.configs,
        };
        let CreatedTopic { id, topic } =
            self.node.create_topic(&self.caller, spec, intent(request.validate_only)).await?;
        let stored = self.image().topic_by_id(id).cloned();
        let topic = proto::Topic {
            name: topic.name,
            id: stored.as_ref().map(|stored| stored.id.to_string()).unwrap_or_default(),
            partitions: topic.partitions.cast_unsigned(),
            replication_factor: topic.replication_factor.cast_unsigned(),
            configs: topic.configs,
            configs_hidden: false,
            internal: false,
            revision: stored.map_or(0, |stored| stored.revision),
        };
        Ok(proto::CreateTopicResponse { topic: Some(topic) })
    }

    async fn update_topic(
        &self,
        request: proto::UpdateTopicRequest,
    ) -> Outcome<proto::UpdateTopicResponse> {
        let (name, intent) = (request.name, intent(request.validate_only));
        let has_edits = !(request.set_configs.is_empty() && request.unset_configs.is_empty());
        let alteration = TopicAlteration {
            configs: has_edits.then(|| edits(request.set_configs, request.unset_configs)),
            partitions: request.partitions.map(count),
            assignment: None,
            expected: request.expected_revision,
        };
        let configs = self.node.alter_topic(&self.caller, &name, alteration, intent).await?;
        let after = Topic { configs, ..find(&self.image(), &name)?.clone() };
        let mut topic = self.summary(&after);
        topic.partitions = request.partitions.unwrap_or(topic.partitions);
        Ok(proto::UpdateTopicResponse { topic: Some(topic) })
    }

    async fn delete_topic(
        &self,
        request: proto::DeleteTopicRequest,
    ) -> Outcome<proto::DeleteTopicResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.delete_topic(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeleteTopicResponse {})
    }

    fn may_describe(&self, topic: &str) -> bool {
        self.node.allows(&self.caller, AclOperation::Describe, ResourceType::Topic, topic)
    }

    fn may_see_configs(&self, topic: &str) -> bool {
        self.node.allows(&self.caller, AclOperation::DescribeConfigs, ResourceType::Topic, topic)
    }

    fn summary(&self, topic: &Topic) -> proto::Topic {
        let configs = self.may_see_configs(&topic.name).then(|| topic.configs.clone());
        proto::Topic {
            name: topic.name.to_string(),
            id: topic.id.to_string(),
            partitions: topic.partitions.len() as u32,
            replication_factor: topic.replication_factor() as u32,
            configs_hidden: configs.is_none(),
            configs: configs.unwrap_or_default(),
            internal: is_internal_topic(&topic.name),
            revision: topic.revision,
        }
    }
}

fn find<'a>(image: &'a Image, name: &str) -> Outcome<&'a Topic> {
    match image.topics.get(name) {
        Some(topic) => Ok(topic),
        None if image.views.contains_key(name) => Err(ErrorCode::RESOURCE_NOT_FOUND
            .because(format!("{name} is a view; see `tidegate view describe {name}`"))),
        None => Err(not_found("topic", name)),
    }
}
