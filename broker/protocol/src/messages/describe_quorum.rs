//! The DescribeQuorum request and its reply.

use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, Timestamp, Uuid, wire_structs};

wire_structs! {
    DescribeQuorumRequest {
        topics: Vec<TopicData>,
    }

    TopicData {
        topic_name: String,
        partitions: Vec<PartitionData>,
    }

    PartitionData {
        partition_index: i32,
    }

    DescribeQuorumResponse {
        error_code: ErrorCode,
        error_message: Option<String> [2..],
        topics: Vec<ResponseTopicData>,
        nodes: Vec<Node> [2..],
    }

    ResponseTopicData {
        topic_name: String,
        partitions: Vec<ResponsePartitionData>,
    }

    ResponsePartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<String> [2..],
        leader_id: NodeId,
        leader_epoch: LeaderEpoch,
        high_watermark: Offset,
        current_voters: Vec<ReplicaState>,
        observers: Vec<ReplicaState>,
    }

    ReplicaState {
        replica_id: NodeId,
        replica_directory_id: Uuid [2..],
        log_end_offset: Offset,
        last_fetch_timestamp: Timestamp [1..],
        last_caught_up_timestamp: Timestamp [1..],
    }

    Node {
        node_id: NodeId,
        listeners: Vec<Listener>,
    }

    Listener {
        name: String,
        host: String,
        port: u16,
    }
}
