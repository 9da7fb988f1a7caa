//! The records of `__consumer_offsets`, as Apache Kafka writes them.

use bytes::Bytes;
use tidegate_protocol::messages::consumer_group_heartbeat::TopicPartitions;
use tidegate_protocol::messages::join_group::JoinGroupRequestProtocol;
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp, Uuid, wire_structs};

/// The record type, which is the number at the start of a key.
pub(super) mod kind {
    pub const LEGACY_OFFSET: i16 = 0;
    pub const OFFSET: i16 = 1;
    pub const CLASSIC_GROUP: i16 = 2;
    pub const CONSUMER_GROUP: i16 = 3;
    pub const MEMBER: i16 = 5;
    pub const TARGET_EPOCH: i16 = 6;
    pub const MEMBER_TARGET: i16 = 7;
    pub const MEMBER_ASSIGNMENT: i16 = 8;
    pub const PATTERN: i16 = 16;
}

/// The first flexible version of offset and classic group values. Every version of a consumer
/// group's values is flexible.
pub(super) const FIRST_FLEXIBLE: i16 = 4;

wire_structs! {
    OffsetKey {
        group_id: String,
        topic: String,
        partition: i32,
    }

    OffsetValue {
        offset: Offset,
        leader_epoch: LeaderEpoch [3..],
        metadata: String,
        commit_time: Timestamp,
        expire_time: Timestamp [1..=1],
    }

    ClassicGroupValue {
        protocol_type: String,
        generation: i32,
        protocol: Option<String>,
        leader: Option<String>,
        state_time: Timestamp [2..],
        members: Vec<ClassicMemberValue>,
    }

    ClassicMemberValue {
        member_id: String,
        instance_id: Option<String> [3..],
        client_id: String,
        client_host: String,
        rebalance_timeout_ms: i32 [1..] = -1,
        session_timeout_ms: i32,
        subscription: Bytes,
        assignment: Bytes,
    }

    /// The key of a member, or of a pattern.
    PartKey {
        group_id: String,
        name: String,
    }

    /// The group's epoch, or the epoch of its target assignment. The second has no tagged fields.
    EpochValue {
        epoch: i32,
    } + tagged {
        0 => topics_hash: i64 [0..],
        // Kafka has no such field, and skips tags that it does not know.
        10_000 => last_departure: Timestamp [0..],
    }

    MemberValue {
        instance_id: Option<String>,
        rack_id: Option<String>,
        client_id: String,
        client_host: String,
        topic_names: Vec<String>,
        topic_pattern: Option<String>,
        rebalance_timeout_ms: i32 = -1,
        assignor: Option<String>,
    } + tagged {
        0 => classic: Option<ClassicDetails> [0..],
    }

    /// The extra details of a consumer group's member that still uses the classic protocol.
    ClassicDetails {
        session_timeout_ms: i32,
        protocols: Vec<JoinGroupRequestProtocol>,
    }

    TargetValue {
        topics: Vec<TopicPartitions>,
    }

    AssignmentValue {
        epoch: i32,
        previous_epoch: i32,
        state: i8,
        assigned: Vec<HeldPartitions>,
        revoking: Vec<HeldPartitions>,
    }

    HeldPartitions {
        topic_id: Uuid,
        partitions: Vec<i32>,
    } + tagged {
        0 => assigned_in_epochs: Option<Vec<i32>> [0..],
    }

    PatternValue {
        topic_names: Vec<String>,
        revision: i64,
        time: Timestamp,
    }
}
