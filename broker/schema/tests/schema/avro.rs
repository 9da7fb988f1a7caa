use serde_json::{Value, json};
use tidegate_metadata::SchemaFormat::Avro;
use tidegate_plugin_api::Definition;
use tidegate_schema::Framed;

use super::*;

fn record(fields: Value) -> String {
    json!({"type": "record", "name": "R", "fields": fields}).to_string()
}

fn one(kind: Value) -> String {
    record(json!([{"name": "a", "type": kind}]))
}

#[test]
fn a_reader_must_resolve_all_that_a_writer_can_write() {
    let symbols = |list| json!({"type": "enum", "name": "E", "symbols": list});
    let decimal =
        |scale| json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": scale});
    let fixed = |size| json!({"type": "fixed", "name": "F", "size": size});
    let array = |items| json!({"type": "array", "items": items});
    let with_default = json!({"type": "enum", "name": "E", "symbols": ["A"], "default": "A"});
    let renamed = json!({"type": "fixed", "name": "G", "size": 1, "aliases": ["F"]});
    let types = [
        (json!("int"), json!("double"), ""),
        (
            json!("long"),
            json!("int"),
            "field a: it is int in the new schema, and long in version 1",
        ),
        (json!("string"), json!(["null", "bytes"]), ""),
        (json!(["null", "int"]), json!("int"), "and null in"),
        (json!(["null", "R"]), json!(["R", "int", "null"]), ""),
        (array("long"), array("int"), "field a.*:"),
        (symbols(json!(["A"])), symbols(json!(["B", "A"])), ""),
        (symbols(json!(["A", "B"])), symbols(json!(["A"])), "no symbol B"),
        (symbols(json!(["A", "B"])), with_default, ""),
        (fixed(1), fixed(2), "2 bytes"),
        (fixed(1), renamed.clone(), ""),
        (renamed, fixed(1), "it is F"),
        (decimal(2), decimal(3), "decimal(9, 3)"),
    ];
    for (old, new, expected) in types {
        assert_backward(Avro, &one(old), &one(new), expected);
    }
    let fields = [
        (json!([]), ""),
        (
            json!([{"name": "b", "type": "int"}]),
            "field b: version 1 lacks it, and it has no default",
        ),
        (json!([{"name": "b", "type": "int", "default": 0}]), ""),
        (json!([{"name": "b", "type": "int", "default": "0"}]), "not of its type"),
        (json!([{"name": "b", "type": "int", "aliases": ["a"]}]), ""),
    ];
    for (new, expected) in fields {
        assert_backward(Avro, &one(json!("int")), &record(new), expected);
    }
}

#[test]
fn spelling_is_normalized_but_defaults_are_kept() {
    let normalized = |text: &str| parse(Avro, text).normalized().to_owned();
    let short = r#"{"type":"record","name":"n.R","fields":[{"name":"a","type":"int"}]}"#;
    let long = r#"{"name": "R", "namespace": "n", "type": "record",
        "fields": [{"type": {"type": "int"}, "name": "a"}]}"#;
    assert_eq!(normalized(short), normalized(long));
    assert_eq!(normalized(&normalized(long)), normalized(long));
    assert_ne!(normalized(short), normalized(&short.replace("\"int\"", "\"int\",\"default\":1")));
    assert_eq!(
        parse(Avro, r#"{ "type": "int", "doc": "a \" b" }"#).text(),
        r#"{"type":"int","doc":"a \" b"}"#
    );
}

#[test]
fn a_definition_holds_its_references() {
    let id = json!({"type": "fixed", "name": "n.Id", "size": 4});
    let text = record(json!([{"name": "a", "type": "n.Id"}, {"name": "b", "type": "n.Id"}]));
    let parsed = Parsed::new(Avro, &text, &[import("n.Id", &id.to_string())]).unwrap();
    let inlined = record(json!([{"name": "a", "type": id}, {"name": "b", "type": "n.Id"}]));
    assert_eq!(parsed.definition(), Definition::Avro(parse(Avro, &inlined).normalized().into()));
    assert_invalid(Avro, &text, "field a: the type n.Id is not defined");
}

