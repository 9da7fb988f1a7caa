//! OffsetFetch.

use std::collections::{HashMap, HashSet};

use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopics,
};
use tidegate_protocol::{ErrorCode, Offset, TopicPartition};

use super::{Offsets, entries};
use crate::group::{Client, Context, GroupCoordinator, Membership, Topics};

const TOPIC_IDS_VERSION: i16 = 10;

fn without_offset(partition_index: i32, error_code: ErrorCode) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions {
        partition_index,
        error_code,
        metadata: Some(String::new()),
        ..Default::default()
    }
}

impl GroupCoordinator {
    pub fn committed_offsets(
        &self,
        group_id: &str,
        topics: &dyn Topics,
    ) -> impl Iterator<Item = (TopicPartition, Offset)> {
        let all = self
            .groups
            .get(group_id)
            .into_iter()
            .flat_map(|group| entries(&group.offsets.committed));
        let live = all.filter(|(topic, _, committed)| !committed.is_orphan(topic, topics));
        live.map(|(topic, partition, committed)| {
            (TopicPartition::new(topic, partition), committed.value.offset)
        })
    }

    /// With `require_stable`, an offset that an open transaction may replace gets
    /// `UNSTABLE_OFFSET_COMMIT`.
    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        require_stable: bool,
        client: &Client<'_>,
        context: &Context<'_>,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let group = self.groups.get(&request.group_id);
        if let Some(Membership::Consumer(group)) = group.map(|group| &group.membership)
            && (request.member_id.as_ref().is_some_and(|id| !id.is_empty())
                || request.member_epoch >= 0)
        {
            group.check_epoch(
                request.member_id.as_deref().unwrap_or_default(),
                request.member_epoch,
            )?;
        }
        let none = Offsets::default();
        let offsets = group.map_or(&none, |group| &group.offsets);
        let fetch = |topic: &str, partition_index: i32| {
            if require_stable && offsets.is_pending(topic, partition_index) {
                return without_offset(partition_index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
            }
            let committed = offsets
                .committed
                .get(topic)
                .and_then(|partitions| partitions.get(&partition_index));
            match committed.filter(|committed| !committed.is_orphan(topic, context.topics)) {
                Some(committed) => OffsetFetchResponsePartitions {
                    partition_index,
                    committed_offset: committed.value.offset,
                    committed_leader_epoch: committed
                        .value
                        .leader_epoch
                        .max(tidegate_protocol::LeaderEpoch::NONE),
                    metadata: Some(committed.value.metadata.clone()),
                    error_code: ErrorCode::NONE,
                },
                None => without_offset(partition_index, ErrorCode::NONE),
            }
        };

        let Some(wanted) = &request.topics else {
            let visible = offsets.committed.iter().filter(|(name, _)| (client.may_use_topic)(name));
            let all = visible.filter_map(|(name, partitions)| {
                let live = partitions
                    .iter()
                    .filter(|(_, committed)| !committed.is_orphan(name, context.topics));
                let partitions: Vec<_> =
                    live.map(|(&partition, _)| fetch(name, partition)).collect();
                let topic_id = context.topics.named(name).filter(|_| !partitions.is_empty())?.id;
                Some(OffsetFetchResponseTopics { name: name.clone(), topic_id, partitions })
            });
            return Ok(all.collect());
        };
        // Answer a repeated partition only once, because each answer would carry its metadata
        // again.
        let mut seen = HashMap::<_, HashSet<i32>>::new();
        let answer = |topic: &OffsetFetchRequestTopics| {
            let seen = seen.entry((topic.name.clone(), topic.topic_id)).or_default();
            let name = if client.version >= TOPIC_IDS_VERSION {
                context.topics.name_of(topic.topic_id)
            } else {
                Some(&*topic.name)
            };
            let may_see = name.is_some_and(client.may_use_topic);
            let answer = |&partition: &i32| match name {
                Some(name) if may_see => fetch(name, partition),
                Some(_) => without_offset(partition, ErrorCode::TOPIC_AUTHORIZATION_FAILED),
                None => without_offset(partition, ErrorCode::UNKNOWN_TOPIC_ID),
            };
            let partitions = topic
                .partition_indexes
                .iter()
                .filter(|partition| seen.insert(**partition))
                .map(answer)
                .collect();
            OffsetFetchResponseTopics {
                name: topic.name.clone(),
                topic_id: topic.topic_id,
                partitions,
            }
        };
        Ok(wanted.iter().map(answer).collect())
    }
}
