//! The tests of the protocol crate.

mod fuzzed;
mod messages;
mod records;
