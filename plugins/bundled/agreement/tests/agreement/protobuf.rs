//! Protobuf, against `prost-reflect`.

use prost::Message;
use prost_reflect::{
    DescriptorPool, DynamicMessage, Kind, MapKey, MessageDescriptor, Value as Proto,
};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};
use tidegate_sdk::fields::test_registry::{add_protobuf, with_prefix};

use super::*;

const ORDER: &str = r#"syntax = "proto3"; package shop;
    import "google/protobuf/timestamp.proto"; import "google/protobuf/wrappers.proto";
    message Order {
        enum Status { NEW = 0; PAID = 1; }
        message Customer { string email = 1; sint32 age = 2; }
        int64 id = 1; Customer customer = 2; repeated Customer others = 3; map<string, Customer> by_name = 4;
        repeated sint64 counts = 5; repeated fixed32 codes = 6; Status status = 7; uint64 big = 8;
        oneof payment { string card = 9; int32 voucher = 10; }
        optional bool flag = 11; double ratio = 12; float part = 13; bytes blob = 14; sfixed64 wide = 15;
        google.protobuf.Timestamp at = 16; google.protobuf.StringValue note = 300; Order next = 20;
    }"#;

struct Source(String);

impl FileResolver for Source {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        if name == "own.proto" {
            File::from_source(name, &self.0)
        } else {
            Err(protox::Error::file_not_found(name))
        }
    }
}

pub fn compile(text: &str) -> Vec<u8> {
    let mut files = ChainFileResolver::new();
    files.add(Source(text.into()));
    files.add(GoogleFileResolver::new());
    protox::Compiler::with_file_resolver(files)
        .include_imports(true)
        .open_file("own.proto")
        .unwrap()
        .encode_file_descriptor_set()
}

/// Returns the schema's id and one of its messages.
fn register(text: &str, message: &str) -> (u32, MessageDescriptor) {
    let set = compile(text);
    (
        add_protobuf("proto-value", &set),
        DescriptorPool::decode(&set[..]).unwrap().get_message_by_name(message).unwrap(),
    )
}

fn frame(id: u32, message: &[u8]) -> Vec<u8> {
    with_prefix(id, [&[0], message].concat())
}

fn value(rng: &mut Rng, kind: &Kind) -> Proto {
    match kind {
        Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Proto::I32(long(rng) as i32),
        Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Proto::I64(long(rng)),
        Kind::Uint32 | Kind::Fixed32 => Proto::U32(long(rng) as u32),
        Kind::Uint64 | Kind::Fixed64 => Proto::U64(long(rng) as u64),
        Kind::Double => Proto::F64(rng.f64()),
        Kind::Float => Proto::F32(rng.f32()),
        Kind::Bool => Proto::Bool(rng.bool()),
        Kind::String => Proto::String(text(rng)),
        Kind::Bytes => Proto::Bytes(text(rng).into()),
        Kind::Enum(_) => Proto::EnumNumber(rng.i32(0..3)),
        Kind::Message(inner) => Proto::Message(message(rng, inner)),
    }
}

fn message(rng: &mut Rng, descriptor: &MessageDescriptor) -> DynamicMessage {
    let mut message = DynamicMessage::new(descriptor.clone());
    for field in descriptor.fields() {
        let value = match field.kind() {
            _ if rng.bool() => continue,
            Kind::Message(entry) if field.is_map() => Proto::Map(
                [(MapKey::String(text(rng)), value(rng, &entry.map_entry_value_field().kind()))]
                    .into(),
            ),
            kind if field.is_list() => Proto::List(several(rng, |rng| value(rng, &kind))),
            kind => value(rng, &kind),
        };
        message.set_field(&field, value);
    }
    message
}

fn show_proto(value: &Proto) -> String {
    use prost_reflect::ReflectMessage;
    show_scalar(match value {
        Proto::Message(message) => {
            let part = |number| message.get_field_by_number(number).unwrap().into_owned();
            match message.descriptor().name() {
                "StringValue" => return show_proto(&part(1)),
                "Timestamp" => Value::Timestamp(
                    i128::from(part(1).as_i64().unwrap()) * 1_000_000_000
                        + i128::from(part(2).as_i32().unwrap()),
                ),
                _ => {
                    return show_object(
                        message
                            .fields()
                            .map(|(field, it)| (field.name().into(), show_proto(it)))
                            .collect(),
                    );
                }
            }
        }
        Proto::Map(map) => {
            return show_object(
                map.iter()
                    .map(|(key, it)| (key.as_str().unwrap().into(), show_proto(it)))
                    .collect(),
            );
        }
        Proto::List(items) => return show_list(items.iter().map(show_proto).collect()),
        Proto::Bool(flag) => Value::Bool(*flag),
        Proto::I32(int) => Value::Int((*int).into()),
        Proto::I64(int) => Value::Int(*int),
        Proto::U32(uint) => Value::Uint((*uint).into()),
        Proto::U64(uint) => Value::Uint(*uint),
        Proto::F32(float) => Value::Double((*float).into()),
        Proto::F64(double) => Value::Double(*double),
        Proto::String(text) => text.as_str().into(),
        Proto::Bytes(bytes) => Value::Bytes(bytes[..].into()),
        Proto::EnumNumber(number) => {
            return format!("{} = {number}", ["NEW", "PAID"].get(*number as usize).unwrap_or(&""));
        }
    })
}

