//! Parses Avro, Protobuf and JSON Schema, and checks whether one version can read another's data.
//! For the command line, it also converts records to and from JSON.
//!
//! Nothing here does I/O. A schema can refer only to the [`Import`]s that it is handed, so no
//! `$ref` or `import` ever reaches the network or the disk.

mod avro;
mod comparison;
mod field_link;
mod frame;
mod import;
mod json;
mod json_text;
mod limits;
mod numeral;
mod parsed;
mod protobuf;
mod zigzag;

pub use field_link::{FieldLink, Link};
pub use frame::{Framed, KEY_SCHEMA_HEADER, SchemaKey, VALUE_SCHEMA_HEADER};
pub use import::Import;
pub use limits::{MAX_REFERENCES, MAX_SCHEMA_BYTES};
pub use parsed::Parsed;
