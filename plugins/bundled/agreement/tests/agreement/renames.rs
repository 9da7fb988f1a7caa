//! Fields that change their names between the versions of a schema.

use tidegate_sdk::fields::test_registry::{add_avro, add_protobuf, with_prefix};
use tidegate_sdk::fields::{Lineage, Subject, resolve};

use super::protobuf::compile;
use super::*;

fn add(subject: &str, messages: &str) -> u32 {
    add_protobuf(subject, &compile(&format!("syntax = \"proto3\"; package shop; {messages}")))
}

/// A payload whose message is the file's one at `place`.
fn framed(id: u32, place: u8, message: &[u8]) -> Vec<u8> {
    with_prefix(id, [&[2, place * 2], message].concat())
}

/// The names of the path's last step, as a mask finds them for this payload in the topic `t`.
fn names(path: &str, payload: &[u8]) -> Option<Vec<String>> {
    let lineage = with_payload(payload, |it| Ok(Lineage::of(&it, "t", Part::Value))).unwrap();
    let versions = lineage.versions();
    let mut resolved = lineage.resolve(&path.parse().unwrap(), &versions);
    resolved.shapes.ok().and(resolved.names.pop())
}

/// What is left of the payload's message by a mask that keeps only this path.
fn kept(path: &str, payload: &[u8]) -> Vec<u8> {
    let lineage = with_payload(payload, |it| Ok(Lineage::of(&it, "t", Part::Value))).unwrap();
    let names = lineage.own_names(&path.parse().unwrap(), &lineage.versions()).unwrap();
    blank(payload, &Selection::of_names(vec![names]).inverted()).unwrap()[7..].into()
}

#[test]
fn only_the_one_field_that_a_name_stands_for_is_kept_or_read() {
    let order = |fields| add("t-value", &format!("message Order {{ {fields} }}"));
    let first = framed(order("int64 amount = 1;"), 0, b"\x08\x07");
    order("int64 total = 1;");
    let last = framed(order("int64 net = 1; int64 total = 2;"), 0, b"\x08\x07\x10\x09");
    assert_eq!([kept("net", &first), kept("net", &last), kept("amount", &last)], [b"\x08\x07"; 3]);
    assert_eq!(evaluate("value.amount == 7 && value.total == 9", "t", &last), Ok(true));
    let foreign = framed(add("other", "message Payment { int64 card = 1; }"), 0, b"\x08\x07");
    assert_eq!(kept("amount", &foreign), b"");
}

#[test]
fn a_long_chain_of_renames_is_followed() {
    let ids = (0..400).map(|it| add("t-value", &format!("message M {{ int64 n{it} = 1; }}")));
    let first = framed(Vec::from_iter(ids)[0], 0, b"\x08\x07");
    assert_eq!(names("n399", &first).unwrap().len(), 400);
    assert_eq!(evaluate("value.n399 == 7", "t", &first), Ok(true));
}

