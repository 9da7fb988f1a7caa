//! What an operator can do to any group through any broker.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::try_join_all;
use tidegate_cluster::{Intent, Rpc};
use tidegate_metadata::{AclOperation, Action, OFFSETS_TOPIC, ResourceType, Subject};
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp, TopicPartition};

use super::group_calls::{
    DeleteGroup, GroupMember, GroupState, GroupSummary, InspectGroup, ListGroups, SetOffsets,
};
use super::shards::coordinator_of;
use crate::admin::unknown_topic;
use crate::offsets::{EARLIEST_TIME, LATEST_TIME};
use crate::{Caller, Node};

const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// A group's id is stored as a Kafka string.
const MAX_NAME_BYTES: usize = i16::MAX as usize;

#[derive(Clone, Debug)]
pub struct GroupOffset {
    pub partition: TopicPartition,
    /// `None` for a partition that is assigned, but has no commit yet.
    pub offset: Option<Offset>,
    /// `None` while the partition is unavailable.
    pub end_offset: Option<Offset>,
}

impl GroupOffset {
    pub fn lag(&self) -> Option<i64> {
        Some((self.end_offset? - self.offset?).max(0))
    }
}

#[derive(Clone, Debug)]
pub struct GroupReport {
    pub summary: GroupSummary,
    pub members: Vec<GroupMember>,
    pub offsets: Vec<GroupOffset>,
}

/// The result is kept within the offsets that each partition has.
#[derive(Clone, Copy, Debug)]
pub enum ResetPosition {
    Earliest,
    Latest,
    Offset(Offset),
    /// The first record at or after the time, or else the end.
    Time(Timestamp),
    /// Added to the committed offset.
    Shift(i64),
}

#[derive(Clone, Debug)]
pub struct OffsetReset {
    pub group: String,
    /// A topic or a view. `None` is every partition that the group has committed.
    pub topic: Option<String>,
    /// Empty is all of the topic's.
    pub partitions: Vec<i32>,
    pub position: ResetPosition,
}

fn not_found(name: &str) -> ApiError {
    ErrorCode::GROUP_ID_NOT_FOUND.because(format!("there is no group {name:?}"))
}

fn has_members(name: &str) -> ApiError {
    ErrorCode::NON_EMPTY_GROUP
        .because(format!("group {name:?} has members; stop its consumers first"))
}

impl Node {
    async fn call_coordinator<R: Rpc>(&self, name: &str, call: &R) -> Result<R::Reply, ApiError> {
        let calling = async {
            self.cluster
                .network()
                .call(
                    coordinator_of(&self.cluster.image(), OFFSETS_TOPIC, name)?,
                    call,
                    CALL_TIMEOUT,
                )
                .await
        };
        calling.await.map_err(|error| match error.code {
            ErrorCode::GROUP_ID_NOT_FOUND => not_found(name),
            ErrorCode::NON_EMPTY_GROUP => has_members(name),
            code => code.because(format!("the coordinator of group {name:?} failed: {error}")),
        })
    }

    async fn group_state(&self, name: &str) -> Result<Option<GroupState>, ApiError> {
        if !self.cluster.image().topics.contains_key(OFFSETS_TOPIC) {
            return Ok(None);
        }
        self.call_coordinator(name, &InspectGroup(name.to_owned())).await
    }

    /// The groups of the whole cluster that the caller may see, by name.
    pub async fn all_groups(&self, caller: &Caller) -> Result<Vec<GroupSummary>, ApiError> {
        let image = self.cluster.image();
        let partitions =
            image.topics.get(OFFSETS_TOPIC).into_iter().flat_map(|topic| &topic.partitions);
        let leaders =
            super::distinct_by(partitions.map(|partition| partition.leader).collect(), |&leader| {
                leader
            });
        if leaders.iter().any(|leader| !leader.is_set()) {
            return Err(ErrorCode::COORDINATOR_NOT_AVAILABLE
                .because(format!("a partition of {OFFSETS_TOPIC} has no leader")));
        }
        let calls = leaders
            .into_iter()
            .map(|leader| self.cluster.network().call(leader, &ListGroups, CALL_TIMEOUT));
        let mut groups = try_join_all(calls).await?.concat();
        groups.retain(|group| self.may_list_group(caller, &group.name));
        groups.sort_unstable_by(|left, right| left.name.cmp(&right.name));
        Ok(groups)
    }

    /// It leaves out the topics that the caller may not describe.
    pub async fn group_report(&self, caller: &Caller, name: &str) -> Result<GroupReport, ApiError> {
        self.authorize(caller, AclOperation::Describe, ResourceType::Group, name)?;
        let GroupState { summary, mut members, offsets } =
            self.group_state(name).await?.ok_or_else(|| not_found(name))?;
        let is_visible = |partition: &TopicPartition| {
            self.allows(caller, AclOperation::Describe, ResourceType::Topic, &partition.topic)
        };
        members.iter_mut().for_each(|member| member.partitions.retain(is_visible));
        let assigned = members
            .iter()
            .flat_map(|member| &member.partitions)
            .map(|partition| (partition.clone(), None));
        let committed = offsets
            .into_iter()
            .filter(|(partition, _)| is_visible(partition))
            .map(|(partition, offset)| (partition, Some(offset)));
        let offsets: BTreeMap<_, _> = assigned.chain(committed).collect();
        let ends = self.find_offsets(&Vec::from_iter(offsets.keys().cloned()), LATEST_TIME).await;
        let offsets = offsets.into_iter().zip(ends).map(|((partition, offset), end)| GroupOffset {
            partition,
            offset,
            end_offset: end.ok().flatten(),
        });
        Ok(GroupReport { summary, members, offsets: offsets.collect() })
    }

