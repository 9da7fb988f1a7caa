//! Accepts the usual valid document in one pass, which checks its syntax and its schema together.
//!
//! It never refuses. What it does not accept goes to the full check, which also finds the reason.

use std::borrow::Cow;
use std::cell::Cell;

use super::format::Test;
use super::node::{JsonSchema, Node};
use crate::fields::chunk::{Prefix, Windows, is_same_and_short};
use crate::fields::json::types::{
    ALL_TYPES, ARRAY, BOOLEAN, INTEGER, NULL, NUMBER, OBJECT, STRING, skip_one_of,
};
use crate::fields::json::{
    Demands, Json, has_repeats, next_token, skip_space, skip_unambiguous, take_name, token_after,
};
use crate::fields::limits::MAX_DEPTH;

/// The members that an object has had are the bits of one word.
const MAX_MEMBERS: usize = 64;
const MAX_TEXTS: usize = 64;
const MAX_REFERENCE_HOPS: usize = 8;
/// In place of a node, for a value that may be anything.
const ANYTHING: u32 = u32::MAX;

/// What the pass needs to know of a node.
pub struct Plan {
    /// The types for which the node has no keyword that this pass does not check.
    settled_types: u8,
    /// The strings, with their quotes, that an `enum` allows, if they need no other check.
    texts: Vec<Vec<u8>>,
    /// In the order of the node's properties.
    members: Vec<Member>,
    /// The member that came first in the last object.
    first: Cell<u8>,
    required: u64,
    other_members: u32,
    items: u32,
}

struct Member {
    /// The name in quotes and its colon, unless it is long or needs escapes.
    label: Option<Prefix>,
    node: u32,
    /// Those of the node's plan.
    settled_types: u8,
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
            .map(|it| Member::new(&it.name, target(it.node.or(node.additional_properties)), nodes));
        let settled_types = if node.all_of.is_empty() { settled_types(node) } else { 0 };
        let texts = match &node.choices[..] {
            [choices] if settled_types & STRING != 0 && choices.len() <= MAX_TEXTS => &choices[..],
            _ => &[],
        };
        Self {
            settled_types: wholly_settled_types(node),
            texts: texts.iter().filter(|it| it[0] == b'"').cloned().collect(),
            members: members.collect(),
            first: Cell::new(0),
            required: bits.sum(),
            other_members: target(node.additional_properties),
            items: target(node.items),
        }
    }
}

fn wholly_settled_types(node: &Node) -> u8 {
    if node.all_of.is_empty() && node.choices.is_empty() { settled_types(node) } else { 0 }
}

/// Apart from `allOf`, `$ref`, `enum` and `const`.
fn settled_types(node: &Node) -> u8 {
    let is_plain = node.unsupported.is_none()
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
pub fn behind_references(mut id: u32, nodes: &[Node]) -> u32 {
    for _ in 0..MAX_REFERENCE_HOPS {
        let node = &nodes[id as usize];
        let has_children =
            node.additional_properties.or(node.items).is_some() || !node.properties.is_empty();
        let is_bare = settled_types(node) == ALL_TYPES && node.choices.is_empty() && !has_children;
        match node.all_of[..] {
            [target] if is_bare => id = target,
            _ => break,
        }
    }
    id
}

impl Member {
    fn new(name: &str, node: u32, nodes: &[Node]) -> Self {
        let needs_escapes = name.contains(|c| matches!(c, '"' | '\\' | ..' '));
        Self {
            label: Prefix::new(format!("\"{name}\":").as_bytes()).filter(|_| !needs_escapes),
            node,
            settled_types: nodes.get(node as usize).map_or(ALL_TYPES, wholly_settled_types),
            next: Cell::new(0),
        }
    }
}

/// The position after `text`, if that is short and is at `at`.
#[inline(always)]
fn skip_exactly(bytes: &[u8], at: usize, text: &[u8]) -> Option<usize> {
    let end = at + text.len();
    is_same_and_short(bytes.get(at..end)?, text).then_some(end)
}

/// Where the pass is among the members of an object.
struct Members<'a> {
    at: usize,
    seen: u64,
    guess: &'a Cell<u8>,
    /// Whether this object is an item of an array, and needs no check at its end but that of
    /// `required`. The pass then goes straight on to the next item.
    may_go_on: bool,
}

