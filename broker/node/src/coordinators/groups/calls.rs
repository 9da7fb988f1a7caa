//! The calls by which any broker reaches a group's coordinator on an operator's behalf. The calling
//! broker has already authorized the operator.

use serde::{Deserialize, Serialize};
use tidegate_protocol::{Offset, TopicPartition};
use tidegate_rpc::Rpc;

use crate::plugins::Reader;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    /// As Kafka names it, such as `Stable`.
    pub state: String,
    /// `classic` or `consumer`.
    pub protocol: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupMember {
    pub member_id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    pub partitions: Vec<TopicPartition>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct GroupState {
    pub summary: GroupSummary,
    pub members: Vec<GroupMember>,
    pub offsets: Vec<(TopicPartition, Offset)>,
    pub reader: Option<Reader>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ListGroups;

impl Rpc for ListGroups {
    const METHOD: &'static str = "groups.list.v1";
    type Reply = Vec<GroupSummary>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct InspectGroup(pub String);

impl Rpc for InspectGroup {
    const METHOD: &'static str = "groups.inspect.v1";
    type Reply = Option<GroupState>;
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SetOffsets(pub String, pub Vec<(TopicPartition, Offset)>);

impl Rpc for SetOffsets {
    const METHOD: &'static str = "groups.set-offsets.v1";
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
pub(crate) struct DeleteGroup(pub String);

impl Rpc for DeleteGroup {
    const METHOD: &'static str = "groups.delete.v1";
    type Reply = ();
}

/// Writes a mirror's offsets for a group, unless it only asks. The reply says whether the group has
/// moved to this cluster.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopyOffsets {
    pub group: String,
    pub offsets: Vec<tidegate_coordinator::group::CopiedOffset>,
    pub intent: tidegate_metadata::Intent,
}

impl Rpc for CopyOffsets {
    const METHOD: &'static str = "groups.copy-offsets.v1";
    type Reply = bool;
}
