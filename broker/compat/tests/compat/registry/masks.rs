//! The changes to a subject that a mask stops.

use super::*;

#[test]
fn a_mask_checks_the_first_version_and_keeps_those_that_it_needs() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    broker.admin(&[
        "topic create orders",
        "plugin attach mask --topic orders --param fields=crad",
        "view create support --topic orders --mask emial",
        "plugin attach mask --topic orders --name trial --param fields=other --mode shadow",
    ]);
    let register = "POST /subjects/orders-value/versions";
    let version = |name: &str, aliases: &[&str]| {
        let email = json!({"name": "email", "type": "string"});
        let mut card = json!({"name": name, "type": "string"});
        if !aliases.is_empty() {
            card["aliases"] = json!(aliases);
        }
        record(json!([card, email]))
    };
    for (rule, typo, fix) in [
        (
            "attachment mask@topic:orders",
            "`crad`",
            "plugin attach mask --topic orders --param fields=card",
        ),
        ("view support", "`emial`", "view alter support --mask email"),
    ] {
        let refusal = registry.refuses(register, &version("card", &[]), 409);
        assert!(refusal.contains(rule) && refusal.contains(typo), "{refusal}");
        registry.ok("POST /subjects/other-value/versions", &version("card", &[]));
        broker.admin(&[fix]);
    }
    registry.ok("POST /subjects/orders-key/versions", &json!({"schema": "\"int\""}));
    registry.ok(register, &version("card", &[]));
    registry.ok(register, &version("pan", &["card"]));
    let third = registry.ok(register, &version("number", &["pan"]));
    assert_eq!(write(&broker, "orders", &third, Naming::Prefix, b"\x084111\x02a"), ErrorCode::NONE);
    let stored = broker.cli("consume orders --from-beginning --until-end").json();
    assert_eq!(stored, json!({"number": "", "email": "a"}));

    // No record has the second version, but only it says that `number` is the card.
    broker.admin(&["schema delete orders-value --version 2"]);
    broker.cli("schema delete orders-value --version 2 --permanent").fails_with("aliases");
    broker.admin(&[
        "schema alter orders-value --compatibility none",
        "schema delete orders-value --version 2 --permanent --force",
        "schema delete orders-value --version 1",
    ]);
    broker.cli("schema delete orders-value --version 1 --permanent").fails_with("`card`");

    for (subject, name) in [("Order", "card"), ("Unmasked", "code")] {
        for name in [name, "pan"] {
            let fields = format!("string {name} = 2; // It was once card.\n");
            let schema = format!("syntax = \"proto3\"; message {subject} {{ {fields} }}");
            let body = json!({"schemaType": "PROTOBUF", "schema": schema});
            registry.ok(&format!("POST /subjects/{subject}/versions"), &body);
        }
        broker.admin(&[&format!("schema delete {subject} --version 1")]);
    }
    broker.cli("schema delete Order --version 1 --permanent").fails_with("only this version");
    broker.admin(&["schema delete Unmasked --version 1 --permanent"]);
}
