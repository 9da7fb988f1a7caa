//! A guarded source: its credentials, its ACLs and its users.

use tidegate_compat::{Authority, Client, Kafka, Port, Wire, java, wait_until};

use super::*;

const PASSWORD: &str = "correct-horse-battery";

#[test]
fn a_clients_rights_are_enough_and_its_credentials_are_never_shown() {
    let (authority, port) = (Authority::generate(), Port::reserve());
    let module = "org.apache.kafka.common.security.scram.ScramLoginModule required";
    let settings = [
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT",
        &format!("ssl.keystore.location={}", authority.issue("broker").display()),
        "ssl.keystore.type=PEM",
        "sasl.enabled.mechanisms=SCRAM-SHA-512",
        &format!("listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config={module};"),
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:ANONYMOUS",
    ];
    let [mut kafka] = Kafka::format(&[&format!("SASL_SSL://{port}")], &settings);
    kafka.launch(java("kafka.Kafka"));
    kafka.wait_until_listening();
    for topic in ["shop.a", "shop.hidden"] {
        kafka.client(Client::FranzGo, topic).produce(numbered(0..3));
    }
    for line in [
        &format!(
            "kafka-configs --alter --user mirror --add-config SCRAM-SHA-512=[password={PASSWORD}]"
        ),
        "kafka-acls --add --allow-principal User:mirror --operation read --topic shop.a --group *",
    ] {
        kafka.tool(line).succeeds();
    }

    let (mut broker, logins) =
        (Broker::new(&["acl.enable=true", "super.users=User:ANONYMOUS"]), Port::reserve());
    broker.set(&format!("listeners=PLAINTEXT://{},SASL_PLAINTEXT://{logins}", broker.kafka));
    broker.restart();
    broker.write_file("ca.pem", std::fs::read(authority.certificate()).unwrap());
    let write_login = |password: &str| {
        let jaas = format!(
            "sasl.jaas.config={module} \\\r\n username=\"mirror\" password=\"{password}\";"
        );
        let lines = [
            "\u{feff}security.protocol=SASL_SSL",
            "sasl.mechanism=SCRAM-SHA-512",
            "ssl.truststore.location=ca.pem",
            &jaas,
        ];
        broker.write_file("client.properties", lines.join("\r\n"));
    };
    let creation = format!(
        "mirror create old --from {port} --topic-pattern shop.* --source-config client.properties"
    );
    write_login("wrong");
    broker.cli(&creation).fails_with("refused the login");
    write_login(PASSWORD);
    let mut shown = broker.cli(&creation).succeeds();
    assert!(shown.contains("lacks DESCRIBE_CONFIGS") && !shown.contains("shop.hidden"), "{shown}");
    // The broker has the certificate itself, and needs no file.
    std::fs::remove_file(broker.folder().join("ca.pem")).unwrap();
    await_copied(&broker, "shop.a");
    broker.cli("mirror alter old --from 127.0.0.1:1").fails_with("needs the credentials again");

    broker.admin(&["mirror alter old --acls"]);
    assert!(broker.cli("mirror describe old").stderr.contains("need DESCRIBE on its cluster"));
    kafka
        .tool("kafka-acls --add --allow-principal User:mirror --operation describe --cluster")
        .succeeds();
    let acls = || broker.cli("acl list").succeeds();
    wait_until("the ACLs", || acls().lines().count() == 3);
    shown += &broker.cli("mirror describe old").succeeds();
    assert!(shown.contains("rights on the cluster are yours to give"), "{shown}");
    kafka
        .tool(
            "kafka-acls --remove --force --allow-principal User:mirror --operation read --group *",
        )
        .succeeds();
    wait_until("an ACL to go", || acls().lines().count() == 2);

    broker.write_file("ca.pem", std::fs::read(authority.certificate()).unwrap());
    let plan = broker.cli(&creation.replace("create old", "create other --dry-run")).succeeds();
    assert!(plan.lines().any(|it| it.starts_with("user") && it.contains("mirror ")), "{plan}");
    broker.write_file(
        "users.txt",
        format!("\u{feff}# from the vault\r\n\r\nmirror = {PASSWORD}\r\n"),
    );
    broker.admin(&["user import users.txt"]);
    assert!(
        Wire::log_in(&logins.to_string(), "mirror", PASSWORD)
            .fetch("shop.a", 0, 0)
            .error_code
            .is_ok()
    );

    for line in ["mirror list -o json", "mirror describe old -o json", "export", "audit -o json"] {
        shown += &broker.cli(line).succeeds();
    }
    shown += &(broker.http_get("/metrics").unwrap() + &broker.process().log());
    assert!(!shown.contains(PASSWORD) && !shown.contains("BEGIN CERTIFICATE"));
}