#[test]
fn reads_and_refuses_what_a_parser_does() {
    let ((id, order), mut compared) = (register(ORDER, "shop.Order"), 0);
    for_seeds(1500, |rng| {
        let whole = message(rng, &order).encode_to_vec();
        let joined = [whole.clone(), message(rng, &order).encode_to_vec()].concat();
        for (bytes, is_usual) in [(damage(rng, &whole), false), (joined, false), (whole, true)] {
            let (theirs, framed) =
                (DynamicMessage::decode(order.clone(), &bytes[..]), frame(id, &bytes));
            let ours = validate(&framed);
            // prost lets a last value run past the end of its packed field or its message.
            assert!(
                ours.is_ok() == theirs.is_ok()
                    || ours.clone().is_err_and(|it| it.to_string().contains("ends too soon")),
                "{ours:?} {theirs:?}"
            );
            match (show_payload(&framed), theirs) {
                (Ok(shown), Ok(theirs)) => {
                    assert_eq!(shown, show_proto(&Proto::Message(theirs)));
                    compared += 1;
                }
                (shown, _) => assert!(!is_usual, "{shown:?}"),
            }
        }
    });
    assert!(compared > 2000, "{compared}");
}

#[test]
fn no_number_hides_a_string_that_is_not_utf8() {
    let (id, order) = register(ORDER, "shop.Order");
    for last in ["ee", "é"] {
        let bytes = [
            &b"\x08\xff\xff\xff\xff\xff\x01\x12\x08\x0a\x03abc\x10\xcf\x0f\x1a\x83\x01\x0a\x80\x01"
                [..],
            &[b'x'; 128],
            b"\x61\x9a\x99\x99\x99\x99\x99\xb9\xbf\x72\x02\xff\x01\xa2\x01\x04\x4a\x02",
            last.as_bytes(),
        ]
        .concat();
        assert_eq!(validate(&frame(id, &bytes)), Ok(()));
        for flipped in with_top_bits_flipped(&bytes) {
            let decodes = || DynamicMessage::decode(order.clone(), &flipped[..]).is_ok();
            assert!(validate(&frame(id, &flipped)).is_err() || decodes(), "{flipped:x?}");
        }
    }
}

/// It would take hours if each field began another walk to the end.
#[test]
fn a_long_message_whose_last_field_is_cut_short_is_refused() {
    let id = register(ORDER, "shop.Order").0;
    for last in [&b"\x72\x05"[..], b"\x61\x00", b"\x4a\x05", b"\x12\x05", b"\x08\x80"] {
        let bytes = [&b"\x08\x01".repeat(200_000), "\x4a\x02é".as_bytes(), last].concat();
        let refusal = validate(&frame(id, &bytes)).unwrap_err().to_string();
        assert!(refusal.contains("ends too soon"), "{refusal}");
    }
}

#[test]
fn a_rewrite_changes_only_its_fields_and_drops_unknown_ones() {
    let (id, order) = register(ORDER, "shop.Order");
    for_seeds(300, |rng| {
        let mut expected = message(rng, &order);
        let framed = frame(id, &[&*expected.encode_to_vec(), b"\xf2\x07\x06SECRET"].concat());
        let decode = |bytes: Vec<u8>| DynamicMessage::decode(order.clone(), &bytes[6..]).unwrap();

        let kept = decode(blank(&framed, &selection(&["id"]).inverted()).unwrap());
        assert_eq!(kept.get_field_by_name("id"), expected.get_field_by_name("id"));
        assert!(
            kept.fields().all(|(field, _)| field.name() == "id")
                && kept.unknown_fields().count() == 0
        );

        let set = decode(
            with_payload(&framed, |it| it.set(&"wide".parse().unwrap(), Value::Int(-5))).unwrap(),
        );
        assert_eq!(set.get_field_by_name("wide").unwrap().as_i64(), Some(-5));

        let blanked = decode(
            blank(&framed, &selection(&["card", "counts", "others.email", "by_name.none"]))
                .unwrap(),
        );
        ["card", "counts"].into_iter().for_each(|name| expected.clear_field_by_name(name));
        for other in expected.get_field_by_name_mut("others").unwrap().as_list_mut().unwrap() {
            other.as_message_mut().unwrap().clear_field_by_name("email");
        }
        assert_eq!(blanked.encode_to_vec(), expected.encode_to_vec());
    });
}

#[test]
fn proto2_has_required_fields_defaults_groups_and_nested_messages() {
    let text = r#"syntax = "proto2"; message First {} message Outer { message Inner {
        required string card = 1; optional sint32 count = 2 [default = -3];
        optional group Extra = 3 { optional uint64 big = 4; } enum E { A = 4; B = 5; } optional E e = 5; } }"#;
    let (id, inner) = register(text, "Outer.Inner");
    let framed = |message: &[u8]| with_prefix(id, [&[4, 2, 0], message].concat());
    let bytes = framed(b"\x0a\x01x\x1b\x20\x07\x1c");
    let expr = "value.count == -3 && !has(value.count) && value.extra.big == 7 && value.e == 'A' && value.e == 4";
    assert_eq!((validate(&bytes), evaluate(expr, "proto", &bytes)), (Ok(()), Ok(true)));
    let blanked = blank(&bytes, &selection(&["card", "extra.big"])).unwrap();
    assert_eq!(blanked, framed(b"\x0a\x00\x1b\x1c"));
    assert!(DynamicMessage::decode(inner, &blanked[8..]).is_ok());

    assert!(validate(&framed(b"")).unwrap_err().to_string().starts_with("at card: it is required"));
    assert!(validate(&framed(&[0x1b; 200])).unwrap_err().to_string().contains("100 levels"));
    assert!(
        validate(&with_prefix(id, [2, 8])).unwrap_err().to_string().contains("message indexes")
    );
}
