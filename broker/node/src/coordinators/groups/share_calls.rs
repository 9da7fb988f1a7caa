//! The calls by which the leaders of partitions, and operators, reach a share group's coordinator.
//! The calling broker has already authorized its client.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_coordinator::group::{
    GroupCoordinator, LoadedProgress, ProgressVersion, SharePartitionId, Topics,
};
use tidegate_coordinator::share::{Place, Progress};
use tidegate_protocol::{ApiError, LeaderEpoch, Offset, TopicId, TopicPartition};
use tidegate_rpc::{Router, Rpc};

use super::calls::{GroupMember, GroupState, GroupSummary, SharePosition};
use super::local::LocalGroups;
use crate::plugins::Reader;

#[derive(Serialize, Deserialize)]
pub(crate) struct LoadProgress {
    pub id: SharePartitionId,
    pub leader_epoch: LeaderEpoch,
    /// Where to start if the group has not read the partition before.
    pub first_offset: Offset,
}

impl Rpc for LoadProgress {
    const METHOD: &'static str = "share.load.v1";
    type Reply = LoadedProgress;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SaveProgress(pub SharePartitionId, pub ProgressVersion, pub Progress);

impl Rpc for SaveProgress {
    const METHOD: &'static str = "share.save.v1";
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ClaimShareGroup {
    pub group: String,
    pub identity: String,
}

impl Rpc for ClaimShareGroup {
    const METHOD: &'static str = "share.claim.v1";
    type Reply = ();
}

/// Asks for the last dead letter that was replayed from the partition with this source id.
#[derive(Serialize, Deserialize)]
pub(crate) struct GetLastReplayed(pub SharePartitionId, pub i32);

impl Rpc for GetLastReplayed {
    const METHOD: &'static str = "share.last-replayed.v1";
    /// `None` if the group has no progress through the partition.
    type Reply = Option<Place>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SetShareOffsets(pub String, pub Vec<((TopicId, i32), Offset)>);

impl Rpc for SetShareOffsets {
    const METHOD: &'static str = "share.set-offsets.v1";
    type Reply = ();
}

impl LocalGroups {
    pub(super) fn serve_share_calls(self: &Arc<Self>, router: &Router) {
        router.serve(self, Self::serve_load);
        router.serve(self, Self::serve_save);
        router.serve(self, Self::serve_claim);
        router.serve(self, Self::serve_last_replayed);
        router.serve(self, Self::serve_set_share_offsets);
    }

    async fn serve_load(self: Arc<Self>, load: LoadProgress) -> Result<LoadedProgress, ApiError> {
        let LoadProgress { id, leader_epoch, first_offset } = load;
        let coordinator = self.for_group(&id.group_id).await?;
        let loading = coordinator.update(|groups, context| {
            groups.load_share_progress(&id, leader_epoch, first_offset, context)
        });
        loading.await?
    }

    async fn serve_save(
        self: Arc<Self>,
        SaveProgress(id, version, progress): SaveProgress,
    ) -> Result<(), ApiError> {
        let coordinator = self.for_group(&id.group_id).await?;
        coordinator
            .update(|groups, context| groups.save_share_progress(&id, version, progress, context))
            .await?
    }

    async fn serve_claim(self: Arc<Self>, claim: ClaimShareGroup) -> Result<(), ApiError> {
        let coordinator = self.for_group(&claim.group).await?;
        coordinator
            .update(|groups, context| {
                groups.claim_share_group(&claim.group, &claim.identity, context)
            })
            .await?
    }

    async fn serve_last_replayed(
        self: Arc<Self>,
        GetLastReplayed(id, source): GetLastReplayed,
    ) -> Result<Option<Place>, ApiError> {
        let coordinator = self.for_group(&id.group_id).await?;
        let reading = coordinator.inspect(|groups, _| {
            let mut partitions = groups.share_progress(&id.group_id);
            let (_, _, progress) = partitions.find(|it| it.0 == (id.topic_id, id.partition))?;
            Some(progress.last_replayed(source))
        });
        Ok(reading.await?)
    }

