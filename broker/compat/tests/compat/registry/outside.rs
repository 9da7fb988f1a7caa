//! `schema.registry.url`, with a second broker as the outside registry.

use std::process::Command;

use rustix::process::Signal;
use tidegate_compat::{Authority, Port, Run, in_checkout, installed, wait_until};

use super::*;

fn amount_with(doc: &str) -> Value {
    record(json!([{"name": "amount", "type": "long", "doc": doc}]))
}

#[test]
fn the_rules_work_alike_and_outlast_an_outage() {
    let (mut outside, closed) = (Broker::start(&[]), Port::reserve());
    let url = format!("http://{}/registry", outside.admin);
    let mut broker = Broker::start(&[&format!("schema.registry.url=http://{closed},{url}")]);
    for topic in ["avro", "protobuf", "json"] {
        broker.admin(&[
            &format!("topic create {topic}"),
            &format!("plugin attach valid-schema --topic {topic}"),
            &format!(
                "plugin attach require --topic {topic} --param expr=value.amount>0 --mode divert"
            ),
            &format!("plugin attach mask --topic {topic} --param fields=card"),
            &format!(
                "view create big-{topic} --topic {topic} --where value.amount>100 --mask email"
            ),
        ]);
        let mut python = Command::new(installed("python"));
        python.arg(in_checkout("broker/compat/clients/python/orders.py"));
        python.args([&broker.bootstrap(), &url, topic, "4111"]).current_dir(broker.folder());
        let printed = python.run().succeeds();
        let seen: Value = printed.lines().map(|it| it.parse::<Value>().unwrap()).collect();
        let email = "a@example.com";
        assert_eq!(seen, json!([[5, "", email], [500, "", email], [-1, "", email], [500, "", ""]]));
        let consumed = broker.cli(&format!("consume big-{topic} --from-beginning --until-end"));
        assert_eq!(consumed.json()["amount"].to_string().trim_matches('"'), "500");
    }
    Registry::of(&broker).refuses("POST /subjects/s/versions", &amount_with(""), 42205);
    a_subject_is_followed_through_its_changes(&broker, &outside);

    let registry = Registry::of(&outside);
    let register = |doc| registry.ok("POST /subjects/orders-value/versions", &amount_with(doc));
    broker.admin(&["topic create orders", "plugin attach valid-schema --topic orders"]);
    let known = register("known");
    assert_eq!(write(&broker, "orders", &known, Naming::Prefix, &[2]), ErrorCode::NONE);
    let unknown = registry.ok("POST /subjects/elsewhere/versions", &amount_with("unknown"));
    let check_outage = |broker: &Broker| {
        for naming in [Naming::Prefix, Naming::GuidHeader] {
            let codes = [(&known, 2), (&unknown, 2), (&known, 0x80), (&known, 2)]
                .map(|(schema, byte)| write(broker, "orders", schema, naming, &[byte]));
            let (retry, invalid) = (ErrorCode::KAFKA_STORAGE_ERROR, ErrorCode::INVALID_RECORD);
            assert_eq!(codes, [ErrorCode::NONE, retry, invalid, ErrorCode::NONE]);
        }
        let read = tidegate_compat::batches(&broker.wire().fetch("big-avro", 0, 0));
        assert_eq!(read.iter().flat_map(|(_, records)| records).count(), 1);
    };
    outside.process().signal(Signal::STOP);
    check_outage(&broker);
    outside.kill();
    check_outage(&broker);
    assert!(broker.process().log().contains("the schema registry is out of reach"));

    outside.restart();
    assert_eq!(write(&broker, "orders", &unknown, Naming::Prefix, &[2]), ErrorCode::INVALID_RECORD);
    register("unknown");
    assert_eq!(write(&broker, "orders", &unknown, Naming::GuidHeader, &[2]), ErrorCode::NONE);
}

