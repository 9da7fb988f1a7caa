//! Accepts the usual valid document in one pass, which checks its syntax and its schema together.
//!
//! It never refuses. What it does not accept goes to the full check, which also finds the reason.

use std::borrow::Cow;
use std::cell::Cell;

use super::format::Test;
use super::node::{
    ALL_TYPES, ARRAY, BOOLEAN, INTEGER, JsonSchema, NULL, NUMBER, Node, OBJECT, STRING,
};
use crate::fields::json::{
    Json, has_repeats, skip_space, skip_string, skip_unambiguous, skip_value,
};
use crate::fields::limits::deeper;

/// The members that an object has had are the bits of one word.
const MAX_MEMBERS: usize = 64;
const MAX_REFERENCE_HOPS: usize = 8;
/// In place of a node, for a value that may be anything.
const ANYTHING: u32 = u32::MAX;

/// What the pass needs to know of a node.
pub struct Plan {
    /// The types for which the node has no keyword that this pass does not check.
    settled_types: u8,
    /// In the order of the node's properties.
    members: Vec<Member>,
    /// The member that came first in the last object.
    first: Cell<u8>,
    required: u64,
    other_members: u32,
    items: u32,
}

struct Member {
    /// The name in quotes and a colon, as little-endian words, and which of their bits count.
    label: [u64; 3],
    label_mask: [u64; 3],
    label_bytes: usize,
    node: u32,
    /// The member that came after this one last time. Producers keep to one order.
    next: Cell<u8>,
}

impl Plan {
    pub fn of(node: &Node, nodes: &[Node]) -> Self {
        let target =
            |node: Option<u32>| node.map_or(ANYTHING, |node| behind_references(node, nodes));
        let properties = node.properties.iter().take(MAX_MEMBERS);
        let bits = properties.clone().enumerate().map(|(bit, it)| u64::from(it.is_required) << bit);
        let members = properties
            .map(|it| Member::new(&it.name, target(it.node.or(node.additional_properties))));
        Self {
            settled_types: if node.all_of.is_empty() { settled_types(node) } else { 0 },
            members: members.collect(),
            first: Cell::new(0),
            required: bits.sum(),
            other_members: target(node.additional_properties),
            items: target(node.items),
        }
    }
}

/// Apart from `allOf` and `$ref`.
fn settled_types(node: &Node) -> u8 {
    let is_plain = node.unsupported.is_none()
        && node.choices.is_empty()
        && node.any_of.is_empty()
        && node.one_of.is_empty()
        && node.not.is_none()
        && node.condition.is_none();
    let is_plain_object = node.properties.len() <= MAX_MEMBERS
        && node.pattern_properties.is_empty()
        && node.property_names.or(node.unevaluated_properties).is_none()
        && node.property_count.is_open()
        && node.dependent_required.is_empty()
        && node.dependent_schemas.is_empty();
    let is_plain_array = node.prefix_items.is_empty()
        && node.item_count.is_open()
        && !node.has_unique_items
        && node.contains.is_none()
        && node.unevaluated_items.is_none();
    let is_plain_string =
        node.length.is_open() && node.pattern.is_none() && matches!(node.format_test, Test::None);
    let is_plain_number = node.bounds.is_empty() && node.multiple_of.is_none();
    let kinds = [
        (NULL | BOOLEAN, true),
        (OBJECT, is_plain_object),
        (ARRAY, is_plain_array),
        (STRING, is_plain_string),
        (INTEGER | NUMBER, is_plain_number),
    ];
    let plain = kinds.iter().filter(|it| is_plain && it.1).fold(0, |all, it| all | it.0);
    let allowed = node.types.unwrap_or(ALL_TYPES);
    plain & if allowed & NUMBER == 0 { allowed } else { allowed | INTEGER }
}

/// Skips the nodes that do nothing but refer to another.
fn behind_references(mut id: u32, nodes: &[Node]) -> u32 {
    for _ in 0..MAX_REFERENCE_HOPS {
        let node = &nodes[id as usize];
        let has_children =
            node.additional_properties.or(node.items).is_some() || !node.properties.is_empty();
        match node.all_of[..] {
            [target] if settled_types(node) == ALL_TYPES && !has_children => id = target,
            _ => break,
        }
    }
    id
}

impl Member {
    fn new(name: &str, node: u32) -> Self {
        let (text, mut label, mut mask) = (format!("\"{name}\":"), [0; 24], [0; 24]);
        if text.len() <= label.len() && !name.contains(|c| matches!(c, '"' | '\\' | ..' ')) {
            label[..text.len()].copy_from_slice(text.as_bytes());
            mask[..text.len()].fill(u8::MAX);
        } else {
            // No text matches a bit that does not count.
            label[0] = 1;
        }
        let (label, label_mask) = (words(&label), words(&mask));
        Self { label, label_mask, label_bytes: text.len(), node, next: Cell::new(0) }
    }

    #[inline(always)]
    fn is_at(&self, bytes: &[u8], at: usize) -> bool {
        bytes.get(at..).and_then(<[u8]>::first_chunk).map(words).is_some_and(|found| {
            let differs = |index: usize| found[index] & self.label_mask[index] ^ self.label[index];
            differs(0) | differs(1) | differs(2) == 0
        })
    }
}

#[inline(always)]
fn words(bytes: &[u8; 24]) -> [u64; 3] {
    let (words, _) = bytes.as_chunks();
    [u64::from_le_bytes(words[0]), u64::from_le_bytes(words[1]), u64::from_le_bytes(words[2])]
}

