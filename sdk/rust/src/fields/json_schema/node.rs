//! A JSON Schema, as a table of its subschemas.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use regex_lite::Regex;

use super::format::Test;
use super::one_pass::Plan;
use crate::fields::json::Skeletons;
use crate::fields::value::Number;

pub struct JsonSchema {
    /// The first is the root.
    pub nodes: Vec<Node>,
    /// One for each node.
    pub plans: Vec<Plan>,
    /// The root, or the node that it merely refers to.
    pub first_planned: u32,
    /// Those of the documents that have been valid.
    pub skeletons: RefCell<Skeletons>,
    /// The blank value of each node that has been asked for one.
    pub blanks: RefCell<BTreeMap<u32, Option<Rc<[u8]>>>>,
}

#[derive(Default)]
pub struct Node {
    /// `None` allows every type. The schema `false` allows none.
    pub types: Option<u8>,
    /// `enum` and `const`. A value must be in each list.
    pub choices: Vec<Vec<Vec<u8>>>,
    pub default: Option<Vec<u8>>,
    pub format: String,
    pub format_test: Test,
    /// Why a value cannot be checked against this node.
    pub unsupported: Option<String>,

    pub bounds: Vec<(Bound, Number)>,
    pub multiple_of: Option<Number>,

    pub length: Span,
    pub pattern: Option<Regex>,

    pub prefix_items: Vec<u32>,
    pub items: Option<u32>,
    pub item_count: Span,
    pub has_unique_items: bool,
    pub contains: Option<(u32, Span)>,

    /// Sorted by [`Property::order`]. It has each required name too.
    pub properties: Vec<Property>,
    pub required_count: usize,
    pub pattern_properties: Vec<(Regex, u32)>,
    pub additional_properties: Option<u32>,
    pub property_names: Option<u32>,
    pub property_count: Span,
    pub dependent_required: Vec<(String, Vec<String>)>,
    pub dependent_schemas: Vec<(String, u32)>,

    /// With `$ref`.
    pub all_of: Vec<u32>,
    pub any_of: Vec<u32>,
    pub one_of: Vec<u32>,
    pub not: Option<u32>,
    /// `if`, `then` and `else`.
    pub condition: Option<(u32, Option<u32>, Option<u32>)>,
    pub unevaluated_items: Option<u32>,
    pub unevaluated_properties: Option<u32>,
}

pub struct Property {
    pub name: String,
    /// `None` for a name that is only in `required`.
    pub node: Option<u32>,
    pub is_required: bool,
}

impl Property {
    /// Lengths come first, because they settle most comparisons.
    pub fn order(name: &[u8]) -> (usize, &[u8]) {
        (name.len(), name)
    }
}

#[derive(Clone, Copy)]
pub enum Bound {
    Minimum,
    ExclusiveMinimum,
    Maximum,
    ExclusiveMaximum,
}

/// The least and the most of a count.
#[derive(Clone, Copy, Default)]
pub struct Span {
    pub least: u64,
    pub most: Option<u64>,
}

impl Span {
    pub fn is_open(self) -> bool {
        self.least == 0 && self.most.is_none()
    }

    pub fn contains(self, count: usize) -> bool {
        (self.least..=self.most.unwrap_or(u64::MAX)).contains(&(count as u64))
    }
}

impl Node {
    /// Why a string cannot be checked against this node's `format`.
    pub fn unsupported_format(&self) -> Option<String> {
        matches!(self.format_test, Test::Unsupported)
            .then(|| format!("the format `{}` cannot be checked", self.format))
    }

    #[inline]
    pub fn property(&self, name: &[u8]) -> Option<&Property> {
        self.property_index(name).map(|index| &self.properties[index])
    }

    #[inline]
    pub fn property_index(&self, name: &[u8]) -> Option<usize> {
        let found = self
            .properties
            .binary_search_by(|it| Property::order(it.name.as_bytes()).cmp(&Property::order(name)));
        found.ok()
    }

    /// The subschemas that this node itself gives a member.
    pub fn for_member(&self, name: &str) -> Vec<u32> {
        let patterns = self.pattern_properties.iter().filter(|(pattern, _)| pattern.is_match(name));
        let declared = self.property(name.as_bytes()).and_then(|it| it.node);
        let found: Vec<_> = declared.into_iter().chain(patterns.map(|(_, node)| *node)).collect();
        if found.is_empty() { self.additional_properties.into_iter().collect() } else { found }
    }

    pub fn for_item(&self, index: usize) -> Option<u32> {
        self.prefix_items.get(index).copied().or(self.items)
    }

    /// The subschemas that apply to the same value, but only to some values.
    pub fn alternatives(&self) -> impl Iterator<Item = u32> {
        let branches =
            self.condition.iter().flat_map(|(_, then, otherwise)| then.iter().chain(otherwise));
        let dependent = self.dependent_schemas.iter().map(|(_, node)| node);
        self.any_of.iter().chain(&self.one_of).chain(branches).chain(dependent).copied()
    }
}

impl JsonSchema {
    #[inline(always)]
    pub fn node(&self, node: u32) -> &Node {
        &self.nodes[node as usize]
    }

    /// The nodes, and every subschema that may apply to the same value.
    pub fn expand(&self, nodes: &[u32]) -> Vec<&Node> {
        let (mut seen, mut all, mut next) = (BTreeSet::new(), nodes.to_vec(), 0);
        while let Some(&id) = all.get(next) {
            let node = self.node(id);
            all.extend(
                node.all_of
                    .iter()
                    .copied()
                    .chain(node.alternatives())
                    .filter(|it| seen.insert(*it)),
            );
            next += 1;
        }
        all.into_iter().map(|id| self.node(id)).collect()
    }
}
