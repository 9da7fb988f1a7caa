//! Consumer groups and transactions, as state machines.
//!
//! Each coordinator holds the state of one partition of its internal topic. An operation changes
//! that state at once and leaves records in a [`PendingRecords`]. Whoever runs the coordinator appends
//! them, lets no reply or marker out before they are committed, and loads the coordinator afresh if
//! the append fails. Nothing here does I/O or reads a clock.

pub mod group;
mod pattern;
mod pending_records;
mod timers;
pub mod transaction;

pub use pending_records::{LoadError, PendingRecords, Record};

/// The partition of an internal topic that holds a group id or a transactional id. It is Kafka's
/// choice, from Java's `String.hashCode`, so that tools which compute it look in the right place.
pub fn partition_for(key: &str, partition_count: i32) -> i32 {
    let hash = key
        .encode_utf16()
        .fold(0_i32, |hash, unit| hash.wrapping_mul(31).wrapping_add(unit.into()));
    hash.checked_abs().unwrap_or(0) % partition_count
}
