//! Spreads a share group's members over the partitions.

use std::collections::BTreeMap;

use super::{Assignment, Member};
use crate::group::TopicInfo;

/// Kafka's name for its only assignor of share groups.
pub(super) const NAME: &str = "simple";

/// Gives every partition a member, and every member a partition of each of its topics. Members are
/// taken in the order in which they joined, so a newcomer to a crowded topic moves nobody.
pub(super) fn assign(members: &mut BTreeMap<String, Member>, topics: &BTreeMap<String, TopicInfo>) {
    let mut members: Vec<_> = members.values_mut().collect();
    members.sort_by_key(|member| member.details.joined_in_epoch);
    let mut targets = vec![Assignment::new(); members.len()];
    // Each topic starts where the last left off, so that the same members do not get every extra.
    let mut turn = 0;
    for (name, topic) in topics {
        let is_subscribed =
            |&place: &usize| members[place].details.topic_names.binary_search(name).is_ok();
        let subscribers: Vec<_> = (0..members.len()).filter(is_subscribed).collect();
        let count = topic.partition_count as usize;
        let first = if count > subscribers.len() { turn } else { 0 };
        for pair in 0..count.max(subscribers.len()) {
            let target = &mut targets[subscribers[(first + pair) % subscribers.len()]];
            target.entry(topic.id).or_default().push((pair % count) as i32);
        }
        turn += count;
    }
    for (member, target) in members.into_iter().zip(targets) {
        member.has_target &= member.target == target;
        member.target = target;
    }
}
