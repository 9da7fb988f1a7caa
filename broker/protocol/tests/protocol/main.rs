//! The tests of the protocol crate.

mod records;
