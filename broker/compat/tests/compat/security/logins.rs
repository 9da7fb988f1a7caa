//! TLS and SASL under real clients, with users and ACLs from Kafka's own tools.

use std::path::PathBuf;
use std::time::Duration;

use tidegate_compat::{Authority, Client, Event, Job, Record, Run, Server, wait_until};

use super::*;

const CLIENTS: [Client; 3] = [Client::Java, Client::Librdkafka, Client::FranzGo];

struct Secured {
    broker: Broker,
    authority: Authority,
    keystore: PathBuf,
    sasl: Port,
    mutual: Port,
}

impl Secured {
    /// The usual Kafka port is plain, and its anonymous callers are the administrator.
    fn start() -> Self {
        let (authority, sasl, mutual) = (Authority::generate(), Port::reserve(), Port::reserve());
        let keystore = authority.issue("broker");
        let mut broker = Broker::new(&[
            "acl.enable=true",
            "offsets.topic.num.partitions=1",
            "super.users=User:ANONYMOUS",
        ]);
        for setting in [
            format!("listeners=PLAINTEXT://{},SASL_SSL://{sasl},MUTUAL://{mutual}", broker.kafka),
            format!("ssl.keystore.location={}", keystore.display()),
            format!("ssl.truststore.location={}", authority.certificate().display()),
            "listener.security.protocol.map=MUTUAL:SSL".into(),
            "listener.name.mutual.ssl.client.auth=required".into(),
        ] {
            broker.set(&setting);
        }
        broker.restart();
        // librdkafka looks for a group's coordinator even when it uses no group.
        broker.admin(&[
            "topic create orders",
            "acl create --principal User:* --operation describe --group *",
        ]);
        Self { broker, authority, keystore, sasl, mutual }
    }

    fn job(&self, client: Client, port: &Port) -> Job {
        Job::new(client, &port.to_string(), "orders").tls(&self.authority.certificate(), None)
    }
}

/// Waits for a consumer to report one of these causes, as an error or in its log.
#[track_caller]
fn assert_refused(job: Job, causes: &[&str]) {
    let (mut consumer, mut said) = (job.consumer(), String::new());
    wait_until(&format!("one of {causes:?}"), || {
        match consumer.next_event_within(Duration::from_millis(50)) {
            Some(Event::Error(error)) => said += &error,
            other => assert_eq!(other, None),
        }
        let said = format!("{said}{}", consumer.process.log());
        causes.iter().any(|cause| said.contains(cause))
    });
}

#[test]
fn each_mechanism_works_over_tls_and_a_wrong_password_says_so() {
    let mut secured = Secured::start();
    for credential in
        ["SCRAM-SHA-256=[password=sesame]", "SCRAM-SHA-512=[iterations=8192,password=sesame]"]
    {
        secured
            .broker
            .tool(&format!("kafka-configs --alter --user ann --add-config {credential}"))
            .succeeds();
    }
    let described = secured.broker.tool("kafka-configs --describe --user ann").succeeds();
    assert!(described.contains("SCRAM-SHA-512=iterations=8192"), "{described}");
    let grant = "--allow-principal User:ann --operation Read --operation Write --topic orders";
    secured.broker.tool(&format!("kafka-acls --add {grant}")).succeeds();
    assert!(secured.broker.tool("kafka-acls --list").succeeds().contains("principal=User:ann"));

    for client in CLIENTS {
        for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
            let job = secured.job(client, &secured.sasl).sasl(mechanism, "ann", "sesame");
            let (_, offset) = job.clone().produce([Record::new(mechanism)])[0];
            assert_eq!(job.seek(offset).consume(1)[0].text(), mechanism, "{client:?}");
        }
        for mechanism in ["PLAIN", "SCRAM-SHA-512"] {
            let wrong = secured.job(client, &secured.sasl).sasl(mechanism, "ann", "wrong");
            assert_refused(wrong, &["Authentication failed"]);
        }
    }

    secured.broker.tool(&format!("kafka-acls --remove --force {grant}")).succeeds();
    let revoked = secured.job(Client::Java, &secured.sasl).sasl("PLAIN", "ann", "sesame");
    assert_refused(revoked, &["TopicAuthorizationException"]);
    assert!(!secured.broker.process().log().contains("sesame"));
    let mut search = std::process::Command::new("grep");
    assert_eq!(
        search.args(["-r", "sesame"]).arg(secured.broker.data_dir()).run().status.code(),
        Some(1)
    );
}

#[test]
fn a_certificate_is_a_login_and_a_wrong_one_says_so() {
    let (secured, stranger) = (Secured::start(), Authority::generate());
    secured
        .broker
        .admin(&["acl create --principal User:CN=ann --operation read,write --topic orders"]);
    let (trusted, ann, forged) =
        (secured.authority.certificate(), secured.authority.issue("ann"), stranger.issue("ann"));
    for client in CLIENTS {
        let job = secured.job(client, &secured.mutual);
        let certified = job.clone().tls(&trusted, Some(&ann));
        let (_, offset) = certified.clone().produce([Record::new("certified")])[0];
        assert_eq!(certified.seek(offset).consume(1)[0].text(), "certified");

        let causes =
            ["certificate", "SslAuthenticationException", "SSL handshake failed", "alert", "tls:"];
        assert_refused(job.clone().tls(&stranger.certificate(), Some(&ann)), &causes);
        assert_refused(job.clone().tls(&trusted, Some(&forged)), &causes);
        assert_refused(job, &causes);
    }
}

#[test]
fn a_changed_certificate_is_served_with_no_restart() {
    let (secured, successor) = (Secured::start(), Authority::generate());
    let Secured { broker, authority, keystore, mutual, .. } = &secured;
    broker.admin(&["acl create --principal User:* --operation read --topic orders"]);
    let consume = |trusting: &Authority| {
        let (ca, identity) = (trusting.certificate(), authority.issue("ann"));
        let tls =
            format!("--tls-ca {} --tls-cert {1} --tls-key {1}", ca.display(), identity.display());
        broker.cli(&format!("consume orders --until-end --bootstrap {mutual} {tls}"))
    };
    consume(authority).succeeds();
    consume(&successor).fails_with("certificate");
    std::fs::copy(successor.issue("broker"), keystore).unwrap();
    wait_until("the new certificate", || consume(&successor).status.success());
    consume(authority).fails_with("certificate");
}
