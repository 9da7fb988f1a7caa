//! A member of a consumer group.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_protocol::Timestamp;
use tidegate_protocol::messages::consumer_group_heartbeat::TopicPartitions;

use super::Partition;
use crate::group::Step;
use crate::group::formats::MemberValue;

/// The epoch of a static member that has left, and is expected back.
pub(super) const AWAY_EPOCH: i32 = -2;

/// Partitions, each with the member epoch in which it was assigned.
pub(super) type Held = BTreeMap<Partition, i32>;

/// How far a member is from its target. The discriminants are part of the stored format.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Progress {
    #[default]
    Stable = 0,
    /// The member must revoke partitions before it moves to the next epoch.
    Revoking = 1,
    /// The member is waiting for other members to revoke partitions.
    Waiting = 2,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Member {
    pub details: MemberValue,
    pub epoch: i32,
    /// This epoch is also accepted, in case the reply that raised the epoch was lost.
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Held,
    pub revoking: Held,
    pub target: BTreeSet<Partition>,
    pub session_deadline: Timestamp,
    /// The time by which the member must revoke its partitions. A classic member must join or sync
    /// by then.
    pub rebalance_deadline: Option<Timestamp>,
}

impl Member {
    pub fn is_classic(&self) -> bool {
        self.details.classic.is_some()
    }

    /// The partitions that no other member may get.
    pub fn held(&self) -> impl Iterator<Item = Partition> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub fn keep_alive(&mut self, step: &mut Step<'_>) {
        let classic_ms = self.details.classic.as_ref().map(|classic| classic.session_timeout_ms);
        self.session_deadline =
            step.deadline_in(classic_ms.unwrap_or(step.config.consumer_session_timeout_ms));
    }

    pub fn start_rebalance_timer(&mut self, step: &mut Step<'_>) {
        self.rebalance_deadline = Some(step.deadline_in(self.details.rebalance_timeout_ms));
    }
}

/// Groups sorted partitions by topic.
pub(super) fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a Partition>,
) -> Vec<TopicPartitions> {
    let mut topics = Vec::<TopicPartitions>::new();
    for &(topic_id, index) in partitions {
        match topics.last_mut() {
            Some(last) if last.topic_id == topic_id => last.partitions.push(index),
            _ => topics.push(TopicPartitions { topic_id, partitions: vec![index] }),
        }
    }
    topics
}

pub(super) fn flatten(topics: &[TopicPartitions]) -> BTreeSet<Partition> {
    topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|&index| (topic.topic_id, index)))
        .collect()
}
