//! Reads a JSON Schema's text into nodes.

use std::collections::BTreeMap;

use regex_lite::{Regex, RegexBuilder};

use super::documents::{Documents, Located};
use super::format::Test;
use super::node::{Bound, JsonSchema, Node, Property, Span};
use super::one_pass::{Plan, behind_references};
use crate::fields::error::Result;
use crate::fields::json::Json;
use crate::fields::json::types::TYPE_NAMES;
use crate::fields::value::Number;

const MAX_PATTERN_BYTES: usize = 256 << 10;

impl JsonSchema {
    pub fn compile(text: &[u8], references: &[(String, String)]) -> Result<Self> {
        let mut compiler = Compiler::default();
        let root = compiler.documents.add("", Json::checked(text)?, None);
        for (name, text) in references {
            compiler.documents.add(name, Json::checked(text.as_bytes())?, root.draft);
        }
        compiler.number(root);
        let mut nodes = Vec::new();
        while let Some(next) = compiler.found.get(nodes.len()).cloned() {
            nodes.push(compiler.node(&next));
        }
        let plans = nodes.iter().map(|node| Plan::of(node, &nodes)).collect();
        let first_planned = behind_references(0, &nodes);
        let (skeletons, blanks) = Default::default();
        Ok(Self { nodes, plans, first_planned, skeletons, blanks })
    }
}

#[derive(Default)]
struct Compiler<'a> {
    documents: Documents<'a>,
    /// The subschemas in use, in the order of their numbers.
    found: Vec<Located<'a>>,
    /// By the address of a subschema's text.
    numbers: BTreeMap<usize, u32>,
}

fn number(json: Json) -> Option<Number> {
    json.value().ok()?.number()
}

fn count(json: Json) -> Option<u64> {
    number(json).map(|it| it.to_f64() as u64)
}

fn texts(json: Json) -> Vec<String> {
    json.items().into_iter().filter_map(Json::text).map(String::from).collect()
}

fn members(json: Json<'_>) -> impl Iterator<Item = (String, Json<'_>)> {
    json.children().into_iter().filter_map(|(name, value)| Some((name.text()?.into(), value)))
}

fn pattern(text: &str, node: &mut Node) -> Option<Regex> {
    let built = RegexBuilder::new(text).size_limit(MAX_PATTERN_BYTES).build();
    built
        .map_err(|why| {
            node.unsupported = Some(format!("the pattern `{text}` cannot be used: {why}"))
        })
        .ok()
}

impl<'a> Compiler<'a> {
    fn number(&mut self, at: Located<'a>) -> u32 {
        *self.numbers.entry(at.json.0.as_ptr().addr()).or_insert_with(|| {
            self.found.push(at);
            self.found.len() as u32 - 1
        })
    }

    fn child(&mut self, at: &Located<'a>, json: Json<'a>) -> u32 {
        self.number(at.child(json))
    }

    fn children(&mut self, at: &Located<'a>, list: Json<'a>) -> Vec<u32> {
        list.items().into_iter().map(|json| self.child(at, json)).collect()
    }

    fn keyword(&mut self, at: &Located<'a>, keyword: &str) -> Option<u32> {
        at.json.member(keyword).map(|json| self.child(at, json))
    }

    fn node(&mut self, at: &Located<'a>) -> Node {
        let mut node = Node { types: (at.json.0 == b"false").then_some(0), ..Node::default() };
        let is_only_a_reference = at.is_only_a_reference();
        for (keyword, json) in members(at.json) {
            if keyword == "$ref" || !is_only_a_reference {
                add_assertion(&mut node, at, &keyword, json);
                self.add_applicator(&mut node, at, &keyword, json);
            }
        }
        if !is_only_a_reference {
            self.add_properties(&mut node, at);
        }
        node
    }

