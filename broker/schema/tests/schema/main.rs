//! Parsing and compatibility, one file for each format.

mod avro;
mod json;
mod protobuf;

use tidegate_metadata::{Compatibility, SchemaFormat};
use tidegate_schema::{Import, Parsed};

fn import(name: &str, text: &str) -> Import {
    Import { name: name.into(), text: text.into() }
}

#[track_caller]
fn parse(format: SchemaFormat, text: &str) -> Parsed {
    Parsed::new(format, text, &[]).unwrap_or_else(|fault| panic!("{text}: {fault}"))
}

#[track_caller]
fn assert_invalid(format: SchemaFormat, text: &str, expected: &str) {
    let fault = Parsed::new(format, text, &[]).err().unwrap_or_default();
    assert!(fault.contains(expected), "{text:.200}: {fault:?} lacks {expected:?}");
}

/// `expected` is a part of the reason why `new` cannot read `old`, or empty if it can.
#[track_caller]
fn assert_backward(format: SchemaFormat, old: &str, new: &str, expected: &str) {
    let (earlier, later) = (parse(format, old), parse(format, new));
    let conflicts = later.conflicts(Compatibility::Backward, &earlier, 1).concat();
    let is_right = conflicts.contains(expected) && conflicts.is_empty() == expected.is_empty();
    assert!(is_right, "{old:.200} to {new:.200}: got {conflicts:?}, expected {expected:?}");
    let mirrored = earlier.conflicts(Compatibility::Forward, &later, 1);
    assert_eq!(mirrored.is_empty(), expected.is_empty(), "{old:.200} to {new:.200}");
}

#[test]
fn each_level_checks_its_directions() {
    use Compatibility::*;
    let [int, long] = ["\"int\"", "\"long\""].map(|text| parse(SchemaFormat::Avro, text));
    let levels =
        [None, Backward, BackwardTransitive, Forward, ForwardTransitive, Full, FullTransitive];
    assert_eq!(levels.map(|it| long.conflicts(it, &int, 1).len()), [0, 0, 0, 1, 1, 1, 1]);
    assert_eq!(levels.map(|it| int.conflicts(it, &long, 1).len()), [0, 1, 1, 0, 0, 1, 1]);
    let other = parse(SchemaFormat::Json, "{}").conflicts(Backward, &int, 1);
    assert!(other[0].contains("different schema types"));
}

#[test]
fn size_and_depth_are_limited() {
    for format in [SchemaFormat::Avro, SchemaFormat::Json, SchemaFormat::Protobuf] {
        assert_invalid(format, &" ".repeat((1 << 20) + 1), "larger than");
        assert_invalid(format, &"[{".repeat(100_000), "levels deep");
    }
    let option = format!("option (a){} = 1;", " .a".repeat(50_000));
    assert_invalid(SchemaFormat::Protobuf, &option, "levels deep");
}
