//! Dispatches each membership request to the classic or consumer group that it names.

use tidegate_protocol::messages::leave_group::{MemberIdentity, MemberResponse};
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatResponse, HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::consumer::{self, CheckedHeartbeat, ConsumerGroup};
use super::{Client, Context, GroupCoordinator, Membership, Reply, Ticket};

/// Clients offer only a few protocols. The limit bounds the work of comparing them with the other
/// members'.
const MAX_PROTOCOLS: usize = 32;

/// The ids by which a request names its sender.
#[derive(Clone, Copy, Debug)]
pub(super) struct Identity<'a> {
    pub member_id: &'a str,
    pub instance_id: Option<&'a str>,
}

impl<'a> Identity<'a> {
    pub fn new(member_id: &'a str, instance_id: &'a Option<String>) -> Self {
        Self { member_id, instance_id: instance_id.as_deref() }
    }

    /// The id of the member that a LeaveGroup removes. An administrator may name a static member by
    /// its instance id alone. `holder_of` maps an instance id to a member id.
    pub fn leaving_member_id<'group>(
        &self,
        holder_of: impl Fn(&str) -> Option<&'group str>,
    ) -> Result<String, ErrorCode> {
        let holder = self.instance_id.and_then(&holder_of).filter(|_| self.member_id.is_empty());
        let member_id = holder.unwrap_or(self.member_id);
        Identity { member_id, ..*self }.check_instance(holder_of)?;
        Ok(member_id.to_owned())
    }

    /// Checks that the instance id, if there is one, belongs to this member. `holder_of` maps an
    /// instance id to a member id.
    pub fn check_instance<'group>(
        &self,
        holder_of: impl FnOnce(&str) -> Option<&'group str>,
    ) -> Result<(), ErrorCode> {
        let Some(instance_id) = self.instance_id else { return Ok(()) };
        match holder_of(instance_id) {
            Some(holder) if holder == self.member_id => Ok(()),
            Some(_) => Err(ErrorCode::FENCED_INSTANCE_ID),
            None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        }
    }
}

pub(super) fn check_group_id(group_id: &str) -> Result<(), ErrorCode> {
    if group_id.is_empty() { Err(ErrorCode::INVALID_GROUP_ID) } else { Ok(()) }
}

impl GroupCoordinator {
    /// The reply comes through [`GroupCoordinator::take_replies`], now or later.
    pub fn join(
        &mut self,
        mut request: JoinGroupRequest,
        client: &Client<'_>,
        ticket: Ticket,
        context: &Context<'_>,
    ) {
        if request.rebalance_timeout_ms < 0 {
            request.rebalance_timeout_ms = request.session_timeout_ms;
        }
        let outcome = self.with_group(&request.group_id, context, |group, step| {
            check_group_id(&request.group_id)?;
            if !(step.config.min_session_timeout_ms..=step.config.max_session_timeout_ms)
                .contains(&request.session_timeout_ms)
            {
                return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
            }
            if request.protocols.len() > MAX_PROTOCOLS {
                return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
            }
            if group.is_blank() && !request.member_id.is_empty() {
                return Err(ErrorCode::UNKNOWN_MEMBER_ID);
            }
            match &mut group.membership {
                Membership::Classic(classic) => classic.join(&request, client, ticket, step),
                Membership::Share(_) => Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
                Membership::Consumer(consumer) if !consumer.is_empty() => {
                    consumer.join_classic(&request, client, ticket, step)
                }
                Membership::Consumer(consumer) => {
                    let mut classic = super::ClassicGroup::default();
                    classic.join(&request, client, ticket, step)?;
                    consumer.write_tombstones(step);
                    group.membership = Membership::Classic(classic);
                    Ok(())
                }
            }
        });
        if let Err(error) = outcome {
            let member_id =
                if error == ErrorCode::GROUP_MAX_SIZE_REACHED { "" } else { &request.member_id };
            self.effects.replies.push((ticket, Reply::join_error(error, member_id)));
        }
    }

