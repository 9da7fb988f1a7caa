//! Groups, share partitions and transactions, as state machines. Nothing here does I/O or reads a clock.
//!
//! Each coordinator holds the state of one partition of its internal topic. An operation changes
//! that state at once, and adds records to [`PendingRecords`]. The caller must:
//!
//! - append those records;
//! - hold back every reply and marker until they are committed;
//! - load the coordinator again if the append fails.

pub mod group;
mod pattern;
mod pending_records;
mod record;
pub mod share;
mod timers;
pub mod transaction;

pub use pending_records::PendingRecords;
pub use record::{LoadError, Record};

/// The partition of an internal topic that holds a group id or a transactional id. Like Kafka, this
/// uses Java's `String.hashCode`, so that tools which compute the partition look in the right one.
pub fn partition_for(key: &str, partition_count: i32) -> i32 {
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count
}
