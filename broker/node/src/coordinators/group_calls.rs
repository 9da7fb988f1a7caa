//! The calls by which any broker reaches a group's coordinator for an operator. The broker that
//! makes one has authorized it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_coordinator::group::{
    Client, CommitRequest, Context, GroupCoordinator, partitions_in,
};
use tidegate_protocol::messages::list_groups::ListedGroup;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::{ListGroupsRequest, OffsetCommitRequest};
use tidegate_protocol::records::BatchHeader;
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};
use tidegate_rpc::Rpc;

use crate::Node;
use crate::fetch::Reader;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    /// As Kafka names it, such as `Stable`.
    pub state: String,
    /// `classic` or `consumer`.
    pub protocol: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupMember {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct GroupState {
    pub summary: GroupSummary,
    pub members: Vec<GroupMember>,
    pub offsets: Vec<(TopicPartition, Offset)>,
    pub reader: Option<Reader>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct ListGroups;

impl Rpc for ListGroups {
    const METHOD: &'static str = "groups.list.v1";
    type Reply = Vec<GroupSummary>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct InspectGroup(pub String);

impl Rpc for InspectGroup {
    const METHOD: &'static str = "groups.inspect.v1";
    type Reply = Option<GroupState>;
}

#[derive(Serialize, Deserialize)]
pub(super) struct SetOffsets(pub String, pub Vec<(TopicPartition, Offset)>);

impl Rpc for SetOffsets {
    const METHOD: &'static str = "groups.set-offsets.v1";
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
pub(super) struct DeleteGroup(pub String);

impl Rpc for DeleteGroup {
    const METHOD: &'static str = "groups.delete.v1";
    type Reply = ();
}

pub(super) fn serve(node: &Arc<Node>) {
    let router = node.cluster.network.router();
    router.serve(node, |node, ListGroups| async move {
        let summary = |group: ListedGroup| GroupSummary {
            name: group.group_id,
            state: group.group_state,
            protocol: group.group_type,
        };
        Ok(node
            .local_groups(&ListGroupsRequest::default())
            .await?
            .into_iter()
            .map(summary)
            .collect())
    });
    router.serve(node, |node, InspectGroup(name)| async move {
        let reader = node.coordinators.readers.get(&name);
        Ok(node
            .coordinators
            .groups
            .for_key(&name)
            .await?
            .look(|groups, context| inspect(groups, &name, reader, context))
            .await?)
    });
    router.serve(node, set_offsets);
    router
        .serve(node, |node, DeleteGroup(name)| async move { node.delete_local_group(&name).await });
}

fn inspect(
    groups: &GroupCoordinator,
    name: &str,
    reader: Option<Reader>,
    context: &Context<'_>,
) -> Option<GroupState> {
    let (state, protocol, members) = if let Ok(group) = groups.describe_classic(name) {
        let members = group.members.into_iter().map(|member| GroupMember {
            partitions: partitions_in(&group.protocol_type, &member.member_assignment),
            member_id: member.member_id,
            instance_id: member.group_instance_id,
            client_id: member.client_id,
            host: member.client_host.trim_start_matches('/').to_owned(),
        });
        (group.group_state, "classic", members.collect())
    } else {
        let group = groups.describe_consumer(name, context.topics).ok()?;
        let members = group.members.into_iter().map(|member| {
            let topics = member.assignment.topic_partitions.iter();
            GroupMember {
                partitions: topics
                    .flat_map(|topic| {
                        topic
                            .partitions
                            .iter()
                            .map(|&index| TopicPartition::new(&*topic.topic_name, index))
                    })
                    .collect(),
                member_id: member.member_id,
                instance_id: member.instance_id,
                client_id: member.client_id,
                host: member.client_host.trim_start_matches('/').to_owned(),
            }
        });
        (group.group_state, "consumer", members.collect())
    };
    let summary = GroupSummary { name: name.to_owned(), state, protocol: protocol.to_owned() };
    let offsets = groups.committed_offsets(name, context.topics).collect();
    Some(GroupState { summary, members, offsets, reader })
}

async fn set_offsets(
    node: Arc<Node>,
    SetOffsets(group_id, offsets): SetOffsets,
) -> Result<(), ApiError> {
    let topics =
        offsets.into_iter().map(|(partition, committed_offset)| OffsetCommitRequestTopic {
            name: partition.topic.to_string(),
            partitions: vec![OffsetCommitRequestPartition {
                partition_index: partition.partition,
                committed_offset,
                ..Default::default()
            }],
            ..Default::default()
        });
    let shard = node.coordinators.groups.for_key(&group_id).await?;
    let request = CommitRequest::from(OffsetCommitRequest {
        group_id,
        topics: topics.collect(),
        ..Default::default()
    });
    let prepare = |groups: &mut GroupCoordinator, context: &Context<'_>| {
        groups.prepare_commit(
            &request,
            &Client { id: "", host: "", version: 0, may_use_topic: &|_| true },
            context,
        )
    };
    let topics = shard.commit(prepare, BatchHeader::default(), None).await?;
    match topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .map(|partition| partition.error_code)
        .find(|code| !code.is_ok())
    {
        None => Ok(()),
        Some(ErrorCode::UNKNOWN_MEMBER_ID) => Err(ErrorCode::NON_EMPTY_GROUP.into()),
        Some(code) => Err(code.into()),
    }
}
