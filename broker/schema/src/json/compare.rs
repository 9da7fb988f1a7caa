//! Checks that a reader's schema accepts every value that a writer's does.
//!
//! That cannot be decided in general, so a change that is not understood is refused. There are two
//! exceptions, which users of other registries expect: `oneOf` counts as `anyOf`, and a property
//! with a default may become required.

use std::collections::HashSet;

use serde_json::Value;

use super::{Node, Schema, keywords, values};
use crate::comparison::{Roles, Steps, Verdict, child, refuse};

/// `$ref` can chain schemas deeper than any text nests.
const MAX_DEPTH: usize = 200;

/// The keywords that a reader may have only if the writer has the same.
const OPAQUE: [&str; 15] = [
    "$dynamicRef",
    "$recursiveRef",
    "contains",
    "dependencies",
    "dependentRequired",
    "dependentSchemas",
    "else",
    "if",
    "maxContains",
    "minContains",
    "not",
    "propertyNames",
    "then",
    "unevaluatedItems",
    "unevaluatedProperties",
];

/// Each keyword for the rest of a value, with the keywords that leave less of it.
const UNEVALUATED: [(&str, &[&str]); 2] = [
    ("unevaluatedProperties", &["properties", "patternProperties", "additionalProperties"]),
    ("unevaluatedItems", &["prefixItems", "items", "additionalItems"]),
];

pub(crate) fn can_read(reader: &Schema, writer: &Schema, roles: Roles) -> Verdict {
    let (assumed, order, steps) = Default::default();
    Comparison { roles, assumed, order, steps, depth: 0 }.accepts(reader.root(), writer.root(), "")
}

type Pair = (*const Value, *const Value);

struct Comparison<'a> {
    roles: Roles<'a>,
    /// The pairs that have passed or are being compared. This is what ends a recursive schema.
    assumed: HashSet<Pair>,
    /// The same pairs, oldest first. A failure withdraws those that may have relied on it.
    order: Vec<Pair>,
    steps: Steps,
    depth: usize,
}

/// One of the conditions that a reader's schema sets.
#[derive(Clone, Copy)]
enum Goal<'a> {
    OwnKeywords(Node<'a>),
    AnyBranch(&'a [Node<'a>]),
}

