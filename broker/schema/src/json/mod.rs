//! JSON Schema, from draft 4 to 2020-12.

mod compare;
mod keywords;
mod node;
mod values;

use std::collections::{HashMap, HashSet};

pub(crate) use compare::can_read;
use serde_json::Value;

use self::node::Node;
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
        Node::root(self)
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
}