    async fn serve_set_share_offsets(
        self: Arc<Self>,
        SetShareOffsets(group, offsets): SetShareOffsets,
    ) -> Result<(), ApiError> {
        let coordinator = self.for_group(&group).await?;
        let resetting = coordinator
            .update(|groups, context| groups.reset_share_offsets(&group, &offsets, context));
        resetting.await??.into_iter().collect()
    }

    /// The share partitions, of this broker's groups, whose records wait to become dead letters.
    pub fn with_dead_records(&self) -> Vec<SharePartitionId> {
        let mut found = Vec::new();
        for coordinator in self.loaded() {
            // A coordinator that has just closed has none.
            let _ = coordinator.peek(|groups, _| {
                for name in groups.coordinator.group_ids() {
                    let waiting = groups.coordinator.share_progress(name);
                    let waiting = waiting.filter(|(_, _, progress)| progress.has_dead_records());
                    found.extend(waiting.map(|((topic_id, partition), _, _)| SharePartitionId {
                        group_id: name.to_owned(),
                        topic_id,
                        partition,
                    }));
                }
            });
        }
        found
    }

    /// Like [`Self::committed_offsets`], with share groups too. Theirs are the offsets that would
    /// give a consumer group the same lag.
    pub fn positions(&self) -> Vec<(String, TopicPartition, Offset)> {
        let mut positions = self.committed_offsets();
        for GroupState { summary, share_positions, .. } in self.share_groups() {
            let of = |it: SharePosition| {
                (summary.name.clone(), it.partition, it.next_offset + -it.unfinished)
            };
            positions.extend(share_positions.into_iter().map(of));
        }
        positions
    }

    /// The share groups that this broker coordinates.
    pub(super) fn share_groups(&self) -> Vec<GroupState> {
        let of_each = self.loaded().into_iter().filter_map(|coordinator| {
            let reading = coordinator.peek(|groups, context| {
                let groups = &groups.coordinator;
                let states =
                    groups.group_ids().filter_map(|it| share_state_of(groups, it, context));
                states.collect::<Vec<_>>()
            });
            // A coordinator that has just closed has nothing to report.
            Some(reading.ok()?.0)
        });
        of_each.flatten().collect()
    }
}

/// `None` unless `name` is a share group.
pub(super) fn share_state_of(
    groups: &GroupCoordinator,
    name: &str,
    topics: &dyn Topics,
) -> Option<GroupState> {
    let group = groups.describe_share(name, topics).ok()?;
    let members = group.members.into_iter().map(|member| {
        let assigned = member.assignment.topic_partitions.iter().flat_map(|topic| {
            topic.partitions.iter().map(|&index| TopicPartition::new(&*topic.topic_name, index))
        });
        GroupMember {
            partitions: assigned.collect(),
            member_id: member.member_id,
            instance_id: None,
            client_id: member.client_id,
            host: member.client_host.trim_start_matches('/').to_owned(),
        }
    });
    let positions =
        groups.share_progress(name).filter_map(|((id, index), leader_epoch, progress)| {
            Some(SharePosition {
                partition: TopicPartition::new(topics.name_of(id)?, index),
                leader_epoch,
                start_offset: progress.start_offset(),
                next_offset: progress.next_offset,
                unfinished: progress.unfinished_count(),
            })
        });
    let share_positions: Vec<_> = positions.collect();
    let (state, protocol) = (group.group_state, GroupSummary::SHARE.to_owned());
    Some(GroupState {
        summary: GroupSummary { name: name.to_owned(), state, protocol },
        members: members.collect(),
        offsets: share_positions.iter().map(|it| (it.partition.clone(), it.start_offset)).collect(),
        reader: groups.share_owner(name).and_then(Reader::from_identity),
        share_positions,
    })
}
