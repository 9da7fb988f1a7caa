//! The offsets that a mirror copies from a group in another cluster.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use tidegate_protocol::messages::OffsetCommitRequest;
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::{LeaderEpoch, Offset, TopicPartition};

use super::PreparedCommit;
use crate::group::{Client, Context, GroupCoordinator};

/// Tells a copied offset from one that was committed here. The source's leader epochs mean nothing
/// here, so that field is free. Clients are shown [`LeaderEpoch::NONE`].
const COPIED: LeaderEpoch = LeaderEpoch(-2);

/// A partition, with the offset and the metadata that the group has for it.
pub type CopiedOffset = (TopicPartition, Offset, String);

/// What a group has done in this cluster.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Presence {
    /// It has members, or a commit in an open transaction.
    pub is_active: bool,
    /// The topics that it has committed for.
    pub topics: BTreeSet<String>,
}

impl GroupCoordinator {
    /// Looks only at the partitions of `offsets`.
    pub fn presence(
        &self,
        group_id: &str,
        offsets: &[CopiedOffset],
        context: &Context<'_>,
    ) -> Presence {
        let Some(group) = self.groups.get(group_id) else { return Presence::default() };
        let partitions = || offsets.iter().map(|(at, ..)| at);
        let own = partitions().filter(|at| group.offsets.is_own(at, context));
        Presence {
            is_active: !group.membership.is_empty()
                || partitions().any(|at| group.offsets.is_pending(&at.topic, at.partition)),
            topics: own.map(|at| at.topic.to_string()).collect(),
        }
    }

    /// Commits the offsets that have changed, except for those that the group has committed here.
    pub fn prepare_copied_offsets(
        &mut self,
        group_id: &str,
        offsets: &[CopiedOffset],
        context: &Context<'_>,
    ) -> PreparedCommit {
        let group = self.groups.get(group_id);
        let is_due = |(at, offset, metadata): &&CopiedOffset| {
            group.is_none_or(|group| {
                let held =
                    group.offsets.live(at, context).map(|it| (it.value.offset, &it.value.metadata));
                group.membership.is_empty()
                    && !group.offsets.is_pending(&at.topic, at.partition)
                    && !group.offsets.is_own(at, context)
                    && held != Some((*offset, metadata))
            })
        };
        let topics =
            offsets.iter().filter(is_due).map(|(at, offset, metadata)| OffsetCommitRequestTopic {
                name: at.topic.to_string(),
                partitions: vec![OffsetCommitRequestPartition {
                    partition_index: at.partition,
                    committed_offset: *offset,
                    committed_leader_epoch: COPIED,
                    committed_metadata: Some(metadata.clone()),
                }],
                ..Default::default()
            });
        let request = OffsetCommitRequest {
            group_id: group_id.into(),
            topics: topics.collect(),
            ..Default::default()
        };
        if request.topics.is_empty() {
            return PreparedCommit::default();
        }
        let client = Client { id: "", host: "", version: 0, may_use_topic: &|_| true };
        self.prepare_commit(&request.into(), &client, context)
    }
}

impl super::Offsets {
    fn live(&self, at: &TopicPartition, context: &Context<'_>) -> Option<&super::Committed> {
        let committed = self.committed.get(&*at.topic)?.get(&at.partition)?;
        Some(committed).filter(|it| !it.is_orphan(&at.topic, context.topics))
    }

    fn is_own(&self, at: &TopicPartition, context: &Context<'_>) -> bool {
        self.live(at, context).is_some_and(|it| it.value.leader_epoch != COPIED)
    }
}