#[test]
fn mistakes_are_named() {
    let field = json!({"name": "a", "type": "int"});
    assert_invalid(Avro, &record(json!([field, field])), "the field a appears twice");
    assert_invalid(Avro, &one(json!(["int", "int"])), "int appears twice");
    assert_invalid(Avro, &one(json!([["int"]])), "cannot hold a union");
    assert_invalid(Avro, &one(json!({"type": "fixed", "name": "R", "size": 1})), "already defined");
    assert_invalid(Avro, &record(json!([{"name": "a-b", "type": "int"}])), "not a valid name");
}

#[test]
fn json_becomes_the_bytes_of_the_specification_and_comes_back() {
    let money = json!({"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2});
    let cases: [(Value, &str, &[u8]); 7] = [
        (json!("long"), "-65", &[0x81, 1]),
        (json!(["null", "string"]), "\"a\"", &[2, 2, b'a']),
        (json!({"type": "array", "items": "int"}), "[3,27]", &[4, 6, 0x36, 0]),
        (json!({"type": "map", "values": "boolean"}), "{\"k\":true}", &[2, 2, b'k', 1, 0]),
        (json!({"type": "enum", "name": "E", "symbols": ["A", "B"]}), "\"B\"", &[2]),
        (json!("float"), "1.5", &[0, 0, 0xc0, 0x3f]),
        (money, "\"-1.29\"", &[4, 0xff, 0x7f]),
    ];
    for (kind, value, bytes) in cases {
        let (schema, json) = (parse(Avro, &one(kind)), format!("{{\"a\":{value}}}"));
        let encoded = schema.encode(7, json.as_bytes()).unwrap();
        assert_eq!(encoded, [&[0, 0, 0, 0, 7], bytes].concat());
        let decode = |bytes| schema.decode(&Framed::parse(None, bytes).unwrap());
        assert_eq!(decode(&encoded), Ok(json));
        assert!(decode(&encoded[..encoded.len() - 1]).is_err());
        assert_eq!(schema.encode(7, b"{}"), Err("field a: it is missing".into()));
    }
    let endless = parse(Avro, &one(json!("R")));
    assert!(endless.decode(&Framed::parse(None, &[0; 5]).unwrap()).unwrap_err().contains("deep"));
}

#[test]
fn a_decimal_keeps_every_digit_of_a_json_number_or_is_refused() {
    let kind = json!({"type": "bytes", "logicalType": "decimal", "precision": 38, "scale": 18});
    let schema = parse(Avro, &json!({"type": "array", "items": kind}).to_string());
    let through = |json: &str| {
        schema.decode(&Framed::parse(None, &schema.encode(7, json.as_bytes())?).unwrap())
    };
    assert_eq!(
        through("[1.123456789012345678, 0.000001, -25e-1, 100, 1.50, 0.15E1]").unwrap(),
        json!([
            "1.123456789012345678",
            "0.000001000000000000",
            "-2.500000000000000000",
            "100.000000000000000000",
            "1.500000000000000000",
            "1.500000000000000000"
        ])
        .to_string()
    );
    for inexact in ["[1.0000000000000000001]", "[1.000000000000000001, 1.000000000000000002]"] {
        assert!(through(inexact).is_err(), "{inexact}");
    }
}

#[test]
fn a_value_that_is_only_bytes_has_no_length() {
    let (schema, framed) = (parse(Avro, "\"bytes\""), b"\0\0\0\0\x07abc");
    assert_eq!(schema.encode(7, b"\"abc\"").unwrap(), framed);
    assert_eq!(schema.decode(&Framed::parse(None, framed).unwrap()).unwrap(), "\"abc\"");
}
