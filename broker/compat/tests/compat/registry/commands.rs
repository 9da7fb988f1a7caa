//! `tidegate schema`, and schemas in manifests.

use tidegate_compat::{Process, Run};

use super::*;

const ITEM: &str = "syntax = \"proto3\";\n// Sold.\nmessage Item { int32 count = 1; }\n";
const ORDER: &str = r#"syntax = "proto3"; import "item.proto"; message Order { Item item = 1; }"#;

#[test]
fn the_commands_manage_a_subject() {
    let broker = Broker::start(&[]);
    broker.write_file("item.proto", ITEM);
    broker.write_file("order.proto", ORDER);
    broker.write_file("changed.proto", ITEM.replace("int32", "string"));
    broker.admin(&["schema register item item.proto --dry-run"]);
    assert_eq!(broker.cli("schema list -o json").json(), json!([]));
    broker.admin(&[
        "schema register item item.proto",
        "schema register orders-value order.proto --reference item.proto=item@1",
    ]);
    assert_eq!(broker.cli("schema get --id 1").succeeds(), ITEM);
    let produce = |line| {
        let mut producer =
            Process::spawn(&mut broker.cli_command("produce t --subject orders-value"));
        producer.write(line);
        producer.finish()
    };
    produce("{\"item\": {\"size\": 3}}\n").fails_with("line 1: unrecognized field name 'size'");
    produce("{\"item\": {\"count\": 3}}\n").succeeds();
    let consume =
        |flag| broker.cli(&format!("consume t --from-beginning --until-end {flag}")).succeeds();
    assert_eq!(consume(""), "{\"item\":{\"count\":3}}\n");
    assert_eq!(consume("--raw"), "\0\0\0\0\x02\0\n\x02\x08\x03\n");
    broker.cli("schema register item changed.proto").fails_with("field Item.count");
    broker.admin(&["schema alter item --compatibility none", "schema register item changed.proto"]);
    broker.cli("schema delete item").fails_with("refers to version 1");
    broker.admin(&["schema delete item --version 2", "schema alter --mode read-only"]);
    broker.cli("schema delete item --version 2 --permanent --force").fails_with("read-only");
    let described = broker.cli("schema describe item -o json").json();
    assert_eq!(described["settings"]["compatibility"], "none");
    assert_eq!(described["versions"][1]["deleted"], true);
}

#[test]
fn produce_and_consume_work_with_a_json_schema() {
    let broker = Broker::start(&[]);
    broker.write_file("order.json", r#"{"properties": {"amount": {"type": "integer"}}}"#);
    broker.admin(&["topic create t", "schema register t-value order.json"]);
    let produce = |line| broker.cli_command("produce t --subject t-value").run_with_input(line);
    produce("{\"amount\":\n").fails_with("line 1");
    produce("{\"amount\":3}\n").succeeds();
    let consume =
        |flag| broker.cli(&format!("consume t --from-beginning --until-end {flag}")).succeeds();
    assert_eq!(consume(""), "{\"amount\":3}\n");
    assert_eq!(consume("--raw"), "\0\0\0\0\x01{\"amount\":3}\n");
}

#[test]
fn schemas_are_applied_in_order_and_exported() {
    let (broker, other) = (Broker::start(&[]), Broker::start(&[]));
    broker.write_file("item.proto", ITEM);
    broker.write_file("order.proto", ORDER);
    let manifest = "
schemas:
  - subject: a-value
    compatibility: full
    versions:
      - file: order.proto
        references: [{name: item.proto, subject: item, version: 1}]
  - subject: item
    versions: [{file: item.proto}]
";
    broker.write_file("all.yaml", manifest);
    assert!(broker.cli("apply -f all.yaml").succeeds().contains("Made 3 changes."));
    assert!(broker.cli("apply -f all.yaml").succeeds().contains("No changes."));
    let exported = broker.cli("export").succeeds();
    other.write_file("copy.yaml", &exported);
    other.admin(&["apply -f copy.yaml"]);
    assert_eq!(other.cli("export").succeeds(), exported);
    assert_eq!(Registry::of(&other).get("/config/a-value")["compatibilityLevel"], "FULL");

    broker.write_file("item.proto", ITEM.replace("int32", "string"));
    broker.cli("apply -f all.yaml --dry-run").fails_with("field Item.count");
}

#[test]
fn an_export_keeps_the_registrys_level_and_what_references_mean_after_a_deletion() {
    let (broker, other) = (Broker::start(&[]), Broker::start(&[]));
    let registry = Registry::of(&broker);
    broker.admin(&["schema alter --compatibility none"]);
    let register = |subject: &str, schema: Value, references: Value| {
        let body = json!({"schema": schema.to_string(), "references": references});
        registry.ok(&format!("POST /subjects/{subject}/versions"), &body);
    };
    let item = |size: u32| json!({"type": "fixed", "name": "Item", "size": size});
    (1..=2).for_each(|size| register("item", item(size), json!([])));
    let latest = json!([{"name": "Item", "subject": "item", "version": -1}]);
    register("order", json!(["null", "Item"]), latest);
    register("item", item(3), json!([]));
    broker.admin(&["schema delete item --version 1"]);
    assert_eq!(registry.get("/schemas?subjectPrefix=:*:").as_array().unwrap().len(), 3);

    let exported = broker.cli("export").succeeds();
    broker.write_file("copy.yaml", &exported);
    assert_eq!(broker.cli("apply -f copy.yaml").succeeds(), "No changes.\n");
    other.write_file("copy.yaml", &exported);
    other.admin(&["apply -f copy.yaml"]);
    for registry in [registry, Registry::of(&other)] {
        let number = &registry.get("/subjects/order/versions/1")["references"][0]["version"];
        let referred = registry.get(&format!("/subjects/item/versions/{number}/schema"));
        assert_eq!(
            (referred, &registry.get("/config")["compatibilityLevel"]),
            (item(2), &json!("NONE"))
        );
    }
}
