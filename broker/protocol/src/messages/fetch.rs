//! The Fetch request and its reply.

use crate::wire::RecordSet;
use crate::{ErrorCode, LeaderEpoch, NodeId, Offset, ProducerId, Uuid, wire_structs};

wire_structs! {
    FetchRequest {
        replica_id: NodeId [..=14],
        max_wait_ms: i32,
        min_bytes: i32,
        max_bytes: i32 = i32::MAX,
        isolation_level: i8,
        session_id: i32 [7..],
        session_epoch: i32 [7..] = -1,
        topics: Vec<FetchTopic>,
        forgotten_topics_data: Vec<ForgottenTopic> [7..],
        rack_id: String [11..],
    } + tagged {
        0 => cluster_id: Option<String> [12..],
        1 => replica_state: ReplicaState [15..],
        // A Tidegate extension, which Kafka ignores. It asks a view to end each run of dropped
        // records with a control batch, whatever the view's settings. The reader can then tell when
        // it has reached the end.
        10000 => wants_skip_markers: bool [12..],
    }

    ReplicaState {
        replica_id: NodeId,
        replica_epoch: i64 = -1,
    }

    FetchTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<FetchPartition>,
    }

    FetchPartition {
        partition: i32,
        current_leader_epoch: LeaderEpoch [9..],
        fetch_offset: Offset,
        last_fetched_epoch: LeaderEpoch [12..],
        log_start_offset: Offset [5..],
        partition_max_bytes: i32,
    } + tagged {
        1 => high_watermark: Offset [18..] = Offset::MAX,
    }

    ForgottenTopic {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<i32>,
    }

    FetchResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [7..],
        session_id: i32 [7..],
        responses: Vec<FetchableTopicResponse>,
    } + tagged {
        0 => node_endpoints: Vec<NodeEndpoint> [16..],
    }

    FetchableTopicResponse {
        topic: String [..=12],
        topic_id: Uuid [13..],
        partitions: Vec<PartitionData>,
    }

    PartitionData {
        partition_index: i32,
        error_code: ErrorCode,
        high_watermark: Offset,
        last_stable_offset: Offset,
        log_start_offset: Offset [5..],
        aborted_transactions: Option<Vec<AbortedTransaction>>,
        preferred_read_replica: NodeId [11..],
        records: RecordSet,
    } + tagged {
        0 => diverging_epoch: EpochEndOffset [12..],
        1 => current_leader: LeaderIdAndEpoch [12..],
        // A Tidegate extension, sent if the request had `wants_skip_markers`. It says why a view
        // cannot be read.
        10000 => error_message: Option<String> [12..],
    }

    EpochEndOffset {
        epoch: LeaderEpoch,
        end_offset: Offset,
    }

    LeaderIdAndEpoch {
        leader_id: NodeId,
        leader_epoch: LeaderEpoch,
    }

    AbortedTransaction {
        producer_id: ProducerId,
        first_offset: Offset,
    }

    NodeEndpoint {
        node_id: NodeId,
        host: String,
        port: i32,
        rack: Option<String>,
    }
}
