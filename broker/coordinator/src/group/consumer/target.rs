//! The group's epoch and its target assignment.

use std::collections::{BTreeMap, BTreeSet};

use tidegate_protocol::records::crc32c;

use super::assignor::{Assignor, Subscriber};
use super::{ConsumerGroup, stored};
use crate::group::formats::MemberValue;
use crate::group::{Step, TopicInfo, Topics};

/// Computing the targets visits every member and partition. So a group may put it off for one change
/// for each this many members, which keeps the cost of a change the same at any size.
const MEMBERS_PER_DEFERRED_CHANGE: usize = 32;
/// Targets that are this old are never left out of date.
pub(super) const ASSIGNMENT_INTERVAL_MS: i32 = 1000;

impl ConsumerGroup {
    fn existing_topics(&self, topics: &dyn Topics) -> BTreeMap<&str, TopicInfo> {
        self.subscribed_topics().filter_map(|name| Some((name, topics.named(name)?))).collect()
    }

    /// The hash is stored, so it must be the same in every process and release.
    fn hash_topics(&self, topics: &dyn Topics) -> i64 {
        let (mut ids, mut counts) = (Vec::new(), Vec::new());
        for info in self.existing_topics(topics).values() {
            ids.extend(info.id.0.to_be_bytes());
            counts.extend(info.partition_count.to_be_bytes());
        }
        i64::from(crc32c(&ids)) << 32 | i64::from(crc32c(&counts))
    }

    pub(super) fn raise_epoch(&mut self, step: &mut Step<'_>) {
        self.subscriptions.drop_unused_patterns(step);
        self.epoch += 1;
        self.topics_hash = self.hash_topics(step.topics);
        self.checked_revision = Some(step.topics.revision());
        self.write_epoch(step);
    }

    /// Stores a member's details, and returns whether the change needs a new assignment.
    pub(super) fn update_details(
        &mut self,
        member_id: &str,
        details: MemberValue,
        step: &mut Step<'_>,
    ) -> bool {
        if self.members.get(member_id).is_some_and(|member| member.details == details) {
            return false;
        }
        let before = self.take(member_id);
        let is_same_subscription = before.as_ref().is_some_and(|member| {
            let old = &member.details;
            (&old.topic_names, &old.topic_pattern, &old.assignor)
                == (&details.topic_names, &details.topic_pattern, &details.assignor)
        });
        let mut member = before.unwrap_or_default();
        member.details = details;
        stored::write_details(member_id, &member, step);
        self.insert(member_id.to_owned(), member);
        !is_same_subscription
    }

    /// The assignor that most members ask for.
    pub(super) fn assignor(&self) -> Assignor {
        let asked = || {
            self.members
                .values()
                .filter_map(|member| Assignor::named(member.details.assignor.as_deref()?))
        };
        let for_range = asked().filter(|&assignor| assignor == Assignor::Range).count();
        if for_range * 2 > asked().count() { Assignor::Range } else { Assignor::Uniform }
    }

    /// Raises the epoch if the subscriptions or their topics have changed, and computes the targets
    /// for the current epoch, unless that can wait.
    pub(super) fn update_target(&mut self, subscriptions_changed: bool, step: &mut Step<'_>) {
        let revision = Some(step.topics.revision());
        if subscriptions_changed
            || self.checked_revision != revision
                && self.hash_topics(step.topics) != self.topics_hash
        {
            self.raise_epoch(step);
        }
        self.checked_revision = revision;
        if self.target_epoch == self.epoch || self.may_defer_target(step) {
            return;
        }

        let topics = self.existing_topics(step.topics);
        let subscribers = self.members.iter().map(|(member_id, member)| Subscriber {
            rank: member.details.instance_id.as_ref().unwrap_or(member_id),
            topics: self
                .subscriptions
                .topic_names_of(&member.details)
                .filter_map(|name| Some(topics.get(name)?.id))
                .collect(),
            current: &member.target,
        });
        let counts = topics.values().map(|info| (info.id, info.partition_count)).collect();
        let targets: Vec<BTreeSet<_>> =
            self.assignor().assign(&subscribers.collect::<Vec<_>>(), &counts);
        for ((member_id, member), target) in self.members.iter_mut().zip(targets) {
            if member.target != target {
                member.target = target;
                // The batch may be split here. No member acts on a target before the target epoch
                // is written, and a coordinator that loads sooner computes the targets again.
                step.effects.pending_records.allow_split();
                stored::write_target(member_id, member, step);
            }
        }
        (self.target_epoch, self.target_time) = (self.epoch, Some(step.now));
        self.write_target_epoch(step);
    }

    /// A classic member cannot wait for its target: it would join again and again.
    fn may_defer_target(&self, step: &Step<'_>) -> bool {
        let is_recent =
            |time| (0..ASSIGNMENT_INTERVAL_MS.into()).contains(&step.now.ms_since(time));
        let changes = (self.epoch - self.target_epoch) as usize;
        self.classic_count == 0
            && self.target_time.is_some_and(is_recent)
            && changes < self.members.len() / MEMBERS_PER_DEFERRED_CHANGE
    }
}
