//! JoinGroup.

use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::join_group::JoinGroupResponseMember;
use tidegate_protocol::messages::{JoinGroupRequest, JoinGroupResponse};

use super::{ClassicGroup, Member, State};
use crate::group::membership::Identity;
use crate::group::{Client, Reply, Step, Ticket};

/// From this version, a new member first gets its id, and then joins again with it (KIP-394).
pub(in crate::group) const MEMBER_ID_REQUIRED_VERSION: i16 = 4;
/// From this version, a returning static leader can be told to keep the assignment (KIP-814).
const SKIP_ASSIGNMENT_VERSION: i16 = 9;

fn new_member(request: &JoinGroupRequest) -> Member {
    Member { instance_id: request.group_instance_id.clone(), ..Member::default() }
}

fn after_join(before: Member, request: &JoinGroupRequest, client: &Client<'_>) -> Member {
    Member {
        client_id: client.id.to_owned(),
        client_host: client.host.to_owned(),
        rebalance_timeout_ms: request.rebalance_timeout_ms,
        session_timeout_ms: request.session_timeout_ms,
        protocols: request.protocols.clone(),
        ..before
    }
}

impl ClassicGroup {
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let identity = Identity::new(&request.member_id, &request.group_instance_id);
        let holder = identity
            .instance_id
            .and_then(|instance_id| self.members.holder_of(instance_id))
            .map(str::to_owned);
        let is_new = identity.member_id.is_empty();
        let member_id = if is_new {
            step.new_member_id(identity.instance_id.unwrap_or(client.id))
        } else {
            request.member_id.clone()
        };
        let replaced_id = holder.as_deref().unwrap_or(&member_id);
        if !self.stays_within_limits(replaced_id, &member_id, request, client, step) {
            self.pending.remove(identity.member_id);
            return Err(ErrorCode::GROUP_MAX_SIZE_REACHED);
        }
        if !self.supports(request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }

        if is_new {
            if let Some(old_id) = holder {
                self.replace_static(&old_id, member_id, request, client, ticket, step);
            } else if identity.instance_id.is_none() && client.version >= MEMBER_ID_REQUIRED_VERSION
            {
                step.reply(Some(ticket), || {
                    Reply::join_error(ErrorCode::MEMBER_ID_REQUIRED, &member_id)
                });
                self.pending.insert(member_id.into(), step.deadline_in(request.session_timeout_ms));
            } else {
                self.add(member_id, request, client, ticket, step);
            }
        } else if identity.instance_id.is_none() && self.pending.remove(identity.member_id) {
            self.add(member_id, request, client, ticket, step);
        } else {
            self.check_member(identity)?;
            self.rejoin(request, client, ticket, step)?;
        }
        Ok(())
    }

    /// Whether the group stays within its size limits if the joining member replaces member
    /// `old_id`, which need not exist.
    fn stays_within_limits(
        &self,
        old_id: &str,
        member_id: &str,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        step: &Step<'_>,
    ) -> bool {
        let (before, freed_bytes) = match self.members.get(old_id) {
            Some(before) => (before.clone(), before.size_bytes(old_id)),
            None if self.members.len() >= step.config.max_size => return false,
            None => (new_member(request), 0),
        };
        let added_bytes = after_join(before, request, client).size_bytes(member_id);
        self.members.size_bytes() - freed_bytes + added_bytes <= step.config.max_change_bytes()
    }

    fn supports(&self, request: &JoinGroupRequest) -> bool {
        if self.members.is_empty() {
            return !request.protocol_type.is_empty() && !request.protocols.is_empty();
        }
        request.protocol_type == self.protocol_type
            && request.protocols.iter().any(|protocol| self.members.all_support(&protocol.name))
    }

    /// Inserts a member, which keeps from `before` whatever the request does not set.
    fn insert_member(
        &mut self,
        member_id: &str,
        before: Member,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        step: &mut Step<'_>,
    ) {
        let mut member = after_join(before, request, client);
        member.keep_alive(step);
        self.members.insert(member_id.to_owned(), member);
    }

    fn wait_for_rebalance(
        &mut self,
        member_id: String,
        ticket: Ticket,
        reason: &str,
        step: &mut Step<'_>,
    ) {
        self.members.joining.insert(member_id, ticket);
        self.rebalance(reason, step);
    }

    fn add(
        &mut self,
        member_id: String,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) {
        self.protocol_type.clone_from(&request.protocol_type);
        self.leader.get_or_insert_with(|| member_id.clone());
        self.insert_member(&member_id, new_member(request), request, client, step);
        if let State::Preparing { deadline, initial_delay_until: Some(latest) } = &mut self.state {
            *deadline =
                step.now.plus_ms(step.config.initial_rebalance_delay_ms.into()).min(*latest);
        }
        self.wait_for_rebalance(member_id, ticket, "a member joined", step);
    }

    fn rejoin(
        &mut self,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let member_id = &request.member_id;
        let has_missed_its_reply = match self.state {
            State::Completing => true,
            // A leader that joins again wants the partitions to be assigned again.
            State::Stable => !self.is_leader(member_id),
            State::Empty | State::Preparing { .. } => false,
        };
        let member = self.members.get_mut(member_id)?;
        if has_missed_its_reply && member.protocols == request.protocols {
            member.keep_alive(step);
            step.reply(Some(ticket), || Reply::Join(self.join_response(member_id)));
            return Ok(());
        }
        let before = self
            .members
            .remove(member_id, ErrorCode::REBALANCE_IN_PROGRESS, step)
            .unwrap_or_default();
        self.insert_member(member_id, before, request, client, step);
        self.wait_for_rebalance(member_id.clone(), ticket, "a member joined again", step);
        Ok(())
    }

    /// Lets a restarted static member replace its old self. A stable group needs no rebalance for
    /// that.
    fn replace_static(
        &mut self,
        old_id: &str,
        member_id: String,
        request: &JoinGroupRequest,
        client: &Client<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) {
        let topics_before = self.subscribed_topics();
        let before =
            self.members.remove(old_id, ErrorCode::FENCED_INSTANCE_ID, step).unwrap_or_default();
        self.insert_member(&member_id, before, request, client, step);
        let was_leader = self.is_leader(old_id);
        if was_leader {
            self.leader = Some(member_id.clone());
        }
        if self.state != State::Stable
            || self.members.vote() != self.protocol_name
            || self.subscribed_topics() != topics_before
        {
            return self.wait_for_rebalance(member_id, ticket, "a static member came back", step);
        }
        self.store(step);
        let mut response = self.join_response(&member_id);
        if was_leader && client.version >= SKIP_ASSIGNMENT_VERSION {
            response.skip_assignment = true;
        } else if was_leader {
            // Do not tell an older client that it leads, or it would compute an assignment that is
            // ignored.
            (response.leader, response.members) = (old_id.to_owned(), Vec::new());
        }
        step.reply(Some(ticket), || Reply::Join(response));
    }

    /// The JoinGroup reply for a member of the current generation.
    pub(super) fn join_response(&self, member_id: &str) -> JoinGroupResponse {
        let listed = |(member_id, member): (&String, &Member)| JoinGroupResponseMember {
            member_id: member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol_name.as_deref()),
        };
        JoinGroupResponse {
            generation_id: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol_name.clone(),
            leader: self.leader.clone().unwrap_or_default(),
            member_id: member_id.to_owned(),
            members: if self.is_leader(member_id) {
                self.members.iter().map(listed).collect()
            } else {
                Vec::new()
            },
            ..JoinGroupResponse::default()
        }
    }
}
