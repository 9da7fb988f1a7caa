//! JSON Schema, drafts 4 to 2020-12, checked against a record's text in place.
//!
//! The `jsonschema` crate would add 3 MB to a module, and needs each record built as a tree.

mod compile;
mod documents;
mod format;
mod guide;
mod node;
mod one_pass;
mod outline;
mod pattern;
mod validate;

pub use format::Formats;
pub(super) use guide::Place;
pub(super) use node::JsonSchema;
