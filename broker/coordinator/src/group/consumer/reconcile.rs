//! Moving one member toward its target, so that no partition ever has two owners.

use std::collections::BTreeSet;

use super::member::{Held, Member, Progress};
use super::{ConsumerGroup, Partition, release, stored};
use crate::group::Step;

impl ConsumerGroup {
    /// Moves a member toward its target, and returns whether its assignment changed. `owned` is the
    /// partitions that the member reports, if its request lists them.
    pub(super) fn reconcile(
        &mut self,
        member_id: &str,
        owned: Option<&BTreeSet<Partition>>,
        step: &mut Step<'_>,
    ) -> bool {
        let Some(member) = self.members.get_mut(member_id) else { return false };
        let still_owns = |held: &Held| {
            !held.is_empty()
                && owned.is_none_or(|owned| held.keys().any(|partition| owned.contains(partition)))
        };
        if member.progress == Progress::Stable && member.epoch == self.target_epoch
            || still_owns(&member.revoking)
        {
            return false;
        }
        let before = (member.epoch, member.progress, member.revoking.len());
        std::mem::take(&mut member.revoking)
            .into_keys()
            .for_each(|partition| release(&mut self.holders, partition));
        let surplus: Held = member
            .assigned
            .extract_if(.., |partition, _| !member.target.contains(partition))
            .collect();
        let mut has_changed = !surplus.is_empty();

        if still_owns(&surplus) {
            (member.revoking, member.progress) = (surplus, Progress::Revoking);
            member.start_rebalance_timer(step);
        } else {
            surplus.into_keys().for_each(|partition| release(&mut self.holders, partition));
            for &partition in &member.target {
                self.holders.entry(partition).or_insert_with(|| {
                    member.assigned.insert(partition, self.target_epoch);
                    has_changed = true;
                    1
                });
            }
            member.progress = if member.assigned.len() == member.target.len() {
                Progress::Stable
            } else {
                Progress::Waiting
            };
            member.rebalance_deadline = None;
            if member.epoch != self.target_epoch {
                (member.previous_epoch, member.epoch) = (member.epoch, self.target_epoch);
            }
        }
        if has_changed || before != (member.epoch, member.progress, member.revoking.len()) {
            step.effects.pending_records.allow_split();
            stored::write_assignment(member_id, member, step);
        }
        has_changed
    }

    /// Whether a partition that the member waits for has become free.
    pub(super) fn can_advance(&self, member: &Member) -> bool {
        member.progress == Progress::Waiting
            && member.target.iter().any(|partition| !self.holders.contains_key(partition))
    }
}
