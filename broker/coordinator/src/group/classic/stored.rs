//! A classic group's one record. It is written when the group becomes stable or empty.

use tidegate_protocol::messages::join_group::JoinGroupRequestProtocol;
use tidegate_protocol::wire::Version;

use super::{ClassicGroup, Member, State};
use crate::Record;
use crate::group::Step;
use crate::group::formats::{ClassicGroupValue, ClassicMemberValue, kind};

const VALUE_VERSION: Version = Version::classic(3);

pub(in crate::group) fn tombstone(group_id: &str) -> Record {
    Record::tombstone(kind::CLASSIC_GROUP, &group_id.to_owned())
}

impl ClassicGroup {
    pub fn store(&self, step: &mut Step<'_>) {
        let stored = |(member_id, member): (&String, &Member)| ClassicMemberValue {
            member_id: member_id.clone(),
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            session_timeout_ms: member.session_timeout_ms,
            subscription: member.metadata(self.protocol_name.as_deref()),
            assignment: member.assignment.clone(),
        };
        let value = ClassicGroupValue {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol_name.clone(),
            leader: self.leader.clone(),
            state_time: self.state_time,
            members: self.members.iter().map(stored).collect(),
        };
        step.effects.pending_records.push(tombstone(step.group_id).with(VALUE_VERSION, &value));
    }

    /// Whether the group is small enough that its members could all join again.
    pub fn is_within_size(&self, step: &Step<'_>) -> bool {
        self.members.size_bytes() <= step.config.max_change_bytes()
    }

    pub fn from_value(value: ClassicGroupValue) -> Self {
        let members = value.members.into_iter().map(|stored| {
            let protocol = JoinGroupRequestProtocol {
                name: value.protocol.clone().unwrap_or_default(),
                metadata: stored.subscription,
            };
            let member = Member {
                instance_id: stored.instance_id,
                client_id: stored.client_id,
                client_host: stored.client_host,
                rebalance_timeout_ms: stored.rebalance_timeout_ms,
                session_timeout_ms: stored.session_timeout_ms,
                protocols: vec![protocol],
                assignment: stored.assignment,
                ..Member::default()
            };
            (stored.member_id, member)
        });
        Self {
            state_time: value.state_time,
            leader: value.leader,
            ..Self::with_members(value.protocol_type, value.generation, members)
        }
    }

    /// A stable group of these members, or an empty one. Their sessions start with [`ClassicGroup::resume`].
    pub fn with_members(
        protocol_type: String,
        generation: i32,
        members: impl Iterator<Item = (String, Member)>,
    ) -> Self {
        let mut group = Self { protocol_type, generation, ..Self::default() };
        for (member_id, member) in members {
            group.members.insert(member_id, member);
            group.state = State::Stable;
        }
        group.protocol_name = group.members.vote();
        group
    }

    pub fn resume(&mut self, step: &mut Step<'_>) {
        self.members.iter_mut().for_each(|(_, member)| member.keep_alive(step));
        // A group has members but no leader only if it was just converted from a consumer group.
        if !self.members.is_empty() && self.leader.is_none() {
            self.rebalance("the last member of the consumer protocol left", step);
        }
    }
}
