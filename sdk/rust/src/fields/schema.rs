//! A schema from the registry, ready to read with.

use std::cell::OnceCell;

use super::avro::Avro;
use super::error::{Result, Unreadable};
use super::json_schema::{Formats, JsonSchema};
use super::protobuf::Protobuf;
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
        match &self.body {
            Body::Avro(avro) => vec![Shape { outline: avro, node: avro.root }],
            Body::Protobuf(protobuf) => protobuf.roots(),
            Body::Json(json) => {
                json.get().into_iter().map(|outline| Shape { outline, node: 0 }).collect()
            }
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
