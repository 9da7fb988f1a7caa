//! A parameter is understood as its author meant it, or refused.

use tidegate_compat::{Run, Server};

use super::*;

fn with_records(stored: &[&str]) -> Broker {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    broker.wire().append(
        "orders",
        Compression::None,
        &Vec::from_iter(stored.iter().map(Record::new)),
    );
    broker
}

fn apply_view(broker: &Broker, plugin: &str, params: &str) -> tidegate_compat::Finished {
    let view = format!(
        "{{name: shown, topic: orders, filters: [{{plugin: {plugin}, params: {params}}}]}}"
    );
    broker.cli_command("apply -f -").run_with_input(&format!("views: [{view}]"))
}

#[test]
fn json_redact_hides_a_field_however_it_is_named_or_refuses_the_name() {
    let broker = with_records(&[
        r#"{"customer":{"email":"SECRET"}}"#,
        r#"{"Customer":{"Email":"SECRET","e_mail":"SECRET"}}"#,
        r#"{"customer.email":"SECRET"}"#,
    ]);
    for fields in
        ["[customer.email]", "[card, $.customer.email]", "Customer.EMAIL", "'card, customer.email'"]
    {
        apply_view(&broker, "json-redact", &format!("{{fields: {fields}}}")).succeeds();
        let shown = broker.records("shown");
        assert_eq!(values(&shown), [r#"{"customer":{}}"#, r#"{"Customer":{}}"#, "{}"], "{fields}");
    }
    for fields in
        ["/customer/email", "'customer[*].email'", "{customer: email}", "card customer.email"]
    {
        apply_view(&broker, "json-redact", &format!("{{fields: {fields}}}"))
            .fails_with("parameter `fields`");
    }
    for command in [
        "view alter shown --plugin json-redact",
        "plugin test json-redact",
        "plugin attach key-hash --cluster",
    ] {
        let twice = format!("{command} --param fields=customer.email --param fields=card");
        broker.cli(&twice).fails_with("fields is given twice");
    }
}

#[test]
fn json_filter_takes_a_list_of_values() {
    let stored = [r#"{"city":"Lisbon"}"#, r#"{"city":"Faro"}"#, r#"{"City":"Porto"}"#];
    let broker = with_records(&stored);
    apply_view(&broker, "json-filter", "{field: city, equals: [Lisbon, Porto]}").succeeds();
    assert_eq!(values(&broker.records("shown")), [stored[0], stored[2]]);
    apply_view(&broker, "json-filter", "{field: city, equals: 'Lisbon,Porto'}")
        .fails_with("write a JSON list");
    apply_view(&broker, "json-filter", "{field: [city, town], equals: Faro}")
        .fails_with("not a list");
}
