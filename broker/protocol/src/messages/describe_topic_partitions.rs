//! The DescribeTopicPartitions request and its reply.

use crate::{ErrorCode, LeaderEpoch, NodeId, Uuid, wire_structs};

wire_structs! {
    DescribeTopicPartitionsRequest {
        topics: Vec<TopicRequest>,
        response_partition_limit: i32 = 2000,
        cursor: Option<Cursor>,
    }

    TopicRequest {
        name: String,
    }

    Cursor {
        topic_name: String,
        partition_index: i32,
    }

    DescribeTopicPartitionsResponse {
        throttle_time_ms: i32,
        topics: Vec<DescribeTopicPartitionsResponseTopic>,
        next_cursor: Option<Cursor>,
    }

    DescribeTopicPartitionsResponseTopic {
        error_code: ErrorCode,
        name: Option<String>,
        topic_id: Uuid,
        is_internal: bool,
        partitions: Vec<DescribeTopicPartitionsResponsePartition>,
        topic_authorized_operations: i32 = i32::MIN,
    }

    DescribeTopicPartitionsResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: NodeId,
        leader_epoch: LeaderEpoch,
        replica_nodes: Vec<NodeId>,
        isr_nodes: Vec<NodeId>,
        eligible_leader_replicas: Option<Vec<NodeId>>,
        last_known_elr: Option<Vec<NodeId>>,
        offline_replicas: Vec<NodeId>,
    }
}
