//! Raft's values as Tidegate stores and sends them. These shapes are a format: no upgrade of
//! openraft may change them, so none of its types is ever serialized.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use openraft::alias::{EntryOf, LeaderIdOf, LogIdOf, SnapshotMetaOf, VoteOf};
use openraft::{BasicNode, EntryPayload};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use tidegate_metadata::Change;
use tidegate_protocol::{NodeId, Uuid};

use super::Types;

/// A broker with one data folder. One that lost its disk has forgotten its vote, so it comes back
/// as another member, and learns before it votes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Member {
    pub node: NodeId,
    pub folder: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LeaderId {
    pub term: u64,
    pub node_id: Member,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct Vote {
    pub leader_id: LeaderId,
    /// A majority has granted it.
    pub committed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct LogId {
    pub leader_id: LeaderId,
    pub index: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    pub log_id: LogId,
    pub payload: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) enum Payload {
    Blank,
    Normal(Change),
    Membership(Membership),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Membership {
    /// The voters. There are two sets while they change.
    pub configs: Vec<BTreeSet<Member>>,
    pub nodes: BTreeMap<Member, Address>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Address {
    pub addr: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct SnapshotMeta {
    pub last_log_id: Option<LogId>,
    pub last_membership: MembershipAt,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct MembershipAt {
    pub log_id: Option<LogId>,
    pub membership: Membership,
}

impl Membership {
    pub fn voters(&self) -> BTreeSet<Member> {
        self.configs.iter().flatten().copied().collect()
    }
}

impl From<LeaderIdOf<Types>> for LeaderId {
    fn from(id: LeaderIdOf<Types>) -> Self {
        Self { term: id.term, node_id: id.node_id }
    }
}

impl From<LeaderId> for LeaderIdOf<Types> {
    fn from(LeaderId { term, node_id }: LeaderId) -> Self {
        Self { term, node_id }
    }
}

impl From<VoteOf<Types>> for Vote {
    fn from(vote: VoteOf<Types>) -> Self {
        Self { leader_id: vote.leader_id.into(), committed: vote.committed }
    }
}

impl From<Vote> for VoteOf<Types> {
    fn from(vote: Vote) -> Self {
        Self { leader_id: vote.leader_id.into(), committed: vote.committed }
    }
}

impl From<LogIdOf<Types>> for LogId {
    fn from(id: LogIdOf<Types>) -> Self {
        Self { leader_id: id.leader_id.into(), index: id.index }
    }
}

impl From<LogId> for LogIdOf<Types> {
    fn from(id: LogId) -> Self {
        Self::new(id.leader_id.into(), id.index)
    }
}

type RaftMembership = openraft::Membership<Member, BasicNode>;

impl From<&RaftMembership> for Membership {
    fn from(membership: &RaftMembership) -> Self {
        let nodes = membership.nodes().map(|(&id, node)| (id, Address { addr: node.addr.clone() }));
        Self { configs: membership.get_joint_config().clone(), nodes: nodes.collect() }
    }
}

impl From<Membership> for RaftMembership {
    fn from(Membership { configs, nodes }: Membership) -> Self {
        let voters = configs.iter().flatten().map(|&voter| (voter, BasicNode::default()));
        let addressed = nodes.into_iter().map(|(id, Address { addr })| (id, BasicNode { addr }));
        let nodes: BTreeMap<_, _> = voters.chain(addressed).collect();
        Self::new(configs, nodes).expect("every voter has a node")
    }
}

impl From<EntryOf<Types>> for Entry {
    fn from(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(change) => Payload::Normal(change),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { log_id: entry.log_id.into(), payload }
    }
}

impl From<Entry> for EntryOf<Types> {
    fn from(entry: Entry) -> Self {
        let payload = match entry.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Normal(change) => EntryPayload::Normal(change),
            Payload::Membership(membership) => EntryPayload::Membership(membership.into()),
        };
        Self { log_id: entry.log_id.into(), payload }
    }
}

impl From<&SnapshotMetaOf<Types>> for SnapshotMeta {
    fn from(meta: &SnapshotMetaOf<Types>) -> Self {
        let last = &meta.last_membership;
        let (log_id, membership) = (last.log_id().map(Into::into), last.membership().into());
        let last_membership = MembershipAt { log_id, membership };
        Self { last_log_id: meta.last_log_id.map(Into::into), last_membership }
    }
}

impl From<SnapshotMeta> for SnapshotMetaOf<Types> {
    fn from(meta: SnapshotMeta) -> Self {
        let MembershipAt { log_id, membership } = meta.last_membership;
        let last_membership =
            openraft::StoredMembership::new(log_id.map(Into::into), membership.into());
        Self { last_log_id: meta.last_log_id.map(Into::into), last_membership }
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.node, self.folder)
    }
}

/// As text, because members are keys of JSON maps.
impl Serialize for Member {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Member {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        (text.split_once('/'))
            .and_then(|(node, folder)| {
                Some(Self { node: NodeId(node.parse().ok()?), folder: folder.parse().ok()? })
            })
            .ok_or_else(|| serde::de::Error::custom(format!("{text:?} is not NODE/FOLDER")))
    }
}