/// Each method takes the position of a value, and returns the one after it if the value is valid.
struct OnePass<'a, F> {
    nodes: &'a [Node],
    plans: &'a [Plan],
    bytes: &'a [u8],
    /// The undeclared names so far of the objects around the position.
    names: Vec<Cow<'a, [u8]>>,
    /// The full check, for one value whose syntax is sound.
    is_valid: F,
}

/// `bytes` must be UTF-8.
pub fn accepts(schema: &JsonSchema, bytes: &[u8], is_valid: impl FnMut(u32, Json) -> bool) -> bool {
    let JsonSchema { nodes, plans, .. } = schema;
    let mut pass = OnePass { nodes, plans, bytes, names: Vec::new(), is_valid };
    let end = pass.value(behind_references(0, nodes), skip_space(bytes, 0), 0);
    end.is_some_and(|end| skip_space(bytes, end) == bytes.len())
}

impl<'a, F: FnMut(u32, Json) -> bool> OnePass<'a, F> {
    #[inline(always)]
    fn value(&mut self, node: u32, at: usize, depth: u32) -> Option<usize> {
        let bytes = self.bytes;
        let Some(plan) = self.plans.get(node as usize) else {
            return self.in_full(node, at, depth);
        };
        let is_settled = |kind| plan.settled_types & kind != 0;
        match *bytes.get(at)? {
            b'"' if is_settled(STRING) => skip_string(bytes, at).ok(),
            b'1'..=b'9' if is_settled(INTEGER) => {
                let mut end = at + 1;
                while let Some(b'0'..=b'9') = bytes.get(end) {
                    end += 1;
                }
                let is_whole = !matches!(bytes.get(end), Some(b'.' | b'e' | b'E'));
                if is_whole { Some(end) } else { self.scalar(node, at, is_settled(NUMBER)) }
            }
            b'{' if is_settled(OBJECT) => self.object(node, at, depth),
            b'[' if is_settled(ARRAY) => self.array(plan.items, at, depth),
            b'-' | b'0' => self.scalar(node, at, is_settled(NUMBER)),
            b't' | b'f' => self.scalar(node, at, is_settled(BOOLEAN)),
            b'n' => self.scalar(node, at, is_settled(NULL)),
            _ => self.in_full(node, at, depth),
        }
    }

    #[inline(never)]
    fn scalar(&mut self, node: u32, at: usize, is_settled: bool) -> Option<usize> {
        if is_settled { skip_value(self.bytes, at, 0).ok() } else { self.in_full(node, at, 0) }
    }

    #[inline(never)]
    fn in_full(&mut self, node: u32, at: usize, depth: u32) -> Option<usize> {
        let end = skip_unambiguous(self.bytes, at, depth, &mut self.names).ok()?;
        (node == ANYTHING || (self.is_valid)(node, Json(&self.bytes[at..end]))).then_some(end)
    }

    fn array(&mut self, items: u32, at: usize, depth: u32) -> Option<usize> {
        let (bytes, depth) = (self.bytes, deeper(depth).ok()?);
        let mut at = skip_space(bytes, at + 1);
        if bytes.get(at) == Some(&b']') {
            return Some(at + 1);
        }
        loop {
            at = skip_space(bytes, self.value(items, at, depth)?);
            match bytes.get(at)? {
                b',' => at = skip_space(bytes, at + 1),
                b']' => return Some(at + 1),
                _ => return None,
            }
        }
    }

    fn object(&mut self, node: u32, at: usize, depth: u32) -> Option<usize> {
        let (bytes, plan, depth) = (self.bytes, &self.plans[node as usize], deeper(depth).ok()?);
        let (mut at, first_name) = (skip_space(bytes, at + 1), self.names.len());
        if bytes.get(at) == Some(&b'}') {
            return (plan.required == 0).then_some(at + 1);
        }
        let (mut seen, mut guess) = (0_u64, &plan.first);
        loop {
            let guessed = usize::from(guess.get());
            let (index, after_colon) = match plan.members.get(guessed) {
                Some(member) if member.is_at(bytes, at) => (guessed, at + member.label_bytes),
                _ => self.name(node, at)?,
            };
            let mut schema = plan.other_members;
            if let Some(member) = plan.members.get(index) {
                if seen & 1 << index != 0 {
                    return None;
                }
                guess.set(index as u8);
                (seen, guess, schema) = (seen | 1 << index, &member.next, member.node);
            }
            at = skip_space(bytes, self.value(schema, skip_space(bytes, after_colon), depth)?);
            match bytes.get(at)? {
                b',' => at = skip_space(bytes, at + 1),
                b'}' => break,
                _ => return None,
            }
        }
        if self.names.len() > first_name && has_repeats(&mut self.names[first_name..]) {
            return None;
        }
        self.names.truncate(first_name);
        (seen & plan.required == plan.required).then_some(at + 1)
    }

    /// Returns the member's index, which is out of range for an undeclared one, and the position
    /// after its colon.
    #[inline(never)]
    fn name(&mut self, node: u32, at: usize) -> Option<(usize, usize)> {
        let bytes = self.bytes;
        let end = skip_string(bytes, Some(at).filter(|at| bytes.get(*at) == Some(&b'"'))?).ok()?;
        let (name, colon) = (Json(&bytes[at..end]).unescaped().ok()?, skip_space(bytes, end));
        let index = self.nodes[node as usize].property_index(&name);
        if index.is_none() {
            self.names.push(name);
        }
        (bytes.get(colon) == Some(&b':')).then_some((index.unwrap_or(MAX_MEMBERS), colon + 1))
    }
}
