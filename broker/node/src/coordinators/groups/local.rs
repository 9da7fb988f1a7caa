//! The groups that this broker coordinates. Nothing here checks ACLs.

use std::sync::Arc;

use tidegate_cluster::{MarkerEpoch, ReplicaManager, Tasks};
use tidegate_coordinator::group::{
    Client, CommitRequest, Context, GroupCoordinator, partitions_in,
};
use tidegate_metadata::Image;
use tidegate_metadata::config::StaticConfig;
use tidegate_protocol::messages::list_groups::ListedGroup;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic, OffsetCommitResponseTopic,
};
use tidegate_protocol::messages::{ListGroupsRequest, OffsetCommitRequest};
use tidegate_protocol::records::{BatchHeader, Marker};
use tidegate_protocol::{ApiError, ErrorCode, Offset, TopicPartition};
use tidegate_rpc::Network;

use super::calls::{
    CopyOffsets, DeleteGroup, GroupMember, GroupState, GroupSummary, InspectGroup, ListGroups,
    SetOffsets,
};
use super::machine::GroupMachine;
use super::readers::GroupReaders;
use super::share_calls::share_state_of;
use crate::coordinators::loaded::{LoadedCoordinator, Machine};
use crate::coordinators::set::CoordinatorSet;
use crate::plugins::Reader;

pub(crate) struct LocalGroups {
    coordinators: CoordinatorSet<GroupMachine>,
    readers: GroupReaders,
}

impl LocalGroups {
    pub fn start(
        config: &Arc<StaticConfig>,
        network: &Network,
        replicas: &Arc<ReplicaManager>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let settings = config.clone();
        let coordinators = CoordinatorSet::new(&config.broker, replicas, tasks, move || {
            GroupMachine::new(&settings.broker)
        });
        let groups = Arc::new(Self { coordinators, readers: GroupReaders::default() });
        let router = network.router();
        router.serve(&groups, Self::serve_list);
        router.serve(&groups, Self::serve_inspect);
        router.serve(&groups, Self::set_offsets);
        router.serve(&groups, Self::copy_offsets);
        router
            .serve(&groups, |groups, DeleteGroup(name)| async move { groups.delete(&name).await });
        groups.serve_share_calls(router);
        tasks.spawn(groups.clone().follow_metadata(replicas.image()));
        groups
    }

    /// Follows leadership, and drops the offsets of deleted topics.
    async fn follow_metadata(self: Arc<Self>, mut before: Arc<Image>) {
        let following = self.coordinators.follow_metadata(|image| {
            let is_deleted = |id| !image.names.contains_key(&id);
            if image.topics_changed_since(&before).any(is_deleted)
                || !before.views.ptr_eq(&image.views)
                    && before.views.values().any(|view| is_deleted(view.id))
            {
                for coordinator in self.coordinators.loaded() {
                    // A coordinator that is closed or read-only does this when it next loads.
                    let _ = coordinator.apply(|locked| {
                        locked
                            .machine
                            .with(&locked.context, GroupCoordinator::drop_offsets_of_deleted_topics)
                    });
                }
            }
            before = image;
        });
        following.await;
    }

    pub(super) async fn for_group(
        &self,
        name: &str,
    ) -> Result<Arc<LoadedCoordinator<GroupMachine>>, ErrorCode> {
        self.coordinators.for_key(name).await
    }

    pub(super) fn loaded(&self) -> Vec<Arc<LoadedCoordinator<GroupMachine>>> {
        self.coordinators.loaded()
    }

    pub(super) fn readers(&self) -> &GroupReaders {
        &self.readers
    }

    /// Writes a marker to a partition of `__consumer_offsets`.
    ///
    /// It goes through the coordinator, which must see the marker in the same order as its log
    /// does. If the coordinator's term has just ended, the wait fails, and the marker is sent again
    /// to the next coordinator.
    pub async fn write_marker(
        &self,
        index: i32,
        marker: Marker,
        epoch: MarkerEpoch,
    ) -> Result<(), ApiError> {
        let coordinator = self.coordinators.at(index).await?;
        let marking = coordinator.apply_and_wait(|locked| {
            locked.note(&coordinator.partition.append_marker(marker, epoch)?);
            locked.machine.replay_marker(marker);
            Ok(())
        });
        marking.await?
    }

