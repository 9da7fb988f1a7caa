//! Describes an Avro schema's types.

use super::schema::{Avro, Content, Count, Field, Type};
use crate::fields::shape::{Form, Member, Outline, Scalar, Shape};
use crate::fields::value::Value;

impl Outline for Avro {
    fn forms(&self, node: u32) -> Vec<Form<'_>> {
        let shape = |node| Shape { outline: self, node };
        vec![match self.type_of(node) {
            Type::Union(branches) => {
                return branches.iter().flat_map(|it| self.forms(*it)).collect();
            }
            Type::Null => Form::Scalar(Scalar::Null),
            Type::Boolean => Form::Scalar(Scalar::Bool),
            Type::Float | Type::Double => Form::Scalar(Scalar::Number),
            Type::Int(count) | Type::Long(count) => Form::Scalar(match count {
                Count::Plain => Scalar::Number,
                Count::Timestamp { .. } => Scalar::Timestamp,
                Count::Duration { .. } => Scalar::Duration,
            }),
            Type::Bytes(content) | Type::Fixed(_, content) => Form::Scalar(match content {
                Content::Plain => Scalar::Bytes,
                Content::Decimal { .. } | Content::BigDecimal => Scalar::Number,
                Content::Uuid => Scalar::String,
            }),
            Type::String { .. } => Form::Scalar(Scalar::String),
            Type::Enum(symbols) => Form::Enum {
                symbols: symbols.iter().map(String::as_str).collect(),
                has_numbers: false,
            },
            Type::Array(items) => Form::List(shape(*items)),
            Type::Map(values) => Form::Map(shape(*values)),
            Type::Record(fields) => {
                let members = fields.iter().map(|Field { name, aliases, node }| Member {
                    name,
                    aliases,
                    number: None,
                    shape: shape(*node),
                });
                Form::Record { name: self.name_of(node).unwrap_or(""), members: members.collect() }
            }
        }]
    }

    fn holds(&self, node: u32, value: &Value) -> bool {
        self.encode(node, value, &mut Vec::new()).is_some()
    }
}
