//! ConsumerGroupHeartbeat: joining, staying and leaving.

use std::collections::BTreeSet;

use tidegate_protocol::messages::consumer_group_heartbeat::Assignment;
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest as Request, ConsumerGroupHeartbeatResponse as Response,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::check::CheckedHeartbeat;
use super::member::{AWAY_EPOCH, Member, Progress, by_topic, flatten};
use super::target::ASSIGNMENT_INTERVAL_MS;
use super::{ConsumerGroup, Partition, stored};
use crate::group::formats::MemberValue;
use crate::group::membership::Identity;
use crate::group::{Client, Step};

pub(super) const JOIN_EPOCH: i32 = 0;
const LEAVE_EPOCH: i32 = -1;

/// The names, sorted and without repeats.
pub(super) fn topic_set(names: &[String]) -> Vec<String> {
    names.iter().collect::<BTreeSet<_>>().into_iter().cloned().collect()
}

/// Merges a heartbeat into a member's details. A heartbeat leaves out the fields that have not
/// changed.
fn updated_details(old: MemberValue, request: &Request, client: &Client<'_>) -> MemberValue {
    let old = if request.member_epoch == JOIN_EPOCH { MemberValue::default() } else { old };
    MemberValue {
        instance_id: request.instance_id.clone().or(old.instance_id),
        rack_id: request.rack_id.clone().or(old.rack_id),
        client_id: client.id.to_owned(),
        client_host: client.host.to_owned(),
        topic_names: request.subscribed_topic_names.as_deref().map_or(old.topic_names, topic_set),
        topic_pattern: request
            .subscribed_topic_regex
            .clone()
            .or(old.topic_pattern)
            .filter(|pattern| !pattern.is_empty()),
        rebalance_timeout_ms: if request.rebalance_timeout_ms < 0 {
            old.rebalance_timeout_ms
        } else {
            request.rebalance_timeout_ms
        },
        assignor: request.server_assignor.clone().or(old.assignor),
        classic: None,
    }
}

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        CheckedHeartbeat { request, regex }: CheckedHeartbeat<'_>,
        client: &Client<'_>,
        step: &mut Step<'_>,
    ) -> Result<Response, ApiError> {
        let member_id = if request.member_id.is_empty() {
            step.new_member_id(client.id)
        } else {
            request.member_id.clone()
        };
        let identity = Identity::new(&member_id, &request.instance_id);
        let owned = request.topic_partitions.as_deref().map(flatten);
        match request.member_epoch {
            JOIN_EPOCH => self.prepare_join(identity, Member::is_replaceable, step)?,
            epoch @ (LEAVE_EPOCH | AWAY_EPOCH) => {
                self.leave(identity, epoch, step)?;
                return Ok(Response {
                    member_id: Some(member_id),
                    member_epoch: epoch,
                    ..Response::default()
                });
            }
            epoch => check_member_epoch(self.identified(identity)?, epoch, owned.as_ref())?,
        }

        let old =
            self.members.get(&member_id).map(|member| member.details.clone()).unwrap_or_default();
        let details = updated_details(old, request, client);
        let mut has_changed = self.update_details(&member_id, details, step);
        has_changed |= self.subscriptions.refresh_pattern(
            &self.members[&member_id].details,
            regex,
            client,
            step,
        );
        self.update_target(has_changed, step);
        let is_reassigned = self.reconcile(&member_id, owned.as_ref(), step);

        let member = self.members.get_mut(&member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.keep_alive(step);
        // A client sends all its fields after an error. It may have missed a reply, so send its
        // assignment again.
        let is_full_request = request.rebalance_timeout_ms >= 0 && owned.is_some();
        let sends_assignment =
            is_reassigned || is_full_request || request.member_epoch != member.epoch;
        let mut heartbeat_interval_ms = step.config.consumer_heartbeat_interval_ms;
        if has_changed && self.target_epoch != self.epoch {
            // The member comes back when its target is due.
            heartbeat_interval_ms = heartbeat_interval_ms.min(ASSIGNMENT_INTERVAL_MS);
        }
        Ok(Response {
            member_epoch: member.epoch,
            heartbeat_interval_ms,
            assignment: sends_assignment
                .then(|| Assignment { topic_partitions: by_topic(member.assigned.keys()) }),
            member_id: Some(member_id),
            ..Response::default()
        })
    }

    pub(super) fn identified(&self, identity: Identity<'_>) -> Result<&Member, ErrorCode> {
        identity.check_instance(|instance_id| self.holder_of(instance_id))?;
        self.member(identity.member_id)
    }

    /// Checks that a member may join. A static member inherits the state of its instance id's
    /// previous holder, if `may_replace` accepts that holder.
    pub(super) fn prepare_join(
        &mut self,
        identity: Identity<'_>,
        may_replace: fn(&Member) -> bool,
        step: &mut Step<'_>,
    ) -> Result<(), ApiError> {
        let Some(holder_id) =
            identity.instance_id.and_then(|instance_id| self.instances.get(instance_id)).cloned()
        else {
            let is_full = self.members.len() >= step.config.max_size
                && !self.members.contains_key(identity.member_id);
            let refusal = || {
                ErrorCode::GROUP_MAX_SIZE_REACHED.because(format!(
                    "the group has its maximum of {} members",
                    step.config.max_size
                ))
            };
            return if is_full { Err(refusal()) } else { Ok(()) };
        };
        let holder = self.member(&holder_id)?;
        if holder_id == identity.member_id && holder.epoch != AWAY_EPOCH {
            return Ok(());
        }
        if !may_replace(holder)
            || holder_id != identity.member_id && self.members.contains_key(identity.member_id)
        {
            return Err(ErrorCode::UNRELEASED_INSTANCE_ID
                .because(format!("member {holder_id:?} still holds the instance id")));
        }
        let mut member = self.take(&holder_id).unwrap_or_default();
        (member.epoch, member.previous_epoch) = (JOIN_EPOCH, JOIN_EPOCH);
        stored::write_member_tombstones(&holder_id, step);
        stored::write_member(identity.member_id, &member, step);
        step.effects.pending_records.allow_split();
        self.insert(identity.member_id.to_owned(), member);
        Ok(())
    }

    fn leave(
        &mut self,
        identity: Identity<'_>,
        epoch: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        self.identified(identity)?;
        if epoch == LEAVE_EPOCH {
            self.remove(identity.member_id, "it left", step);
        } else if let Some(mut member) = self.take(identity.member_id) {
            // A static member keeps its partitions until it returns or its session ends.
            member.revoking.clear();
            member.assigned.values_mut().for_each(|since| *since = JOIN_EPOCH);
            member.epoch = AWAY_EPOCH;
            member.progress = Progress::Stable;
            member.rebalance_deadline = None;
            stored::write_assignment(identity.member_id, &member, step);
            self.insert(identity.member_id.to_owned(), member);
        }
        Ok(())
    }
}

impl Member {
    /// Whether a new member may take this one's instance id. A classic static member can always be
    /// replaced, because it never says that it has left.
    fn is_replaceable(&self) -> bool {
        self.epoch == AWAY_EPOCH || self.is_classic()
    }
}

fn check_member_epoch(
    member: &Member,
    epoch: i32,
    owned: Option<&BTreeSet<Partition>>,
) -> Result<(), ApiError> {
    let missed_a_reply = epoch == member.previous_epoch
        && member.epoch != AWAY_EPOCH
        && owned.is_some_and(|owned| {
            owned.iter().all(|partition| {
                member.assigned.contains_key(partition) || member.revoking.contains_key(partition)
            })
        });
    if epoch == member.epoch || missed_a_reply {
        return Ok(());
    }
    Err(ErrorCode::FENCED_MEMBER_EPOCH.because(format!(
        "the member's epoch is {}, not {epoch}; it must give up its partitions and join again",
        member.epoch
    )))
}
