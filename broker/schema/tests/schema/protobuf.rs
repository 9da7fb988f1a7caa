use prost::Message;
use protox::prost_reflect::DescriptorPool;
use protox::prost_reflect::prost_types::FileDescriptorSet;
use tidegate_metadata::SchemaFormat::Protobuf;
use tidegate_plugin_api::Definition;

use super::*;

const PROTO3: &str = r#"
    syntax = "proto3"; package shop;
    import "google/type/money.proto"; import "confluent/meta.proto";
    import "confluent/type/decimal.proto";
    option java_package = "a\"b";
    message Order {
      message Before {}
      map<string, Before> lines = 9;
      message After { enum Kind { B = 0; A = -1 [deprecated = true]; reserved 5 to 7; } }
      optional int64 order_id = 1 [json_name = "ID"];
      oneof pay { string card = 2; google.type.Money cash = 3; }
      repeated After.Kind kinds = 4 [packed = false];
      confluent.type.Decimal sum = 5 [(confluent.field_meta) = {
        tags: ["a", "b"], params: [{key: "x", value: "1"}, {key: "y", value: "2"}] }];
      reserved 20, 30 to max; reserved "old";
    }
    service Shop { rpc Buy(stream Order) returns (Order); }"#;

const PROTO2: &str = r#"
    message A {
      required string a = 1 [default = "x\n"];
      optional double b = 2 [default = -inf];
      repeated group Part = 3 { optional bytes c = 1 [default = "\001"]; }
      extensions 100 to 199;
    }
    extend A { optional int32 more = 100 [default = 4]; }"#;

fn descriptors(parsed: &Parsed) -> Vec<u8> {
    let Definition::Protobuf(files) = parsed.definition() else { panic!("not Protobuf") };
    files
}

#[test]
fn text_and_its_descriptor_are_one_schema() {
    for text in [PROTO3, PROTO2] {
        let from_text = parse(Protobuf, text);
        let from_descriptor = parse(Protobuf, &from_text.serialized().unwrap());
        assert_eq!(from_descriptor.text(), from_text.normalized());
        assert_eq!(from_descriptor.normalized(), from_text.normalized());
        // Printing loses nothing, and keeps the positions by which records name messages.
        let messages = |parsed| {
            let mut set = FileDescriptorSet::decode(&descriptors(parsed)[..]).unwrap();
            let own = set.file.pop().unwrap();
            (own.message_type, own.extension, own.options)
        };
        assert_eq!(messages(&from_descriptor), messages(&from_text));
    }
    assert!(parse(Protobuf, PROTO3).normalized().contains(r#"params: { key: "y" value: "2" }"#));
}

#[test]
fn an_import_is_a_reference_or_built_in() {
    let text = r#"import "b.proto"; message A { optional B b = 1; }"#;
    assert_invalid(Protobuf, text, "b.proto");
    assert_invalid(Protobuf, r#"import "Cargo.toml";"#, "not found");
    assert_invalid(Protobuf, "message A {\n  optional B b = 1; }", "2:12");
    let parsed = Parsed::new(Protobuf, text, &[import("b.proto", "message B {}")]).unwrap();
    let pool = DescriptorPool::decode(&descriptors(&parsed)[..]).unwrap();
    assert!(pool.get_message_by_name("B").is_some());
    let types = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
                 localized_text money month phone_number postal_address quaternion timeofday";
    let paths = types.split(' ').map(|name| format!("google/type/{name}"));
    for path in paths.chain(["confluent/type/variant".into(), "confluent/types/decimal".into()]) {
        parse(Protobuf, &format!("import \"{path}.proto\";"));
    }
}

#[test]
fn a_field_must_keep_its_meaning_on_the_wire() {
    let (a, b) = ("int32 a = 1;", "int32 b = 2;");
    let (both, joined) = (&*format!("{a} {b}"), &*format!("oneof o {{ {a} {b} }}"));
    let alone = &*format!("oneof o {{ {a} }}");
    let cases = [
        (a, "uint64 renamed = 1; string b = 2;", ""),
        (a, "", ""),
        (a, "sint32 a = 1;", "field M.a (number 1): it is sint32 in the new schema, and int32"),
        (a, "repeated int32 a = 1;", "repeated in only one"),
        ("string a = 1;", "repeated bytes a = 1;", ""),
        ("map<string, int32> a = 1;", "map<string, int64> b = 1;", ""),
        ("map<string, int32> a = 1;", "map<string, float> a = 1;", "map<string, float>"),
        ("message N {}", "", "lacks the message M.N"),
        ("message N { int32 a = 1; }", "message N { float a = 1; }", "field M.N.a"),
        (a, joined, ""),
        (both, joined, "has both in oneof o"),
        (joined, alone, "lacks this member"),
        (joined, "oneof renamed { int32 a = 1; }", "lacks this member"),
        (both, "optional int32 a = 1; optional int32 b = 2;", ""),
    ];
    let file = |body| format!("syntax = \"proto3\"; message M {{ {body} }}");
    for (old, new, expected) in cases {
        assert_backward(Protobuf, &file(old), &file(new), expected);
    }
    assert_backward(Protobuf, "package a;", "package b;", "the package");
    assert_backward(Protobuf, "message M {}", "message M { required int32 a = 1; }", "required");
}