#[test]
fn an_expression_follows_an_avro_record_that_is_renamed_too() {
    let record = |head: &str, field: &str| {
        let text =
            format!(r#"{{"type": "record", {head}, "fields": [{{{field}, "type": "long"}}]}}"#);
        with_prefix(add_avro("t-value", &text), [14])
    };
    let payloads = [
        record(r#""name": "old.Order""#, r#""name": "amount""#),
        record(
            r#""name": "new.Sale", "aliases": ["Order"]"#,
            r#""name": "sum", "aliases": ["amount"]"#,
        ),
        record(
            r#""name": "new.Deal", "aliases": ["Sale"]"#,
            r#""name": "net", "aliases": ["sum"]"#,
        ),
    ];
    for payload in &payloads {
        assert_eq!(evaluate("value.net == 7 && value.amount == 7", "t", payload), Ok(true));
    }
}

#[test]
fn a_number_means_one_field_only_within_its_message_at_any_depth() {
    let events = |card: &str| {
        format!(
            "message Created {{ CreatedData data = 1; }} message CreatedData {{ string id = 1; }}
             message Paid {{ PaidData data = 1; string why = 2; }}
             message PaidData {{ string {card} = 1; }} message Refund {{ string {card} = 2; }}"
        )
    };
    add("t-value", &events("card"));
    let paid = framed(add("t-value", &events("pan")), 2, b"");
    assert_eq!(names("data.card", &paid).unwrap(), ["card", "pan"]);
    assert_eq!(names("data.id", &paid).unwrap(), ["id"]);
    assert_eq!(names("card", &paid).unwrap(), ["card", "pan"]);
}

#[test]
fn a_field_is_followed_although_its_messages_are_renamed_too() {
    add("t-value", "message Pay { Card by = 1; } message Card { string digits = 3; }");
    let id = add("t-value", "message Sale { Means with = 1; } message Means { string pan = 3; }");
    assert_eq!(names("by.digits", &framed(id, 0, b"")).unwrap(), ["digits", "pan"]);
    let sale = "message Sale { Way with = 1; } message Way { string code = 3; } message Refund {}";
    let names = names("by.digits", &framed(add("t-value", sale), 0, b"")).unwrap();
    assert_eq!(names, ["digits", "pan", "code"]);
}

#[test]
fn a_records_own_message_counts_although_it_has_become_a_field_of_another() {
    let first =
        add("t-value", "message Home { string city = 1; } message Order { string card = 2; }");
    let id = add(
        "t-value",
        "message Home { string city = 1; } message Order { string pan = 2; }
         message Page { repeated Order orders = 1; string next = 2; }",
    );
    assert_eq!(names("card", &framed(id, 1, b"")).unwrap(), ["card", "pan"]);
    assert_eq!(names("pan", &framed(first, 1, b"")).unwrap(), ["pan", "card"]);
}

#[test]
fn a_message_that_is_only_wrapped_may_be_a_root_and_its_fields_are_not_its_wrappers() {
    let id = add(
        "t-value",
        "message Home { string city = 1; } message Order { string card = 1; Item item = 2; }
         message Item { string sku = 1; } message Batch { repeated Order orders = 1; }",
    );
    let versions = Subject::named("t-value").versions();
    let is_known = |path: &str| resolve(&path.parse().unwrap(), &versions).shapes.is_ok();
    assert_eq!(["card", "item.sku", "sku"].map(is_known), [true, true, false]);
    assert!([0, 1].iter().all(|place| names("card", &framed(id, *place, b"")).is_some()));
    assert_eq!(names("card", &framed(id, 3, b"")), None);
    let grown = add(
        "t-value",
        "message Home { string city = 1; } message Order { string card = 1; }
         message Batch { repeated Order orders = 1; string next = 2; }",
    );
    assert_eq!(names("card", &framed(grown, 2, b"")), None);
}

#[test]
fn versions_are_found_under_subjects_that_are_named_after_records() {
    for (subject, message) in [("t-shop.Order", "Order"), ("shop.Refund", "Refund")] {
        add(subject, &format!("message {message} {{ int64 card = 2; }}"));
        let id = add(subject, &format!("message {message} {{ int64 pan = 2; }}"));
        let payload = framed(id, 0, b"\x10\x07");
        assert_eq!(names("card", &payload).unwrap(), ["card", "pan"]);
        assert_eq!(evaluate("value.card == 7", "t", &payload), Ok(true));
    }
}

#[test]
fn an_expression_finds_a_field_under_any_name_that_it_has_had() {
    let proto = |name: &str| {
        let order = format!("message Order {{ int64 {name} = 1; repeated Order parts = 2; }}");
        framed(
            add("p-value", &format!("{order} message Other {{ int64 n = 1; }}")),
            0,
            b"\x08\x07\x12\x02\x08\x07",
        )
    };
    let avro = |name: &str, aliases: &str| {
        let fields = format!(
            r#"{{"name": "{name}", "aliases": [{aliases}], "type": "long"}},
               {{"name": "parts", "type": {{"type": "array", "items": "Order"}}}}"#
        );
        let text = format!(r#"{{"type": "record", "name": "Order", "fields": [{fields}]}}"#);
        with_prefix(add_avro("a-value", &text), [14, 2, 14, 0, 0])
    };
    let protos = ["amount", "sum", "total"].map(proto);
    let avros = [avro("amount", ""), avro("sum", r#""amount""#), avro("total", r#""sum""#)];
    for (topic, payloads) in [("p", protos), ("a", avros)] {
        for (payload, name) in payloads.iter().flat_map(|it| [(it, "amount"), (it, "total")]) {
            for expr in [
                "value.F > 6",
                "has(value.F) && 'F' in value && value['F'] == 7",
                "value.parts.exists(part, part.F == 7)",
            ] {
                assert_eq!(evaluate(&expr.replace('F', name), topic, payload), Ok(true), "{expr}");
            }
        }
    }
    let order = proto("amount");
    assert_eq!(evaluate("has(value.n)", "p", &order), Ok(false));
}

#[test]
fn a_field_cannot_be_hidden_under_a_version_that_lacks_it() {
    let old = add("t-value", "message Order { int64 id = 1; }");
    add("t-value", "message Order { int64 id = 1; int64 discount = 5; }");
    let rule = "!has(value.discount) || value.discount <= 50";
    assert_eq!(evaluate(rule, "t", &framed(old, 0, b"\x08\x07\x30\x63")), Ok(true));
    for expr in [rule, "value.discount <= 50 || true", "!('discount' in value)"] {
        let found = evaluate(expr, "t", &framed(old, 0, b"\x08\x07\x28\x63"));
        assert!(
            matches!(found, Err(Failure::Unreadable(why)) if why.contains("field 5")),
            "{expr}"
        );
    }
}

#[test]
fn an_enum_equals_every_symbol_that_its_number_has_had() {
    let order = |symbols| {
        let fields = "Status status = 1; repeated Status past = 2;";
        let id = add(
            "t-value",
            &format!("message Order {{ {fields} }} enum Status {{ NEW = 0; {symbols} }}"),
        );
        framed(id, 0, b"\x08\x02\x12\x02\x00\x02")
    };
    let versions = ["", "CANCELED = 2;", "option allow_alias = true; CANCELLED = 2; VOID = 2;"];
    for payload in versions.map(order) {
        for (symbol, is_it) in [("CANCELED", true), ("CANCELLED", true), ("VOID", true)]
            .into_iter()
            .chain([("NEW", false)])
        {
            for expr in [
                "value.status == S",
                "!(S != value.status)",
                "value.status in [S]",
                "value.past == ['NEW', S]",
                "S in value.past.filter(it, it != 0)",
            ] {
                let expr = expr.replace('S', &format!("'{symbol}'"));
                assert_eq!(evaluate(&expr, "t", &payload), Ok(is_it), "{expr}");
            }
        }
    }
}

#[test]
fn a_symbol_means_what_each_enum_of_a_list_says() {
    let id = add(
        "t-value",
        "message Order { Payment.Is payment = 1; Shipping.Is shipping = 2; string note = 3; }
         message Payment { enum Is { PAID = 0; FAILED = 1; } }
         message Shipping { enum Is { NEW = 0; SENT = 1; FAILED = 2; } }",
    );
    let has_failed = |fields: &[u8]| {
        evaluate(
            "'FAILED' in [value.payment, value.shipping, value.note]",
            "t",
            &framed(id, 0, fields),
        )
    };
    let found = [&b"\x10\x01"[..], b"\x10\x02", b"\x1a\x06FAILED"].map(has_failed);
    assert_eq!(found, [Ok(false), Ok(true), Ok(true)]);
}
