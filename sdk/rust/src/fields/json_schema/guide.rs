//! Keeps a rewritten document valid under its schema.

use std::rc::Rc;

use super::node::{Bound, JsonSchema, Node};
use super::pattern;
use crate::fields::json::{Guide, Json, write_scalar};
use crate::fields::limits::{MAX_BLANK_BYTES, deeper};
use crate::fields::value::Value;

/// One place in a document.
pub struct Place<'s> {
    schema: &'s JsonSchema,
    /// The subschemas that its parent's schemas give it.
    given: Vec<u32>,
    /// Those, and all that they may bring in.
    expanded: Vec<&'s Node>,
}

impl<'s> Place<'s> {
    pub fn root(schema: &'s JsonSchema) -> Self {
        Self::new(schema, vec![0])
    }

    fn new(schema: &'s JsonSchema, given: Vec<u32>) -> Self {
        Self { schema, expanded: schema.expand(&given), given }
    }

    fn blank_at(&self, depth: u32) -> Option<Rc<[u8]>> {
        if self.given.is_empty() {
            return Some(Rc::from(&b"null"[..]));
        }
        let blanks: Vec<_> =
            self.given.iter().filter_map(|it| self.schema.blank(*it, depth)).collect();
        let suits_all = |blank: &&Rc<[u8]>| {
            self.given.len() == 1
                || self.given.iter().all(|it| self.schema.admits(*it, Json(blank)))
        };
        blanks.iter().find(suits_all).or(blanks.first()).cloned()
    }
}

impl Guide for Place<'_> {
    fn member(&self, name: &str) -> Self {
        Self::new(
            self.schema,
            self.expanded.iter().flat_map(|node| node.for_member(name)).collect(),
        )
    }

    fn item(&self, index: usize) -> Self {
        Self::new(
            self.schema,
            self.expanded.iter().filter_map(|node| node.for_item(index)).collect(),
        )
    }

    fn requires(&self, name: &str) -> bool {
        self.expanded.iter().any(|node| {
            node.property(name.as_bytes()).is_some_and(|it| it.is_required)
                || node.dependent_required.iter().flat_map(|(_, names)| names).any(|it| it == name)
        })
    }

    fn admits(&self, json: Json) -> bool {
        self.given.is_empty() || self.given.iter().any(|node| self.schema.admits(*node, json))
    }

    fn blank(&self) -> Option<Rc<[u8]>> {
        self.blank_at(0)
    }
}

impl JsonSchema {
    fn blank(&self, node: u32, depth: u32) -> Option<Rc<[u8]>> {
        if let Some(known) = self.blanks.borrow().get(&node) {
            return known.clone();
        }
        let depth = deeper(depth).ok()?;
        // A value that must contain itself has no blank.
        self.blanks.borrow_mut().insert(node, None);
        let place = Place::new(self, vec![node]);
        let candidates = place.expanded.iter().flat_map(|node| scalars(node));
        let nested = place
            .expanded
            .iter()
            .flat_map(|node| [array(&place, node, depth), object(&place, node, depth)]);
        let defaults = place.expanded.iter().filter_map(|node| node.default.clone());
        let formats = place.expanded.iter().filter_map(|node| quoted(format_sample(&node.format)?));
        let blank = [b"null".to_vec()]
            .into_iter()
            .chain(formats)
            .chain(candidates)
            .chain(nested.flatten())
            .chain(defaults)
            .find(|candidate| self.admits(node, Json(candidate)))
            .map(Rc::from);
        self.blanks.borrow_mut().insert(node, blank.clone());
        blank
    }
}

fn quoted(text: &str) -> Option<Vec<u8>> {
    write_scalar(&text.into()).map(String::into_bytes)
}

/// A mask does not check formats, so that it can hash an address, but some consumers do.
fn format_sample(format: &str) -> Option<&'static str> {
    Some(match format {
        "date" => "1970-01-01",
        "date-time" => "1970-01-01T00:00:00Z",
        "duration" => "PT0S",
        "email" | "idn-email" => "masked@example.com",
        "hostname" | "idn-hostname" => "example.com",
        "ipv4" => "0.0.0.0",
        "ipv6" => "::",
        "time" => "00:00:00Z",
        "uri" | "iri" => "about:blank",
        "uuid" => "00000000-0000-0000-0000-000000000000",
        _ => return None,
    })
}

fn scalars(node: &Node) -> Vec<Vec<u8>> {
    let least = (node.length.least as usize).min(MAX_BLANK_BYTES);
    let mut all = Vec::from_iter(quoted(&"x".repeat(least)));
    all.extend([b"0".to_vec(), b"false".to_vec()]);
    for repeats in [0, least] {
        all.extend(
            node.pattern.iter().filter_map(|it| quoted(&pattern::sample(it.as_str(), repeats)?)),
        );
    }
    let unit = node.multiple_of.map_or(1.0, |unit| unit.to_f64());
    for (bound, limit) in &node.bounds {
        let units = limit.to_f64() / unit;
        let nearest = match bound {
            Bound::Minimum => units.ceil(),
            Bound::ExclusiveMinimum => units.floor() + 1.0,
            Bound::Maximum => units.floor(),
            Bound::ExclusiveMaximum => units.ceil() - 1.0,
        };
        let values = [nearest * unit, limit.to_f64()].map(|it| match it.fract() == 0.0 {
            true => Value::Int(it as i64),
            false => Value::Double(it),
        });
        all.extend(values.iter().filter_map(write_scalar).map(String::into_bytes));
    }
    all.extend(node.choices.iter().flatten().cloned());
    all
}

fn array(place: &Place, node: &Node, depth: u32) -> Option<Vec<u8>> {
    let items = (0..node.item_count.least as usize)
        .map(|index| Some(place.item(index).blank_at(depth)?.to_vec()));
    enclose(*b"[]", items)
}

fn object(place: &Place, own: &Node, depth: u32) -> Option<Vec<u8>> {
    let always = place.expanded[..1]
        .iter()
        .copied()
        .chain(own.all_of.iter().map(|it| place.schema.node(*it)));
    let required =
        always.chain([own]).flat_map(|node| &node.properties).filter(|it| it.is_required);
    let mut names = std::collections::BTreeSet::new();
    let members = required.filter(|it| names.insert(&it.name)).map(|it| {
        Some([&*quoted(&it.name)?, b":", &place.member(&it.name).blank_at(depth)?].concat())
    });
    enclose(*b"{}", members)
}

fn enclose(
    [open, close]: [u8; 2],
    parts: impl Iterator<Item = Option<Vec<u8>>>,
) -> Option<Vec<u8>> {
    let mut all = vec![open];
    for part in parts {
        all.extend((all.len() > 1).then_some(b','));
        all.extend(part.filter(|part| all.len() + part.len() <= MAX_BLANK_BYTES)?);
    }
    all.push(close);
    Some(all)
}
