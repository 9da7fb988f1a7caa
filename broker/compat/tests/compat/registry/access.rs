//! Logins and ACLs.

use tidegate_compat::{Port, http_get};

use super::*;

#[test]
fn a_subject_has_the_rights_of_its_topic() {
    let users = "bootstrap.users=root:secret,writer:secret,viewer:secret,nobody:secret";
    let broker = Broker::start(&["acl.enable=true", "super.users=User:root", users]);
    for line in [
        "topic create orders",
        "view create eu --topic orders --plugin header-filter --param name=a --param equals=b",
        "acl create --principal User:writer --operation write --topic orders",
        "acl create --principal User:viewer --operation read --topic eu",
    ] {
        broker.cli(&format!("{line} --user root --password secret")).succeeds();
    }
    let [root, writer, viewer, nobody] =
        ["root", "writer", "viewer", "nobody"].map(|user| Registry::logged_in(&broker, user));
    let (register, outer) = ("POST /subjects/orders-value/versions", referring_to("shared"));
    root.ok("POST /subjects/shared/versions", &record(json!([])));
    writer.refuses(register, &outer, 40301);
    root.ok(register, &outer);

    for reader in [&writer, &viewer] {
        assert_eq!(reader.get("/subjects"), json!(["orders-value"]));
        reader.get("/schemas/ids/2");
        reader.get("/subjects/shared/versions/1");
        reader.refuses("GET /subjects/shared/versions", &NONE, 40301);
        reader.refuses("DELETE /subjects/orders-value", &NONE, 40301);
        reader.refuses("PUT /config/orders-value", &json!({"compatibility": "NONE"}), 40301);
        reader.refuses("PUT /mode", &json!({"mode": "READONLY"}), 40301);
    }
    writer.ok("POST /subjects/orders-key/versions", &json!({"schema": "\"int\""}));
    writer.refuses(register, &json!({"schema": "\"int\"", "id": 9}), 40301);
    viewer.refuses(register, &outer, 40301);
    assert_eq!(nobody.get("/schemas"), json!([]));
    for call in
        ["GET /schemas/ids/1", "GET /subjects/orders-value/versions/1", "POST /subjects/shared"]
    {
        nobody.refuses(call, &record(json!([])), 40301);
    }
    Registry::logged_in(&broker, "stranger").refuses("GET /subjects", &NONE, 401);
}

#[test]
fn neither_a_web_page_nor_the_registrys_port_reaches_more_than_it_should() {
    let (port, mut broker) = (Port::reserve(), Broker::new(&[]));
    broker.arguments.push(format!("--registry-listen={port}"));
    broker.restart();
    assert_eq!(http_get(&port, "/subjects").as_deref(), Some("[]"));
    assert!(!broker.cli(&format!("topic list --admin {port}")).status.success());
    Registry::of(&broker).with_header("Origin: null").refuses("GET /subjects", &NONE, 403);
    assert_eq!(http_get(&broker.admin, "/tidegate.admin.v1.TopicService/ListTopics"), None);
}
