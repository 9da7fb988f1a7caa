//! Confluent's stock serializers.

use std::process::Command;

use tidegate_compat::{Authority, Port, Run, Server, in_checkout, installed};

use super::*;

#[test]
fn pythons_serializers_round_trip_every_format_over_tls_with_a_login() {
    let (authority, port) = (Authority::generate(), Port::reserve());
    let mut broker = Broker::start(&[
        "listener.security.protocol.map=ADMIN:SASL_SSL",
        &format!("ssl.keystore.location={}", authority.issue("localhost").display()),
        "bootstrap.users=app:secret",
        &format!("registry.listen={port}"),
    ]);
    let (admin, ca) = (broker.admin.number, authority.certificate());
    let login =
        format!("--admin localhost:{admin} --tls-ca {} --user app --password secret", ca.display());
    broker.cli(&format!("plugin attach valid-schema --topic-pattern * {login}")).succeeds();
    let mut python = Command::new(installed("python"));
    python.arg(in_checkout("broker/compat/clients/python/serializers.py")).arg(broker.bootstrap());
    // It writes through one port and reads through the other.
    python.arg(format!("https://localhost:{}", port.number));
    python.arg(format!("https://localhost:{}/registry", broker.admin.number));
    let printed = python.arg(authority.certificate()).current_dir(broker.folder()).run().succeeds();
    assert_eq!(printed, "avro ok\njson ok\nprotobuf ok\n");

    // `consume` finds the same schemas, by id and by GUID.
    let plain = |topic| format!("consume {topic} --from-beginning --until-end");
    broker.set("listener.security.protocol.map=ADMIN:PLAINTEXT");
    broker.restart();
    let amount = "{\"amount\":1125899906842624}\n";
    let order = "{\"total_amount\":5,\"customer\":{\"email\":\"a@example.com\"}}\n";
    for (topic, line) in [("avro", amount), ("json", amount), ("protobuf", order)] {
        assert_eq!(broker.cli(&plain(topic)).succeeds(), line.repeat(2));
    }
}

/// The last of each client's orders has its schema's GUID in a header, and the others an id in front.
#[test]
fn the_rules_work_with_the_go_and_javascript_serializers_in_every_format() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&[
        "plugin attach valid-schema --cluster",
        "plugin attach require --cluster --param expr=value.amount>0 --mode divert",
        "plugin attach mask --cluster --param fields=card",
    ]);
    let mut node = Command::new(installed("nodejs"));
    node.arg(in_checkout("broker/compat/clients/node/serializers/orders.js"));
    node.env("NODE_PATH", installed("node-serializers"));
    for (language, mut client) in
        [("go", Command::new(installed("go-serializers"))), ("node", node)]
    {
        for topic in ["avro", "json", "protobuf"].map(|format| format!("{language}-{format}")) {
            broker.admin(&[
                &format!("topic create {topic}"),
                &format!(
                    "view create big-{topic} --topic {topic} --where value.amount>100 --mask email"
                ),
            ]);
        }
        client.args([&broker.bootstrap(), &format!("http://{}/registry", broker.admin), "4111"]);
        let printed = client.run().succeeds();
        let seen: Vec<Value> =
            printed.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        // The topic's two records, its dead letter, and the view's record.
        let email = "a@example.com";
        let each = json!([[5, "", email], [500, "", email], [-1, "", email], [500, "", ""]]);
        assert_eq!(json!(Vec::from_iter(seen.chunks(4))), json!([each, each, each]), "{language}");
    }
}

#[test]
fn avro_versions_are_compatible_if_fastavro_can_read_the_data() {
    let broker = Broker::start(&[]);
    let mut python = Command::new(installed("python"));
    python.arg(in_checkout("broker/compat/clients/python/avro_evolution.py"));
    let verdicts = python.arg(format!("http://{}/registry", broker.admin)).run().json();
    assert_eq!(verdicts["disagreements"], json!([]));
    for verdict in ["compatible", "incompatible"] {
        assert!(verdicts[verdict].as_u64().unwrap() > 80, "{verdicts}");
    }
}
