//! Reading committed offsets.

use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use tidegate_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tidegate_protocol::{ErrorCode, LeaderEpoch, TopicPartition};

use super::Groups;
use super::caller::GroupCaller;
use crate::caller::Caller;
use crate::offsets::EARLIEST_TIME;

const FETCH_GROUP_ERROR_VERSION: i16 = 2;
const FETCH_BATCHED_VERSION: i16 = 8;

impl Groups {
    pub async fn offset_fetch(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetFetchRequest,
    ) -> OffsetFetchResponse {
        let group_caller = self.group_caller(caller, version, AclOperation::Describe);
        if version >= FETCH_BATCHED_VERSION {
            let mut groups = Vec::new();
            for group in tidegate_protocol::distinct(request.groups, |group| group.group_id.clone())
            {
                let outcome =
                    self.fetch_offsets(&group_caller, &group, request.require_stable).await;
                let error_code = outcome.as_ref().err().copied().unwrap_or_default();
                groups.push(OffsetFetchResponseGroup {
                    group_id: group.group_id,
                    topics: outcome.unwrap_or_default(),
                    error_code,
                });
            }
            return OffsetFetchResponse { groups, ..Default::default() };
        }

        let batched = |topic: &OffsetFetchRequestTopic| OffsetFetchRequestTopics {
            name: topic.name.clone(),
            partition_indexes: topic.partition_indexes.clone(),
            ..Default::default()
        };
        let topics = request.topics.as_ref().map(|topics| topics.iter().map(batched).collect());
        let group =
            OffsetFetchRequestGroup { group_id: request.group_id, topics, ..Default::default() };
        match self.fetch_offsets(&group_caller, &group, request.require_stable).await {
            Ok(topics) => OffsetFetchResponse {
                topics: topics.into_iter().map(unbatched).collect(),
                ..Default::default()
            },
            Err(error_code) => {
                let topics = request
                    .topics
                    .into_iter()
                    .flatten()
                    .filter(|_| version < FETCH_GROUP_ERROR_VERSION)
                    .map(|topic| {
                        let failed = |partition_index| OffsetFetchResponsePartition {
                            partition_index,
                            error_code,
                            metadata: Some(String::new()),
                            ..Default::default()
                        };
                        OffsetFetchResponseTopic {
                            name: topic.name,
                            partitions: topic.partition_indexes.into_iter().map(failed).collect(),
                        }
                    });
                OffsetFetchResponse { topics: topics.collect(), error_code, ..Default::default() }
            }
        }
    }

    async fn fetch_offsets(
        &self,
        group_caller: &GroupCaller<'_>,
        group: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let coordinator = self
            .group_coordinator(group_caller.caller, AclOperation::Describe, &group.group_id)
            .await?;
        let mut topics = coordinator
            .inspect(|groups, context| {
                group_caller
                    .with(|client| groups.fetch_offsets(group, require_stable, client, context))
            })
            .await??;
        self.advance_expired_offsets_of_views(&mut topics).await;
        Ok(topics)
    }

    /// On a view, a committed offset stays before a run of dropped records, and retention may pass
    /// it. Some clients detect that themselves and reset to the latest offset, which would skip
    /// kept records. So the reply has the log's start instead.
    async fn advance_expired_offsets_of_views(&self, topics: &mut [OffsetFetchResponseTopics]) {
        let image = self.replicas.image();
        let (mut partitions, mut commits) = (Vec::new(), Vec::new());
        for topic in topics {
            let name = image.names.get(&topic.topic_id).map_or(&*topic.name, |name| name);
            let Some(view) = image.views.get(name) else { continue };
            for commit in topic.partitions.iter_mut().filter(|it| it.committed_offset.is_set()) {
                partitions.push(TopicPartition::new(view.name.clone(), commit.partition_index));
                commits.push(commit);
            }
        }
        for (commit, start) in
            commits.into_iter().zip(self.finder.find(&partitions, EARLIEST_TIME).await)
        {
            if let Some(start) =
                start.ok().flatten().filter(|start| *start > commit.committed_offset)
            {
                (commit.committed_offset, commit.committed_leader_epoch) =
                    (start, LeaderEpoch::NONE);
            }
        }
    }
}

fn unbatched(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| OffsetFetchResponsePartition {
        partition_index: partition.partition_index,
        committed_offset: partition.committed_offset,
        committed_leader_epoch: partition.committed_leader_epoch,
        metadata: partition.metadata,
        error_code: partition.error_code,
    });
    OffsetFetchResponseTopic { name: topic.name, partitions: partitions.collect() }
}
