//! Finds misspelled keywords and formats, which JSON Schema would ignore without a word.

use serde_json::Value;

/// Keywords whose value is a schema, or a list of them.
const NESTING: &str = "additionalItems additionalProperties allOf anyOf contains else if items not \
    oneOf prefixItems propertyNames then unevaluatedItems unevaluatedProperties";
/// Keywords whose value has a schema under each name.
const NAMING: &str = "$defs definitions dependencies dependentSchemas patternProperties properties";
const ASSERTING: &str = "$ref const dependentRequired enum exclusiveMaximum exclusiveMinimum format \
    maxContains maxItems maxLength maxProperties maximum minContains minItems minLength \
    minProperties minimum multipleOf pattern required type uniqueItems";
const FORMATS: &str = "date date-time duration email hostname ipv4 ipv6 iri \
    iri-reference json-pointer regex relative-json-pointer time uri uri-reference uri-template uuid";

/// One edit turns a shorter word into too many others, such as `not` into `note`.
const SHORTEST_WITH_TYPO: usize = 5;

pub fn check(schema: &Value) -> Result<(), String> {
    let members = match schema {
        Value::Array(schemas) => return schemas.iter().try_for_each(check),
        Value::Object(members) => members,
        _ => return Ok(()),
    };
    for (keyword, value) in members {
        let is_in = |words: &str| words.split(' ').any(|word| word == keyword);
        match value {
            _ if is_in(NESTING) => check(value)?,
            Value::Object(named) if is_in(NAMING) => named.values().try_for_each(check)?,
            Value::String(format) if keyword == "format" && format.starts_with("idn-") => {
                return Err(format!("the format `{format}` cannot be checked; use a `pattern`"));
            }
            Value::String(format) if keyword == "format" => {
                check_word("format", format, &[FORMATS])?
            }
            _ => check_word("keyword", keyword, &[NESTING, NAMING, ASSERTING])?,
        }
    }
    Ok(())
}

fn check_word(kind: &str, given: &str, lists: &[&str]) -> Result<(), String> {
    let known = || lists.iter().flat_map(|list| list.split(' '));
    if known().any(|word| word == given) {
        return Ok(());
    }
    let plain = |word: &str| word.replace(['_', '-', '$', ' '], "").to_lowercase();
    let given_plain = plain(given);
    let is_near = |word: &&str| {
        let edits = usize::from(word.len() >= SHORTEST_WITH_TYPO);
        word.len().abs_diff(given_plain.len()) <= 3
            && strsim::osa_distance(&plain(word), &given_plain) <= edits
    };
    match known().find(is_near) {
        Some(meant) => Err(format!("the {kind} `{given}` would be ignored; write `{meant}`")),
        None => Ok(()),
    }
}
