//! Protobuf's binary encoding, read in place.

mod outline;
mod read;
mod schema;
mod wire;
mod write;

pub(super) use schema::Protobuf;
