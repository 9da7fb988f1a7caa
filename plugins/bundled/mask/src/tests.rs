use tidegate_sdk::fields::test_registry::{add_avro, add_json_schema, with_prefix};
use tidegate_sdk::{Header, TestRecord, configure};

use super::*;

const VIEW: Target = Target { topic: Some("t"), is_view: true, is_compacted: false };

fn mask(params: &[(&str, &str)]) -> Mask {
    configure(params).unwrap()
}

fn verdict(mask: &Mask, record: TestRecord) -> Verdict {
    mask.filter(&Context { topic: "t", ..Context::default() }, &record.as_record())
}

fn masked(mask: &Mask, value: impl Into<Vec<u8>>) -> Vec<u8> {
    match verdict(mask, TestRecord::default().value(value)) {
        Verdict::Replace { value: Some(value), .. } => value,
        other => panic!("{other:?}"),
    }
}

fn avro(fields: &str) -> u32 {
    add_avro("t-value", &format!(r#"{{"type": "record", "name": "R", "fields": [{fields}]}}"#))
}

#[test]
fn removes_every_spelling_from_plain_json_and_keeps_only_exact_names() {
    let json =
        r#"{"id": 1, "ID": 2, "Card": 3, "c\u0061rd": 4, "a": [{"b": 5, "c": 6}, 7], "a.b": 8}"#;
    assert_eq!(
        masked(&mask(&[("fields", "card,a.b")]), json),
        br#"{"id":1,"ID":2,"a":[{"c":6},7]}"#
    );
    assert_eq!(masked(&mask(&[("keep", "id,a.b")]), json), br#"{"id":1,"a":[{"b":5},null]}"#);
    for unreadable in [r#""{\"card\": 1}""#, r#"{"id": 1} {"card": 1}"#, "card=1", ""] {
        let found = verdict(&mask(&[("fields", "card")]), TestRecord::default().value(unreadable));
        assert!(matches!(found, Verdict::Unreadable(_)), "{unreadable}");
    }
}

#[test]
fn follows_a_chain_of_avro_aliases_both_ways_as_versions_arrive() {
    let (by_first, by_last) = (mask(&[("fields", "card")]), mask(&[("fields", "number")]));
    let first = avro(r#"{"name": "card", "type": "string"}"#);
    let before = verdict(&by_last, TestRecord::default().value(with_prefix(first, b"\x02x")));
    assert!(matches!(before, Verdict::Unreadable(why) if why.contains("the fields are card")));
    assert!(by_last.validate(&VIEW).is_err());

    avro(r#"{"name": "pan", "aliases": ["card"], "type": "string"}"#);
    let last = avro(r#"{"name": "number", "aliases": ["pan"], "type": "string"}"#);
    for (mask, id) in [(by_first, last), (by_last, first)] {
        assert_eq!(masked(&mask, with_prefix(id, b"\x02x")), with_prefix(id, [0]));
    }
}

#[test]
fn keeps_a_renamed_field_and_not_a_new_one_that_has_its_old_name() {
    let keeping = mask(&[("keep", "label")]);
    let first = avro(r#"{"name": "name", "type": "string"}, {"name": "x", "type": "string"}"#);
    avro(r#"{"name": "label", "aliases": ["name"], "type": "string"}"#);
    let last = avro(r#"{"name": "label", "type": "string"}, {"name": "name", "type": "string"}"#);
    for id in [first, last] {
        assert_eq!(masked(&keeping, with_prefix(id, b"\x02a\x02b")), with_prefix(id, b"\x02a\0"));
    }
    let both =
        r#"{"name": "label", "aliases": ["name"], "type": "int"}, {"name": "name", "type": "int"}"#;
    let id = avro(both);
    assert_eq!(
        masked(&mask(&[("keep", "name")]), with_prefix(id, [2, 4])),
        with_prefix(id, [0, 4])
    );
}

#[test]
fn an_old_name_in_one_branch_of_a_union_keeps_nothing_of_another() {
    let union = |field: &str| {
        let record = |name, field| {
            format!(
                r#"{{"type": "record", "name": "{name}", "fields": [{{{field}, "type": "int"}}]}}"#
            )
        };
        add_avro(
            "t-value",
            &format!("[{}, {}]", record("Item", field), record("User", r#""name": "name""#)),
        )
    };
    let first = union(r#""name": "name""#);
    union(r#""name": "title", "aliases": ["name"]"#);
    assert_eq!(
        masked(&mask(&[("keep", "title")]), with_prefix(first, [2, 6])),
        with_prefix(first, [2, 0])
    );
}

#[test]
fn passes_no_string_or_bytes_that_may_hide_the_fields() {
    for (schema, value) in [(r#""bytes""#, r#"{"card":1}"#), (r#""string""#, "\x14{\"card\":1}")] {
        let record = TestRecord::default().value(with_prefix(add_avro("other", schema), value));
        let kept = verdict(&mask(&[("keep", "key")]), record.clone());
        assert!(matches!(kept, Verdict::Replace { value: Some(left), .. } if left.len() <= 6));
        let found = verdict(&mask(&[("fields", "card")]), record);
        assert!(matches!(found, Verdict::Unreadable(why) if why.contains("has no fields")));
    }
}

#[test]
fn a_hash_is_the_same_in_every_format_and_needs_a_type_that_holds_it() {
    let id = avro(r#"{"name": "card", "type": "string"}, {"name": "age", "type": "int"}"#);
    let hashing = mask(&[("fields", "card,headers.card"), ("secret", "s")]);
    let in_avro = masked(&hashing, with_prefix(id, b"\x084111\x02"))[6..38].to_vec();
    assert_eq!(
        masked(&hashing, r#"{"card":["4111"]}"#),
        [br#"{"card":[""#, &*in_avro, br#""]}"#].concat()
    );
    let headers = Some(vec![Header { name: "card".into(), value: Some(in_avro) }]);
    assert_eq!(
        verdict(&hashing, TestRecord::default().header("card", "4111")),
        Verdict::Replace { value: None, headers }
    );

    assert_eq!(hashing.validate(&VIEW), Ok(()));
    assert!(
        mask(&[("fields", "age"), ("secret", "s")])
            .validate(&VIEW)
            .unwrap_err()
            .contains("cannot hold a hash")
    );
}

#[test]
fn a_required_json_field_gets_a_blank_that_its_schema_admits() {
    let schema = r#"{"required": ["card", "email", "age", "home"], "properties": {
        "card": {"type": "string", "pattern": "^\\d{4}$"}, "email": {"type": "string", "format": "email"},
        "age": {"type": "integer", "minimum": 18}, "note": {"type": "string"},
        "home": {"type": "object", "required": ["city"], "properties": {"city": {"enum": ["A", "B"]}}}}}"#;
    let id = add_json_schema("t-value", schema, &[]);
    let json =
        r#"{"card": "4111", "email": "a@b.c", "age": 40, "note": "n", "home": {"city": "B"}}"#;
    let blank = r#"{"card":"0000","email":"masked@example.com","age":18,"home":{"city":"A"}}"#;
    assert_eq!(masked(&mask(&[("keep", "key")]), with_prefix(id, json)), with_prefix(id, blank));
}

#[test]
fn only_a_view_may_mask_the_key_and_keep_spares_it_and_the_schema_id() {
    let of_key = mask(&[("fields", "key.id")]);
    assert!(of_key.validate(&VIEW).is_ok() && of_key.validate(&Target::default()).is_err());
    let expected = Verdict::ReplaceWithKey { key: b"{}".into(), value: None, headers: None };
    assert_eq!(verdict(&of_key, TestRecord::default().key(r#"{"id": 1}"#)), expected);

    let keeping = mask(&[("keep", "id")]);
    assert_eq!(keeping.validate(&Target::default()), Ok(()));
    let tombstone = TestRecord::default().key("k").header("__key_schema_id", "x");
    assert_eq!(verdict(&keeping, tombstone.clone()), Verdict::Keep);
    let found = verdict(&keeping, tombstone.header("token", "t"));
    assert!(
        matches!(found, Verdict::Replace { value: None, headers: Some(left) } if left.len() == 1)
    );
}
