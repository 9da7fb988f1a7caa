//! Kafka's requests to describe, reset and delete the start offsets of share groups.

use std::collections::BTreeMap;

use tidegate_metadata::{AclOperation, Action, Feature, Subject};
use tidegate_protocol::messages::{
    alter_share_group_offsets as alter, delete_share_group_offsets as delete,
    describe_share_group_offsets as describe,
};
use tidegate_protocol::{ApiError, ErrorCode, TopicId, TopicPartition, distinct};

use super::Groups;
use super::share_calls::share_state_of;
use crate::caller::Caller;

impl Groups {
    pub async fn describe_share_group_offsets(
        &self,
        caller: &Caller,
        request: describe::DescribeShareGroupOffsetsRequest,
    ) -> describe::DescribeShareGroupOffsetsResponse {
        let mut groups = Vec::new();
        for describe::RequestGroup { group_id, topics } in
            distinct(request.groups, |group| group.group_id.clone())
        {
            let (error, topics) = split(self.share_offsets_of(caller, &group_id, topics).await);
            let (error_code, error_message) = (error.code, error.message);
            groups.push(describe::ResponseGroup { group_id, topics, error_code, error_message });
        }
        describe::DescribeShareGroupOffsetsResponse { groups, ..Default::default() }
    }

    /// With no `topics`, it gives those that the group has offsets for and the caller may describe.
    async fn share_offsets_of(
        &self,
        caller: &Caller,
        group_id: &str,
        topics: Option<Vec<describe::RequestTopic>>,
    ) -> Result<Vec<describe::ResponseTopic>, ApiError> {
        let coordinator = self.group_coordinator(caller, AclOperation::Describe, group_id).await?;
        let state =
            coordinator.inspect(|groups, at| share_state_of(groups, group_id, at.topics)).await?;
        let (mut positions, reader) =
            state.map(|state| (state.share_positions, state.reader)).unwrap_or_default();
        positions.retain(|it| self.authorizer.may_describe_topic(caller, &it.partition.topic));
        let backlogs = self.lag.share_backlogs(&positions, reader).await;
        let known: BTreeMap<_, _> = positions
            .iter()
            .zip(backlogs)
            .map(|(it, backlog)| (&it.partition, (it, backlog)))
            .collect();
        let topics = topics.unwrap_or_else(|| {
            let by_topic =
                positions.chunk_by(|left, right| left.partition.topic == right.partition.topic);
            let topics = by_topic.map(|same| describe::RequestTopic {
                topic_name: same[0].partition.topic.to_string(),
                partitions: same.iter().map(|it| it.partition.partition).collect(),
            });
            topics.collect()
        });
        let image = self.replicas.image();
        let topics = topics.into_iter().map(|describe::RequestTopic { topic_name, partitions }| {
            let right =
                self.authorizer.authorize_topic(caller, AclOperation::Describe, &topic_name);
            let topic_id = image.id_of(&topic_name).filter(|_| right.is_ok());
            let name = topic_id.and_then(|id| image.names.get(&id));
            let error_code = right.map_or_else(|error| error.code, |()| ErrorCode::NONE);
            let partitions = partitions.into_iter().map(|partition_index| {
                let mut answer = describe::ResponsePartition {
                    partition_index,
                    error_code,
                    ..Default::default()
                };
                let key = name.map(|name| TopicPartition::new(name.clone(), partition_index));
                if let Some((position, backlog)) = key.and_then(|key| known.get(&key)) {
                    answer.start_offset = position.start_offset;
                    answer.leader_epoch = position.leader_epoch;
                    answer.lag = backlog.lag.unwrap_or(-1);
                }
                answer
            });
            let (partitions, topic_id) = (partitions.collect(), topic_id.unwrap_or_default());
            describe::ResponseTopic { topic_name, topic_id, partitions }
        });
        Ok(topics.collect())
    }

    fn readable_topic(&self, caller: &Caller, name: &str) -> Result<TopicId, ApiError> {
        self.authorizer.authorize_topic(caller, AclOperation::Read, name)?;
        Ok(self.replicas.image().id_of(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?)
    }

    pub async fn alter_share_group_offsets(
        &self,
        caller: &Caller,
        request: alter::AlterShareGroupOffsetsRequest,
    ) -> alter::AlterShareGroupOffsetsResponse {
        let (error, responses) = split(self.alter_share_offsets(caller, request).await);
        let (error_code, error_message) = (error.code, error.message);
        alter::AlterShareGroupOffsetsResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            responses,
        }
    }

