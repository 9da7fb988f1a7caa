//! JSON Schema, from draft 4 to 2020-12.

mod compare;
mod keywords;
mod values;

use std::collections::{HashMap, HashSet};

pub(crate) use compare::can_read;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::import::Import;
use crate::json_text;

pub(crate) struct Schema {
    /// The schema's own is first.
    documents: Vec<Value>,
    /// By the name of a reference, or by `$id`.
    addresses: HashMap<String, Place>,
    /// By document and name.
    anchors: HashMap<(usize, String), Place>,
}

/// A document's index, and a JSON pointer into it.
type Place = (usize, String);

/// A schema or a part of one.
#[derive(Clone, Copy)]
struct Node<'a> {
    schema: &'a Schema,
    document: usize,
    value: &'a Value,
}

impl Schema {
    pub fn parse(text: &str, imports: &[Import]) -> Result<Self, String> {
        let (mut documents, mut addresses) = (vec![json_text::parse(text)?], HashMap::new());
        for Import { name, text } in imports {
            addresses.insert(name.trim_start_matches("./").into(), (documents.len(), "".into()));
            documents.push(json_text::parse(text).map_err(|it| format!("reference {name}: {it}"))?);
        }
        let mut schema = Self { documents: Vec::new(), addresses, anchors: HashMap::new() };
        for (index, document) in documents.iter().enumerate() {
            schema.index(document, (index, String::new()))?;
        }
        schema.documents = documents;
        schema.check()?;
        Ok(schema)
    }

    pub fn normalized(&self) -> String {
        json_text::sorted(self.documents[0].clone())
    }

    fn root(&self) -> Node<'_> {
        Node { schema: self, document: 0, value: &self.documents[0] }
    }

    /// Notes the names by which a `$ref` can reach `value` and its parts.
    fn index(&mut self, value: &Value, place: Place) -> Result<(), String> {
        // A pointer is copied for each part below it.
        const MAX_POINTER_BYTES: usize = 2048;
        if place.1.len() > MAX_POINTER_BYTES {
            return Err(format!("the path to a part is longer than {MAX_POINTER_BYTES} bytes"));
        }
        for key in ["$id", "id", "$anchor", "$dynamicAnchor"] {
            let Some(name) = value[key].as_str() else { continue };
            if name.starts_with('#') || key.ends_with("nchor") {
                self.anchors.insert((place.0, name.trim_start_matches('#').into()), place.clone());
            } else {
                let address = name.trim_end_matches('#').into();
                self.addresses.entry(address).or_insert_with(|| place.clone());
            }
        }
        for (key, name, part) in keywords::parts(value) {
            let name = name.map(|it| format!("/{}", it.replace('~', "~0").replace('/', "~1")));
            self.index(part, (place.0, format!("{}/{key}{}", place.1, name.unwrap_or_default())))?;
        }
        Ok(())
    }

    /// Checks every part that the root can reach.
    fn check(&self) -> Result<(), String> {
        let (mut pending, mut seen) = (vec![self.root()], HashSet::new());
        while let Some(node) = pending.pop() {
            if seen.insert(std::ptr::from_ref(node.value)) {
                keywords::check(node.value)?;
                pending.extend(keywords::parts(node.value).map(|(.., part)| node.at(part)));
                pending.extend(node.target()?);
            }
        }
        Ok(())
    }

    fn resolve(&self, document: usize, reference: &str) -> Option<Node<'_>> {
        let (address, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let (document, base) = match address.trim_start_matches("./") {
            "" => (document, ""),
            address => {
                let absolute = || {
                    let id = self.documents[document]["$id"].as_str()?;
                    let id = Some(id).filter(|id| id.len() <= 2048)?;
                    self.addresses.get(&format!("{}/{address}", id.rsplit_once('/')?.0))
                };
                let (document, base) = self.addresses.get(address).or_else(absolute)?;
                (*document, base.as_str())
            }
        };
        let fragment = percent_decode_str(fragment).decode_utf8().ok()?;
        let value = if fragment.is_empty() || fragment.starts_with('/') {
            self.documents[document].pointer(base)?.pointer(&fragment)?
        } else {
            self.documents[document].pointer(&self.anchors.get(&(document, fragment.into()))?.1)?
        };
        Some(Node { schema: self, document, value })
    }
}

impl<'a> Node<'a> {
    fn at(self, value: &'a Value) -> Self {
        Self { value, ..self }
    }

    /// The schema under a keyword. An absent one allows anything.
    fn part(self, key: &str) -> Self {
        self.at(self.value.get(key).unwrap_or(&Value::Bool(true)))
    }

    fn list(self, key: &str) -> Vec<Self> {
        self.value[key].as_array().into_iter().flatten().map(|it| self.at(it)).collect()
    }

    /// What its `$ref` names, if it has one.
    fn target(self) -> Result<Option<Self>, String> {
        let Some(reference) = self.value["$ref"].as_str() else { return Ok(None) };
        self.schema.resolve(self.document, reference).map(Some).ok_or_else(|| {
            format!(
                "the $ref {reference:?} is neither in the schema nor among its references, and is \
                 never fetched"
            )
        })
    }
}
