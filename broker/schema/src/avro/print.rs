//! Writes a schema with full names, and defines each named type where it is first used.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::{Attributes, Schema, Shape, Type, split};
use crate::json_text;

impl Schema {
    /// Only names the types of other schemas.
    pub fn normalized(&self) -> Result<String, String> {
        let imported = self.named.iter().filter(|(_, named)| named.is_imported);
        self.print(imported.map(|(name, _)| &**name).collect())
    }

    /// Stands alone.
    pub fn inlined(&self) -> Result<String, String> {
        self.print(HashSet::new())
    }

    fn print<'a>(&'a self, defined: HashSet<&'a str>) -> Result<String, String> {
        Printer { schema: self, defined }.any(&self.root, "", 0).map(json_text::sorted)
    }
}

struct Printer<'a> {
    schema: &'a Schema,
    defined: HashSet<&'a str>,
}

impl<'a> Printer<'a> {
    /// `depth` counts the JSON levels around the type. References can add to those of the text.
    fn any(&mut self, kind: &'a Type, namespace: &str, depth: usize) -> Result<Value, String> {
        json_text::check_depth(depth)?;
        let mut inner = |inner| self.any(inner, namespace, depth + 1);
        Ok(match kind {
            Type::Primitive(name, attributes) if attributes.is_empty() => (*name).into(),
            Type::Primitive(name, attributes) => object(attributes, [("type", (*name).into())]),
            Type::Array(items, attributes) => {
                object(attributes, [("type", "array".into()), ("items", inner(items)?)])
            }
            Type::Map(values, attributes) => {
                object(attributes, [("type", "map".into()), ("values", inner(values)?)])
            }
            Type::Union(branches) => branches.iter().map(inner).collect::<Result<_, _>>()?,
            Type::Named(name) => self.named(name, namespace, depth)?,
        })
    }

    fn named(&mut self, name: &'a str, outer: &str, depth: usize) -> Result<Value, String> {
        if !self.defined.insert(name) {
            return Ok(name.into());
        }
        let (named, namespace) = (&self.schema.named[name], split(name).0);
        let (kind, content) = match &named.shape {
            Shape::Enum(symbols) => ("enum", ("symbols", symbols.clone().into())),
            Shape::Fixed(size) => ("fixed", ("size", (*size).into())),
            Shape::Record(fields) => {
                let mut printed = Vec::new();
                for field in fields {
                    let kind = self.any(&field.kind, namespace, depth + 3)?;
                    let own = [("name", field.name.clone().into()), ("type", kind)];
                    printed.push(with_aliases(object(&field.attributes, own), &field.aliases));
                }
                ("record", ("fields", printed.into()))
            }
        };
        let own = [("type", kind.into()), ("name", name.into()), content];
        let mut printed = with_aliases(object(&named.attributes, own), &named.aliases);
        if namespace.is_empty() && !outer.is_empty() {
            printed["namespace"] = "".into();
        }
        Ok(printed)
    }
}

fn object<const N: usize>(attributes: &Attributes, own: [(&str, Value); N]) -> Value {
    let mut object = attributes.clone();
    object.extend(own.map(|(key, value)| (key.into(), value)));
    object.into()
}

fn with_aliases(mut object: Value, aliases: &BTreeSet<String>) -> Value {
    if !aliases.is_empty() {
        object["aliases"] = aliases.iter().cloned().collect();
    }
    object
}
