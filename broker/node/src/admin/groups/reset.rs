//! Moves the offsets of any group through any broker, for an operator.

use std::collections::BTreeMap;

use tidegate_metadata::{AclOperation, Action, Intent, OFFSETS_TOPIC, ResourceType, Subject};
use tidegate_protocol::wire::MAX_STRING_BYTES;
use tidegate_protocol::{ApiError, ErrorCode, Offset, Timestamp, TopicPartition};

use super::{GroupAdmin, has_members};
use crate::caller::Caller;
use crate::coordinators::{GroupOffset, SetOffsets, SetShareOffsets};
use crate::lookup::unknown_topic;
use crate::offsets::{EARLIEST_TIME, LATEST_TIME};

/// Where to move an offset. The result is clamped to the offsets that each partition has.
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
    /// A topic or a view. `None` stands for every partition that the group has an offset for.
    pub topic: Option<String>,
    /// If it is empty, all of the topic's partitions are reset.
    pub partitions: Vec<i32>,
    pub position: ResetPosition,
    /// Whether to create the group if it does not exist. Otherwise its name is taken to be
    /// misspelled.
    pub creates_group: bool,
}

impl GroupAdmin {
    /// Moves the offsets of a group that has no members.
    pub async fn reset_offsets(
        &self,
        caller: &Caller,
        reset: OffsetReset,
        intent: Intent,
    ) -> Result<Vec<GroupOffset>, ApiError> {
        let name = &reset.group;
        self.authorizer.authorize(caller, AclOperation::Read, ResourceType::Group, name)?;
        if !(1..=MAX_STRING_BYTES).contains(&name.len()) {
            return Err(ErrorCode::INVALID_GROUP_ID
                .because(format!("a group's name has 1 to {MAX_STRING_BYTES} bytes")));
        }
        let state = self.group_state(name).await?;
        if state.as_ref().is_some_and(|state| !state.members.is_empty()) {
            return Err(has_members(name));
        }
        if state.is_none() && !reset.creates_group {
            return Err(ErrorCode::GROUP_ID_NOT_FOUND
                .because(format!("there is no group {name:?}; to make it, add --create")));
        }
        let is_share_group = state.as_ref().is_some_and(|state| state.summary.is_share_group());
        let reader = state.as_ref().and_then(|state| state.reader.clone());
        let committed: BTreeMap<_, _> =
            state.map(|state| state.offsets).unwrap_or_default().into_iter().collect();
        let partitions = self.partitions_to_reset(caller, &reset, &committed)?;
        let offsets = self.new_offsets(partitions, reset.position, &committed).await?;
        if intent == Intent::Apply {
            self.changes.ensure_internal_topic(OFFSETS_TOPIC).await?;
            let moved =
                offsets.iter().filter_map(|moved| Some((moved.partition.clone(), moved.offset?)));
            if is_share_group {
                let image = self.replicas.image();
                let moved = moved.filter_map(|(partition, offset)| {
                    Some(((image.id_of(&partition.topic)?, partition.partition), offset))
                });
                self.call_coordinator(name, &SetShareOffsets(name.clone(), moved.collect()))
                    .await?;
            } else {
                self.call_coordinator(name, &SetOffsets(name.clone(), moved.collect())).await?;
            }
            let detail = format!(
                "the offsets of {} partition(s) were reset to {:?}",
                offsets.len(),
                reset.position
            );
            self.changes.audit(caller, Subject::Group, Action::Updated, name, detail).await;
        }
        Ok(self.lag.with_lag(offsets, reader).await)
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
                self.authorizer.authorize_topic(caller, AclOperation::Read, &partition.topic)
            })?;
            return Ok(committed.keys().cloned().collect());
        };
        self.authorizer.authorize_topic(caller, AclOperation::Read, topic)?;
        let all = 0..self
            .replicas
            .image()
            .topic_behind(topic)
            .ok_or_else(|| unknown_topic(topic))?
            .partition_count();
        if let Some(index) = reset.partitions.iter().find(|index| !all.contains(index)) {
            return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                .because(format!("{topic:?} has no partition {index}")));
        }
        let indexes: Vec<_> = if reset.partitions.is_empty() {
            all.collect()
        } else {
            tidegate_protocol::distinct(reset.partitions.clone(), |&index| index).collect()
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
            self.finder.find(&partitions, time).await.into_iter().collect::<Result<Vec<_>, _>>()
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
            Ok(GroupOffset::new(partition.clone(), Some(wanted.min(end).max(start)), Some(end)))
        });
        offsets.collect()
    }
}
