//! Permanent deletes, and the records that stop them.

use std::sync::atomic::{AtomicBool, Ordering};

use tidegate_compat::{Record, Stopping, wait_until};

use super::*;

#[test]
fn only_a_record_that_names_a_version_keeps_it() {
    let cluster = crate::cluster::calm_cluster(&[]);
    cluster[0].admin(&[
        "topic create orders --partitions 3",
        "plugin attach require --topic orders --param expr=value>0 --mode divert",
        "schema alter --compatibility none",
    ]);
    let writes = |schema: &Value, naming, payload: &[u8]| {
        let is_stored = |broker| write(broker, "orders", schema, naming, payload).is_ok();
        wait_until("the partition's leader", || cluster.iter().any(is_stored));
    };
    let registry = Registry::of(&cluster[1]);
    let register = |subject: &str, number: u32| {
        let schema = json!({"type": "int", "doc": number.to_string()}).to_string();
        registry.ok(&format!("POST /subjects/{subject}/versions"), &json!({"schema": schema}))
    };
    let versions = [1, 2, 3, 4].map(|number| register("orders-value", number));
    writes(&versions[0], Naming::Prefix, &[2]);
    writes(&versions[1], Naming::GuidHeader, &[2]);
    writes(&versions[2], Naming::Prefix, &[0]);
    registry.ok("DELETE /subjects/orders-value", &NONE);
    let delete = |number| format!("DELETE /subjects/orders-value/versions/{number}?permanent=true");
    let places = ["offset 0 of orders-0", "offset 1 of orders-0", "of orders-dead-letters-0"];
    for (number, place) in (1..).zip(places) {
        let refusal = registry.refuses(&delete(number), &NONE, 42206);
        assert!(refusal.contains(place), "{refusal}");
    }
    registry.ok(&delete(4), &NONE);

    // The records of any topic count for a subject that is named after none.
    writes(&register("shop.Used", 5), Naming::Prefix, &[2]);
    register("shop.Unused", 6);
    register("shop.Copy", 1);
    for (subject, status) in [("shop.Used", 422), ("shop.Unused", 200), ("shop.Copy", 200)] {
        registry.ok(&format!("DELETE /subjects/{subject}"), &NONE);
        let reply = registry.send(&format!("DELETE /subjects/{subject}?permanent=true"), &NONE);
        assert_eq!(reply.0, status, "{subject}: {}", reply.1);
    }

    let first = r#"{"version":1,"partitions":[{"topic":"orders","partition":0,"offset":1}]}"#;
    cluster[0].write_file("first.json", first);
    let file = cluster[0].folder().join("first.json");
    cluster[0]
        .tool(&format!("kafka-delete-records --offset-json-file {}", file.display()))
        .succeeds();
    registry.ok(&delete(1), &NONE);
    registry.refuses(&delete(2), &NONE, 42206);
}

#[test]
fn a_trickle_of_dead_letters_holds_up_no_delete() {
    let broker = Broker::start(&[]);
    let registry = Registry::of(&broker);
    registry.ok("POST /subjects/orders-value/versions", &json!({"schema": "\"int\""}));
    broker.admin(&[
        "topic create orders",
        "plugin attach require --topic orders --param expr=value>0 --mode divert",
        "schema delete orders-value",
    ]);
    let (mut wire, is_over) = (broker.wire(), &AtomicBool::new(false));
    let mut divert = move || wire.append("orders", Compression::None, &[Record::new(0)]);
    divert();
    std::thread::scope(|scope| {
        let _stopping = Stopping(is_over);
        scope.spawn(move || {
            while !is_over.load(Ordering::Relaxed) {
                divert();
            }
        });
        registry.ok("DELETE /subjects/orders-value?permanent=true", &NONE);
    });
}
