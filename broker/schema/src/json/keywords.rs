//! What each keyword may hold.

use serde_json::Value;

const TYPES: [&str; 7] = ["null", "boolean", "integer", "number", "string", "array", "object"];

/// Those that hold no schema.
const PLAIN_CONSTRAINTS: [&str; 23] = [
    "$dynamicRef",
    "$recursiveRef",
    "$ref",
    "const",
    "dependentRequired",
    "enum",
    "exclusiveMaximum",
    "exclusiveMinimum",
    "maxContains",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minContains",
    "minItems",
    "minLength",
    "minProperties",
    "minimum",
    "multipleOf",
    "pattern",
    "required",
    "type",
    "uniqueItems",
];

enum Holds {
    /// One schema, or a list of them.
    Schemas,
    NamedSchemas,
    Other,
}

fn holds(key: &str) -> Holds {
    match key {
        "additionalItems"
        | "additionalProperties"
        | "allOf"
        | "anyOf"
        | "contains"
        | "else"
        | "if"
        | "items"
        | "not"
        | "oneOf"
        | "prefixItems"
        | "propertyNames"
        | "then"
        | "unevaluatedItems"
        | "unevaluatedProperties" => Holds::Schemas,
        "$defs" | "definitions" | "dependencies" | "dependentSchemas" | "patternProperties"
        | "properties" => Holds::NamedSchemas,
        _ => Holds::Other,
    }
}

/// The keywords of a schema that can rule out a value.
pub(super) fn constraints(schema: &Value) -> impl Iterator<Item = &str> {
    let keys = schema.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
    keys.filter(|key| match holds(key) {
        Holds::Other => PLAIN_CONSTRAINTS.contains(key),
        _ => !matches!(*key, "$defs" | "definitions"),
    })
}

/// The schemas directly inside a schema. Each has its keyword, and its name or index under that.
pub(super) fn parts(schema: &Value) -> impl Iterator<Item = (&str, Option<String>, &Value)> {
    schema.as_object().into_iter().flatten().flat_map(|(key, value)| {
        let parts = match (holds(key), value) {
            (Holds::Schemas, Value::Array(list)) => {
                list.iter().enumerate().map(|(index, it)| (Some(index.to_string()), it)).collect()
            }
            (Holds::Schemas, single) => vec![(None, single)],
            (Holds::NamedSchemas, Value::Object(named)) => {
                // In `dependencies`, a list holds the names of properties.
                let schemas =
                    named.iter().filter(|(_, it)| key != "dependencies" || !it.is_array());
                schemas.map(|(name, it)| (Some(name.clone()), it)).collect()
            }
            _ => Vec::new(),
        };
        parts.into_iter().map(|(name, part)| (key.as_str(), name, part))
    })
}

/// Checks a schema's own keywords, and not its parts.
pub(super) fn check(schema: &Value) -> Result<(), String> {
    let keywords = match schema {
        Value::Bool(_) => return Ok(()),
        Value::Object(keywords) => keywords,
        other => return Err(format!("{other} is not a schema")),
    };
    let is_type = |it: &Value| TYPES.iter().any(|name| it == name);
    for (key, value) in keywords {
        let is_list_of = |test: &dyn Fn(&Value) -> bool| {
            value.as_array().is_some_and(|list| list.iter().all(test))
        };
        let (is_valid, expected) = match key.as_str() {
            "type" => (is_type(value) || is_list_of(&is_type), "one or more of JSON's types"),
            "required" => (is_list_of(&Value::is_string), "a list of names"),
            "allOf" | "anyOf" | "oneOf" | "prefixItems" | "enum" => (value.is_array(), "a list"),
            "$ref" | "pattern" | "format" => (value.is_string(), "a string"),
            "minimum" | "maximum" => (value.is_number(), "a number"),
            "exclusiveMinimum" | "exclusiveMaximum" => {
                (value.is_number() || value.is_boolean(), "a number")
            }
            "multipleOf" => (value.as_f64().is_some_and(|it| it > 0.0), "above 0"),
            "minLength" | "maxLength" | "minItems" | "maxItems" | "minProperties"
            | "maxProperties" => (value.as_f64().is_some_and(|it| it >= 0.0), "0 or more"),
            "uniqueItems" => (value.is_boolean(), "true or false"),
            "items" => continue,
            _ => match holds(key) {
                Holds::Schemas => (!value.is_array(), "a schema"),
                Holds::NamedSchemas => (value.is_object(), "an object"),
                Holds::Other => continue,
            },
        };
        if !is_valid {
            return Err(format!("{key:?} must be {expected}, not {value}"));
        }
    }
    Ok(())
}
