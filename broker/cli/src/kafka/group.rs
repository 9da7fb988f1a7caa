//! A group's committed offsets, used without joining the group.

use anyhow::{Context, Result, bail};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::find_coordinator::FindCoordinatorRequest;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::offset_fetch::{
    OffsetFetchRequest, OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};

use super::reader::Positions;
use super::{TopicClient, check};

async fn coordinator(topic: &mut TopicClient, group: &str) -> Result<String> {
    let request =
        FindCoordinatorRequest { coordinator_keys: vec![group.into()], ..Default::default() };
    let reply = topic.call_any(&request).await?;
    let found = reply.coordinators.first().context("the broker named no coordinator")?;
    check(found.error_code, found.error_message.as_deref())?;
    Ok(tidegate_client::broker_address(&found.host, found.port))
}

/// The group's committed offsets for the partitions in `of`. Partitions without one are left out.
pub async fn committed(topic: &mut TopicClient, group: &str, of: &Positions) -> Result<Positions> {
    let topics = Some(vec![OffsetFetchRequestTopics {
        name: topic.name.clone(),
        topic_id: topic.id,
        partition_indexes: of.keys().copied().collect(),
    }]);
    let groups =
        vec![OffsetFetchRequestGroup { group_id: group.into(), topics, ..Default::default() }];
    let request = OffsetFetchRequest { groups, require_stable: true, ..Default::default() };
    let coordinator = coordinator(topic, group).await?;
    let mut committed = Positions::new();
    for group in topic.call(&coordinator, &request).await?.groups {
        check(group.error_code, None)?;
        for partition in group.topics.iter().flat_map(|topic| &topic.partitions) {
            check(partition.error_code, None)?;
            if partition.committed_offset.is_set() {
                committed.insert(partition.partition_index, partition.committed_offset);
            }
        }
    }
    Ok(committed)
}

pub async fn commit(topic: &mut TopicClient, group: &str, positions: &Positions) -> Result<()> {
    let partitions = positions.iter().map(|(&partition_index, &committed_offset)| {
        OffsetCommitRequestPartition { partition_index, committed_offset, ..Default::default() }
    });
    let (name, topic_id) = (topic.name.clone(), topic.id);
    let topics =
        vec![OffsetCommitRequestTopic { name, topic_id, partitions: partitions.collect() }];
    let request = OffsetCommitRequest { group_id: group.into(), topics, ..Default::default() };
    let coordinator = coordinator(topic, group).await?;
    let reply = topic.call(&coordinator, &request).await?;
    for partition in reply.topics.iter().flat_map(|topic| &topic.partitions) {
        if partition.error_code == ErrorCode::UNKNOWN_MEMBER_ID {
            bail!("it has running members; stop them, or choose another group");
        }
        check(partition.error_code, None)?;
    }
    Ok(())
}
