//! Kafka's v2 record batches: reading, checking and building them.

mod batch;
mod builder;
mod compression;
mod control;
mod error;
mod header;
mod key_hash;
mod outbox_position;
mod record;
mod renumber;
mod validate;
mod varint;

pub use batch::{Batch, Batches, crc32c, with_crc};
pub use builder::BatchBuilder;
pub use compression::Compression;
pub use control::{Marker, TransactionOutcome};
pub use error::BatchError;
pub use header::{Attributes, BatchHeader, TimestampType, sequence_after};
pub use key_hash::partition_of_key;
pub use outbox_position::OutboxPosition;
pub use record::{Header, Headers, Record, Records};
pub use renumber::renumbered;
pub use validate::{
    InvalidBatch, MAX_RECORD_ERRORS, ProduceRules, RecordError, Validated, check_produced, validate,
};