    pub(super) async fn list(
        &self,
        request: &ListGroupsRequest,
    ) -> Result<Vec<ListedGroup>, ErrorCode> {
        let mut groups = Vec::new();
        for coordinator in self.coordinators.all().await? {
            groups.extend(coordinator.inspect(|groups, _| groups.list(request)).await?);
        }
        Ok(groups)
    }

    pub(super) async fn delete(&self, name: &str) -> Result<(), ApiError> {
        let coordinator = self.coordinators.for_key(name).await?;
        Ok(coordinator.update(|groups, context| groups.delete(name, context)).await??)
    }

    /// Every offset committed in the groups that this broker coordinates, for the lag metric.
    pub fn committed_offsets(&self) -> Vec<(String, TopicPartition, Offset)> {
        let mut offsets = Vec::new();
        for coordinator in self.coordinators.loaded() {
            // A coordinator that has just closed has nothing to report.
            let _ = coordinator.peek(|groups, context| {
                let groups = &groups.coordinator;
                for name in groups.group_ids() {
                    offsets.extend(
                        groups
                            .committed_offsets(name, context)
                            .map(|(partition, offset)| (name.to_owned(), partition, offset)),
                    );
                }
            });
        }
        offsets
    }

    async fn serve_list(self: Arc<Self>, _: ListGroups) -> Result<Vec<GroupSummary>, ApiError> {
        let summary = |group: ListedGroup| GroupSummary {
            name: group.group_id,
            state: group.group_state,
            protocol: group.group_type,
        };
        Ok(self.list(&ListGroupsRequest::default()).await?.into_iter().map(summary).collect())
    }

    async fn serve_inspect(
        self: Arc<Self>,
        InspectGroup(name): InspectGroup,
    ) -> Result<Option<GroupState>, ApiError> {
        let (reader, coordinator) = (self.readers.get(&name), self.for_group(&name).await?);
        Ok(coordinator.inspect(|groups, context| state_of(groups, &name, reader, context)).await?)
    }

    async fn copy_offsets(
        self: Arc<Self>,
        CopyOffsets { group, offsets, intent }: CopyOffsets,
    ) -> Result<<CopyOffsets as tidegate_rpc::Rpc>::Reply, ApiError> {
        let (coordinator, mut presence) = (self.for_group(&group).await?, Default::default());
        let prepare = |groups: &mut GroupCoordinator, context: &Context<'_>| {
            presence = groups.presence(&group, &offsets, context);
            let offsets =
                if intent == tidegate_metadata::Intent::Apply { &offsets[..] } else { &[] };
            groups.prepare_copied_offsets(&group, offsets, context)
        };
        let topics = coordinator.commit(prepare, BatchHeader::default(), None).await?;
        first_error(&topics).map_or(Ok(presence), |code| Err(code.into()))
    }

    async fn set_offsets(
        self: Arc<Self>,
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
        let coordinator = self.coordinators.for_key(&group_id).await?;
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
        let topics = coordinator.commit(prepare, BatchHeader::default(), None).await?;
        match first_error(&topics) {
            None => Ok(()),
            Some(ErrorCode::UNKNOWN_MEMBER_ID) => Err(ErrorCode::NON_EMPTY_GROUP.into()),
            Some(code) => Err(code.into()),
        }
    }
}

fn first_error(topics: &[OffsetCommitResponseTopic]) -> Option<ErrorCode> {
    topics
        .iter()
        .flat_map(|topic| &topic.partitions)
        .map(|it| it.error_code)
        .find(|code| !code.is_ok())
}

fn state_of(
    groups: &GroupCoordinator,
    name: &str,
    reader: Option<Reader>,
    context: &Context<'_>,
) -> Option<GroupState> {
    if let Some(state) = share_state_of(groups, name, context.topics) {
        return Some(state);
    }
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
    Some(GroupState { summary, members, offsets, reader, share_positions: Vec::new() })
}