/// Why [`skip_usual_members`] has stopped.
enum Stop {
    /// At a name that is not the one guessed.
    Name,
    /// At a value that is not a settled scalar, with its node.
    Value(u32),
    /// After the closing bracket.
    End,
}

/// Moves past members for as long as they come in the usual order, and are settled scalars.
#[inline(never)]
fn skip_usual_members<'a>(plan: &'a Plan, windows: &Windows, members: &mut Members<'a>) -> Stop {
    let Members { mut at, mut seen, mut guess, may_go_on } = *members;
    let stop = loop {
        let index = usize::from(guess.get());
        if let Some(member) = plan.members.get(index).filter(|_| seen & 1 << index == 0)
            && let Some(window) = windows.at(at)
            && let Some(length) = member.label.as_ref().and_then(|it| it.length_in(window))
            && let Some((first, start)) = next_token::<true>(window, length)
        {
            (seen, guess) = (seen | 1 << index, &member.next);
            let end = skip_one_of::<true>(member.settled_types, window, start, first);
            match end.and_then(|end| after_value::<true>(window, end, b'}')) {
                Some((false, next)) => at += next,
                Some((true, end)) => {
                    let is_whole = may_go_on && seen & plan.required == plan.required;
                    match token_after::<true>(window, end, b',').filter(|_| is_whole) {
                        Some((b'{', next)) if window.get(next + 1) == Some(&b'"') => {
                            (at, seen, guess) = (at + next + 1, 0, &plan.first);
                        }
                        _ => {
                            at += end;
                            break Stop::End;
                        }
                    }
                }
                None => {
                    at += start;
                    break Stop::Value(member.node);
                }
            }
        } else {
            break Stop::Name;
        }
    };
    *members = Members { at, seen, guess, may_go_on };
    stop
}

/// Returns whether the bracket follows, and the position after it or else of the next item.
#[inline(always)]
fn after_value<const QUICK: bool>(bytes: &[u8], at: usize, bracket: u8) -> Option<(bool, usize)> {
    match next_token::<QUICK>(bytes, at)? {
        (b',', at) => Some((false, next_token::<QUICK>(bytes, at + 1)?.1)),
        (byte, at) => (byte == bracket).then_some((true, at + 1)),
    }
}

/// Each method takes the position of a value, and returns the one after it if the value is valid.
struct OnePass<'a, F> {
    nodes: &'a [Node],
    plans: &'a [Plan],
    bytes: &'a [u8],
    windows: &'a Windows<'a>,
    /// The undeclared names so far of the objects around the position.
    names: Vec<Cow<'a, [u8]>>,
    /// The full check, for one value whose syntax is sound.
    is_valid: F,
}

/// `bytes` must be UTF-8. Each attempt gets a `full_check` of its own, with all its steps left.
pub fn accepts<F: FnMut(u32, Json) -> bool>(
    schema: &JsonSchema,
    bytes: &[u8],
    full_check: impl Fn() -> F,
) -> bool {
    let JsonSchema { nodes, plans, first_planned: root, .. } = schema;
    let (windows, mut skeletons) = (&Windows::new(bytes), schema.skeletons.borrow_mut());
    let new_pass =
        || OnePass { nodes, plans, bytes, windows, names: Vec::new(), is_valid: full_check() };
    let mut pass = new_pass();
    if skeletons.accepts(windows, None, |value, at| pass.value(value.node, at, value.depth, false))
    {
        return true;
    }
    let end = new_pass().value(*root, skip_space(bytes, 0), 0, false);
    let is_valid = end.is_some_and(|end| skip_space(bytes, end) == bytes.len());
    if is_valid {
        skeletons.learn(bytes, *root, schema);
    }
    is_valid
}

impl Demands for JsonSchema {
    fn settled_types(&self, node: u32) -> u8 {
        let plan = self.plans.get(node as usize);
        // An object that declares no member is a map, whose names are seldom the same.
        let is_map = plan.is_none_or(|it| it.members.is_empty());
        plan.map_or(ALL_TYPES, |it| it.settled_types) & if is_map { !OBJECT } else { ALL_TYPES }
    }

