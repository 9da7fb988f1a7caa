//! JSON against `serde_json`, and JSON Schema against `jsonschema`.

use serde_json::{Value as Json, json};
use tidegate_sdk::fields::Formats;
use tidegate_sdk::fields::test_registry::{add_json_schema, with_prefix};

use super::*;

const NAMES: [&str; 4] = ["a", "b", "cc", "é\""];

fn document(rng: &mut Rng, depth: u32) -> Json {
    match rng.u8(..if depth == 0 { 5 } else { 9 }) {
        0 => json!(pick(rng, &[None, Some(true), Some(false)])),
        1 => json!(rng.i64(-2..5)),
        2 => json!(f64::from(rng.i32(-4..9)) / 2.0),
        3 => json!(pick(rng, &NAMES)),
        4 => json!(text(rng)),
        5 => several(rng, |rng| document(rng, depth - 1)).into(),
        _ => {
            several(rng, |rng| (pick(rng, &NAMES), document(rng, depth - 1))).into_iter().collect()
        }
    }
}

fn show_json(json: &Json) -> String {
    show_scalar(match json {
        Json::Object(members) => {
            return show_object(
                members.iter().map(|(name, it)| (name.clone(), show_json(it))).collect(),
            );
        }
        Json::Array(items) => return show_list(items.iter().map(show_json).collect()),
        Json::Null => Value::Null,
        Json::Bool(flag) => Value::Bool(*flag),
        Json::Number(number) => {
            number.as_i64().map_or(Value::Double(number.as_f64().unwrap()), Value::Int)
        }
        Json::String(text) => text.as_str().into(),
    })
}

