//! Groups whose members rebalance through JoinGroup and SyncGroup.

mod heartbeat;
mod join;
mod members;
mod pending;
mod rebalance;
mod stored;
mod sync;

use std::collections::BTreeSet;

use tidegate_protocol::messages::describe_groups::{DescribedGroup, DescribedGroupMember};
use tidegate_protocol::{ErrorCode, Timestamp};

pub(super) use self::join::MEMBER_ID_REQUIRED_VERSION;
use self::members::Members;
pub(super) use self::members::{Member, protocols_bytes};
use self::pending::PendingIds;
pub(super) use self::stored::tombstone;
use super::embedded;
use super::membership::Identity;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum State {
    #[default]
    Empty,
    /// Waits for every member's JoinGroup.
    Preparing {
        deadline: Timestamp,
        /// Set if the group was empty. Such a group waits for the deadline even if every member has
        /// joined. Each new member delays the deadline, up to this time.
        initial_delay_until: Option<Timestamp>,
    },
    /// Waits for the leader's SyncGroup.
    Completing,
    Stable,
}

#[derive(Debug, Default)]
pub(super) struct ClassicGroup {
    state: State,
    state_time: Timestamp,
    generation: i32,
    /// Empty until a member has joined.
    protocol_type: String,
    protocol_name: Option<String>,
    leader: Option<String>,
    members: Members,
    pending: PendingIds,
}

impl ClassicGroup {
    pub fn is_empty(&self) -> bool {
        self.state == State::Empty
    }

    pub fn is_blank(&self) -> bool {
        self.protocol_type.is_empty() && !self.has_pending_members()
    }

    pub fn has_pending_members(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn protocol_type(&self) -> &str {
        &self.protocol_type
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// When an empty group lost its last member, or [`Timestamp::NONE`] if it never had one.
    pub fn empty_since(&self) -> Option<Timestamp> {
        self.is_empty().then_some(self.state_time)
    }

    pub fn members(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.members.iter()
    }

    pub fn state_name(&self) -> &'static str {
        match self.state {
            State::Empty => "Empty",
            State::Preparing { .. } => "PreparingRebalance",
            State::Completing => "CompletingRebalance",
            State::Stable => "Stable",
        }
    }

    fn enter(&mut self, state: State, now: Timestamp) {
        (self.state, self.state_time) = (state, now);
    }

    fn is_leader(&self, member_id: &str) -> bool {
        self.leader.as_deref() == Some(member_id)
    }

    fn check_member(&self, identity: Identity<'_>) -> Result<(), ErrorCode> {
        identity.check_instance(|instance_id| self.members.holder_of(instance_id))?;
        self.members.get(identity.member_id).map(drop).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub fn check_generation(
        &self,
        identity: Identity<'_>,
        generation: i32,
    ) -> Result<(), ErrorCode> {
        self.check_member(identity)?;
        if generation == self.generation { Ok(()) } else { Err(ErrorCode::ILLEGAL_GENERATION) }
    }

    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        if !self.is_empty() && self.protocol_type != embedded::CONSUMER {
            return None;
        }
        let mut topics = BTreeSet::new();
        for (_, member) in self.members.iter() {
            topics.extend(embedded::subscription(&member.protocols.first()?.metadata)?.topics);
        }
        Some(topics)
    }

    /// Describes the group. The protocol and the subscriptions are shown only while it is stable.
    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol_name.as_deref().filter(|_| self.state == State::Stable);
        let describe = |(member_id, member): (&String, &Member)| DescribedGroupMember {
            member_id: member_id.clone(),
            group_instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            member_metadata: member.metadata(protocol),
            member_assignment: member.assignment.clone(),
        };
        DescribedGroup {
            group_state: self.state_name().to_owned(),
            protocol_type: self.protocol_type.clone(),
            protocol_data: protocol.unwrap_or_default().to_owned(),
            members: self.members.iter().map(describe).collect(),
            ..DescribedGroup::default()
        }
    }
}
