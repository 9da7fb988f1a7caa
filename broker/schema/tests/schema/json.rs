use serde_json::{Map, Value, json};
use tidegate_metadata::SchemaFormat::Json;

use super::*;

fn closed(properties: Value) -> Value {
    json!({"type": "object", "properties": properties, "additionalProperties": false})
}

#[test]
fn a_reader_must_accept_all_that_a_writer_does() {
    let (text, number) = (json!({"type": "string"}), json!({"type": "number"}));
    let open = |properties| json!({"type": "object", "properties": properties});
    let tree = |leaf: &Value| closed(json!({"leaf": leaf, "next": {"$ref": "#"}}));
    let by_ref = |it: &Value| json!({"$ref": "#/$defs/a", "$defs": {"a": it}});
    let not = |it: &Value| json!({"not": {"$ref": "#/$defs/a"}, "$defs": {"a": it}});
    let sealed =
        |part: Value| json!({"type": "object", "allOf": [part], "unevaluatedProperties": false});
    let tuple = |items: Value| json!({"prefixItems": items, "unevaluatedItems": false});
    let with = |mut schema: Value, key: &str, value: Value| {
        schema[key] = value;
        schema
    };
    let tight = |properties| with(open(properties), "unevaluatedProperties", json!(false));
    let taxed = with(with(tight(json!({})), "if", json!({})), "then", open(json!({"vat": text})));
    let bundled = |it: &Value| {
        let inner =
            json!({"$id": "https://x.test/a", "items": {"$ref": "#/$defs/a"}, "$defs": {"a": it}});
        json!({"$ref": "https://x.test/a", "$defs": {"a": text, "b": inner}})
    };
    let short =
        |draft: &str| with(with(by_ref(&text), "maxLength", json!(5)), "$schema", json!(draft));
    let (draft_7, draft_2020) =
        ("http://json-schema.org/draft-07/schema#", "https://json-schema.org/draft/2020-12/schema");
    let events = |count: &Value| {
        let event = |kind, count| closed(json!({"event_type": {"const": kind}, "n": count}));
        json!({"oneOf": [event("new", &text), event("paid", count)]})
    };
    let composed = |count: &Value| {
        let counted = with(open(json!({"n": count})), "required", json!(["n"]));
        json!({"type": "object", "allOf": [open(json!({"id": text})), counted]})
    };
    let optional = json!({"anyOf": [{"enum": ["a"]}, {"type": "null"}]});
    let either = |vat: Value| with(tight(json!({})), "anyOf", json!([vat, open(json!({}))]));
    let (vat, only_vat) = (open(json!({"vat": text})), tight(json!({"vat": text})));
    let for_firms = either(with(vat.clone(), "required", json!(["firm"])));
    let cases = [
        (only_vat.clone(), either(vat.clone()), ""),
        (either(vat), for_firms.clone(), "field vat: version 1 allows it"),
        (for_firms.clone(), either(for_firms.clone()), ""),
        (either(for_firms.clone()), either(for_firms.clone()), ""),
        (either(taxed.clone()), either(taxed.clone()), ""),
        (only_vat, for_firms.clone(), "field vat: version 1 allows it"),
        (for_firms.clone(), for_firms, ""),
        (taxed.clone(), taxed.clone(), ""),
        (
            with(taxed.clone(), "properties", json!({"vat": text})),
            taxed.clone(),
            "field vat: version 1 allows it",
        ),
        (taxed, tight(json!({})), "field vat: version 1 allows it"),
        (
            with(tight(json!({})), "$schema", json!(draft_7)),
            tight(json!({"a": text})),
            "field a: only the new",
        ),
        (tight(json!({})), tight(json!({"a": text})), ""),
        (bundled(&text), bundled(&number), "of type string"),
        (short(draft_7), short(draft_2020), "maxLength"),
        (short(draft_2020), short(draft_7), ""),
        (events(&text), events(&number), "field n: it may be of type string"),
        (composed(&text), composed(&number), "field n: it may be of type string"),
        (json!({"type": ["string", "null"], "enum": ["a", null]}), optional.clone(), ""),
        (json!({"type": ["string", "null"], "enum": ["b", null]}), optional, r#"it may be "b""#),
        (sealed(open(json!({"a": text}))), sealed(open(json!({}))), "field a: version 1 allows it"),
        (sealed(open(json!({"a": {"type": "integer"}}))), sealed(open(json!({"a": number}))), ""),
        (tuple(json!([text, text])), tuple(json!([text])), "field 1: version 1 allows it"),
        (json!({"type": "integer"}), number.clone(), ""),
        (number.clone(), json!({"type": "integer"}), "of type number"),
        (closed(json!({})), closed(json!({"a": text})), ""),
        (closed(json!({"a": text})), closed(json!({})), "field a: version 1 allows it"),
        (open(json!({"a": text})), open(json!({})), ""),
        (open(json!({})), open(json!({"a": text})), "field a: only the new schema defines it"),
        (open(json!({})), closed(json!({})), "field *"),
        (json!({}), json!({"required": ["a"]}), "field a: the new schema requires it"),
        (json!({"enum": [1]}), json!({"enum": [1, 2]}), ""),
        (json!({"enum": [1, 2]}), json!({"const": 1}), "it may be 2"),
        (json!({"maxLength": 5}), json!({"maxLength": 4}), "maxLength"),
        (json!({"exclusiveMinimum": 0}), json!({"minimum": 0}), ""),
        (json!({"maximum": 0}), json!({"exclusiveMaximum": 0}), "maximum"),
        (json!({"multipleOf": 4}), json!({"multipleOf": 2}), ""),
        (json!({"multipleOf": 2}), json!({"multipleOf": 4}), "multipleOf"),
        (text.clone(), json!({"pattern": "a"}), "pattern"),
        (json!({"items": text}), json!({"items": number}), "field *"),
        (json!({"items": [text]}), json!({"prefixItems": [text]}), ""),
        (text.clone(), json!({"oneOf": [number, text]}), ""),
        (json!({"anyOf": [number, text]}), json!({"type": ["string", "number"]}), ""),
        (json!({"oneOf": [number, text]}), json!({"oneOf": [text, number]}), ""),
        (json!({"oneOf": [number, text]}), json!({"oneOf": [text]}), "of type number"),
        (json!({"allOf": [text, {"minLength": 1}]}), text.clone(), ""),
        (tree(&text), tree(&json!(true)), ""),
        (tree(&text), tree(&number), "field leaf"),
        (by_ref(&text), text.clone(), ""),
        (by_ref(&text), by_ref(&number), "of type string"),
        (not(&text), not(&text), ""),
        (not(&text), not(&number), "of type"),
    ];
    for (old, new, expected) in cases {
        assert_backward(Json, &old.to_string(), &new.to_string(), expected);
    }
}

#[test]
fn a_ref_reaches_only_the_given_references() {
    let text = r##"{"$ref": "http://127.0.0.1:1/a.json#/$defs/b"}"##;
    assert_invalid(Json, text, "never fetched");
    let imports = [import("http://127.0.0.1:1/a.json", r#"{"$defs": {"b": true}}"#)];
    assert!(Parsed::new(Json, text, &imports).is_ok());
    assert_invalid(Json, r#"{"properties": {"a": {"type": "text"}}}"#, "\"type\" must be");
    assert_invalid(Json, r#"{"properties": {"a": 1}}"#, "1 is not a schema");
    // These are data, and not schemas.
    parse(Json, r#"{"default": {"$ref": "x"}, "properties": {"$ref": true}}"#);
}

#[test]
fn chains_and_loops_of_refs_end() {
    let link =
        |it: usize| (it.to_string(), closed(json!({"a": {"$ref": format!("#/$defs/{}", it + 1)}})));
    let links: Map<_, _> = (0..1000).map(link).chain([("1000".into(), json!({}))]).collect();
    let chain = json!({"$ref": "#/$defs/0", "$defs": links}).to_string();
    assert_backward(Json, &chain, &chain, "levels deep");
    let forks = json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]}).to_string();
    assert_backward(Json, &forks, r#"{"type": "string"}"#, "steps");
}

#[test]
fn types_that_refer_to_each_other_can_get_another_version() {
    let refer = |to: usize| json!({"$ref": format!("#/$defs/{to}")});
    let models = |leaf: &str| {
        let optional = |to: usize| json!({"anyOf": [refer(to % 20), {"type": "null"}]});
        let model = |it: usize| {
            let (a, b, c) = (optional(it + 1), optional(it + 2), optional(it + 3));
            (it.to_string(), closed(json!({"a": a, "b": b, "c": c, "leaf": {"type": leaf}})))
        };
        json!({"$ref": "#/$defs/0", "$defs": Map::from_iter((0..20).map(model))}).to_string()
    };
    let tree = |leaf: &str| {
        let whole = json!({"$ref": "#"});
        let node = |it: usize| {
            let parts =
                json!({"left": whole, "op": {"const": it}, "right": whole, "leaf": {"type": leaf}});
            (it.to_string(), closed(parts))
        };
        let branches = Vec::from_iter((0..12).map(refer));
        json!({"type": "object", "oneOf": branches, "$defs": Map::from_iter((0..12).map(node))})
            .to_string()
    };
    for [old, new] in [["integer", "number"].map(models), ["integer", "number"].map(tree)] {
        assert_backward(Json, &old, &new, "");
        assert_backward(Json, &new, &old, "leaf: it may be of type number");
    }
}
