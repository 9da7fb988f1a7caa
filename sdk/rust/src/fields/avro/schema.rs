//! An Avro schema, as a table of types.

use std::collections::BTreeMap;

use super::plain::{Route, routes};
use crate::fields::error::{Result, Unreadable, fail};
use crate::fields::json::Json;
use crate::fields::name_hints::NameHints;

pub struct Avro {
    types: Vec<Type>,
    /// One for each type.
    pub routes: Vec<Route>,
    pub hints: NameHints,
    pub root: u32,
    /// For each type that has a name: the full one, and then its aliases.
    names: BTreeMap<u32, Vec<String>>,
}

pub enum Type {
    Null,
    Boolean,
    Int(Count),
    Long(Count),
    Float,
    Double,
    Bytes(Content),
    Fixed(usize, Content),
    String { is_uuid: bool },
    Enum(Vec<String>),
    Array(u32),
    Map(u32),
    Union(Vec<u32>),
    Record(Vec<Field>),
}

/// What an integer counts.
#[derive(Clone, Copy)]
pub enum Count {
    Plain,
    Timestamp { unit_nanos: i64 },
    Duration { unit_nanos: i64 },
}

/// What some bytes stand for.
#[derive(Clone, Copy)]
pub enum Content {
    Plain,
    Decimal {
        precision: u32,
        scale: i32,
    },
    /// A decimal that carries its own scale.
    BigDecimal,
    Uuid,
}

pub struct Field {
    pub name: String,
    pub aliases: Vec<String>,
    pub node: u32,
}

impl Avro {
    pub fn parse(text: &[u8]) -> Result<Self> {
        let mut parser = Parser::default();
        let root = parser.parse(Json::checked(text)?, "")?;
        let Parser { types, names, .. } = parser;
        let routes = routes(&types, text.len() / 4);
        Ok(Self { types, routes, hints: NameHints::default(), root, names })
    }

    pub fn name_of(&self, node: u32) -> Option<&str> {
        self.names.get(&node).map(|names| &*names[0])
    }

    pub fn named(&self, full_name: &str) -> Option<u32> {
        self.names.iter().find(|(_, names)| names[0] == full_name).map(|(node, _)| *node)
    }

    /// The name and the aliases of the type that a reader would take for this one. As in Avro's
    /// own resolution, the namespace may differ.
    pub fn names_like(&self, full_name: &str) -> Vec<&str> {
        let is_like = |name: &String| name.rsplit('.').next() == full_name.rsplit('.').next();
        let exact = self.named(full_name).map(|node| &self.names[&node]);
        let found = exact.or_else(|| self.names.values().find(|names| names.iter().any(is_like)));
        found.into_iter().flatten().map(String::as_str).collect()
    }

    #[inline(always)]
    pub fn type_of(&self, node: u32) -> &Type {
        &self.types[node as usize]
    }

    /// Whether the schema is just `bytes`. Serializers then write them with no length.
    pub fn is_raw(&self) -> bool {
        matches!(self.type_of(self.root), Type::Bytes(_))
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    by_full_name: BTreeMap<String, u32>,
    names: BTreeMap<u32, Vec<String>>,
}

fn text(json: Json, name: &str) -> Option<String> {
    json.member(name)?.text().map(String::from)
}

fn texts(json: Json, name: &str) -> Vec<String> {
    let items = json.member(name).map(Json::items).unwrap_or_default();
    items.into_iter().filter_map(Json::text).map(String::from).collect()
}

fn number(json: Json, name: &str) -> Option<u32> {
    json.member(name)?.value().ok()?.integer()
}

fn required<'a>(json: Json<'a>, name: &str) -> Result<Json<'a>> {
    json.member(name).ok_or_else(|| Unreadable::new(format!("a type has no `{name}`")))
}

fn full_name(name: &str, namespace: &str) -> String {
    match name.strip_prefix('.') {
        Some(bare) => bare.into(),
        None if namespace.is_empty() || name.contains('.') => name.into(),
        None => format!("{namespace}.{name}"),
    }
}

impl Parser {
    fn add(&mut self, new: Type) -> u32 {
        self.types.push(new);
        self.types.len() as u32 - 1
    }

