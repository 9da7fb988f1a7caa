use super::*;

fn translated(text: &str) -> Translation {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server.properties");
    std::fs::write(&path, text).unwrap();
    translate(input::read_properties(&path).unwrap(), &Configs::new())
}

const COMBINED: &str =
    "process.roles=broker,controller\nnode.id=2\ncontroller.listener.names=CONTROLLER\n";

#[test]
fn a_sole_voter_keeps_its_cluster_port_on_loopback() {
    for quorum in [
        "controller.quorum.voters=2@kafka:9093",
        "controller.quorum.bootstrap.servers=localhost:9093",
        "",
    ] {
        let file = translated(&format!(
            "{COMBINED}listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n{quorum}"
        ));
        assert_eq!(file.obstacles, [""; 0]);
        let config = StaticConfig::new(file.settings).unwrap().broker;
        assert_eq!(config.listeners, ["PLAINTEXT://:9092"]);
        assert_eq!(config.voters, ["2@127.0.0.1:9093"]);
        assert_eq!(config.cluster_listen, "127.0.0.1:9093");
        assert!(!config.cluster_secret.0.is_empty());
    }
}

#[test]
fn several_voters_use_the_controllers_listener_with_its_tls() {
    let file = translated(&format!(
        "{COMBINED}controller.quorum.voters=1@a:9093,2@b:9093,3@c:9093
         listeners=OUT://:9092,CONTROLLER://b:9093
         listener.security.protocol.map=OUT:SASL_PLAINTEXT,CONTROLLER:SSL
         listener.name.controller.ssl.keystore.location=b.p12
         listener.name.controller.ssl.truststore.location=brokers.p12
         sasl.enabled.mechanisms=PLAIN
         listener.name.out.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule \\
             required username=\"admin\" password=\"a\" user_admin=\"a\" user_shop=\"s\";
         num.io.threads=16"
    ));
    assert_eq!(file.obstacles, [""; 0]);
    assert_eq!(Vec::from_iter(file.not_needed), ["num.io.threads"]);
    let config = StaticConfig::new(file.settings).unwrap();
    let cluster = config.cluster_listener.unwrap();
    assert_eq!(cluster.bind.to_string(), "b:9093");
    assert_eq!(cluster.tls.unwrap().properties.0["ssl.truststore.location"], "brokers.p12");
    assert_eq!(config.broker.bootstrap_users.0, ",admin:a,,shop:s,");
    assert!(config.broker.cluster_secret.0.is_empty());
}

#[test]
fn all_that_cannot_be_honoured_is_named_together() {
    let file = translated(
        "process.roles=broker
         log.dirs=/a,/b
         listeners=SASL_SSL://:9092
         authorizer.class.name=com.example.Opa
         create.topic.policy.class.name=com.example.Policy
         delegation.token.secret.key=hunter2
         log.retention.hour=1
         transaction.two.phase.commit.enable=false",
    );
    let keys = [
        "process.roles",
        "log.dirs",
        "sasl.enabled.mechanisms",
        "authorizer.class.name",
        "create.topic.policy.class.name",
        "delegation.token.secret.key",
        "did you mean log.retention.hours",
    ];
    let text = file.obstacles.join("\n");
    assert_eq!(file.obstacles.len(), keys.len(), "{text}");
    assert!(keys.iter().all(|key| text.contains(key)) && !text.contains("hunter2"), "{text}");
}

#[test]
fn replication_never_loses_its_tls_unnoticed() {
    let file = translated(&format!(
        "{COMBINED}controller.quorum.voters=1@a:9093,2@b:9093
         listeners=SSL://:9092,CONTROLLER://:9093
         cluster.secret=a-long-and-random-text
         security.inter.broker.protocol=SSL"
    ));
    assert!(matches!(&file.obstacles[..], [only] if only.contains("has no TLS")));
}

#[test]
fn a_controller_listener_that_kafka_guarded_is_not_left_open() {
    for (protocol, more, is_refused) in [
        ("SASL_SSL", "", true),
        ("SSL", "authorizer.class.name=kafka.security.authorizer.AclAuthorizer", true),
        ("PLAINTEXT", "", true),
        ("SASL_SSL", "cluster.secret=", true),
        ("SASL_SSL", "listener.name.controller.ssl.truststore.password=x", true),
        ("SASL_SSL", "listener.name.controller.ssl.truststore.location=company.p12", true),
        ("SASL_SSL", "cluster.secret=a-long-and-random-text", false),
        ("SASL_SSL", "listener.name.controller.ssl.truststore.location=own.p12", false),
    ] {
        let file = translated(&format!(
            "{COMBINED}controller.quorum.voters=1@a:9093,2@b:9093
             listeners=OUT://:9092,CONTROLLER://b:9093
             listener.security.protocol.map=OUT:SSL,CONTROLLER:{protocol}
             ssl.truststore.location=company.p12
             {more}"
        ));
        assert_eq!(file.obstacles.len(), usize::from(is_refused), "{protocol} {more}");
    }
}

#[test]
fn an_empty_cleanup_policy_keeps_records_for_ever() {
    assert_eq!(translated("log.cleanup.policy=").settings["log.cleanup.policy"], "");
}
