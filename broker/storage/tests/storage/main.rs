//! The tests of the segment store.

mod compaction;
mod damage;
mod failures;
mod folder;
mod harness;
mod journal;
mod log;
mod model;
mod producers;
mod replication;
mod retention;
mod reuse;
mod rolling;
