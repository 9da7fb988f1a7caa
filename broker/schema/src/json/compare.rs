//! Checks that a reader's schema accepts every value that a writer's does.
//!
//! That cannot be decided in general, so a change that is not understood is refused. There are two
//! exceptions, which users of other registries expect: `oneOf` counts as `anyOf`, and a property
//! with a default may become required.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::Value;

use super::{Node, Schema, keywords, values};
use crate::comparison::{Roles, Steps, Verdict, child, refuse};

/// `$ref` can chain schemas deeper than any text nests.
const MAX_DEPTH: usize = 200;
/// An unoptimized build needs more for that depth than a thread has by default.
const STACK_BYTES: usize = 16 << 20;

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

/// The keywords that can keep a property from `unevaluatedProperties`.
const EVALUATING: [&str; 4] =
    ["properties", "patternProperties", "additionalProperties", "unevaluatedProperties"];

pub(crate) fn can_read(reader: &Schema, writer: &Schema, roles: Roles) -> Verdict {
    let compare = || {
        let (assumed, order, failed, steps) = Default::default();
        let mut comparison = Comparison { roles, assumed, order, failed, steps, depth: 0 };
        comparison.accepts(reader.root(), writer.root(), "")
    };
    std::thread::scope(|scope| {
        let thread =
            std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, compare);
        let thread = thread.map_err(|why| format!("the schemas cannot be compared now: {why}"))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// The reader's part, the writer's, and the one type of it that is looked at.
type Pair = (*const Value, *const Value, Option<*const str>);

/// A part that describes a property or an item.
struct Description<'a> {
    key: &'static str,
    name: String,
    part: Node<'a>,
    /// The outermost keyword that makes it apply only to some values, such as `then`.
    condition: Option<&'static str>,
    /// The node that was asked about, and the branches of unions that lead from it to the part.
    scopes: Rc<[Node<'a>]>,
}

struct Comparison<'a> {
    roles: Roles<'a>,
    /// The pairs that have passed or are being compared. This is what ends a recursive schema.
    assumed: HashSet<Pair>,
    /// The same pairs, oldest first. A failure withdraws those that may have relied on it.
    order: Vec<Pair>,
    /// A failure relies on no assumption, so it is final.
    failed: HashMap<Pair, String>,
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
        let (read, written) = (self.follow(read)?, self.follow(written)?);
        let pair: Pair = (read.value, written.value, written.only_type.map(std::ptr::from_ref));
        if let Some(reason) = self.failed.get(&pair) {
            return self.steps.take(reason.len() / 64).and(Err(reason.clone()));
        }
        if *read.value == true || *written.value == false || !self.assumed.insert(pair) {
            return Ok(());
        }
        let before = self.order.len();
        self.order.push(pair);
        let verdict = self.deeper(|this| this.meets_all(read, written, path));
        if let Err(reason) = &verdict {
            for pair in self.order.drain(before..) {
                self.assumed.remove(&pair);
            }
            self.steps.take(reason.len() / 64)?;
            self.failed.insert(pair, reason.clone());
        }
        verdict
    }

    /// What a node stands for, if it is only a `$ref`. All the places that refer to one type then
    /// share one comparison.
    fn follow<'n>(&mut self, mut node: Node<'n>) -> Result<Node<'n>, String> {
        for _ in 0..MAX_DEPTH {
            self.steps.take(node.value.as_object().map_or(0, |it| it.len() / 8))?;
            if !node.is_only("$ref") {
                break;
            }
            self.steps.take(1)?;
            node = node.target()?.unwrap_or(node);
        }
        Ok(node)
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
        if let Some(union) = ["anyOf", "oneOf"].into_iter().find(|key| written.is_only(key)) {
            return written.list(union).into_iter().try_for_each(|it| self.accepts(read, it, path));
        }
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
        let written = self.follow(written)?;
        let mut verdict = match goal {
            Goal::OwnKeywords(read) => self.own_keywords(read, written, path),
            Goal::AnyBranch(branches) => self.any_branch(branches, written, path),
        };
        let all_of = written.target()?.into_iter().chain(written.list("allOf"));
        let unions = [written.list("anyOf"), written.list("oneOf")];
        // The most telling reason is from the part with the reader's properties, or else with a type.
        let mut is_reason_meant = verdict.is_err() && self.shares_property(goal, written)?;
        let has_type = written.value.get("type").is_some();
        for branches in all_of.map(|part| vec![part]).chain(unions).filter(|it| !it.is_empty()) {
            self.steps.take(branches.len())?;
            if verdict.is_ok() {
                continue;
            }
            let meets = |&branch: &Node| self.deeper(|this| this.meets(goal, branch, path));
            let other = branches.iter().try_for_each(meets);
            let is_meant = self.shares_property(goal, branches[0])?;
            if other.is_ok() || !is_reason_meant && (is_meant || !has_type) {
                (verdict, is_reason_meant) = (other, is_meant);
            }
        }
        verdict
    }

    fn shares_property(&mut self, goal: Goal, written: Node) -> Result<bool, String> {
        let Goal::OwnKeywords(read) = goal else { return Ok(false) };
        self.has_common_property(read, written, |_, _| true)
    }

    fn has_common_property(
        &mut self,
        read: Node,
        written: Node,
        test: fn(&Value, &Value) -> bool,
    ) -> Result<bool, String> {
        let (read, written) = (self.follow(read)?, self.follow(written)?);
        for (name, own) in read.named("properties") {
            self.steps.take(1)?;
            if written.value["properties"].get(name).is_some_and(|other| test(own.value, other)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn any_branch(&mut self, branches: &[Node], written: Node, path: &str) -> Verdict {
        let mut faults = Vec::new();
        for &branch in branches {
            let Err(fault) = self.accepts(branch, written, path) else { return Ok(()) };
            faults.push((branch, fault));
        }
        let types = written.list("type");
        if types.len() > 1 && written.only_type.is_none() {
            let mut each = types.iter().map(|it| written.narrowed_to(it.value.as_str()));
            return each.try_for_each(|only| self.any_branch(branches, only, path));
        }
        // The branch that was meant is of the same kind, and most likely got furthest.
        let mut best = (None, String::new());
        for (branch, fault) in faults {
            let is_same_kind =
                !self.has_common_property(branch, written, values::are_other_constants)?;
            let rank = Some((is_same_kind, fault.find(':').unwrap_or(0)));
            if rank > best.0 {
                best = (rank, fault);
            }
        }
        Err(best.1)
    }

    fn own_keywords(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        let Roles { reader, writer } = self.roles;
        if *read.value == false {
            return refuse(path, format!("{writer} allows it, and {reader} does not"));
        }
        values::compare((read.value, written), path, self.roles, &mut self.steps)?;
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
        if values::may_be(written, "object") {
            self.required(read, written, path)?;
            self.properties(read, written, path)?;
        }
        if values::may_be(written, "array") {
            self.items(read, written, path)?;
        }
        Ok(())
    }

    /// What only the writer describes falls to the reader's keyword for the rest.
    fn unevaluated(&mut self, read: Node, written: Node, path: &str) -> Verdict {
        for (rest, keys) in UNEVALUATED.iter().filter(|it| read.value.get(it.0).is_some()) {
            let all = self.described(written, keys, None)?;
            for alike in all.chunk_by(|a, b| Rc::ptr_eq(&a.scopes, &b.scopes)) {
                let known = self.described(read, keys, Some(&alike[0].scopes))?;
                let known: HashSet<_> =
                    known.iter().map(|it| (it.key, &it.name, it.condition)).collect();
                for Description { key, name, part, condition, .. } in alike {
                    if [None, *condition].iter().all(|it| !known.contains(&(*key, name, *it))) {
                        self.accepts(read.part(rest), *part, &child(path, name))?;
                    }
                }
            }
        }
        Ok(())
    }

    /// The parts under these keywords, with their names, in the node and in all that it brings in.
    /// With `within`, a union's branch counts only if it accepts all the values of one of those.
    fn described<'n>(
        &mut self,
        node: Node<'n>,
        keys: &[&'static str],
        within: Option<&[Node]>,
    ) -> Result<Vec<Description<'n>>, String> {
        let mut unvisited = vec![(node, None, Rc::<[Node]>::from([node]))];
        let (mut seen, mut all) = (HashSet::new(), Vec::new());
        while let Some((node, condition, scopes)) = unvisited.pop() {
            self.steps.take(1)?;
            let scope = scopes.last().map(|it| std::ptr::from_ref(it.value));
            if !seen.insert((std::ptr::from_ref(node.value), condition, scope)) {
                continue;
            }
            for branch in ["anyOf", "oneOf"].iter().flat_map(|key| node.list(key)) {
                self.steps.take(scopes.len())?;
                let covers = |&written: &Node| self.accepts(branch, written, "").is_ok();
                if within.is_none_or(|it| it.iter().rev().any(covers)) {
                    unvisited.push((branch, condition, [&scopes[..], &[branch]].concat().into()));
                }
            }
            let parts = node.target()?.into_iter().chain(node.list("allOf"));
            unvisited.extend(parts.map(|it| (it, condition, scopes.clone())));
            let branches = ["if", "then", "else"].map(|key| (node.part(key), key));
            let dependent = node.named("dependentSchemas").map(|(_, it)| (it, "dependentSchemas"));
            let conditional = branches.into_iter().chain(dependent);
            unvisited
                .extend(conditional.map(|(it, key)| (it, condition.or(Some(key)), scopes.clone())));
            for &key in keys.iter().filter(|key| node.value.get(key).is_some()) {
                let before = all.len();
                let describe =
                    |name, part| Description { key, name, part, condition, scopes: scopes.clone() };
                if matches!(key, "properties" | "patternProperties") {
                    all.extend(node.named(key).map(|(name, part)| describe(name.clone(), part)));
                } else if node.value[key].is_array() {
                    all.extend(
                        (0..).zip(node.list(key)).map(|(at, it)| describe(format!("{at}"), it)),
                    );
                } else {
                    all.push(describe("*".into(), node.part(key)));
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
        let unevaluated = written.value.get("unevaluatedProperties").map(|it| written.at(it));
        let unevaluated = unevaluated.filter(|_| !written.is_old_draft);
        let described = match unevaluated {
            Some(_) => self.described(written, &EVALUATING, None)?,
            None => Vec::new(),
        };
        for (name, property) in read.named("properties") {
            let path = child(path, name);
            if let Some(same) = written.value["properties"].get(name) {
                self.accepts(property, written.at(same), &path)?;
                continue;
            }
            // Patterns are not run, so any of them may cover the name.
            for (_, pattern) in written.named("patternProperties") {
                self.accepts(property, pattern, &path)?;
            }
            self.steps.take(described.len())?;
            let is_left_to = |rest: &Node| {
                described.iter().all(|it| match it.key {
                    "properties" => it.name != *name,
                    _ => std::ptr::eq(it.part.value, rest.value),
                })
            };
            let written_rest = unevaluated.filter(is_left_to).unwrap_or(written_rest);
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
            for (name, part) in written.named(key) {
                self.steps.take(1)?;
                if read.value[key].get(name).is_none() {
                    let path = child(path, name);
                    self.accepts(read_rest, part, &path)?;
                    for (_, pattern) in read.named("patternProperties") {
                        self.accepts(pattern, part, &path)?;
                    }
                }
            }
        }
        for (name, pattern) in read.named("patternProperties") {
            let path = child(path, name);
            if let Some(same) = written.value["patternProperties"].get(name) {
                self.accepts(pattern, written.at(same), &path)?;
                continue;
            }
            for (_, part) in written.named("properties").chain(written.named("patternProperties")) {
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

/// The schemas of an array's first items, and that of the rest.
fn tuple(node: Node) -> (Vec<Node>, Node) {
    if node.value["items"].is_array() {
        (node.list("items"), node.part("additionalItems"))
    } else {
        (node.list("prefixItems"), node.part("items"))
    }
}
