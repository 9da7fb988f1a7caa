//! Compares the keywords that hold no schemas.

use std::collections::HashSet;

use serde_json::Value;

use super::Node;
use crate::comparison::{Roles, Steps, Verdict, refuse};

/// Whether the writer's values can have this type. "number" includes integers.
pub(super) fn may_be(written: Node, kind: &str) -> bool {
    types(written).iter().any(|it| *it == kind || (*it, kind) == ("integer", "number"))
}

/// Whether each allows one value, and not the same. Such a property tells kinds of objects apart.
pub(super) fn are_other_constants(one: &Value, other: &Value) -> bool {
    matches!((choices(one), choices(other)), (Some([one]), Some([other])) if one != other)
}

pub(super) fn compare(
    (read, node): (&Value, Node),
    path: &str,
    Roles { reader, writer }: Roles,
    steps: &mut Steps,
) -> Verdict {
    let written = node.value;
    let lists = [&read["type"], &written["type"], &read["enum"], &written["enum"]];
    steps.take(lists.iter().filter_map(|it| it.as_array()).map(Vec::len).sum())?;
    let allowed = declared_types(read);
    let is_allowed =
        |it: &&str| allowed.contains(it) || *it == "integer" && allowed.contains(&"number");
    if let Some(kind) = types(node).into_iter().find(|it| !is_allowed(it)) {
        return refuse(path, format!("it may be of type {kind} in {writer}, but not in {reader}"));
    }
    if let Some(allowed) = choices(read) {
        let allowed: HashSet<_> = allowed.iter().collect();
        let Some(choices) = choices(written) else {
            return refuse(path, format!("only {reader} limits it to a list of values"));
        };
        let is_looked_at = |it: &&Value| match (node.only_type, type_of(it)) {
            (Some("integer" | "number"), own) => matches!(own, "integer" | "number"),
            (only, own) => only.is_none_or(|only| only == own),
        };
        if let Some(choice) = choices.iter().filter(is_looked_at).find(|it| !allowed.contains(it)) {
            return refuse(path, format!("it may be {choice} in {writer}, but not in {reader}"));
        }
    }
    stricter_keyword(read, node).map_or(Ok(()), |key| {
        refuse(path, format!("its {key} is stricter in {reader} than in {writer}"))
    })
}

fn stricter_keyword(read: &Value, node: Node) -> Option<&'static str> {
    let written = node.value;
    let counts = [
        ("string", "minLength", "maxLength"),
        ("array", "minItems", "maxItems"),
        ("object", "minProperties", "maxProperties"),
    ];
    for (_, least, most) in counts.into_iter().filter(|(kind, ..)| may_be(node, kind)) {
        let number = |schema: &Value, key: &str, absent| schema[key].as_f64().unwrap_or(absent);
        if number(read, least, 0.0) > number(written, least, 0.0) {
            return Some(least);
        }
        if number(read, most, f64::INFINITY) < number(written, most, f64::INFINITY) {
            return Some(most);
        }
    }
    if may_be(node, "number") {
        let ends = [("minimum", "exclusiveMinimum", 1.0), ("maximum", "exclusiveMaximum", -1.0)];
        if let Some(end) = ends.into_iter().find(|&end| bound(read, end) > bound(written, end)) {
            return Some(end.0);
        }
        if let Some(step) = read["multipleOf"].as_f64() {
            let is_multiple = |it: f64| (it / step - (it / step).round()).abs() < 1e-9;
            if !written["multipleOf"].as_f64().is_some_and(is_multiple) {
                return Some("multipleOf");
            }
        }
    }
    let is_new = |key: &str| read.get(key).is_some_and(|it| it != false && *it != written[key]);
    let exact = [("string", "pattern"), ("array", "uniqueItems")];
    exact.into_iter().find(|(kind, key)| may_be(node, kind) && is_new(key)).map(|it| it.1)
}

/// One end of a range, and whether it is exclusive. A greater result is stricter.
fn bound(schema: &Value, (inclusive, exclusive, sign): (&str, &str, f64)) -> (f64, bool) {
    let number = |key: &str| schema[key].as_f64().map(|it| it * sign);
    // In draft 4, the exclusive keyword is a flag on the other.
    let plain = (number(inclusive).unwrap_or(f64::NEG_INFINITY), schema[exclusive] == true);
    number(exclusive).map(|it| (it, true)).filter(|it| *it > plain).unwrap_or(plain)
}

fn choices(schema: &Value) -> Option<&[Value]> {
    schema.get("const").map(std::slice::from_ref).or_else(|| Some(&schema["enum"].as_array()?[..]))
}

fn declared_types(schema: &Value) -> Vec<&str> {
    match &schema["type"] {
        Value::String(single) => vec![single],
        Value::Array(list) => list.iter().filter_map(Value::as_str).collect(),
        _ => vec!["null", "boolean", "number", "string", "array", "object"],
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

fn types(Node { value: schema, only_type, .. }: Node<'_>) -> Vec<&str> {
    if let Some(only) = only_type {
        return vec![only];
    }
    match choices(schema) {
        Some(choices) if schema.get("type").is_none() => choices.iter().map(type_of).collect(),
        _ => declared_types(schema),
    }
}