    async fn alter_share_offsets(
        &self,
        caller: &Caller,
        alter::AlterShareGroupOffsetsRequest { group_id, topics }: alter::AlterShareGroupOffsetsRequest,
    ) -> Result<Vec<alter::ResponseTopic>, ApiError> {
        let coordinator = self.group_coordinator(caller, AclOperation::Read, &group_id).await?;
        self.replicas.image().require(Feature::SHARE_GROUPS)?;
        let ids: Vec<_> =
            topics.iter().map(|it| self.readable_topic(caller, &it.topic_name)).collect();
        let mut offsets = Vec::new();
        for (topic, id) in topics.iter().zip(&ids) {
            let Ok(id) = id else { continue };
            offsets.extend(
                topic.partitions.iter().map(|it| ((*id, it.partition_index), it.start_offset)),
            );
        }
        let outcomes = coordinator
            .update(|groups, context| groups.reset_share_offsets(&group_id, &offsets, context))
            .await??;
        let count = outcomes.iter().flatten().count();
        if count > 0 {
            let detail = format!("the start offsets of {count} partition(s) were reset");
            self.changes.audit(caller, Subject::Group, Action::Updated, &group_id, detail).await;
        }
        let mut outcomes = outcomes.into_iter();
        let topics = topics.into_iter().zip(ids).map(|(topic, id)| {
            let partitions = topic.partitions.iter().map(|partition| {
                let outcome =
                    id.clone().and_then(|_| outcomes.next().expect("each has an outcome"));
                let ApiError { code: error_code, message: error_message } = split(outcome).0;
                let partition_index = partition.partition_index;
                alter::ResponsePartition { partition_index, error_code, error_message }
            });
            let partitions = partitions.collect();
            let (topic_name, topic_id) = (topic.topic_name, id.unwrap_or_default());
            alter::ResponseTopic { topic_name, topic_id, partitions }
        });
        Ok(topics.collect())
    }

    pub async fn delete_share_group_offsets(
        &self,
        caller: &Caller,
        request: delete::DeleteShareGroupOffsetsRequest,
    ) -> delete::DeleteShareGroupOffsetsResponse {
        let (error, responses) = split(self.delete_share_offsets(caller, request).await);
        let (error_code, error_message) = (error.code, error.message);
        delete::DeleteShareGroupOffsetsResponse {
            throttle_time_ms: 0,
            error_code,
            error_message,
            responses,
        }
    }

    async fn delete_share_offsets(
        &self,
        caller: &Caller,
        delete::DeleteShareGroupOffsetsRequest { group_id, topics }: delete::DeleteShareGroupOffsetsRequest,
    ) -> Result<Vec<delete::ResponseTopic>, ApiError> {
        let coordinator = self.group_coordinator(caller, AclOperation::Delete, &group_id).await?;
        let names: Vec<_> =
            distinct(topics.into_iter().map(|it| it.topic_name), String::clone).collect();
        let ids: Vec<_> = names.iter().map(|name| self.readable_topic(caller, name)).collect();
        let allowed: Vec<_> = ids.iter().flatten().copied().collect();
        let had_offsets = coordinator
            .update(|groups, context| groups.delete_share_offsets(&group_id, &allowed, context))
            .await??;
        let count = had_offsets.iter().filter(|had| **had).count();
        if count > 0 {
            let detail = format!("the start offsets of {count} topic(s) were deleted");
            self.changes.audit(caller, Subject::Group, Action::Updated, &group_id, detail).await;
        }
        let mut had_offsets = had_offsets.into_iter();
        let topics = names.into_iter().zip(ids).map(|(topic_name, id)| {
            let (error, topic_id) = split(id.and_then(|id| {
                match had_offsets.next() {
                    Some(true) => Ok(id),
                    _ => Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                        .because("There is no offset information to delete.")),
                }
            }));
            let (error_code, error_message) = (error.code, error.message);
            delete::ResponseTopic { topic_name, topic_id, error_code, error_message }
        });
        Ok(topics.collect())
    }
}

fn split<T: Default>(outcome: Result<T, ApiError>) -> (ApiError, T) {
    match outcome {
        Ok(value) => (ApiError::default(), value),
        Err(error) => (error, T::default()),
    }
}
