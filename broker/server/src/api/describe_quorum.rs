//! DescribeQuorum: the metadata quorum, shown as Kafka's `__cluster_metadata` partition.

use tidegate_metadata::Endpoint;
use tidegate_node::{QuorumMember, QuorumStatus};
use tidegate_protocol::messages::describe_quorum::*;
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};

use super::{Api, Session};

impl Api for DescribeQuorumRequest {
    async fn handle(self, session: &mut Session) -> DescribeQuorumResponse {
        match session.node().broker_admin.describe_quorum(&session.caller).await {
            Ok(status) => describe(&status),
            Err(error) => DescribeQuorumResponse {
                error_code: error.code,
                error_message: error.message,
                ..Default::default()
            },
        }
    }
}

fn describe(status: &QuorumStatus) -> DescribeQuorumResponse {
    let replica = |member: &QuorumMember| {
        let silent_ms = if member.id == status.leader { Some(0) } else { member.silent_ms };
        let heard = silent_ms.map_or(Timestamp::NONE, |ms| Timestamp::now().plus_ms(-(ms as i64)));
        ReplicaState {
            replica_id: member.id,
            replica_directory_id: member.folder_id,
            log_end_offset: member.entries.map_or(Offset::NONE, |entries| Offset(entries as i64)),
            last_fetch_timestamp: heard,
            last_caught_up_timestamp: if member.entries >= Some(status.committed) {
                heard
            } else {
                Timestamp::NONE
            },
        }
    };
    let (voters, observers): (Vec<_>, Vec<_>) =
        status.members.iter().partition(|member| member.is_voter);
    let nodes = voters.iter().map(|voter| {
        let listeners = voter.address.parse().map(|Endpoint { host, port }| Listener {
            name: "CLUSTER".into(),
            host,
            port,
        });
        Node { node_id: voter.id, listeners: listeners.into_iter().collect() }
    });
    let nodes = nodes.collect();
    let partition = ResponsePartitionData {
        leader_id: status.leader,
        leader_epoch: LeaderEpoch(status.term as i32),
        high_watermark: Offset(status.committed as i64),
        current_voters: voters.into_iter().map(replica).collect(),
        observers: observers.into_iter().map(replica).collect(),
        ..Default::default()
    };
    let topic =
        ResponseTopicData { topic_name: "__cluster_metadata".into(), partitions: vec![partition] };
    DescribeQuorumResponse { topics: vec![topic], nodes, ..Default::default() }
}
