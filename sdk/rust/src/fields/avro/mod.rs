//! Avro's binary encoding, read in place.

mod outline;
mod plain;
mod read;
mod schema;
mod write;

pub(super) use schema::Avro;
