//! Kafka messages, record batches and id types, with no I/O.

mod error;
mod ids;
pub mod records;
mod uuid;

pub use error::{ApiError, ErrorCode};
pub use ids::{LeaderEpoch, NodeId, Offset, ProducerEpoch, ProducerId, Timestamp, TopicPartition};
pub use uuid::{TopicId, Uuid};
