//! Converts a live classic group into a consumer group, and back.
//!
//! A conversion is written as one batch, because half of one would lose members that still hold
//! partitions.

use tidegate_protocol::{ApiError, ErrorCode};

use super::classic_members::{by_id, subscribed};
use super::member::Member;
use super::{ConsumerGroup, stored};
use crate::group::classic::{self, ClassicGroup};
use crate::group::formats::{ClassicDetails, MemberValue};
use crate::group::{Step, Topics, embedded};

/// Converts a classic member. Returns `None` if its assignor keeps its own data in assignments, as
/// Kafka Streams does.
fn upgraded(member: &classic::Member, epoch: i32, topics: &dyn Topics) -> Option<Member> {
    let subscription = embedded::subscription(&member.protocols.first()?.metadata)?;
    let assignment = embedded::assignment(&member.assignment)
        .filter(|assignment| assignment.user_data.as_ref().is_none_or(|data| data.is_empty()))?;
    // Include the owned partitions, because a cooperative member may not yet have revoked those
    // that its last assignment left out.
    let target = &by_id(&assignment.assigned_partitions, topics)
        | &by_id(&subscription.owned_partitions, topics);
    let classic = ClassicDetails {
        session_timeout_ms: member.session_timeout_ms,
        protocols: member.protocols.clone(),
    };
    let details = MemberValue {
        instance_id: member.instance_id.clone(),
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        ..subscribed(&subscription, classic, member.rebalance_timeout_ms)
    };
    let assigned = target.iter().map(|&partition| (partition, epoch)).collect();
    Some(Member { details, epoch, previous_epoch: epoch, assigned, target, ..Member::default() })
}

impl ConsumerGroup {
    /// The consumer group that takes the place of `classic`. Its members keep their partitions.
    pub fn upgrade(classic: &mut ClassicGroup, step: &mut Step<'_>) -> Result<Self, ApiError> {
        let refusal = |why: &str| {
            ErrorCode::GROUP_ID_NOT_FOUND.because(format!(
                "classic group {:?} cannot become a consumer group: {why}",
                step.group_id
            ))
        };
        if classic.is_empty() {
            step.effects
                .pending_records
                .extend((!classic.is_blank()).then(|| classic::tombstone(step.group_id)));
            // As in Kafka, the epoch before the first member is 1.
            return Ok(Self { epoch: 1, ..Self::default() });
        }
        if classic.protocol_type() != embedded::CONSUMER {
            return Err(refusal("its members are not consumers"));
        }
        if classic.members().count() >= step.config.max_size {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED.into());
        }
        let epoch = classic.generation();
        let mut group = Self { epoch, target_epoch: epoch, ..Self::default() };
        for (member_id, member) in classic.members() {
            let member = upgraded(member, epoch, step.topics)
                .ok_or_else(|| refusal("its members use an assignor with data of its own"))?;
            group.insert(member_id.clone(), member);
        }
        let fits = step.write_if_it_fits(|step| {
            step.effects.pending_records.push(classic::tombstone(step.group_id));
            for (member_id, member) in &group.members {
                stored::write_member(member_id, member, step);
            }
        });
        if !fits {
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED
                .because("the classic group is too large to convert while it has members"));
        }
        tracing::info!(group = ?step.group_id, "converting a classic group to a consumer group");
        classic.release_waiters(step);
        group.write_target_epoch(step);
        group.resume(step);
        group.raise_epoch(step);
        step.effects.pending_records.allow_split();
        Ok(group)
    }

    /// Converts this group to a classic group, once only classic members are left. Returns `None`
    /// while the classic group would be too large to store, and the members then stay in this one.
    pub fn downgrade(&mut self, step: &mut Step<'_>) -> Option<ClassicGroup> {
        if self.is_empty()
            || self.classic_count < self.members.len()
            || self.oversized_epoch == Some(self.epoch)
        {
            return None;
        }
        let members = self.members.iter().map(|(member_id, member)| {
            let details = member.details.clone();
            let ClassicDetails { session_timeout_ms, protocols } =
                details.classic.unwrap_or_default();
            let member = classic::Member {
                instance_id: details.instance_id,
                client_id: details.client_id,
                client_host: details.client_host,
                rebalance_timeout_ms: details.rebalance_timeout_ms,
                session_timeout_ms,
                protocols,
                assignment: member.classic_assignment(step.topics),
                ..classic::Member::default()
            };
            (member_id.clone(), member)
        });
        let mut group =
            ClassicGroup::with_members(embedded::CONSUMER.to_owned(), self.target_epoch, members);
        step.effects.pending_records.allow_split();
        let fits = group.is_within_size(step)
            && step.write_if_it_fits(|step| {
                self.write_tombstones(step);
                group.store(step);
            });
        if !fits {
            self.oversized_epoch = Some(self.epoch);
            return None;
        }
        group.resume(step);
        Some(group)
    }
}
