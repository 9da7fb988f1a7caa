//! Avro's binary encoding, read in place.

mod outline;
mod read;
mod schema;
mod write;

pub(super) use schema::Avro;
