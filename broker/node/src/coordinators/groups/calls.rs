//! The calls by which any broker reaches a group's coordinator on an operator's behalf. The calling
//! broker has already authorized the operator.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tidegate_cluster::ReplicaManager;
use tidegate_metadata::OFFSETS_TOPIC;
use tidegate_protocol::{ApiError, LeaderEpoch, Offset, TopicPartition};
use tidegate_rpc::{Network, Rpc};

use crate::coordinators::set::coordinator_of;
use crate::plugins::Reader;

const CALL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) async fn call_coordinator<R: Rpc>(
    replicas: &ReplicaManager,
    network: &Network,
    group: &str,
    call: &R,
) -> Result<R::Reply, ApiError> {
    let coordinator = coordinator_of(&replicas.image(), OFFSETS_TOPIC, group)?;
    replicas.unless_fenced(coordinator, network.call(coordinator, call, CALL_TIMEOUT)).await
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GroupSummary {
    pub name: String,
    /// As Kafka names it, such as `Stable`.
    pub state: String,
    /// `classic`, `consumer` or `share`.
    pub protocol: String,
}

impl GroupSummary {
    pub(crate) const SHARE: &str = "share";

    pub fn is_share_group(&self) -> bool {
        self.protocol == Self::SHARE
    }
}

/// How far a share group has come in one partition.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct SharePosition {
    pub partition: TopicPartition,
    pub leader_epoch: LeaderEpoch,
    pub start_offset: Offset,
    /// The first offset that has never been delivered.
    pub next_offset: Offset,
    /// The records before that offset which the group is not done with.
    pub unfinished: i64,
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
    #[serde(default)]
    pub share_positions: Vec<SharePosition>,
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

/// Writes a mirror's offsets for a group, unless it only asks.
#[derive(Serialize, Deserialize)]
pub(crate) struct CopyOffsets {
    pub group: String,
    pub offsets: Vec<tidegate_coordinator::group::CopiedOffset>,
    pub intent: tidegate_metadata::Intent,
}

impl Rpc for CopyOffsets {
    const METHOD: &'static str = "groups.copy-offsets.v1";
    type Reply = tidegate_coordinator::group::Presence;
}
