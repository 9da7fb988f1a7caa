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
