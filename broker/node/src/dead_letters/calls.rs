//! Calls to the leaders of partitions, which the writers and the readers of dead letters share.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tidegate_cluster::ReplicaManager;
use tidegate_coordinator::share::Place;
use tidegate_metadata::PartitionId;
use tidegate_protocol::{ApiError, ErrorCode};
use tidegate_rpc::{Network, Rpc};
use tidegate_storage::Chunk;

pub(crate) const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Asks a partition for the position of the last batch that came to it from this source id.
#[derive(Serialize, Deserialize)]
pub(crate) struct LastReplayed(pub PartitionId, pub i32);

impl Rpc for LastReplayed {
    const METHOD: &'static str = "dead-letters.last-replayed.v1";
    type Reply = Place;
}

/// Makes a call to the leader of `partition`, and returns its reply with its body.
pub(crate) async fn call_leader<R: Rpc>(
    replicas: &ReplicaManager,
    network: &Network,
    partition: PartitionId,
    request: &R,
    body: Option<Bytes>,
) -> Result<(R::Reply, Vec<Chunk>), ApiError> {
    let leader = replicas.image().partition(partition).map(|state| state.leader);
    let leader = leader.filter(|it| it.is_set()).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
    let body = body.into_iter().map(Chunk::Memory).collect();
    replicas
        .unless_fenced(leader, network.call_with_body(leader, request, body, CALL_TIMEOUT))
        .await
}
