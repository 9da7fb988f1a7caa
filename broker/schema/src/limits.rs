//! Bounds on the time, memory and stack that one schema can cost.

pub const MAX_SCHEMA_BYTES: usize = 1 << 20;
/// Counts indirect references too.
pub const MAX_REFERENCES: usize = 100;
pub(crate) const MAX_BYTES_WITH_REFERENCES: usize = 4 << 20;
/// Objects and arrays, in Avro and JSON Schema.
pub(crate) const MAX_JSON_DEPTH: usize = 100;
pub(crate) const MAX_PROTOBUF_DEPTH: usize = 32;
/// For comparing two versions.
pub(crate) const MAX_STEPS: usize = 1_000_000;
/// Of one decoded Avro record.
pub(crate) const MAX_JSON_BYTES: usize = 16 << 20;
