//! Protobuf's binary encoding, read in place.

mod outline;
mod plain;
mod read;
mod schema;
mod wire;
mod write;

pub(super) use schema::{Node, Protobuf, Standing};
