//! The ShareGroupHeartbeat request and its reply.

pub use super::consumer_group_heartbeat::{Assignment, TopicPartitions};
use crate::{ErrorCode, wire_structs};

wire_structs! {
    ShareGroupHeartbeatRequest {
        group_id: String,
        member_id: String,
        member_epoch: i32,
        rack_id: Option<String>,
        subscribed_topic_names: Option<Vec<String>>,
    }

    ShareGroupHeartbeatResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        error_message: Option<String>,
        member_id: Option<String>,
        member_epoch: i32,
        heartbeat_interval_ms: i32,
        assignment: Option<Assignment>,
    }
}