    /// The reply comes through [`GroupCoordinator::take_replies`], now or later.
    pub fn sync(&mut self, request: &SyncGroupRequest, ticket: Ticket, context: &Context<'_>) {
        let outcome = self.with_group(&request.group_id, context, |group, step| {
            check_group_id(&request.group_id)?;
            match &mut group.membership {
                Membership::Classic(group) => group.sync(request, ticket, step),
                Membership::Consumer(group) => group.sync_classic(request, ticket, step),
                Membership::Share(_) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            }
        });
        self.effects.replies.extend(outcome.err().map(|error| (ticket, Reply::sync_error(error))));
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, context: &Context<'_>) -> ErrorCode {
        let identity = Identity::new(&request.member_id, &request.group_instance_id);
        let outcome = self.with_group(&request.group_id, context, |group, step| {
            check_group_id(&request.group_id)?;
            match &mut group.membership {
                Membership::Classic(group) => {
                    group.heartbeat(identity, request.generation_id, step)
                }
                Membership::Consumer(group) => {
                    group.heartbeat_classic(identity, request.generation_id, step)
                }
                Membership::Share(_) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            }
        });
        outcome.err().unwrap_or_default()
    }

    /// Checks a heartbeat without extending the session, for a coordinator that cannot write. A
    /// member that was removed still gets an error, so that it stops consuming.
    pub fn check_sender(&self, request: &HeartbeatRequest) -> ErrorCode {
        let identity = Identity::new(&request.member_id, &request.group_instance_id);
        let generation = request.generation_id;
        let outcome = match self.groups.get(&request.group_id).map(|group| &group.membership) {
            Some(Membership::Classic(group)) => group.check_generation(identity, generation),
            Some(Membership::Consumer(group)) => group.check_classic(identity, generation),
            Some(Membership::Share(_)) | None => Err(ErrorCode::UNKNOWN_MEMBER_ID),
        };
        outcome.err().unwrap_or_default()
    }

    pub fn leave(
        &mut self,
        request: LeaveGroupRequest,
        version: i16,
        context: &Context<'_>,
    ) -> LeaveGroupResponse {
        if let Err(error_code) = check_group_id(&request.group_id) {
            return LeaveGroupResponse { error_code, ..LeaveGroupResponse::default() };
        }
        let is_batched = version >= 3;
        let leaving = if is_batched {
            request.members
        } else {
            vec![MemberIdentity { member_id: request.member_id, ..Default::default() }]
        };
        let members: Vec<_> = self.with_group(&request.group_id, context, |group, step| {
            let leave = |MemberIdentity { member_id, group_instance_id, .. }| {
                let identity = Identity::new(&member_id, &group_instance_id);
                let outcome = match &mut group.membership {
                    Membership::Classic(group) => group.leave(identity, step),
                    Membership::Consumer(group) => group.leave_classic(identity, step),
                    Membership::Share(_) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
                };
                MemberResponse {
                    member_id,
                    group_instance_id,
                    error_code: outcome.err().unwrap_or_default(),
                }
            };
            leaving.into_iter().map(leave).collect()
        });
        let error_code = members
            .first()
            .filter(|_| !is_batched)
            .map_or(ErrorCode::NONE, |member| member.error_code);
        LeaveGroupResponse { error_code, members, ..LeaveGroupResponse::default() }
    }

    /// Handles ConsumerGroupHeartbeat (KIP-848). The first member to join this way converts a
    /// classic group.
    pub fn consumer_heartbeat(
        &mut self,
        heartbeat: CheckedHeartbeat<'_>,
        client: &Client<'_>,
        context: &Context<'_>,
    ) -> Result<ConsumerGroupHeartbeatResponse, ApiError> {
        let request = heartbeat.request;
        let topic_names = request.subscribed_topic_names.as_deref().unwrap_or_default();
        consumer::check_size(topic_names, 0, context.config)?;
        self.with_group(&request.group_id, context, |group, step| {
            if let Membership::Classic(classic) = &mut group.membership
                && request.member_epoch == 0
            {
                group.membership = Membership::Consumer(ConsumerGroup::upgrade(classic, step)?);
            }
            match &mut group.membership {
                Membership::Consumer(group) => group.heartbeat(heartbeat, client, step),
                _ => Err(ErrorCode::GROUP_ID_NOT_FOUND
                    .because(format!("there is no consumer group {:?}", request.group_id))),
            }
        })
    }
}
