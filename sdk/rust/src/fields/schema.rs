//! A schema from the registry, ready to read with.

use std::cell::OnceCell;

use super::avro::Avro;
use super::error::{Result, Unreadable};
use super::json_schema::{Formats, JsonSchema};
use super::protobuf::{Node, Protobuf, Standing};
use super::shape::Shape;
use super::source::{Format, Source};

pub struct Schema {
    id: u32,
    pub(super) body: Body,
}

pub(super) enum Body {
    Avro(Avro),
    Protobuf(Protobuf),
    Json(LazyJsonSchema),
}

/// Reading a field of JSON needs no schema, so this one is compiled only when it is used.
pub(super) struct LazyJsonSchema {
    source: Source,
    compiled: OnceCell<Result<JsonSchema>>,
}

impl LazyJsonSchema {
    pub fn get(&self) -> Result<&JsonSchema> {
        let Source { id, definition, references, .. } = &self.source;
        let compile =
            || JsonSchema::compile(definition, references).map_err(|why| unusable(*id, &why));
        self.compiled.get_or_init(compile).as_ref().map_err(Clone::clone)
    }
}

fn unusable(id: u32, why: &dyn std::fmt::Display) -> Unreadable {
    Unreadable::new(format!("schema {id} cannot be used: {why}"))
}

impl Schema {
    pub(super) fn parse(source: Source) -> Result<Self> {
        let id = source.id;
        let body = match source.format {
            Format::Avro => Avro::parse(&source.definition).map(Body::Avro),
            Format::Protobuf => Protobuf::parse(&source.definition).map(Body::Protobuf),
            Format::JsonSchema => {
                Ok(Body::Json(LazyJsonSchema { source, compiled: OnceCell::new() }))
            }
        };
        body.map(|body| Self { id, body }).map_err(|why| unusable(id, &why))
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The types that a whole payload can have. A Protobuf file may offer several.
    pub fn roots(&self) -> Vec<Shape<'_>> {
        self.roots_down_to(Standing::Wrapped)
    }

    pub(super) fn likely_roots(&self) -> Vec<Shape<'_>> {
        self.roots_down_to(Standing::Outermost)
    }

    fn roots_down_to(&self, least: Standing) -> Vec<Shape<'_>> {
        match &self.body {
            Body::Avro(avro) => vec![Shape { outline: avro, node: avro.root }],
            Body::Protobuf(protobuf) => protobuf.roots(least),
            Body::Json(json) => {
                json.get().into_iter().map(|outline| Shape { outline, node: 0 }).collect()
            }
        }
    }

    pub(super) fn protobuf(&self) -> Option<&Protobuf> {
        if let Body::Protobuf(protobuf) = &self.body { Some(protobuf) } else { None }
    }

    /// The type of a payload in Avro or Protobuf.
    pub(super) fn binary_root(&self, message: u32) -> Option<Shape<'_>> {
        match &self.body {
            Body::Avro(avro) => Some(Shape { outline: avro, node: avro.root }),
            Body::Protobuf(protobuf) => Some(protobuf.shape(Node::Message(message))),
            Body::Json(_) => None,
        }
    }

    pub(super) fn message_name(&self, message: u32) -> Option<&str> {
        Some(self.protobuf()?.message(message).full_name())
    }

    /// The names that an Avro record has in this version, if it has this one or had it before.
    pub(super) fn other_record_names(&self, name: &str) -> Vec<&str> {
        if let Body::Avro(avro) = &self.body { avro.names_like(name) } else { Vec::new() }
    }

    /// The full name of a payload's record or message.
    pub(super) fn record_name(&self, message: u32) -> Option<&str> {
        match &self.body {
            Body::Avro(avro) => avro.name_of(avro.root),
            Body::Protobuf(protobuf) => Some(protobuf.message(message).full_name()),
            Body::Json(_) => None,
        }
    }

    /// The Avro record or the Protobuf message of this full name.
    pub(super) fn record(&self, name: &str) -> Option<Shape<'_>> {
        match &self.body {
            Body::Avro(avro) => Some(Shape { outline: avro, node: avro.named(name)? }),
            Body::Protobuf(protobuf) => protobuf.shape_of_message(name),
            Body::Json(_) => None,
        }
    }

    /// Fails if the schema has a part that [`Payload::validate`](super::Payload::validate) cannot check.
    pub fn check_support(&self, formats: Formats) -> Result<()> {
        let Body::Json(json) = &self.body else { return Ok(()) };
        let unsupported = json.get()?.nodes.iter().find_map(|node| {
            let format = || node.unsupported_format().filter(|_| formats == Formats::Check);
            node.unsupported.clone().or_else(format)
        });
        unsupported.map_or(Ok(()), |why| Err(unusable(self.id, &why)))
    }
}