    fn child(&self, node: u32, name: &[u8]) -> Option<u32> {
        let Some(plan) = self.plans.get(node as usize) else { return Some(ANYTHING) };
        if name.is_empty() {
            return Some(plan.items);
        }
        let declared = self.nodes[node as usize].property_index(&Json(name).unescaped().ok()?);
        declared.map_or(Some(plan.other_members), |index| Some(plan.members.get(index)?.node))
    }
}

impl<'a, F: FnMut(u32, Json) -> bool> OnePass<'a, F> {
    /// After an item of an array, it may move past further items too.
    #[inline(always)]
    fn value(&mut self, node: u32, at: usize, depth: u32, is_item: bool) -> Option<usize> {
        let Some(plan) = self.plans.get(node as usize) else {
            return self.in_full(node, at, depth);
        };
        let is_settled = |kind| plan.settled_types & kind != 0 && depth < MAX_DEPTH;
        match *self.bytes.get(at)? {
            b'{' if is_settled(OBJECT) => self.object(node, at, depth + 1, is_item),
            b'[' if is_settled(ARRAY) => self.array(plan.items, at, depth + 1),
            first => self.scalar(plan, at, first).or_else(|| self.in_full(node, at, depth)),
        }
    }

    #[inline(never)]
    fn scalar(&self, plan: &Plan, at: usize, first: u8) -> Option<usize> {
        skip_one_of::<false>(plan.settled_types, self.bytes, at, first)
            .or_else(|| plan.texts.iter().find_map(|text| skip_exactly(self.bytes, at, text)))
    }

    #[inline(never)]
    fn in_full(&mut self, node: u32, at: usize, depth: u32) -> Option<usize> {
        let end = skip_unambiguous(self.bytes, at, depth, &mut self.names).ok()?;
        (node == ANYTHING || (self.is_valid)(node, Json(&self.bytes[at..end]))).then_some(end)
    }

    #[inline(never)]
    fn array(&mut self, items: u32, at: usize, depth: u32) -> Option<usize> {
        let (bytes, (first, mut at)) = (self.bytes, next_token::<false>(self.bytes, at + 1)?);
        let mut is_last = first == b']';
        at += usize::from(is_last);
        while !is_last {
            (is_last, at) = after_value::<false>(bytes, self.value(items, at, depth, true)?, b']')?;
        }
        Some(at)
    }

    #[inline(never)]
    fn object(&mut self, node: u32, at: usize, depth: u32, is_item: bool) -> Option<usize> {
        let (bytes, plan) = (self.bytes, &self.plans[node as usize]);
        let ((first, at), first_name) = (next_token::<false>(bytes, at + 1)?, self.names.len());
        if first == b'}' {
            return (plan.required == 0).then_some(at + 1);
        }
        let mut members = Members { at, seen: 0, guess: &plan.first, may_go_on: is_item };
        let mut is_last = false;
        while !is_last {
            let inner = match skip_usual_members(plan, self.windows, &mut members) {
                Stop::End => break,
                Stop::Value(inner) => inner,
                Stop::Name => self.name(node, &mut members)?,
            };
            let end = self.value(inner, members.at, depth, false)?;
            (is_last, members.at) = after_value::<false>(bytes, end, b'}')?;
        }
        if self.names.len() > first_name && has_repeats(&mut self.names[first_name..]) {
            return None;
        }
        self.names.truncate(first_name);
        (members.seen & plan.required == plan.required).then_some(members.at)
    }

    /// Moves past any name to its value, and returns the value's node.
    #[inline(never)]
    fn name(&mut self, node: u32, members: &mut Members<'a>) -> Option<u32> {
        let (plan, (name, value_start)) =
            (&self.plans[node as usize], take_name(self.bytes, members.at)?);
        let name = Json(name).unescaped().ok()?;
        members.at = value_start;
        let Some(index) = self.nodes[node as usize].property_index(&name) else {
            self.names.push(name);
            members.may_go_on = false;
            return Some(plan.other_members);
        };
        let member = plan.members.get(index).filter(|_| members.seen & 1 << index == 0)?;
        members.guess.set(index as u8);
        (members.seen, members.guess) = (members.seen | 1 << index, &member.next);
        Some(member.node)
    }
}