    fn parse(&mut self, json: Json, namespace: &str) -> Result<u32> {
        if json.is_array() {
            let branches = json.items().into_iter().map(|branch| self.parse(branch, namespace));
            let branches = branches.collect::<Result<Vec<_>>>()?;
            if branches.iter().any(|it| matches!(self.types[*it as usize], Type::Union(_))) {
                return fail("a union is directly inside another");
            }
            return Ok(self.add(Type::Union(branches)));
        }
        let kind = if json.is_object() { required(json, "type")? } else { json };
        if kind.is_nested() {
            return self.parse(kind, namespace);
        }
        let kind = kind.text().unwrap_or_default();
        let logical = text(json, "logicalType").unwrap_or_default();
        let new = match &*kind {
            "null" => Type::Null,
            "boolean" => Type::Boolean,
            "int" => Type::Int(int_count(&logical)),
            "long" => Type::Long(long_count(&logical)),
            "float" => Type::Float,
            "double" => Type::Double,
            "bytes" if logical == "big-decimal" => Type::Bytes(Content::BigDecimal),
            "bytes" => Type::Bytes(decimal(json, &logical).unwrap_or(Content::Plain)),
            "string" => Type::String { is_uuid: logical == "uuid" },
            "array" if json.is_object() => {
                Type::Array(self.parse(required(json, "items")?, namespace)?)
            }
            "map" if json.is_object() => {
                Type::Map(self.parse(required(json, "values")?, namespace)?)
            }
            "record" | "error" | "enum" | "fixed" if json.is_object() => {
                return self.named(json, &kind, &logical, namespace);
            }
            name => {
                let known = &self.by_full_name;
                let node = known.get(&full_name(name, namespace)).or(known.get(name));
                return node
                    .copied()
                    .ok_or_else(|| Unreadable::new(format!("the type `{name}` is not defined")));
            }
        };
        Ok(self.add(new))
    }

    fn named(&mut self, json: Json, kind: &str, logical: &str, outer: &str) -> Result<u32> {
        let name = required(json, "name")?.text().unwrap_or_default();
        let name = full_name(&name, text(json, "namespace").as_deref().unwrap_or(outer));
        let namespace = name.rsplit_once('.').map_or("", |(namespace, _)| namespace);
        // Its own fields may refer to it.
        let node = self.add(Type::Null);
        self.by_full_name.insert(name.clone(), node);
        let aliases = texts(json, "aliases").into_iter().map(|alias| full_name(&alias, namespace));
        self.names.insert(node, [name.clone()].into_iter().chain(aliases).collect());
        self.types[node as usize] = match kind {
            "enum" => Type::Enum(texts(json, "symbols")),
            "fixed" => match number(json, "size") {
                Some(16) if logical == "uuid" => Type::Fixed(16, Content::Uuid),
                Some(size) => {
                    Type::Fixed(size as usize, decimal(json, logical).unwrap_or(Content::Plain))
                }
                None => return fail("a fixed type has no `size`"),
            },
            _ => {
                let fields = required(json, "fields")?.items().into_iter().map(|field| {
                    Ok(Field {
                        name: required(field, "name")?.text().unwrap_or_default().into(),
                        aliases: texts(field, "aliases"),
                        node: self.parse(required(field, "type")?, namespace)?,
                    })
                });
                Type::Record(fields.collect::<Result<_>>()?)
            }
        };
        Ok(node)
    }
}

fn int_count(logical: &str) -> Count {
    match logical {
        "date" => Count::Timestamp { unit_nanos: 86_400_000_000_000 },
        "time-millis" => Count::Duration { unit_nanos: 1_000_000 },
        _ => Count::Plain,
    }
}

fn long_count(logical: &str) -> Count {
    match logical.strip_prefix("local-").unwrap_or(logical) {
        "timestamp-millis" => Count::Timestamp { unit_nanos: 1_000_000 },
        "timestamp-micros" => Count::Timestamp { unit_nanos: 1000 },
        "timestamp-nanos" => Count::Timestamp { unit_nanos: 1 },
        "time-micros" => Count::Duration { unit_nanos: 1000 },
        _ => Count::Plain,
    }
}

/// The specification says to ignore a logical type that is not valid.
fn decimal(json: Json, logical: &str) -> Option<Content> {
    let (precision, scale) = (number(json, "precision")?, number(json, "scale").unwrap_or(0));
    let is_valid = logical == "decimal" && precision > 0 && scale <= precision;
    is_valid.then_some(Content::Decimal { precision, scale: scale.try_into().ok()? })
}
