//! The Metadata request and its reply.

use crate::{ErrorCode, LeaderEpoch, NodeId, Uuid, wire_structs};

wire_structs! {
    MetadataRequest {
        topics: Option<Vec<MetadataRequestTopic>> [..] null 1,
        allow_auto_topic_creation: bool [4..] = true,
        include_cluster_authorized_operations: bool [8..=10],
        include_topic_authorized_operations: bool [8..],
    }

    MetadataRequestTopic {
        topic_id: Uuid [10..],
        name: Option<String> [..] null 10,
    }

    MetadataResponse {
        throttle_time_ms: i32 [3..],
        brokers: Vec<MetadataResponseBroker>,
        cluster_id: Option<String> [2..],
        controller_id: NodeId [1..],
        topics: Vec<MetadataResponseTopic>,
        cluster_authorized_operations: i32 [8..=10] = i32::MIN,
        error_code: ErrorCode [13..],
    }

    MetadataResponseBroker {
        node_id: NodeId,
        host: String,
        port: i32,
        rack: Option<String> [1..],
    }

    MetadataResponseTopic {
        error_code: ErrorCode,
        name: Option<String> [..] null 12,
        topic_id: Uuid [10..],
        is_internal: bool [1..],
        partitions: Vec<MetadataResponsePartition>,
        topic_authorized_operations: i32 [8..] = i32::MIN,
    }

    MetadataResponsePartition {
        error_code: ErrorCode,
        partition_index: i32,
        leader_id: NodeId,
        leader_epoch: LeaderEpoch [7..],
        replica_nodes: Vec<NodeId>,
        isr_nodes: Vec<NodeId>,
        offline_replicas: Vec<NodeId> [5..],
    }
}