#[test]
fn reads_and_refuses_what_a_parser_does() {
    for_seeds(3000, |rng| {
        let json = document(rng, 3);
        let text = if rng.bool() {
            json.to_string()
        } else {
            format!("{json:#}").replace('😀', r"\ud83d\ude00").replace("\"a\"", r#""\u0061""#)
        };
        assert_eq!(show_payload(text.as_bytes()), Ok(show_json(&json)));

        let damaged = damage(rng, text.as_bytes());
        let is_json = str::from_utf8(&damaged)
            .is_ok_and(|it| serde_json::from_str::<&serde_json::value::RawValue>(it).is_ok());
        match validate(&damaged) {
            Ok(()) => assert!(is_json),
            Err(why) => assert!(!is_json || why.to_string().contains("repeats a name"), "{why}"),
        }
    });
}

fn schema(rng: &mut Rng, depth: u32) -> Json {
    if rng.u8(..12) == 0 {
        return rng.bool().into();
    }
    let keyword = |rng: &mut Rng| match rng.u8(..if depth == 0 { 9 } else { 17 }) {
        0 | 1 => (
            "type",
            json!(pick(
                rng,
                &["null", "boolean", "integer", "number", "string", "array", "object"]
            )),
        ),
        2 => ("enum", json!([document(rng, 1), document(rng, 0), document(rng, 0)])),
        3 => (
            pick(
                rng,
                &["minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"],
            ),
            json!(f64::from(rng.u8(1..6)) / 2.0),
        ),
        4 => (
            pick(
                rng,
                &[
                    "minLength",
                    "maxLength",
                    "minItems",
                    "maxItems",
                    "minProperties",
                    "maxProperties",
                    "minContains",
                    "maxContains",
                ],
            ),
            json!(rng.u8(..3)),
        ),
        5 => ("pattern", json!(pick(rng, &["^a", "c$", "^[a-c]+$"]))),
        6 => ("required", json!([pick(rng, &NAMES)])),
        7 => ("uniqueItems", json!(true)),
        8 => ("dependentRequired", json!({pick(rng, &NAMES): [pick(rng, &NAMES)]})),
        9 | 10 => (
            pick(rng, &["properties", "properties", "patternProperties", "dependentSchemas"]),
            json!({"a": schema(rng, depth - 1), "cc": schema(rng, depth - 1)}),
        ),
        11 | 12 => (
            pick(rng, &["allOf", "anyOf", "oneOf", "prefixItems"]),
            json!([schema(rng, depth - 1), schema(rng, depth - 1)]),
        ),
        13 => ("items", json!({"$ref": pick(rng, &["#", "#/$defs/shared"])})),
        _ => {
            let names = [
                "items",
                "contains",
                "additionalProperties",
                "propertyNames",
                "not",
                "if",
                "if",
                "then",
                "else",
                "unevaluatedItems",
                "unevaluatedProperties",
            ];
            (pick(rng, &names), schema(rng, depth - 1))
        }
    };
    several(rng, keyword).into_iter().collect()
}

#[test]
fn a_schema_judges_as_a_validator_does_and_a_blanked_document_stays_valid() {
    let (mut valid, mut blanked) = (0, 0);
    for_seeds(1500, |rng| {
        let schema = json!({"$schema": "https://json-schema.org/draft/2020-12/schema",
            "allOf": [schema(rng, 3)], "$defs": {"shared": schema(rng, 0)}});
        let (theirs, id) = (
            jsonschema::validator_for(&schema).unwrap(),
            add_json_schema("s", &schema.to_string(), &[]),
        );
        for _ in 0..10 {
            let json = document(rng, 2);
            let bytes = with_prefix(id, json.to_string());
            assert_eq!(validate(&bytes).is_ok(), theirs.is_valid(&json), "{schema} {json}");
            valid += u32::from(theirs.is_valid(&json));
            if theirs.is_valid(&json)
                && let Ok(bytes) = blank(&bytes, &selection(&["a", "cc.b"]))
            {
                assert!(
                    theirs.is_valid(&serde_json::from_slice(&bytes[5..]).unwrap()),
                    "{schema} {json}"
                );
                blanked += 1;
            }
        }
    });
    assert!((3000..13_000).contains(&valid) && blanked > 2000, "{valid} {blanked}");
}

#[test]
fn references_and_older_drafts_resolve_and_loops_end() {
    let customer = r##"{"$id": "https://shop.test/c.json", "properties": {"age": {"$ref": "#age"}},
        "definitions": {"age": {"$id": "#age", "type": "integer"}}}"##;
    let order = r#"{"$schema": "http://json-schema.org/draft-07/schema#", "properties": {
        "customer": {"$ref": "customer.json", "type": "null"}, "pair": {"items": [{}], "additionalItems": false}}}"#;
    let id = add_json_schema("json-value", order, &[("customer.json", customer)]);
    let reason = |id, json: &str| validate(&with_prefix(id, json)).err().map(|it| it.to_string());
    assert_eq!(reason(id, r#"{"customer": {"age": 1.0}, "pair": [1]}"#), None);
    assert_eq!(
        reason(id, r#"{"customer": {"age": "x"}}"#).unwrap(),
        "at customer.age: it breaks the schema's `type`"
    );
    assert!(reason(id, r#"{"pair": [1, 2]}"#).is_some());
    assert!(mistake("value.customer.aeg > 1", "json").contains("the fields are age"));

    let endless = add_json_schema("s", r##"{"$ref": "#"}"##, &[]);
    assert!(reason(endless, "1").unwrap().contains("400 subschemas"));
    let doubling =
        add_json_schema("s", r##"{"items": {"allOf": [{"$ref": "#"}, {"$ref": "#"}]}}"##, &[]);
    assert!(reason(doubling, &("[".repeat(60) + &"]".repeat(60))).unwrap().contains("2,048 steps"));
    assert!(reason(doubling, &"[".repeat(100_000)).unwrap().contains("100 levels"));
}

/// These schemas have only the keywords that are checked while the text is first read.
fn plain_schema(rng: &mut Rng, depth: u32) -> Json {
    let types = ["null", "boolean", "integer", "number", "string"];
    match rng.u8(..if depth == 0 { 3 } else { 7 }) {
        0 => json!({"$ref": "#/$defs/scalar"}),
        1 | 2 => {
            json!({"type": types.iter().filter(|it| **it == "null" || rng.u8(..4) > 0).collect::<Vec<_>>()})
        }
        3 => json!({"items": plain_schema(rng, depth - 1)}),
        _ => {
            let members = several(rng, |rng| (pick(rng, &NAMES), plain_schema(rng, depth - 1)));
            json!({
                "properties": members.into_iter().collect::<Json>(),
                "required": NAMES.iter().filter(|_| rng.u8(..8) == 0).collect::<Vec<_>>(),
                "additionalProperties": pick(rng, &[&json!(true), &json!(false), &json!({"type": "string"})]).clone(),
            })
        }
    }
}

#[test]
fn damaged_text_passes_a_plain_schema_only_if_it_is_sound_and_valid() {
    let mut valid = 0;
    for_seeds(1000, |rng| {
        let mut schema = plain_schema(rng, 3);
        schema["$defs"] = json!({"scalar": {"type": ["integer", "string"]}});
        let theirs = jsonschema::validator_for(&schema).unwrap();
        let id = add_json_schema("s", &schema.to_string(), &[]);
        for _ in 0..20 {
            let json = document(rng, 3);
            let text = if rng.bool() { json.to_string() } else { format!("{json:#}") };
            let bytes = match rng.u8(..4) {
                0 => damage(rng, text.as_bytes()),
                1 => text.replace("\"b\"", pick(rng, &["\"a\"", r#""\u0061""#])).into(),
                _ => text.into(),
            };
            let is_sound = bytes.first().is_some_and(|it| *it > 1) && validate(&bytes).is_ok();
            let expected = match serde_json::from_slice(&bytes) {
                Ok(json) => is_sound && theirs.is_valid(&json),
                // A parser refuses half a surrogate pair, and a number beyond a double.
                Err(_) if is_sound => continue,
                Err(_) => false,
            };
            let shown = String::from_utf8_lossy(&bytes);
            assert_eq!(validate(&with_prefix(id, &bytes)).is_ok(), expected, "{schema} {shown}");
            valid += u32::from(expected);
        }
    });
    assert!((3000..17_000).contains(&valid), "{valid}");
}

/// The same names, with some other values, and with items repeated or left out.
fn variation(rng: &mut Rng, json: &Json) -> Json {
    match json {
        _ if rng.u8(..12) == 0 => document(rng, 1),
        Json::Object(members) => {
            members.iter().map(|(name, it)| (name.clone(), variation(rng, it))).collect()
        }
        Json::Array(items) if !items.is_empty() => several(rng, |rng| {
            let item = &items[rng.usize(..items.len())];
            variation(rng, item)
        })
        .into(),
        Json::String(_) => json!(text(rng)),
        Json::Number(_) => json!(rng.i64(-2..5)),
        other => other.clone(),
    }
}

#[test]
fn a_valid_document_vouches_for_no_invalid_one_that_resembles_it() {
    let (mut valid, mut invalid) = (0, 0);
    let mut case = |rng: &mut Rng| {
        let mut schema = if rng.bool() {
            plain_schema(rng, 3)
        } else {
            json!({"properties": {"a": schema(rng, 2), "b": plain_schema(rng, 2)}})
        };
        schema["$schema"] = json!("https://json-schema.org/draft/2020-12/schema");
        schema["$defs"] = json!({"scalar": {"type": ["integer", "string"]}, "shared": {}});
        let theirs = jsonschema::validator_for(&schema).unwrap();
        let id = add_json_schema("s", &schema.to_string(), &[]);
        let mut candidates = (0..20).map(|_| document(rng, 3));
        let Some(first) = candidates.find(|it| it.to_string().len() > 20 && theirs.is_valid(it))
        else {
            return;
        };
        assert_eq!(validate(&with_prefix(id, first.to_string())), Ok(()));
        for json in (0..15).map(|_| variation(rng, &first)) {
            let is_valid = validate(&with_prefix(id, json.to_string())).is_ok();
            assert_eq!(is_valid, theirs.is_valid(&json), "{schema} {first} {json}");
            *(if is_valid { &mut valid } else { &mut invalid }) += 1;
        }
    };
    // A thread remembers the skeletons of only so many documents.
    for_seeds(2000, |rng| std::thread::scope(|scope| drop(scope.spawn(|| case(rng)))));
    assert!(valid > 5000 && invalid > 300, "{valid} {invalid}");
}

#[test]
fn every_object_in_an_array_is_checked_by_itself() {
    let item = json!({"type": "object", "required": ["a", "b"], "properties":
        {"a": {"type": "integer"}, "b": {"type": "string"}}});
    let schema = json!({"properties": {"list": {"type": "array", "items": item}, "one": item}});
    let id = add_json_schema("s", &schema.to_string(), &[]);
    let good = r#"{"a":1,"b":"x"}"#;
    let is_valid = |text: String| validate(&with_prefix(id, text.as_bytes())).is_ok();
    for (odd, is_allowed) in [
        (good, true),
        (r#"{"b":"x","a":1}"#, true),
        (r#"{"z":1,"a":1,"b":"x"}"#, true),
        (r#"{"z":1,"z":1,"a":1,"b":"x"}"#, false),
        (r#"{"a":1}"#, false),
        (r#"{"b":"x"}"#, false),
        (r#"{"a":1.5,"b":"x"}"#, false),
        (r#"{"a":1,"b":"x","a":1}"#, false),
        (r#"{"a":1,"b":"x",}"#, false),
        ("{}", false),
        ("7", false),
    ] {
        for places in 1..16 {
            let items = [1, 2, 4, 8].map(|bit| if places & bit == 0 { good } else { odd });
            for comma in [",", ", "] {
                let text = format!(r#"{{"list":[{}]}}"#, items.join(comma));
                assert_eq!(is_valid(text.clone()), is_allowed, "{text}");
            }
        }
    }
    assert!(!is_valid(format!(r#"{{"one":{good},{good}}}"#)));
}

#[test]
fn formats_are_judged_as_a_validator_does() {
    let samples = [
        ("date", "2024-02-29"),
        ("time", "23:59:60.25+00:00"),
        ("date-time", "1999-12-31T20:10:09-08:30"),
        ("duration", "P1Y2M3DT4H5M6S"),
        ("email", "ann.b+c@mail.example.com"),
        ("hostname", "a-b.example.com"),
        ("ipv4", "192.0.2.255"),
        ("ipv6", "2001:db8::7"),
        ("uri", "https://u:p@example.com:80/a%20b?c=d#e"),
        ("uri-reference", "../a:b/c?d#e"),
        ("iri", "https://[2001:db8::7]/é?é"),
        ("uuid", "123e4567-e89b-12d3-a456-426614174000"),
        ("json-pointer", "/a~0b/~1"),
        ("relative-json-pointer", "10/a"),
    ];
    for (format, sample) in samples {
        let schema = json!({"format": format});
        let theirs = jsonschema::options().should_validate_formats(true).build(&schema).unwrap();
        let (id, mut valid) = (add_json_schema("s", &schema.to_string(), &[]), 0);
        for_seeds(400, |rng| {
            let mut text: Vec<_> = sample.chars().collect();
            let (at, other) =
                (rng.usize(..text.len()), pick(rng, &Vec::from_iter("0369az.:/@#%~ T".chars())));
            match rng.u8(..3) {
                0 => text.insert(at, other),
                1 => text[at] = other,
                _ => drop(text.remove(at)),
            }
            let json = json!(String::from_iter(text));
            let check = |payload: Payload| payload.validate_with(Formats::Check);
            let is_valid = with_payload(&with_prefix(id, json.to_string()), check).is_ok();
            assert_eq!(is_valid, theirs.is_valid(&json), "{format} {json}");
            valid += u32::from(is_valid);
        });
        assert!((1..400).contains(&valid), "{format}: {valid}");
    }
}