    /// Adds a keyword that has subschemas.
    fn add_applicator(&mut self, node: &mut Node, at: &Located<'a>, keyword: &str, json: Json<'a>) {
        match keyword {
            "$ref" => {
                let reference = json.text().unwrap_or_default();
                match self.documents.resolve(at, &reference) {
                    Some(target) => node.all_of.push(self.number(target)),
                    None => {
                        node.unsupported =
                            Some(format!("`{reference}` is not among the schema's references"))
                    }
                }
            }
            "$dynamicRef" | "$recursiveRef" if at.is_at_least(2019) => {
                node.unsupported = Some(format!("`{keyword}` is not supported"));
            }
            "allOf" => node.all_of.extend(self.children(at, json)),
            "anyOf" => node.any_of = self.children(at, json),
            "oneOf" => node.one_of = self.children(at, json),
            "not" => node.not = Some(self.child(at, json)),
            "if" if at.is_at_least(7) => {
                node.condition = Some((
                    self.child(at, json),
                    self.keyword(at, "then"),
                    self.keyword(at, "else"),
                ));
            }
            "items" if json.is_array() => {
                (node.prefix_items, node.items) =
                    (self.children(at, json), self.keyword(at, "additionalItems"));
            }
            "items" => node.items = Some(self.child(at, json)),
            "prefixItems" if at.is_at_least(2020) => node.prefix_items = self.children(at, json),
            "contains" if at.is_at_least(6) => {
                let bound =
                    |name| at.json.member(name).filter(|_| at.is_at_least(2019)).and_then(count);
                let span =
                    Span { least: bound("minContains").unwrap_or(1), most: bound("maxContains") };
                node.contains = Some((self.child(at, json), span));
            }
            "additionalProperties" => node.additional_properties = Some(self.child(at, json)),
            "propertyNames" if at.is_at_least(6) => {
                node.property_names = Some(self.child(at, json))
            }
            "patternProperties" => {
                for (text, json) in members(json) {
                    if let Some(pattern) = pattern(&text, node) {
                        node.pattern_properties.push((pattern, self.child(at, json)));
                    }
                }
            }
            "dependencies" | "dependentRequired" | "dependentSchemas"
                if keyword == "dependencies" || at.is_at_least(2019) =>
            {
                for (name, json) in members(json) {
                    match json.is_array() {
                        true => node.dependent_required.push((name, texts(json))),
                        false => node.dependent_schemas.push((name, self.child(at, json))),
                    }
                }
            }
            "unevaluatedItems" if at.is_at_least(2019) => {
                node.unevaluated_items = Some(self.child(at, json))
            }
            "unevaluatedProperties" if at.is_at_least(2019) => {
                node.unevaluated_properties = Some(self.child(at, json))
            }
            _ => {}
        }
    }

    fn add_properties(&mut self, node: &mut Node, at: &Located<'a>) {
        let mut by_order = BTreeMap::<_, (Option<u32>, bool)>::new();
        for (name, json) in at.json.member("properties").into_iter().flat_map(members) {
            by_order.entry((name.len(), name)).or_default().0 = Some(self.child(at, json));
        }
        for name in at.json.member("required").into_iter().flat_map(texts) {
            by_order.entry((name.len(), name)).or_default().1 = true;
        }
        let property = |((_, name), (node, is_required))| Property { name, node, is_required };
        node.properties = by_order.into_iter().map(property).collect();
        node.required_count = node.properties.iter().filter(|it| it.is_required).count();
    }
}

/// Adds a keyword that has no subschemas.
fn add_assertion(node: &mut Node, at: &Located, keyword: &str, json: Json) {
    let is_true = |keyword| at.json.member(keyword).is_some_and(|it| it.0 == b"true");
    let mut bound = |bound| node.bounds.extend(number(json).map(|limit| (bound, limit)));
    match keyword {
        // Draft 4 has a flag where later drafts have a number.
        "minimum" if is_true("exclusiveMinimum") => bound(Bound::ExclusiveMinimum),
        "maximum" if is_true("exclusiveMaximum") => bound(Bound::ExclusiveMaximum),
        "minimum" => bound(Bound::Minimum),
        "maximum" => bound(Bound::Maximum),
        "exclusiveMinimum" => bound(Bound::ExclusiveMinimum),
        "exclusiveMaximum" => bound(Bound::ExclusiveMaximum),
        "multipleOf" => node.multiple_of = number(json),
        "type" => {
            let names = json.text().map_or_else(|| texts(json), |name| vec![name.into()]);
            let bits = names.iter().filter_map(|name| TYPE_NAMES.iter().position(|it| it == name));
            node.types = Some(bits.fold(0, |all, bit| all | 1 << bit));
        }
        "enum" => node.choices.push(json.items().into_iter().map(|it| it.0.to_vec()).collect()),
        "const" if at.is_at_least(6) => node.choices.push(vec![json.0.to_vec()]),
        "default" => node.default = Some(json.0.to_vec()),
        "format" => {
            node.format = json.text().unwrap_or_default().into();
            node.format_test = Test::of(&node.format);
        }
        "pattern" => node.pattern = pattern(&json.text().unwrap_or_default(), node),
        "uniqueItems" => node.has_unique_items = json.0 == b"true",
        "minLength" => node.length.least = count(json).unwrap_or(0),
        "maxLength" => node.length.most = count(json),
        "minItems" => node.item_count.least = count(json).unwrap_or(0),
        "maxItems" => node.item_count.most = count(json),
        "minProperties" => node.property_count.least = count(json).unwrap_or(0),
        "maxProperties" => node.property_count.most = count(json),
        _ => {}
    }
}
