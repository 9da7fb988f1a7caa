//! `TopicService`.

use tidegate_metadata::is_internal_topic;
use tidegate_node::{CreatedTopic, TopicAlteration, TopicReport, TopicSpec, TopicSummary};
use tidegate_proto as proto;
use tidegate_protocol::NodeId;

use super::config::{configs, edits};
use super::{Call, Outcome, asked_page, attachment, count, intent};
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
        let visible = self
            .node
            .topic_admin
            .list(&self.caller)
            .filter(|topic| request.include_internal || !is_internal_topic(&topic.name));
        let (topics, next_page_token) = page(visible, |it| it.name.clone(), asked_page!(request))?;
        let topics = topics.into_iter().map(to_proto).collect();
        Ok(proto::ListTopicsResponse { topics, next_page_token })
    }

    async fn get_topic(&self, request: proto::GetTopicRequest) -> Outcome<proto::GetTopicResponse> {
        let TopicReport { summary: topic, partitions, views } =
            self.node.topic_admin.describe(&self.caller, &request.name)?;
        let ids = |brokers: &[NodeId]| brokers.iter().map(|id| id.0).collect();
        let partitions = (0..).zip(&partitions).map(|(index, state)| proto::Partition {
            index,
            leader: state.leader.is_set().then_some(state.leader.0),
            leader_epoch: state.leader_epoch.0,
            replicas: ids(&state.replicas),
            isr: ids(&state.isr),
            damage: (state.damage.iter())
                .map(|it| proto::Damage { broker: it.broker.0, cause: it.cause.clone() })
                .collect(),
            repairs: state.repairs,
            remote_end: state.remote.as_ref().map(|log| log.end.0),
            remote_bytes: state.remote.as_ref().map(|log| log.size_bytes),
        });
        let described = self.node.config_admin.describe_topic(&self.caller, &topic.name);
        let (attachments, notices) = self
            .node
            .attachment_admin
            .of_topic(&self.caller, &topic.name)
            .await
            .unwrap_or_default();
        let records = match request.count_records {
            true => Some(self.node.offsets.count_records(&self.caller, &topic.name).await?),
            false => None,
        };
        Ok(proto::GetTopicResponse {
            attachments: attachments.iter().map(|it| attachment::to_proto(it)).collect(),
            notices: attachment::notices(notices),
            records,
            topic: Some(to_proto(topic)),
            partitions: partitions.collect(),
            configs: described.map(configs).unwrap_or_default(),
            views: views.iter().map(ToString::to_string).collect(),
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
        let CreatedTopic { id, topic, revision, described } =
            self.node.topic_admin.create(&self.caller, spec, intent(request.validate_only)).await?;
        let topic = proto::Topic {
            name: topic.name,
            id: revision.map(|_| id.to_string()).unwrap_or_default(),
            partitions: topic.partitions.cast_unsigned(),
            replication_factor: topic.replication_factor.cast_unsigned(),
            configs: topic.configs,
            configs_hidden: described.is_none(),
            internal: false,
            mirror: String::new(),
            revision: revision.unwrap_or(0),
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
        let topic = self.node.topic_admin.alter(&self.caller, &name, alteration, intent).await?;
        Ok(proto::UpdateTopicResponse { topic: Some(to_proto(topic)) })
    }

    async fn delete_topic(
        &self,
        request: proto::DeleteTopicRequest,
    ) -> Outcome<proto::DeleteTopicResponse> {
        let (expected, intent) = (request.expected_revision, intent(request.validate_only));
        self.node.topic_admin.delete(&self.caller, &request.name, expected, intent).await?;
        Ok(proto::DeleteTopicResponse {})
    }
}

fn to_proto(topic: TopicSummary) -> proto::Topic {
    proto::Topic {
        name: topic.name.to_string(),
        id: topic.id.to_string(),
        partitions: topic.partitions.cast_unsigned(),
        replication_factor: topic.replication_factor as u32,
        configs_hidden: topic.configs.is_none(),
        configs: topic.configs.unwrap_or_default(),
        internal: is_internal_topic(&topic.name),
        mirror: topic.mirror.unwrap_or_default(),
        revision: topic.revision,
    }
}
