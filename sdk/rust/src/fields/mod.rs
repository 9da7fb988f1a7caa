//! Reads and rewrites the fields of a key or a value, whatever its format: plain JSON, or Avro,
//! Protobuf or JSON with the id of a schema in the registry. It needs the feature `fields`.
//!
//! ```
//! use tidegate_sdk::TestRecord;
//! use tidegate_sdk::fields::{Part, Path, Payload, Value};
//!
//! let record = TestRecord::default().value(r#"{"customer":{"age":30,"name":"Ann"}}"#);
//! let payload = Payload::of(&record.as_record(), Part::Value)?.expect("it is no tombstone");
//!
//! let (age, name): (Path, Path) = ("customer.age".parse()?, "customer.name".parse()?);
//! assert!(matches!(payload.get(&age)?, Some(Value::Int(30))));
//! assert_eq!(payload.set(&name, "?".into())?, br#"{"customer":{"age":30,"name":"?"}}"#);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Nothing is decoded until it is asked for, and then straight from the record's bytes.

mod avro;
mod chunk;
mod decimal;
mod enum_type;
mod error;
mod integer_field;
mod json;
mod json_schema;
mod limits;
mod lineage;
mod name_hints;
mod path;
mod payload;
mod protobuf;
mod record_type;
mod registry;
mod renames;
mod schema;
mod selection;
mod shape;
mod source;
mod uuid;
mod value;
mod walk;

pub use decimal::Decimal;
pub use enum_type::EnumType;
pub use error::Unreadable;
pub use integer_field::IntegerField;
pub use json_schema::Formats;
pub use lineage::Lineage;
pub use path::{Path, is_spelling_of};
pub use payload::Payload;
pub use record_type::RecordType;
pub use registry::{Part, Subject, schema_by_id};
pub use renames::{Missing, Resolved, resolve};
pub use schema::Schema;
pub use selection::{Edit, Selection};
pub use shape::{Form, Member, Scalar, Shape, list_names};
#[cfg(not(target_arch = "wasm32"))]
pub use source::test_registry;
pub use uuid::{format_uuid, parse_uuid};
pub use value::{List, Number, Object, Value};
