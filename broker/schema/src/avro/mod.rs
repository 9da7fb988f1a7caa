//! Avro. The model keeps every attribute, because a schema's identity includes them.

mod compare;
mod decimal;
mod decode;
mod encode;
mod parse;
mod print;

use std::collections::{BTreeSet, HashMap};

pub(crate) use compare::can_read;
use serde_json::{Map, Value};

use crate::field_link::{FieldLink, Link};

/// What the model has no field for, such as `doc`, `default` and `logicalType`.
type Attributes = Map<String, Value>;

pub(crate) struct Schema {
    root: Type,
    /// By full name.
    named: HashMap<String, Named>,
}

impl Schema {
    pub fn field_links(&self) -> Vec<FieldLink> {
        let mut links = Vec::new();
        for (record, named) in &self.named {
            let Shape::Record(fields) = &named.shape else { continue };
            for Field { name, aliases, .. } in fields {
                let to = aliases.iter().cloned().map(Link::Alias);
                links.extend(to.map(|to| FieldLink {
                    record: record.clone(),
                    name: name.clone(),
                    to,
                }));
            }
        }
        links
    }

    /// If the schema is just `bytes`, its attributes. Serializers write such a value with no length.
    fn raw_bytes(&self) -> Option<&Attributes> {
        if let Type::Primitive("bytes", attributes) = &self.root { Some(attributes) } else { None }
    }
}

enum Type {
    Primitive(&'static str, Attributes),
    Array(Box<Type>, Attributes),
    Map(Box<Type>, Attributes),
    Union(Vec<Type>),
    Named(String),
}

struct Named {
    shape: Shape,
    /// Full names.
    aliases: BTreeSet<String>,
    attributes: Attributes,
    is_imported: bool,
}

enum Shape {
    Record(Vec<Field>),
    Enum(Vec<String>),
    Fixed(u64),
}

struct Field {
    name: String,
    aliases: BTreeSet<String>,
    kind: Type,
    attributes: Attributes,
}

impl Type {
    fn name(&self) -> &str {
        match self {
            Self::Primitive(name, _) => name,
            Self::Array(..) => "array",
            Self::Map(..) => "map",
            Self::Union(_) => "union",
            Self::Named(name) => name,
        }
    }

    /// A union's branches, or else the type itself.
    fn branches(&self) -> &[Self] {
        match self {
            Self::Union(branches) => branches,
            single => std::slice::from_ref(single),
        }
    }
}

/// Splits a full name into its namespace and the rest.
fn split(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}
