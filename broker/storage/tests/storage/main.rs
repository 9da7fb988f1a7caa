//! The tests of the segment store.

mod compaction;
mod failures;
mod folder;
mod harness;
mod log;
mod model;
mod replication;
mod rolling;
