//! CreateTopics.

use tidegate_node::{CreatedTopic, TopicSpec};
use tidegate_protocol::messages::create_topics::*;
use tidegate_protocol::{ApiError, ErrorCode};

use super::alter_configs::to_configs;
use super::{Api, Session, intent, repeated};

const FIRST_VERSION_WITH_QUOTA_ERROR: i16 = 6;

impl Api for CreateTopicsRequest {
    async fn handle(self, session: &mut Session) -> CreateTopicsResponse {
        let repeats = repeated(self.topics.iter().map(|topic| topic.name.clone()));
        let mut topics: Vec<_> = repeats
            .iter()
            .map(|name| {
                failed(name.clone(), ErrorCode::INVALID_REQUEST.because("Duplicate topic name."))
            })
            .collect();
        for topic in self.topics.into_iter().filter(|topic| !repeats.contains(&topic.name)) {
            let name = topic.name.clone();
            session.await_mutation_quota(FIRST_VERSION_WITH_QUOTA_ERROR).await;
            let creating = async {
                session
                    .node()
                    .topic_admin
                    .create(&session.caller, to_spec(topic)?, intent(self.validate_only))
                    .await
            };
            topics.push(creating.await.map_or_else(|error| failed(name, error), created));
        }
        let throttle_time_ms = session.mutation_throttle_ms(topics.iter().map(|it| it.error_code));
        CreateTopicsResponse { throttle_time_ms, topics }
    }
}

fn to_spec(mut topic: CreatableTopic) -> Result<TopicSpec, ApiError> {
    topic.assignments.sort_by_key(|assignment| assignment.partition_index);
    if (0..).zip(&topic.assignments).any(|(index, assignment)| assignment.partition_index != index)
    {
        return Err(ErrorCode::INVALID_REPLICA_ASSIGNMENT
            .because("partitions should be a consecutive 0-based integer sequence"));
    }
    Ok(TopicSpec {
        name: topic.name,
        partitions: Some(topic.num_partitions).filter(|&count| count != -1),
        replication_factor: Some(topic.replication_factor.into()).filter(|&count| count != -1),
        assignment: topic.assignments.into_iter().map(|assignment| assignment.broker_ids).collect(),
        configs: to_configs(
            topic.configs.into_iter().map(|config| (config.name, config.value)),
            ErrorCode::INVALID_CONFIG,
        )?,
    })
}

fn failed(name: String, error: ApiError) -> CreatableTopicResult {
    CreatableTopicResult {
        name,
        error_code: error.code,
        error_message: error.message,
        configs: Some(Vec::new()),
        ..Default::default()
    }
}

fn created(CreatedTopic { id, topic, described, .. }: CreatedTopic) -> CreatableTopicResult {
    let Some(described) = described else {
        return CreatableTopicResult {
            topic_id: id,
            topic_config_error_code: ErrorCode::TOPIC_AUTHORIZATION_FAILED,
            ..failed(topic.name, ApiError::default())
        };
    };
    let configs = described.into_iter().map(|config| CreatableTopicConfigs {
        name: config.name.into(),
        value: config.value,
        config_source: config.source as i8,
        ..Default::default()
    });
    CreatableTopicResult {
        name: topic.name,
        topic_id: id,
        num_partitions: topic.partitions,
        replication_factor: topic.replication_factor as i16,
        configs: Some(configs.collect()),
        ..Default::default()
    }
}
