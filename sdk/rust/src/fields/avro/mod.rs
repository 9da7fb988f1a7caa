//! Avro's binary encoding, read in place.

mod integer;
mod outline;
mod plain;
mod read;
mod schema;
mod write;

pub(super) use integer::IntegerPlace;
pub(super) use schema::Avro;
