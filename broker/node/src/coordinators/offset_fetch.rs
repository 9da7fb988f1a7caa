//! Reading committed offsets.

use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponseTopic,
    OffsetFetchResponseTopics,
};
use tidegate_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse};
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, TopicPartition};

use super::asker::Asker;
use crate::offsets::EARLIEST_TIME;
use crate::{Caller, Node};

const FETCH_GROUP_ERROR_VERSION: i16 = 2;
const FETCH_BATCHED_VERSION: i16 = 8;

impl Node {
    pub async fn offset_fetch(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetFetchRequest,
    ) -> OffsetFetchResponse {
        let asker = Asker { node: self, caller, version, topic_right: AclOperation::Describe };
        if version >= FETCH_BATCHED_VERSION {
            let mut groups = Vec::new();
            for group in tidegate_protocol::distinct(request.groups, |group| group.group_id.clone())
            {
                let outcome = self.fetch_offsets(&asker, &group, request.require_stable).await;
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
        match self.fetch_offsets(&asker, &group, request.require_stable).await {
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
        asker: &Asker<'_>,
        group: &OffsetFetchRequestGroup,
        require_stable: bool,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let shard = self.group_shard(asker.caller, AclOperation::Describe, &group.group_id).await?;
        let mut topics = shard
            .look(|groups, context| {
                asker.with(|client| groups.fetch_offsets(group, require_stable, client, context))
            })
            .await??;
        self.pass_expired_offsets_of_views(&mut topics).await;
        Ok(topics)
    }

    /// A commit on a view stays before a dropped run, until retention passes it. Some clients check
    /// such an offset themselves and reset to the latest, which would skip kept records. So they are
    /// given the log's start.
    async fn pass_expired_offsets_of_views(&self, topics: &mut [OffsetFetchResponseTopics]) {
        let image = self.cluster.replicas.image();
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
            commits.into_iter().zip(self.find_offsets(&partitions, EARLIEST_TIME).await)
        {
            if let Some(start) =
                start.ok().flatten().filter(|start| *start > commit.committed_offset)
            {
                (commit.committed_offset, commit.committed_leader_epoch) =
                    (start, LeaderEpoch::NONE);
            }
        }
    }

    /// Every offset committed in the groups that this broker coordinates, for the lag metric.
    pub(super) fn committed_offsets(&self) -> Vec<(String, TopicPartition, Offset)> {
        let mut offsets = Vec::new();
        for shard in self.coordinators.groups.loaded() {
            // A shard that has just closed has nothing to report.
            let _ = shard.peek(|groups, world| {
                let groups = &groups.coordinator;
                for name in groups.group_ids() {
                    offsets.extend(
                        groups
                            .committed_offsets(name, world)
                            .map(|(partition, offset)| (name.to_owned(), partition, offset)),
                    );
                }
            });
        }
        offsets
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
