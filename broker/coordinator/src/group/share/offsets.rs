//! Keeps a share group's progress for the leaders of its partitions, and resets and deletes it.
//!
//! Each load gets a new id, and only the latest load may save. So a leader that has been replaced,
//! or whose progress an operator has reset, can neither confirm nor deliver anything.

use serde::{Deserialize, Serialize};
use tidegate_protocol::{ApiError, ErrorCode, LeaderEpoch, Offset, TopicId};

use super::{PartitionValue, ShareGroup, stored};
use crate::group::{Context, GroupCoordinator, Step};
use crate::share::Progress;

/// No load has this id.
const NOT_LOADED: i64 = 0;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SharePartitionId {
    pub group_id: String,
    /// The id of the topic or view.
    pub topic_id: TopicId,
    pub partition: i32,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ProgressVersion {
    pub load_id: i64,
    /// Rises with each change, so that a call that comes late undoes nothing.
    pub sequence: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadedProgress {
    pub load_id: i64,
    pub progress: Progress,
    pub owner: Option<String>,
}

impl ShareGroup {
    fn require_empty(&self) -> Result<(), ApiError> {
        if self.is_empty() { Ok(()) } else { Err(ErrorCode::NON_EMPTY_GROUP.into()) }
    }

    /// A partition's state, which starts at `offset` if it is new.
    fn partition(
        &mut self,
        key: (TopicId, i32),
        offset: Offset,
        step: &Step<'_>,
    ) -> Result<&mut PartitionValue, ApiError> {
        let topic = step.topics.name_of(key.0).and_then(|name| step.topics.named(name));
        let partition_count = topic.map_or(0, |topic| topic.partition_count);
        if !(0..partition_count).contains(&key.1) {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.into());
        }
        Ok(self.partitions.entry(key).or_insert_with(|| PartitionValue {
            partition_count,
            progress: Progress::starting_at(offset),
            ..Default::default()
        }))
    }

    /// Deletes the progress through the topics that `is_deleted` picks. Returns whether it had any.
    pub fn delete_topics(
        &mut self,
        step: &mut Step<'_>,
        is_deleted: impl Fn(TopicId) -> bool,
    ) -> bool {
        let deleted = self.partitions.extract_if(.., |key, _| is_deleted(key.0));
        deleted.map(|(key, _)| stored::remove_partition(key, step)).count() > 0
    }
}

impl GroupCoordinator {
    /// Hands a partition's progress to its leader. A group that has none starts at `first_offset`.
    pub fn load_share_progress(
        &mut self,
        id: &SharePartitionId,
        leader_epoch: LeaderEpoch,
        first_offset: Offset,
        context: &Context<'_>,
    ) -> Result<LoadedProgress, ApiError> {
        self.with_share_group(&id.group_id, context, |group, step| {
            let (key, owner) = ((id.topic_id, id.partition), group.stored.owner.clone());
            // All that is in a partition that was added later is new to the group.
            let mut siblings = group.partitions.range((id.topic_id, 0)..key);
            let is_added = siblings.any(|(_, sibling)| sibling.partition_count <= id.partition);
            let first_offset = if is_added { Offset::ZERO } else { first_offset };
            let value = group.partition(key, first_offset, step)?;
            if leader_epoch < value.leader_epoch {
                return Err(ErrorCode::FENCED_LEADER_EPOCH.into());
            }
            let load_id = step.effects.random.i64(NOT_LOADED + 1..);
            (value.leader_epoch, value.load_id, value.sequence) = (leader_epoch, load_id, 0);
            stored::write_partition(key, value, step);
            Ok(LoadedProgress { load_id, progress: value.progress.clone(), owner })
        })
    }

    pub fn save_share_progress(
        &mut self,
        id: &SharePartitionId,
        version: ProgressVersion,
        progress: Progress,
        context: &Context<'_>,
    ) -> Result<(), ApiError> {
        self.with_share_group(&id.group_id, context, |group, step| {
            let key = (id.topic_id, id.partition);
            let value = group.partitions.get_mut(&key).filter(|it| it.load_id == version.load_id);
            let value = value.ok_or(ErrorCode::FENCED_STATE_EPOCH)?;
            if version.sequence > value.sequence {
                (value.sequence, value.progress) = (version.sequence, progress);
                stored::write_partition(key, value, step);
            }
            Ok(())
        })
    }

    /// The progress through each partition, with the epoch of the last leader that loaded it.
    pub fn share_progress(
        &self,
        group_id: &str,
    ) -> impl Iterator<Item = ((TopicId, i32), LeaderEpoch, &Progress)> {
        let partitions = self.share_group(group_id).into_iter().flat_map(|group| &group.partitions);
        partitions.map(|(&key, value)| (key, value.leader_epoch, &value.progress))
    }

    /// Sets the start offsets of a group that has no members, and creates it if need be. Returns
    /// the outcome for each partition.
    pub fn reset_share_offsets(
        &mut self,
        group_id: &str,
        offsets: &[((TopicId, i32), Offset)],
        context: &Context<'_>,
    ) -> Result<Vec<Result<(), ApiError>>, ApiError> {
        crate::group::membership::check_group_id(group_id)?;
        self.with_group(group_id, context, |group, step| {
            let group = group.make_share(step)?;
            group.require_empty()?;
            let reset = |&(key, offset): &(_, Offset)| {
                if !offset.is_set() {
                    return Err(ErrorCode::INVALID_REQUEST.because("an offset cannot be negative"));
                }
                let value = group.partition(key, offset, step)?;
                check_no_dead_records(&value.progress)?;
                value.load_id = NOT_LOADED;
                value.progress.reset_to(offset);
                stored::write_partition(key, value, step);
                Ok(())
            };
            Ok(offsets.iter().map(reset).collect())
        })
    }

    /// Deletes the progress of a group that has no members. Returns whether each topic had any.
    pub fn delete_share_offsets(
        &mut self,
        group_id: &str,
        topics: &[TopicId],
        context: &Context<'_>,
    ) -> Result<Vec<bool>, ApiError> {
        self.with_share_group(group_id, context, |group, step| {
            group.require_empty()?;
            let mut deleted = group.partitions.iter().filter(|(key, _)| topics.contains(&key.0));
            deleted.try_for_each(|(_, value)| check_no_dead_records(&value.progress))?;
            Ok(topics.iter().map(|&topic| group.delete_topics(step, |id| id == topic)).collect())
        })
    }
}

fn check_no_dead_records(progress: &Progress) -> Result<(), ApiError> {
    if progress.has_dead_records() {
        return Err(ErrorCode::INVALID_REQUEST.because(
            "dead letters are still being written, and this would lose them; try again, or first \
             delete the group's errors.deadletterqueue.topic.name",
        ));
    }
    Ok(())
}
