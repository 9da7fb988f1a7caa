//! A consumer group's records: two for its epochs, three for each member, and one for each pattern.

use tidegate_protocol::wire::{Version, Wire};

use super::ConsumerGroup;
use super::member::{Held, Member, Progress, by_topic, flatten};
use crate::group::Step;
use crate::group::formats::{
    AssignmentValue, EpochValue, HeldPartitions, PartKey, TargetValue, kind,
};
use crate::{LoadError, Record};

const VERSION: Version = Version::flexible(0);

fn group_tombstone(kind: i16, step: &Step<'_>) -> Record {
    Record::tombstone(kind, &step.group_id.to_owned())
}

/// `name` is a member's id, or a pattern.
pub(super) fn part_tombstone(kind: i16, name: &str, step: &Step<'_>) -> Record {
    Record::tombstone(kind, &PartKey { group_id: step.group_id.to_owned(), name: name.to_owned() })
}

fn write(kind: i16, member_id: &str, value: &impl Wire, step: &mut Step<'_>) {
    step.effects.pending_records.push(part_tombstone(kind, member_id, step).with(VERSION, value));
}

pub(super) fn write_details(member_id: &str, member: &Member, step: &mut Step<'_>) {
    write(kind::MEMBER, member_id, &member.details, step);
}

pub(super) fn write_target(member_id: &str, member: &Member, step: &mut Step<'_>) {
    write(kind::MEMBER_TARGET, member_id, &TargetValue { topics: by_topic(&member.target) }, step);
}

pub(super) fn write_assignment(member_id: &str, member: &Member, step: &mut Step<'_>) {
    let stored = |held: &Held| {
        let mut epochs = held.values().copied();
        let topics = by_topic(held.keys()).into_iter().map(|topic| HeldPartitions {
            topic_id: topic.topic_id,
            assigned_in_epochs: Some(epochs.by_ref().take(topic.partitions.len()).collect()),
            partitions: topic.partitions,
        });
        topics.collect()
    };
    let value = AssignmentValue {
        epoch: member.epoch,
        previous_epoch: member.previous_epoch,
        state: member.progress as i8,
        assigned: stored(&member.assigned),
        revoking: stored(&member.revoking),
    };
    write(kind::MEMBER_ASSIGNMENT, member_id, &value, step);
}

pub(super) fn write_member(member_id: &str, member: &Member, step: &mut Step<'_>) {
    write_details(member_id, member, step);
    write_target(member_id, member, step);
    write_assignment(member_id, member, step);
}

/// Deletes a member's records. Its `MEMBER` record goes last, because a replay removes the member
/// when it sees that tombstone.
pub(super) fn write_member_tombstones(member_id: &str, step: &mut Step<'_>) {
    for kind in [kind::MEMBER_ASSIGNMENT, kind::MEMBER_TARGET, kind::MEMBER] {
        step.effects.pending_records.push(part_tombstone(kind, member_id, step));
    }
}

fn load_assignment(member: &mut Member, value: AssignmentValue) -> Result<(), LoadError> {
    let held = |topics: &[HeldPartitions]| {
        let partitions = topics.iter().flat_map(|topic| {
            let epochs = topic
                .assigned_in_epochs
                .iter()
                .flatten()
                .copied()
                .chain(std::iter::repeat(value.epoch));
            topic.partitions.iter().map(|&index| (topic.topic_id, index)).zip(epochs)
        });
        partitions.collect()
    };
    (member.epoch, member.previous_epoch) = (value.epoch, value.previous_epoch);
    (member.assigned, member.revoking) = (held(&value.assigned), held(&value.revoking));
    member.progress = [Progress::Stable, Progress::Revoking, Progress::Waiting]
        .into_iter()
        .find(|&known| known as i8 == value.state)
        .ok_or(LoadError::unknown("member state", value.state))?;
    Ok(())
}

impl ConsumerGroup {
    pub const RECORD_KINDS: [i16; 6] = [
        kind::CONSUMER_GROUP,
        kind::MEMBER,
        kind::TARGET_EPOCH,
        kind::MEMBER_TARGET,
        kind::MEMBER_ASSIGNMENT,
        kind::PATTERN,
    ];

    pub(super) fn write_epoch(&self, step: &mut Step<'_>) {
        let value = EpochValue {
            epoch: self.epoch,
            topics_hash: self.topics_hash,
            last_departure: self.last_departure,
        };
        step.effects
            .pending_records
            .push(group_tombstone(kind::CONSUMER_GROUP, step).with(VERSION, &value));
    }

    pub(super) fn write_target_epoch(&self, step: &mut Step<'_>) {
        let value = EpochValue { epoch: self.target_epoch, ..EpochValue::default() };
        step.effects
            .pending_records
            .push(group_tombstone(kind::TARGET_EPOCH, step).with(VERSION, &value));
    }

    pub fn write_tombstones(&self, step: &mut Step<'_>) {
        self.members.keys().for_each(|member_id| write_member_tombstones(member_id, step));
        self.subscriptions.write_tombstones(step);
        for kind in [kind::TARGET_EPOCH, kind::CONSUMER_GROUP] {
            step.effects.pending_records.push(group_tombstone(kind, step));
        }
    }

    pub fn replay(&mut self, kind: i16, record: &Record) -> Result<(), LoadError> {
        if kind == kind::CONSUMER_GROUP || kind == kind::TARGET_EPOCH {
            let EpochValue { epoch, topics_hash, last_departure } =
                record.value(VERSION.number)?.unwrap_or_default();
            if kind == kind::TARGET_EPOCH {
                self.target_epoch = epoch
            } else {
                (self.epoch, self.topics_hash, self.last_departure) =
                    (epoch, topics_hash, last_departure)
            }
            return Ok(());
        }
        let PartKey { name, .. } = record.key()?;
        if kind == kind::PATTERN {
            self.subscriptions.replay_pattern(name, record.value(VERSION.number)?);
            return Ok(());
        }
        let known = self.take(&name);
        if record.is_tombstone() && (known.is_none() || kind == kind::MEMBER) {
            return Ok(());
        }
        let mut member = known.unwrap_or_default();
        match kind {
            kind::MEMBER => member.details = record.value(VERSION.number)?.unwrap_or_default(),
            kind::MEMBER_TARGET => {
                member.target = flatten(
                    &record.value::<TargetValue>(VERSION.number)?.unwrap_or_default().topics,
                )
            }
            _ => load_assignment(&mut member, record.value(VERSION.number)?.unwrap_or_default())?,
        }
        self.insert(name, member);
        Ok(())
    }

    pub fn resume(&mut self, step: &mut Step<'_>) {
        for member in self.members.values_mut() {
            member.keep_alive(step);
            if member.progress == Progress::Revoking {
                member.start_rebalance_timer(step);
            }
        }
    }
}