fn a_subject_is_followed_through_its_changes(broker: &Broker, outside: &Broker) {
    let (registry, register) = (Registry::of(outside), "POST /subjects/nested-value/versions");
    let require = |field| {
        broker.cli(&format!("plugin attach require --topic nested --param expr=value.{field}>0"))
    };
    broker.admin(&["topic create nested", "plugin attach valid-schema --topic nested"]);
    registry.ok("POST /subjects/inner/versions", &amount_with("inner"));
    let first = registry.ok(register, &referring_to("inner"));
    require("r.amont").fails_with("the fields are amount");
    require("r.amount").succeeds();
    let produce =
        |line| broker.cli_command("produce nested --subject nested-value").run_with_input(line);
    produce("{\"r\": {\"amount\": 1}}\n").succeeds();
    produce("{\"r\": {\"amount\": 0}}\n").fails_with("is false");
    let unregistered = json!({"id": 999, "guid": "f".repeat(32)});
    for naming in [Naming::Prefix, Naming::GuidHeader] {
        assert_eq!(write(broker, "nested", &unregistered, naming, &[2]), ErrorCode::INVALID_RECORD);
    }

    // Version 1 is now another schema.
    registry.ok("DELETE /subjects/nested-value", &NONE);
    wait_until("the delete to be noticed", || {
        write(broker, "nested", &first, Naming::Prefix, &[2]) == ErrorCode::INVALID_RECORD
    });
    registry.ok("DELETE /subjects/nested-value?permanent=true", &NONE);
    let second = registry.ok(register, &amount_with("flat"));
    require("amount").succeeds();
    assert_eq!(write(broker, "nested", &second, Naming::Prefix, &[2]), ErrorCode::NONE);
}

#[test]
fn a_wrong_path_login_or_authority_is_an_outage_and_not_a_verdict() {
    let (authority, mut outside) = (Authority::generate(), Broker::start(&[]));
    let schema =
        Registry::of(&outside).ok("POST /subjects/orders-value/versions", &amount_with(""));
    outside.set("listener.security.protocol.map=ADMIN:SASL_SSL");
    outside.set(&format!("ssl.keystore.location={}", authority.issue("localhost").display()));
    outside.set("bootstrap.users=app:secret");
    outside.restart();
    let url = format!("schema.registry.url=https://localhost:{}/registry", outside.admin.number);
    let trusting = |it: &Authority| {
        format!("schema.registry.ssl.truststore.location={}", it.certificate().display())
    };
    let (stranger, login) =
        (Authority::generate(), "schema.registry.basic.auth.user.info=app:secret");
    let right = [url.clone(), trusting(&authority), login.into()];
    let mut broker = Broker::start(&right.each_ref().map(String::as_str));
    broker.admin(&["topic create orders", "plugin attach valid-schema --topic orders"]);
    assert_eq!(write(&broker, "orders", &schema, Naming::Prefix, &[2]), ErrorCode::NONE);
    let settings = broker.tool("kafka-configs --describe --broker 1 --all").succeeds();
    assert!(settings.contains(&url) && !settings.contains("app:secret"));

    let wrong = [url.clone() + "/v2", trusting(&stranger), format!("{login}s")];
    for (setting, cause) in wrong.iter().zip(["check schema.registry.url", "certificate", "401"]) {
        right.iter().chain([setting]).for_each(|it| broker.set(it));
        broker.restart();
        for naming in [Naming::Prefix, Naming::GuidHeader] {
            let code = write(&broker, "orders", &schema, naming, &[2]);
            assert_eq!(code, ErrorCode::KAFKA_STORAGE_ERROR, "{setting}");
        }
        let log = broker.cli("plugin logs valid-schema").succeeds();
        assert!(log.contains(cause), "{log}");
    }

    for (setting, cause) in [
        ("schema.registry.url=localhost:1", "starts with http://"),
        ("schema.registry.url=http://app:secret@localhost:1", "put the login in"),
        (login, "needs schema.registry.url"),
    ] {
        Broker::new(&[setting]).serve_command().run().fails_with(cause);
    }
}