    /// Moves the offsets of a group that has no members. With a topic, the group need not exist yet.
    pub async fn reset_group_offsets(
        &self,
        caller: &Caller,
        reset: OffsetReset,
        intent: Intent,
    ) -> Result<Vec<GroupOffset>, ApiError> {
        let name = &reset.group;
        self.authorize(caller, AclOperation::Read, ResourceType::Group, name)?;
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(ErrorCode::INVALID_GROUP_ID
                .because(format!("a group's name has 1 to {MAX_NAME_BYTES} bytes")));
        }
        let state = self.group_state(name).await?;
        if state.as_ref().is_some_and(|state| !state.members.is_empty()) {
            return Err(has_members(name));
        }
        let committed: BTreeMap<_, _> =
            state.map(|state| state.offsets).unwrap_or_default().into_iter().collect();
        let partitions = self.partitions_to_reset(caller, &reset, &committed)?;
        let offsets = self.new_offsets(partitions, reset.position, &committed).await?;
        if intent == Intent::Apply {
            self.ensure_internal_topic(OFFSETS_TOPIC).await?;
            let moved =
                offsets.iter().filter_map(|moved| Some((moved.partition.clone(), moved.offset?)));
            self.call_coordinator(name, &SetOffsets(name.clone(), moved.collect())).await?;
            let detail = format!(
                "the offsets of {} partition(s) were reset to {:?}",
                offsets.len(),
                reset.position
            );
            self.audit(caller, Subject::Group, Action::Updated, name, detail).await;
        }
        Ok(offsets)
    }

    fn partitions_to_reset(
        &self,
        caller: &Caller,
        reset: &OffsetReset,
        committed: &BTreeMap<TopicPartition, Offset>,
    ) -> Result<Vec<TopicPartition>, ApiError> {
        let Some(topic) = &reset.topic else {
            if committed.is_empty() || !reset.partitions.is_empty() {
                return Err(ErrorCode::INVALID_REQUEST.because(
                    "name a topic: partitions were given, or the group has no offsets yet",
                ));
            }
            committed.keys().try_for_each(|partition| {
                self.authorize_topic(caller, AclOperation::Read, &partition.topic)
            })?;
            return Ok(committed.keys().cloned().collect());
        };
        self.authorize_topic(caller, AclOperation::Read, topic)?;
        let all = 0..self
            .cluster
            .image()
            .topic_behind(topic)
            .ok_or_else(|| unknown_topic(topic))?
            .partition_count();
        if let Some(index) = reset.partitions.iter().find(|index| !all.contains(index)) {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                .because(format!("{topic:?} has no partition {index}")));
        }
        let indexes = if reset.partitions.is_empty() {
            all.collect()
        } else {
            super::distinct_by(reset.partitions.clone(), |&index| index)
        };
        Ok(indexes.into_iter().map(|index| TopicPartition::new(&**topic, index)).collect())
    }

    async fn new_offsets(
        &self,
        partitions: Vec<TopicPartition>,
        position: ResetPosition,
        committed: &BTreeMap<TopicPartition, Offset>,
    ) -> Result<Vec<GroupOffset>, ApiError> {
        let find = async |time| {
            self.find_offsets(&partitions, time).await.into_iter().collect::<Result<Vec<_>, _>>()
        };
        let (starts, ends) = (find(EARLIEST_TIME).await?, find(LATEST_TIME).await?);
        let at_time = if let ResetPosition::Time(time) = position {
            find(time.max(Timestamp(0))).await?
        } else {
            Vec::new()
        };
        let offsets = partitions.iter().enumerate().map(|(index, partition)| {
            let (start, end) =
                starts[index].zip(ends[index]).ok_or(ErrorCode::OFFSET_NOT_AVAILABLE)?;
            let nothing_to_shift = || {
                ErrorCode::INVALID_REQUEST
                    .because(format!("the group has no offset for {partition} to shift"))
            };
            let wanted = match position {
                ResetPosition::Earliest => start,
                ResetPosition::Latest => end,
                ResetPosition::Offset(offset) => offset,
                ResetPosition::Time(_) => at_time[index].unwrap_or(end),
                ResetPosition::Shift(records) => {
                    *committed.get(partition).ok_or_else(nothing_to_shift)? + records
                }
            };
            Ok(GroupOffset {
                partition: partition.clone(),
                offset: Some(wanted.min(end).max(start)),
                end_offset: Some(end),
            })
        });
        offsets.collect()
    }

    /// Deletes a group that has no members, with its offsets.
    pub async fn delete_group(
        &self,
        caller: &Caller,
        name: &str,
        intent: Intent,
    ) -> Result<(), ApiError> {
        self.authorize(caller, AclOperation::Delete, ResourceType::Group, name)?;
        if !self.group_state(name).await?.ok_or_else(|| not_found(name))?.members.is_empty() {
            return Err(has_members(name));
        }
        if intent == Intent::Apply {
            self.call_coordinator(name, &DeleteGroup(name.to_owned())).await?;
            self.audit(caller, Subject::Group, Action::Deleted, name, String::new()).await;
        }
        Ok(())
    }
}
