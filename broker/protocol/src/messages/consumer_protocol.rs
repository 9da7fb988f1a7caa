//! What classic consumers put in JoinGroup and SyncGroup, each after an `i16` version.

use bytes::Bytes;

use crate::wire_structs;

wire_structs! {
    ConsumerProtocolSubscription {
        topics: Vec<String>,
        user_data: Option<Bytes>,
        owned_partitions: Vec<TopicPartition> [1..],
        generation_id: i32 [2..] = -1,
        rack_id: Option<String> [3..],
    }

    TopicPartition {
        topic: String,
        partitions: Vec<i32>,
    }

    ConsumerProtocolAssignment {
        assigned_partitions: Vec<TopicPartition>,
        user_data: Option<Bytes>,
    }
}
