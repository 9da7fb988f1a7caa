//! Reads and validates Avro's JSON.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde_json::Value;

use super::{Attributes, Field, Named, Schema, Shape, Type, split};
use crate::import::Import;
use crate::json_text;

const PRIMITIVES: [&str; 8] =
    ["null", "boolean", "int", "long", "float", "double", "bytes", "string"];
/// A namespace is copied into every name inside it.
const MAX_NAME_BYTES: usize = 512;

impl Schema {
    pub fn parse(text: &str, imports: &[Import]) -> Result<Self, String> {
        let mut parser = Parser::default();
        for Import { name, text } in imports {
            parser.document(text).map_err(|fault| format!("reference {name}: {fault}"))?;
        }
        parser.named.values_mut().for_each(|named| named.is_imported = true);
        Ok(Self { root: parser.document(text)?, named: parser.named })
    }
}

#[derive(Default)]
struct Parser {
    named: HashMap<String, Named>,
    /// The names that the current document defines. Two documents may define the same one.
    defined: HashSet<String>,
}

impl Parser {
    fn document(&mut self, text: &str) -> Result<Type, String> {
        self.defined.clear();
        self.any(json_text::parse(text)?, "")
    }

    fn any(&mut self, value: Value, namespace: &str) -> Result<Type, String> {
        let mut object = match value {
            Value::String(name) => return self.by_name(&name, namespace, Attributes::new()),
            Value::Array(branches) => return self.union(branches, namespace),
            Value::Object(object) => object,
            other => return Err(format!("{other} is not a type")),
        };
        let kind = text(&mut object, "type")?;
        match kind.as_str() {
            "array" => {
                Ok(Type::Array(self.any(take(&mut object, "items")?, namespace)?.into(), object))
            }
            "map" => {
                Ok(Type::Map(self.any(take(&mut object, "values")?, namespace)?.into(), object))
            }
            "record" | "error" | "enum" | "fixed" => self.define(&kind, object, namespace),
            name => self.by_name(name, namespace, object),
        }
    }

    fn by_name(&self, name: &str, namespace: &str, attributes: Attributes) -> Result<Type, String> {
        if let Some(primitive) = PRIMITIVES.into_iter().find(|it| *it == name) {
            return Ok(Type::Primitive(primitive, attributes));
        }
        let is_known = |it: &String| self.defined.contains(it) || self.named.contains_key(it);
        let found = [qualify(name, namespace), name.into()].into_iter().find(is_known);
        found.map(Type::Named).ok_or_else(|| format!("the type {name} is not defined"))
    }

    fn union(&mut self, branches: Vec<Value>, namespace: &str) -> Result<Type, String> {
        let branches = branches.into_iter().map(|branch| self.any(branch, namespace));
        let branches = branches.collect::<Result<Vec<_>, _>>()?;
        if branches.iter().any(|branch| matches!(branch, Type::Union(_))) {
            return Err("a union cannot hold a union".into());
        }
        check_distinct("union branch", branches.iter().map(Type::name))?;
        Ok(Type::Union(branches))
    }

    fn define(&mut self, kind: &str, mut object: Attributes, outer: &str) -> Result<Type, String> {
        let namespace = object.remove("namespace");
        let namespace = namespace.as_ref().and_then(Value::as_str).unwrap_or(outer);
        let name = qualify(&text(&mut object, "name")?, namespace);
        let (namespace, simple) = split(&name);
        check_name(simple)?;
        if name.len() > MAX_NAME_BYTES {
            return Err(format!("a full name is longer than {MAX_NAME_BYTES} bytes"));
        }
        if PRIMITIVES.contains(&&*name) || !self.defined.insert(name.clone()) {
            return Err(format!("the type {name} is already defined"));
        }
        let aliases = aliases(&mut object)?.iter().map(|it| qualify(it, namespace)).collect();
        let shape = match kind {
            "enum" => symbols(&mut object).map(Shape::Enum),
            "fixed" => (take(&mut object, "size")?.as_u64().map(Shape::Fixed))
                .ok_or_else(|| "\"size\" must be a whole number".into()),
            _ => self.fields(&mut object, namespace).map(Shape::Record),
        };
        let shape = shape.map_err(|fault| format!("{simple}: {fault}"))?;
        let named = Named { shape, aliases, attributes: object, is_imported: false };
        self.named.insert(name.clone(), named);
        Ok(Type::Named(name))
    }

    fn fields(&mut self, record: &mut Attributes, namespace: &str) -> Result<Vec<Field>, String> {
        let Value::Array(listed) = take(record, "fields")? else {
            return Err("\"fields\" must be a list".into());
        };
        let mut fields = Vec::new();
        for field in listed {
            let Value::Object(mut attributes) = field else {
                return Err("a field must be an object".into());
            };
            let name = text(&mut attributes, "name")?;
            check_name(&name)?;
            let kind = take(&mut attributes, "type").and_then(|kind| self.any(kind, namespace));
            let kind = kind.map_err(|fault| format!("field {name}: {fault}"))?;
            fields.push(Field { name, aliases: aliases(&mut attributes)?, kind, attributes });
        }
        check_distinct("field", fields.iter().map(|field| &*field.name))?;
        Ok(fields)
    }
}

fn symbols(object: &mut Attributes) -> Result<Vec<String>, String> {
    let symbols = names(take(object, "symbols")?, "symbols")?;
    symbols.iter().try_for_each(|symbol| check_name(symbol))?;
    check_distinct("symbol", symbols.iter().map(String::as_str))?;
    match object.get("default") {
        Some(default) if !symbols.iter().any(|symbol| default == symbol) => {
            Err(format!("the default {default} is not one of the symbols"))
        }
        _ => Ok(symbols),
    }
}

fn aliases(object: &mut Attributes) -> Result<BTreeSet<String>, String> {
    let listed = object.remove("aliases").map(|list| names(list, "aliases")).transpose()?;
    Ok(listed.into_iter().flatten().collect())
}

fn names(list: Value, key: &str) -> Result<Vec<String>, String> {
    serde_json::from_value(list).map_err(|_| format!("{key:?} must be a list of strings"))
}

fn take(object: &mut Attributes, key: &str) -> Result<Value, String> {
    object.remove(key).ok_or_else(|| format!("{key:?} is missing"))
}

fn text(object: &mut Attributes, key: &str) -> Result<String, String> {
    match take(object, key)? {
        Value::String(text) => Ok(text),
        _ => Err(format!("{key:?} must be a string")),
    }
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.trim_start_matches('.').into()
    } else {
        format!("{namespace}.{name}")
    }
}

/// Takes any letter, as Avro's Java library does.
fn check_name(name: &str) -> Result<(), String> {
    let is_valid = name.starts_with(|it: char| it.is_alphabetic() || it == '_')
        && name.chars().all(|it| it.is_alphanumeric() || it == '_');
    if is_valid { Ok(()) } else { Err(format!("{name:?} is not a valid name")) }
}

fn check_distinct<'a>(noun: &str, mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashSet::new();
    let repeated = names.find(|name| !seen.insert(*name));
    repeated.map_or(Ok(()), |name| Err(format!("the {noun} {name} appears twice")))
}
