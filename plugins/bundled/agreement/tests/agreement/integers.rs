//! The quick way to an integer, against the SDK's full reader.

use tidegate_sdk::fields::IntegerField;
use tidegate_sdk::fields::test_registry::{add_avro, add_json_schema, add_protobuf, with_prefix};

use super::*;

fn varint(bits: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    prost::encoding::encode_varint(bits, &mut bytes);
    bytes
}

#[test]
fn an_integer_field_gives_what_a_payload_does_or_nothing() {
    let avro = |of: &str| {
        let fields =
            format!(r#"[{{"name": "s", "type": "string"}}, {{"name": "n", "type": {of}}}]"#);
        add_avro("t-value", &format!(r#"{{"type": "record", "name": "R", "fields": {fields}}}"#))
    };
    let date = r#"{"type": "int", "logicalType": "date"}"#;
    let avros = [r#""long""#, r#""int""#, r#"["null", "long"]"#, date].map(avro);
    let protobuf = |field: &str| {
        let text = format!("message M {{ optional string s = 1; {field} }} message N {{}}");
        add_protobuf("t-value", &protobuf::compile(&text))
    };
    let protobufs = [
        "optional int64 n = 2;",
        "optional int32 n = 2 [default = -7];",
        "oneof o { int64 n = 2; int64 m = 3; }",
        "optional sint64 n = 2;",
    ]
    .map(protobuf);
    let json = add_json_schema("t-value", "{}", &[]);
    let (field, path, mut found) = (IntegerField::new("n"), "n".parse().unwrap(), [0; 3]);
    for_seeds(6000, |rng| {
        let (format, number) = (rng.usize(..3), long(rng));
        let (id, body) = match format {
            0 => {
                let start = pick(rng, &[&b"\x02a"[..], b"\x02a\x02"]);
                (pick(rng, &avros), [start, &varint((number << 1 ^ number >> 63) as u64)].concat())
            }
            1 => {
                let tag = pick(rng, &[b"\x10", b"\x18"]);
                let end = pick(rng, &[&b""[..], b"\x10\x05", b"\x18\x05"]);
                (
                    pick(rng, &protobufs),
                    [b"\0\x0a\x01a", &tag[..], &varint(number as u64), end].concat(),
                )
            }
            _ => (json, format!(r#"{{"s": "a", "n": {number}}}"#).into()),
        };
        let sound = with_prefix(id, body);
        for bytes in [sound.clone(), damage(rng, &sound), sound] {
            let Some(quick) = field.get(&TestRecord::default().value(&*bytes).as_record()) else {
                continue;
            };
            let full = with_payload(&bytes, |it| it.get(&path).map(|it| format!("{it:?}")));
            assert_eq!(full.ok(), Some(format!("Some(Int({quick}))")), "{bytes:?}");
            found[format] += 1;
        }
    });
    assert!(found.iter().all(|count| *count > 500), "{found:?}");
}
