//! The tests of the protocol crate.

mod messages;
mod records;