impl Comparison<'_> {
    fn accepts(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        self.steps.take(1)?;
        let pair: Pair = (read.value, written.value);
        if *read.value == true || *written.value == false || !self.assumed.insert(pair) {
            return Ok(());
        }
        let before = self.order.len();
        self.order.push(pair);
        let verdict = self.deeper(|this| this.meets_all(read, written, path));
        if verdict.is_err() {
            for pair in self.order.drain(before..) {
                self.assumed.remove(&pair);
            }
        }
        verdict
    }

    fn deeper(&mut self, step: impl FnOnce(&mut Self) -> Verdict) -> Verdict {
        self.steps.take(1)?;
        if self.depth == MAX_DEPTH {
            return Err(format!("the schemas are chained more than {MAX_DEPTH} levels deep"));
        }
        self.depth += 1;
        let verdict = step(self);
        self.depth -= 1;
        verdict
    }

    fn meets_all(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        for part in read.target()?.into_iter().chain(read.list("allOf")) {
            self.accepts(part, written, path)?;
        }
        for branches in [read.list("anyOf"), read.list("oneOf")] {
            self.steps.take(branches.len())?;
            if !branches.is_empty() {
                self.meets(Goal::AnyBranch(&branches), written, path)?;
            }
        }
        self.meets(Goal::OwnKeywords(read), written, path)
    }

    /// The writer's values obey all of its conditions, so one that implies the goal is enough.
    fn meets(&mut self, goal: Goal, written: Node, path: &str) -> Verdict {
        let mut verdict = match goal {
            Goal::OwnKeywords(read) => self.own_keywords(read, written, path),
            Goal::AnyBranch(branches) => self.any_branch(branches, written, path),
        };
        let all_of = written.target()?.into_iter().chain(written.list("allOf"));
        let unions = [written.list("anyOf"), written.list("oneOf")];
        // A schema with a type of its own has given the most telling reason already.
        let keeps_reason = written.value.get("type").is_some();
        for branches in all_of.map(|part| vec![part]).chain(unions).filter(|it| !it.is_empty()) {
            self.steps.take(branches.len())?;
            if verdict.is_ok() {
                continue;
            }
            let meets = |&branch: &Node| self.deeper(|this| this.meets(goal, branch, path));
            let other = branches.iter().try_for_each(meets);
            if other.is_ok() || !keeps_reason {
                verdict = other;
            }
        }
        verdict
    }

    fn any_branch(&mut self, branches: &[Node], written: Node, path: &str) -> Verdict {
        let mut reason = String::new();
        for &branch in branches {
            let Err(fault) = self.accepts(branch, written, path) else { return Ok(()) };
            // The branch that got furthest is most likely the one that was meant.
            let place = |reason: &str| reason.find(':').unwrap_or(0);
            if reason.is_empty() || place(&fault) > place(&reason) {
                reason = fault;
            }
        }
        Err(reason)
    }

    fn own_keywords(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        if *read.value == false {
            return refuse(path, format!("{writer} allows it, and {reader} does not"));
        }
        values::compare((read.value, written.value), path, self.roles, &mut self.steps)?;
        for key in OPAQUE.into_iter().filter(|key| read.value.get(key).is_some()) {
            if read.value[key] != written.value[key] {
                return refuse(path, format!("its {key} in {reader} is not that of {writer}"));
            }
        }
        for (key, _, part) in keywords::parts(read.value) {
            self.steps.take(1)?;
            if OPAQUE.contains(&key) {
                self.same_targets(read.at(part), written.at(part), path)?;
            }
        }
        self.unevaluated(read, written, path)?;
        if values::may_be(written.value, "object") {
            self.required(read, written, path)?;
            self.properties(read, written, path)?;
        }
        if values::may_be(written.value, "array") {
            self.items(read, written, path)?;
        }
        Ok(())
    }

    /// What only the writer describes falls to the reader's keyword for the rest.
    fn unevaluated(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        for (rest, keys) in UNEVALUATED.iter().filter(|it| read.value.get(it.0).is_some()) {
            let known = self.described(read, keys)?;
            let known: HashSet<_> = known.iter().map(|(key, name, _)| (key, name)).collect();
            for (key, name, part) in self.described(written, keys)? {
                if !known.contains(&(&key, &name)) {
                    self.accepts(read.part(rest), part, &child(path, &name))?;
                }
            }
        }
        Ok(())
    }

    /// The parts under these keywords, with their names, in the node and in all that it brings in.
    fn described<'n>(
        &mut self,
        node: Node<'n>,
        keys: &[&'static str],
    ) -> Result<Vec<(&'static str, String, Node<'n>)>, String> {
        let (mut unvisited, mut seen, mut all) = (vec![node], HashSet::new(), Vec::new());
        while let Some(node) = unvisited.pop() {
            self.steps.take(1)?;
            if !seen.insert(std::ptr::from_ref(node.value)) {
                continue;
            }
            unvisited.extend(node.target()?);
            unvisited.extend(["allOf", "anyOf", "oneOf"].iter().flat_map(|key| node.list(key)));
            for &key in keys.iter().filter(|key| node.value.get(key).is_some()) {
                let before = all.len();
                if matches!(key, "properties" | "patternProperties") {
                    all.extend(named(node, key).map(|(name, part)| (key, name.clone(), part)));
                } else if node.value[key].is_array() {
                    all.extend(
                        (0..).zip(node.list(key)).map(|(at, it)| (key, format!("{at}"), it)),
                    );
                } else {
                    all.push((key, "*".into(), node.part(key)));
                }
                self.steps.take(all.len() - before)?;
            }
        }
        Ok(all)
    }

    /// The same text means the same only if each `$ref` in it does.
    fn same_targets(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        if let (Some(read), Some(written)) = (read.target()?, written.target()?) {
            self.accepts(read, written, path)?;
            self.accepts(written, read, path)?;
        }
        keywords::parts(read.value).try_for_each(|(.., part)| {
            self.deeper(|this| this.same_targets(read.at(part), written.at(part), path))
        })
    }

    fn required(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        let (needed, given) = (read.list("required"), written.list("required"));
        self.steps.take(needed.len() + given.len())?;
        let given: HashSet<_> = given.iter().filter_map(|it| it.value.as_str()).collect();
        let mut needed = needed.iter().filter_map(|it| it.value.as_str());
        let has_default = |name: &str| read.value["properties"][name].get("default").is_some();
        needed.find(|name| !given.contains(name) && !has_default(name)).map_or(Ok(()), |name| {
            refuse(&child(path, name), format!("{reader} requires it, and {writer} does not"))
        })
    }

    fn properties(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        let (read_rest, written_rest) =
            (read.part("additionalProperties"), written.part("additionalProperties"));
        for (name, property) in named(read, "properties") {
            let path = child(path, name);
            if let Some(same) = written.value["properties"].get(name) {
                self.accepts(property, written.at(same), &path)?;
                continue;
            }
            // Patterns are not run, so any of them may cover the name.
            for (_, pattern) in named(written, "patternProperties") {
                self.accepts(property, pattern, &path)?;
            }
            let verdict = self.accepts(property, written_rest, &path);
            if verdict.is_err() && *written_rest.value == true {
                let reason = format!(
                    "only {reader} defines it, and {writer} allows any value there because it \
                     lacks \"additionalProperties\": false"
                );
                return refuse(&path, reason);
            }
            verdict?;
        }
        for key in ["properties", "patternProperties"] {
            for (name, part) in named(written, key) {
                self.steps.take(1)?;
                if read.value[key].get(name).is_none() {
                    let path = child(path, name);
                    self.accepts(read_rest, part, &path)?;
                    for (_, pattern) in named(read, "patternProperties") {
                        self.accepts(pattern, part, &path)?;
                    }
                }
            }
        }
        for (name, pattern) in named(read, "patternProperties") {
            let path = child(path, name);
            if let Some(same) = written.value["patternProperties"].get(name) {
                self.accepts(pattern, written.at(same), &path)?;
                continue;
            }
            for (_, part) in named(written, "properties").chain(named(written, "patternProperties"))
            {
                self.accepts(pattern, part, &path)?;
            }
            self.accepts(pattern, written_rest, &path)?;
        }
        self.accepts(read_rest, written_rest, &child(path, "*"))
    }

    fn items(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        let ((read, read_rest), (written, written_rest)) = (tuple(read), tuple(written));
        for index in 0..read.len().max(written.len()) {
            let read = *read.get(index).unwrap_or(&read_rest);
            let written = *written.get(index).unwrap_or(&written_rest);
            self.accepts(read, written, &child(path, &index.to_string()))?;
        }
        self.accepts(read_rest, written_rest, &child(path, "*"))
    }
}

fn named<'a>(node: Node<'a>, key: &str) -> impl Iterator<Item = (&'a String, Node<'a>)> + use<'a> {
    node.value[key].as_object().into_iter().flatten().map(move |(name, it)| (name, node.at(it)))
}

/// The schemas of an array's first items, and that of the rest.
fn tuple(node: Node) -> (Vec<Node>, Node) {
    if node.value["items"].is_array() {
        (node.list("items"), node.part("additionalItems"))
    } else {
        (node.list("prefixItems"), node.part("items"))
    }
}
