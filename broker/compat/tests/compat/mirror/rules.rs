//! Rules and schemas on mirrored topics, and mirrors in files.

use serde_json::json;
use tidegate_compat::{Client, wait_until};

use super::*;
use crate::registry::Registry;

#[test]
fn views_and_shadow_policies_work_on_live_copies() {
    let source = Broker::start(&[]);
    source.admin(&["topic create shop.orders"]);
    let broker = mirror_of(&source, "");
    broker.admin(&[
        "plugin attach require --topic shop.orders --param expr=value.amount>0 --mode shadow",
        "view create big --topic shop.orders --where value.amount>100",
    ]);
    broker
        .cli("plugin attach mask --topic shop.orders --param fields=card")
        .fails_with("until it is promoted");
    let orders = [5, -1, 500].map(|amount| Record::new(json!({"amount": amount})));
    source.wire().append("shop.orders", Compression::Gzip, &orders);
    let big = broker.client(Client::FranzGo, "big").consume(1);
    assert_eq!((big[0].offset, big[0].text()), (Some(2), r#"{"amount":500}"#));
    wait_until("the policy's verdict", || {
        broker.cli("plugin refusals").succeeds().contains("offset 1")
    });
    assert_eq!(broker.records("shop.orders").len(), 3);

    // Neither a filter nor a topic policy can be got around with a mirror.
    broker.admin(&[
        "plugin attach mask --topic-pattern shop.card* --param fields=card",
        "plugin attach topic-rules --cluster --param max-partitions=2",
    ]);
    source.admin(&["topic create shop.cards", "topic create shop.wide --partitions 3"]);
    let omissions = broker.cli("mirror describe old -o json").json()["omissions"].to_string();
    assert!(
        omissions.contains("get past the filter") && omissions.contains("topic-rules"),
        "{omissions}"
    );
    assert_eq!(broker.cli("mirror list -o json").json()[0]["topics"].as_array().unwrap().len(), 1);
}

#[test]
fn what_another_tidegates_rules_wrote_is_copied_and_its_views_are_not() {
    let source = Broker::start(&[]);
    source.admin(&[
        "topic create shop.a --partitions 2",
        "plugin attach round-robin --topic shop.a",
        "topic create shop.b",
        "plugin attach require --topic shop.b --param expr=value>0 --mode divert",
        "view create shop.view --topic shop.b --where value>1",
    ]);
    for topic in ["shop.a", "shop.b"] {
        source.client(Client::FranzGo, topic).produce(numbered(0..10));
    }
    let mut broker = mirror_of(&source, "");
    assert!(broker.cli("mirror describe old").succeeds().contains("it is a view"));
    broker.admin(&["mirror promote old", "plugin attach round-robin --topic shop.a"]);
    broker.restart();
    broker.admin(&["mirror verify old"]);
    assert_eq!(broker.records("shop.b"), source.records("shop.b"));
    // The source's deliveries must not pass for this cluster's.
    broker.client(Client::FranzGo, "shop.a").produce(numbered(10..14));
    assert_eq!(broker.records("shop.a").len(), 14);
}

#[test]
fn schemas_keep_their_ids_and_a_record_waits_for_its_schema() {
    let source = Broker::start(&[]);
    source.admin(&["topic create shop.a"]);
    let there = Registry::of(&source);
    let register = |registry: &Registry, subject: &str, schema: Value| {
        registry.ok(&format!("POST /subjects/{subject}/versions"), &schema)["id"].as_u64().unwrap()
    };
    let record = |name: &str, kind: &str| {
        json!({"type": "record", "name": name, "fields": [{"name": "n", "type": kind}]}).to_string()
    };
    register(&there, "part", json!({"schema": record("Part", "int")}));
    let references = json!([{"name": "Part", "subject": "part", "version": 1}]);
    register(&there, "also", json!({"schema": record("Whole", "Part"), "references": references}));
    there.ok("PUT /config/also", &json!({"compatibility": "NONE"}));
    register(&there, "also", json!({"schema": "\"int\""}));
    there.ok("DELETE /subjects/also/versions/2", &Value::Null);

    let broker = mirror_of(&source, &format!("--schema-registry http://{}/registry", source.admin));
    let here = Registry::of(&broker);
    let get = |registry: &Registry, path: &str| registry.ok(&format!("GET {path}"), &Value::Null);
    wait_until("the schemas", || {
        get(&here, "/schemas?deleted=true") == get(&there, "/schemas?deleted=true")
            && get(&here, "/schemas") == get(&there, "/schemas")
    });
    assert_eq!(get(&here, "/config/also"), get(&there, "/config/also"));
    assert_eq!(register(&here, "own", json!({"schema": "\"long\""})), 1 << 30);

    broker.admin(&["view create big --topic shop.a --where value.n>1"]);
    let mut reader = broker.client(Client::FranzGo, "big").consumer();
    let id = register(&there, "shop.a-value", json!({"schema": record("Order", "int")}));
    let framed = String::from_utf8(vec![0, 0, 0, 0, id as u8, 14]).unwrap();
    source.wire().append("shop.a", Compression::None, &[Record::new(&framed)]);
    assert_eq!(reader.take(1)[0].text(), framed);
}

#[test]
fn a_schema_is_copied_only_if_its_references_mean_the_same_here() {
    let (source, broker) = (source_with(1), Broker::start(&[]));
    let (there, here) = (Registry::of(&source), Registry::of(&broker));
    let register = |registry: &Registry, subject: &str, schema: Value| {
        registry.ok(&format!("POST /subjects/{subject}/versions"), &schema)["id"].take()
    };
    let record = |name: &str, field: &str| {
        let fields = json!([{"name": field, "type": "int"}]);
        json!({"schema": json!({"type": "record", "name": name, "fields": fields}).to_string()})
    };
    // Both sides have `Same`, under different ids.
    register(&here, "Same", record("Same", "n"));
    register(&here, "Price", record("Price", "euros"));
    register(&there, "Price", record("Price", "cents"));
    register(&there, "Same", record("Same", "n"));
    let [_, id] = ["Price", "Same"].map(|name| {
        let references = json!([{"name": name, "subject": name, "version": 1}]);
        let schema = json!({"schema": json!(["null", name]).to_string(), "references": references});
        register(&there, &format!("uses-{name}"), schema)
    });
    broker.admin(&[&format!(
        "mirror create old --from {} --topic-pattern shop.* --schema-registry http://{}/registry",
        source.bootstrap(),
        source.admin
    )]);
    let omission = await_entry(&broker, "omissions", "uses-Price version 1", "kind", "schema");
    assert!(omission.to_string().contains("version 1 of Price, which clashes"), "{omission}");
    let get = |path: &str| here.ok(&format!("GET /subjects{path}"), &Value::Null);
    wait_until("the other schema", || get("") == json!(["Price", "Same", "uses-Same"]));
    assert_eq!(get("/uses-Same/versions/1")["id"], id);
}

#[test]
fn a_file_creates_and_changes_a_mirror_and_prunes_none_of_its_topics() {
    let (source, broker) = (source_with(1), Broker::start(&[]));
    let apply = |more: &str| {
        let mirror = format!(
            "mirrors:\n- name: shop-old\n  from: {}\n  topic-patterns: ['shop.*']\n{more}",
            source.bootstrap()
        );
        let view = "views:\n- {name: shop.v, topic: shop.a, filters: [{plugin: where, params: {expr: 'true'}}]}\n";
        broker.write_file("cluster.yaml", mirror + view);
        broker.cli("apply -f cluster.yaml --prune shop").succeeds()
    };
    assert!(apply("").ends_with("Made 2 changes.\n"));
    assert_eq!(apply(""), "No changes.\n");
    assert!(apply("  rate-limit: 5000\n").contains("rate-limit: (unset) -> 5000"));
    let exported = broker.cli("export -o json").json();
    assert_eq!(
        (&exported["mirrors"][0]["rate-limit"], &exported["topics"]),
        (&json!(5000), &Value::Null)
    );
    broker
        .cli(&format!("mirror create own --from {} --topic-pattern *", broker.kafka))
        .fails_with("this cluster itself");
    broker
        .cli("mirror create gone --from 127.0.0.1:1 --topic-pattern *")
        .fails_with("cannot talk to the broker");
}
