//! Committed offsets.

mod commit;
mod delete;
mod fetch;
mod mirrored;

use std::collections::BTreeMap;

use tidegate_protocol::records::TransactionOutcome;
use tidegate_protocol::{ProducerId, TopicId};

pub use self::commit::{CommitRequest, PreparedCommit};
pub use self::mirrored::{CopiedOffset, Presence};
use super::formats::{FIRST_FLEXIBLE, OffsetKey, OffsetValue, kind};
use super::{GroupCoordinator, Step, Topics};
use crate::{LoadError, Record};

#[derive(Clone, Debug)]
pub(super) struct Committed {
    value: OffsetValue,
    topic_id: TopicId,
    /// The position of this commit in log order. The later record wins, even if the earlier one's
    /// transaction ends after it, because compaction keeps the later record.
    order: u64,
}

impl Committed {
    /// Whether the offset's topic has been deleted, even if a new topic has the same name.
    fn is_orphan(&self, topic: &str, topics: &dyn Topics) -> bool {
        topics.named(topic).is_none_or(|found| self.topic_id.is_set() && found.id != self.topic_id)
    }
}

/// By topic, then by partition.
type Table = BTreeMap<String, BTreeMap<i32, Committed>>;

fn entries(table: &Table) -> impl Iterator<Item = (&str, i32, &Committed)> {
    table.iter().flat_map(|(topic, partitions)| {
        partitions.iter().map(move |(&partition, committed)| (&**topic, partition, committed))
    })
}

fn tombstone(group_id: &str, topic: &str, partition: i32) -> Record {
    Record::tombstone(
        kind::OFFSET,
        &OffsetKey { group_id: group_id.to_owned(), topic: topic.to_owned(), partition },
    )
}

#[derive(Debug, Default)]
pub(super) struct Offsets {
    committed: Table,
    /// The offsets of transactions that have not ended.
    pending: BTreeMap<ProducerId, Table>,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.committed.is_empty() && self.pending.is_empty()
    }

    fn is_pending(&self, topic: &str, partition: i32) -> bool {
        self.pending.values().any(|table| {
            table.get(topic).is_some_and(|partitions| partitions.contains_key(&partition))
        })
    }

    fn remove(&mut self, topic: &str, partition: i32) {
        for table in self.pending.values_mut().chain([&mut self.committed]) {
            if let Some(partitions) = table.get_mut(topic) {
                partitions.remove(&partition);
                if partitions.is_empty() {
                    table.remove(topic);
                }
            }
        }
        self.pending.retain(|_, table| !table.is_empty());
    }

    /// Deletes a partition's committed and pending offsets, if `should_delete` is true for any of
    /// them.
    pub fn delete_where(
        &mut self,
        step: &mut Step<'_>,
        should_delete: impl Fn(&str, i32, &Committed) -> bool,
    ) {
        let all = self.pending.values().chain([&self.committed]).flat_map(entries);
        let to_delete =
            all.filter(|&(topic, partition, committed)| should_delete(topic, partition, committed));
        for (topic, partition) in
            to_delete.map(|(topic, partition, _)| (topic.to_owned(), partition)).collect::<Vec<_>>()
        {
            step.effects.pending_records.push(tombstone(step.group_id, &topic, partition));
            step.effects.pending_records.allow_split();
            self.remove(&topic, partition);
        }
    }
}

impl GroupCoordinator {
    pub(super) fn replay_offset(
        &mut self,
        record: &Record,
        transaction: Option<ProducerId>,
    ) -> Result<(), LoadError> {
        let OffsetKey { group_id, topic, partition } = record.key()?;
        let Some(value) = record.value(FIRST_FLEXIBLE)? else {
            self.groups
                .get_mut(&group_id)
                .into_iter()
                .for_each(|group| group.offsets.remove(&topic, partition));
            return Ok(());
        };
        if let Some(producer_id) = transaction {
            self.open_transactions.entry(producer_id).or_default().insert(group_id.clone());
        }
        let offsets = &mut self.groups.entry(group_id).or_default().offsets;
        let table = transaction.map_or(&mut offsets.committed, |producer_id| {
            offsets.pending.entry(producer_id).or_default()
        });
        self.commits += 1;
        table
            .entry(topic)
            .or_default()
            .insert(partition, Committed { value, topic_id: record.topic_id, order: self.commits });
        Ok(())
    }

    /// Applies a marker that is in the log.
    pub fn end_transaction(&mut self, producer_id: ProducerId, outcome: TransactionOutcome) {
        for group_id in self.open_transactions.remove(&producer_id).unwrap_or_default() {
            let Some(group) = self.groups.get_mut(&group_id) else { continue };
            let pending = group
                .offsets
                .pending
                .remove(&producer_id)
                .filter(|_| outcome == TransactionOutcome::Commit);
            for (topic, partitions) in pending.unwrap_or_default() {
                let committed = group.offsets.committed.entry(topic).or_default();
                for (partition, offset) in partitions {
                    if committed.get(&partition).is_none_or(|current| current.order < offset.order)
                    {
                        committed.insert(partition, offset);
                    }
                }
            }
            if group.is_blank() {
                self.groups.remove(&group_id);
            }
        }
    }
}
