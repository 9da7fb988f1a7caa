//! Kafka messages, record batches and id types, with no I/O.

mod error;
pub mod frame;
mod ids;
pub mod messages;
pub mod records;
mod repeats;
pub mod scram;
mod uuid;
pub mod wire;

pub use error::{ApiError, ErrorCode};
pub use ids::{
    LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId, Timestamp, TopicPartition, millis,
};
pub use messages::Request;
pub use repeats::{distinct, repeated};
pub use uuid::{TopicId, Uuid};
