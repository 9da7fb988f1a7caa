//! A share group's records in `__consumer_offsets`. Their types are Tidegate's own, so tools that
//! read that topic pass over them.

use tidegate_protocol::wire::Version;
use tidegate_protocol::{LeaderEpoch, TopicId, Uuid, wire_structs};

use super::ShareGroup;
use crate::group::formats::PartKey;
use crate::group::{GroupCoordinator, Membership, Step};
use crate::share::Progress;
use crate::{LoadError, Record};

const GROUP: i16 = 10_000;
const MEMBER: i16 = 10_001;
const PARTITION: i16 = 10_002;
const VERSION: Version = Version::flexible(0);

wire_structs! {
    GroupValue {
        epoch: i32,
        owner: Option<String>,
    }

    MemberValue {
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        topic_names: Vec<String>,
        joined_in_epoch: i32,
    }

    PartitionKey {
        group_id: String,
        topic_id: Uuid,
        partition: i32,
    }

    PartitionValue {
        leader_epoch: LeaderEpoch,
        load_id: i64,
        sequence: i64,
        partition_count: i32,
        progress: Progress,
    }
}

fn member_tombstone(member_id: &str, step: &Step<'_>) -> Record {
    let key = PartKey { group_id: step.group_id.to_owned(), name: member_id.to_owned() };
    Record::tombstone(MEMBER, &key)
}

fn partition_tombstone((topic_id, partition): (TopicId, i32), step: &Step<'_>) -> Record {
    let key = PartitionKey { group_id: step.group_id.to_owned(), topic_id, partition };
    Record::tombstone(PARTITION, &key)
}

/// No record depends on another, so a batch may end after any of them.
fn write(record: Record, step: &mut Step<'_>) {
    step.effects.pending_records.push(record);
    step.effects.pending_records.allow_split();
}

pub(super) fn write_member(member_id: &str, details: &MemberValue, step: &mut Step<'_>) {
    write(member_tombstone(member_id, step).with(VERSION, details), step);
}

pub(super) fn remove_member(member_id: &str, step: &mut Step<'_>) {
    write(member_tombstone(member_id, step), step);
}

pub(super) fn write_partition(key: (TopicId, i32), value: &PartitionValue, step: &mut Step<'_>) {
    write(partition_tombstone(key, step).with(VERSION, value), step);
}

pub(super) fn remove_partition(key: (TopicId, i32), step: &mut Step<'_>) {
    write(partition_tombstone(key, step), step);
}

impl ShareGroup {
    pub const RECORD_KINDS: [i16; 3] = [GROUP, MEMBER, PARTITION];

    pub(super) fn write_group(&self, step: &mut Step<'_>) {
        let tombstone = Record::tombstone(GROUP, &step.group_id.to_owned());
        write(tombstone.with(VERSION, &self.stored), step);
    }

    pub fn write_tombstones(&self, step: &mut Step<'_>) {
        self.members.keys().for_each(|member_id| remove_member(member_id, step));
        self.partitions.keys().for_each(|&key| remove_partition(key, step));
        write(Record::tombstone(GROUP, &step.group_id.to_owned()), step);
    }
}

impl GroupCoordinator {
    pub(in crate::group) fn replay_share(
        &mut self,
        kind: i16,
        record: &Record,
    ) -> Result<(), LoadError> {
        let membership = &mut self.groups.entry(record.key()?).or_default().membership;
        if !record.is_tombstone() && !matches!(membership, Membership::Share(_)) {
            *membership = Membership::Share(ShareGroup::default());
        }
        let Membership::Share(group) = membership else { return Ok(()) };
        match kind {
            GROUP => match record.value(VERSION.number)? {
                Some(value) => group.stored = value,
                None => *membership = Membership::default(),
            },
            MEMBER => {
                let PartKey { name, .. } = record.key()?;
                match record.value(VERSION.number)? {
                    Some(details) => group.members.entry(name).or_default().details = details,
                    None => drop(group.members.remove(&name)),
                }
            }
            _ => {
                let PartitionKey { topic_id, partition, .. } = record.key()?;
                match record.value(VERSION.number)? {
                    Some(value) => drop(group.partitions.insert((topic_id, partition), value)),
                    None => drop(group.partitions.remove(&(topic_id, partition))),
                }
            }
        }
        Ok(())
    }
}
