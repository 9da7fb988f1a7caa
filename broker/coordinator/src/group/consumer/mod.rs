//! Groups whose partitions the broker assigns (KIP-848).
//!
//! A change of members, subscriptions or topics raises the group's epoch. A target assignment is
//! computed for that epoch, and each member moves toward its part through its own heartbeats.

mod assignor;
mod check;
mod classic_members;
mod describe;
mod heartbeat;
mod member;
mod migration;
mod reconcile;
mod stored;
mod subscriptions;
mod target;

use std::collections::{BTreeMap, HashMap};

use tidegate_protocol::{ErrorCode, Timestamp, TopicId};

pub use self::check::CheckedHeartbeat;
pub(super) use self::check::check_size;
use self::member::{Member, Progress};
use self::subscriptions::Subscriptions;
use super::Step;

/// A topic's id and a partition's index.
type Partition = (TopicId, i32);

#[derive(Debug, Default)]
pub(super) struct ConsumerGroup {
    epoch: i32,
    /// The epoch for which the members' targets were computed.
    target_epoch: i32,
    /// When this coordinator last computed the targets.
    target_time: Option<Timestamp>,
    /// A hash of the subscribed topics' ids and partition counts, as of `epoch`.
    topics_hash: i64,
    /// The revision of the topics at which `topics_hash` was last checked.
    checked_revision: Option<u64>,
    members: BTreeMap<String, Member>,
    /// The member id of each static member.
    instances: BTreeMap<String, String>,
    subscriptions: Subscriptions,
    /// How many members hold or are revoking each partition. Only a conversion can make that more
    /// than one.
    holders: HashMap<Partition, u32>,
    /// How many members speak the classic protocol.
    classic_count: usize,
    /// The epoch in which the group was found too large to become a classic group.
    oversized_epoch: Option<i32>,
    /// When a member last left. An empty group's offsets expire from then.
    last_departure: Timestamp,
}

impl ConsumerGroup {
    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn empty_since(&self) -> Option<Timestamp> {
        self.is_empty().then_some(self.last_departure)
    }

    pub fn subscribed_topics(&self) -> impl Iterator<Item = &str> {
        self.subscriptions.topic_names()
    }

    pub fn state_name(&self) -> &'static str {
        let is_settled = |member: &Member| {
            member.progress == Progress::Stable && member.epoch == self.target_epoch
        };
        if self.is_empty() {
            "Empty"
        } else if self.epoch > self.target_epoch {
            "Assigning"
        } else if self.members.values().all(is_settled) {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    fn member(&self, member_id: &str) -> Result<&Member, ErrorCode> {
        self.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.instances.get(instance_id).map(String::as_str)
    }

    fn insert(&mut self, member_id: String, member: Member) {
        self.instances.extend(
            member.details.instance_id.clone().map(|instance_id| (instance_id, member_id.clone())),
        );
        self.subscriptions.add(&member.details);
        member.held().for_each(|partition| *self.holders.entry(partition).or_default() += 1);
        self.classic_count += usize::from(member.is_classic());
        self.members.insert(member_id, member);
    }

    /// The inverse of `insert`. It writes no records.
    fn take(&mut self, member_id: &str) -> Option<Member> {
        let member = self.members.remove(member_id)?;
        member
            .details
            .instance_id
            .iter()
            .for_each(|instance_id| _ = self.instances.remove(instance_id));
        self.subscriptions.remove(&member.details);
        member.held().for_each(|partition| release(&mut self.holders, partition));
        self.classic_count -= usize::from(member.is_classic());
        Some(member)
    }

    /// Removes a member for good. Its partitions are free at once.
    fn remove(&mut self, member_id: &str, reason: &str, step: &mut Step<'_>) {
        if self.take(member_id).is_some() {
            tracing::info!(group = ?step.group_id, member = ?member_id, reason, "removing a member");
            stored::write_member_tombstones(member_id, step);
            self.last_departure = step.now;
            self.raise_epoch(step);
            step.effects.pending_records.allow_split();
        }
    }

    pub fn expire(&mut self, step: &mut Step<'_>) {
        let expired = self.members.iter().filter_map(|(member_id, member)| {
            let reason = match member.rebalance_deadline {
                _ if step.is_due(member.session_deadline) => "its session timed out",
                Some(deadline) if step.is_due(deadline) => "it did not rebalance in time",
                _ => return None,
            };
            Some((member_id.clone(), reason))
        });
        for (member_id, reason) in expired.collect::<Vec<_>>() {
            self.remove(&member_id, reason, step);
        }
    }

    pub fn check_epoch(&self, member_id: &str, epoch: i32) -> Result<(), ErrorCode> {
        match self.member(member_id)? {
            member if member.epoch == epoch => Ok(()),
            member if member.is_classic() => Err(ErrorCode::ILLEGAL_GENERATION),
            _ => Err(ErrorCode::STALE_MEMBER_EPOCH),
        }
    }

    /// Checks a member that commits offsets. An older epoch is accepted for partitions that the
    /// member has held since that epoch (KIP-1251).
    pub fn check_committer(
        &self,
        member_id: &str,
        epoch: i32,
        mut partitions: impl Iterator<Item = Partition>,
    ) -> Result<(), ErrorCode> {
        let member = self.member(member_id)?;
        let held_then = |partition| {
            member
                .assigned
                .get(&partition)
                .or(member.revoking.get(&partition))
                .is_some_and(|&since| since <= epoch)
        };
        if epoch < member.epoch && !member.is_classic() && partitions.all(held_then) {
            return Ok(());
        }
        self.check_epoch(member_id, epoch)
    }
}

fn release(holders: &mut HashMap<Partition, u32>, partition: Partition) {
    if let Some(count) = holders.remove(&partition).filter(|&count| count > 1) {
        holders.insert(partition, count - 1);
    }
}
