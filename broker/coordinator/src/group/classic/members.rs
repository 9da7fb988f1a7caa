//! A classic group's members. Running totals are kept, so that a join need not scan every member.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use tidegate_protocol::messages::join_group::JoinGroupRequestProtocol as Protocol;
use tidegate_protocol::{ErrorCode, Timestamp};

use crate::group::{Reply, Step, Ticket};

#[derive(Clone, Debug, Default)]
pub(in crate::group) struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    /// In the member's order of preference.
    pub protocols: Vec<Protocol>,
    pub assignment: Bytes,
    /// Ignored while the member is waiting for a reply.
    pub session_deadline: Timestamp,
    /// Set from the end of a join until the member's SyncGroup.
    pub sync_deadline: Option<Timestamp>,
    pub awaiting_sync: Option<Ticket>,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self.protocols.iter().find(|offered| Some(&*offered.name) == protocol);
        found.map(|offered| offered.metadata.clone()).unwrap_or_default()
    }

    pub fn keep_alive(&mut self, step: &mut Step<'_>) {
        self.session_deadline = step.deadline_in(self.session_timeout_ms);
    }

    pub fn refuse_sync(&mut self, error: ErrorCode, step: &mut Step<'_>) {
        if self.awaiting_sync.is_some() {
            step.reply(self.awaiting_sync.take(), || Reply::sync_error(error));
            self.keep_alive(step);
        }
    }

    /// An upper bound on the member's size in the group's record, whichever protocol is chosen.
    pub fn size_bytes(&self, member_id: &str) -> usize {
        const FIXED_BYTES: usize = 24;
        let instance_id = self.instance_id.as_deref().unwrap_or_default();
        let texts = [member_id, instance_id, &self.client_id, &self.client_host];
        FIXED_BYTES
            + texts.map(str::len).iter().sum::<usize>()
            + protocols_bytes(&self.protocols)
            + self.assignment.len()
    }

    fn protocol_names(&self) -> BTreeSet<&str> {
        self.protocols.iter().map(|protocol| &*protocol.name).collect()
    }
}

pub(in crate::group) fn protocols_bytes(protocols: &[Protocol]) -> usize {
    protocols.iter().map(|protocol| protocol.name.len() + protocol.metadata.len()).sum()
}

#[derive(Debug, Default)]
pub(super) struct Members {
    by_id: BTreeMap<String, Member>,
    by_instance: BTreeMap<String, String>,
    /// How many members offer each protocol.
    support: BTreeMap<String, usize>,
    /// The sum of [`Member::size_bytes`].
    size_bytes: usize,
    /// The JoinGroup requests that are waiting for a reply, by member id.
    pub joining: BTreeMap<String, Ticket>,
}

impl Members {
    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &Member)> {
        self.by_id.iter()
    }

    /// The caller must not change any field that [`Member::size_bytes`] counts.
    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&String, &mut Member)> {
        self.by_id.iter_mut()
    }

    pub fn get(&self, member_id: &str) -> Option<&Member> {
        self.by_id.get(member_id)
    }

    /// The caller must not change any field that [`Member::size_bytes`] counts.
    pub fn get_mut(&mut self, member_id: &str) -> Result<&mut Member, ErrorCode> {
        self.by_id.get_mut(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
    }

    pub fn holder_of(&self, instance_id: &str) -> Option<&str> {
        self.by_instance.get(instance_id).map(String::as_str)
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    /// Gives each member its assignment. Returns false, and changes nothing, if the members would
    /// then take more than `max_bytes`.
    pub fn assign(&mut self, assignment_of: impl Fn(&str) -> Bytes, max_bytes: usize) -> bool {
        let size_bytes = self.iter().fold(self.size_bytes, |sum, (member_id, member)| {
            sum + assignment_of(member_id).len() - member.assignment.len()
        });
        if size_bytes > max_bytes {
            return false;
        }
        self.size_bytes = size_bytes;
        self.iter_mut()
            .for_each(|(member_id, member)| member.assignment = assignment_of(member_id));
        true
    }

    pub fn insert(&mut self, member_id: String, member: Member) {
        self.size_bytes += member.size_bytes(&member_id);
        member
            .protocol_names()
            .into_iter()
            .for_each(|name| *self.support.entry(name.to_owned()).or_default() += 1);
        self.by_instance
            .extend(member.instance_id.clone().map(|instance_id| (instance_id, member_id.clone())));
        self.by_id.insert(member_id, member);
    }

    /// Takes the member out, and answers its waiting requests with `error`.
    pub fn remove(
        &mut self,
        member_id: &str,
        error: ErrorCode,
        step: &mut Step<'_>,
    ) -> Option<Member> {
        let mut member = self.by_id.remove(member_id)?;
        self.size_bytes -= member.size_bytes(member_id);
        step.reply(self.joining.remove(member_id), || Reply::join_error(error, member_id));
        member.refuse_sync(error, step);
        member.instance_id.iter().for_each(|instance_id| _ = self.by_instance.remove(instance_id));
        for name in member.protocol_names() {
            if let Some((name, count)) = self.support.remove_entry(name).filter(|entry| entry.1 > 1)
            {
                self.support.insert(name, count - 1);
            }
        }
        Some(member)
    }

    pub fn all_support(&self, protocol: &str) -> bool {
        self.support.get(protocol) == Some(&self.len())
    }

    /// The protocol that most members prefer, among the protocols that every member offers.
    pub fn vote(&self) -> Option<String> {
        let mut votes = BTreeMap::<&str, usize>::new();
        for member in self.by_id.values() {
            *votes
                .entry(
                    &member
                        .protocols
                        .iter()
                        .find(|protocol| self.all_support(&protocol.name))?
                        .name,
                )
                .or_default() += 1;
        }
        votes.into_iter().max_by_key(|vote| vote.1).map(|vote| vote.0.to_owned())
    }

    pub fn rebalance_timeout_ms(&self) -> i32 {
        self.by_id.values().map(|member| member.rebalance_timeout_ms).max().unwrap_or(0)
    }
}
