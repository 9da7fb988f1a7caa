//! Whatever safe certificate Kafka takes works on every port, and an unsafe one works on none.

use std::path::Path;

use tidegate_compat::{Authority, Client, Cluster, Job, KeyType, Profile, Record, Run, wait_until};

use super::*;

const ROOT: Profile = Profile { hosts: &[], is_authority: true, ..Profile::USUAL };
/// What `openssl x509 -req` makes with no extensions. Its common name must be the host's.
const VERSION_1: Profile = Profile { hosts: &[], ..Profile::USUAL };

/// TLS with client certificates on every port, for brokers that are reached as `localhost`.
fn secure(broker: &mut Broker, identity: &Path, trusted: &Path) {
    for setting in [
        "listener.security.protocol.map=PLAINTEXT:SSL,ADMIN:SSL,CLUSTER:SSL".into(),
        "ssl.client.auth=required".into(),
        format!("ssl.keystore.location={}", identity.display()),
        format!("ssl.truststore.location={}", trusted.display()),
        format!("advertised.listeners=PLAINTEXT://localhost:{}", broker.kafka.number),
    ] {
        broker.set(&setting);
    }
    for voters in broker.arguments.iter_mut().filter(|it| it.starts_with("--voters")) {
        *voters = voters.replace("127.0.0.1", "localhost");
    }
}

fn cli(broker: &Broker, line: &str, identity: &Path, trusted: &Path) -> Finished {
    let mut command = broker.cli_command(line);
    command.env("TIDEGATE_ADMIN", format!("localhost:{}", broker.admin.number));
    command.env("TIDEGATE_BOOTSTRAP", format!("localhost:{}", broker.kafka.number));
    command.env("TIDEGATE_TLS_CERT", identity).env("TIDEGATE_TLS_KEY", identity);
    command.env("TIDEGATE_TLS_CA", trusted).run_with_input("record\n")
}

#[track_caller]
fn assert_works_on_every_port(identity: &Path, trusted: &Path) {
    let mut cluster = Cluster::new(2, &crate::cluster::CALM);
    cluster.iter_mut().for_each(|broker| secure(broker, identity, trusted));
    cluster.restart();
    cli(&cluster[0], "topic create orders --replication-factor 2", identity, trusted).succeeds();
    cli(&cluster[1], "produce orders", identity, trusted).succeeds();
    let audit = cli(&cluster[1], "audit", identity, trusted).succeeds();
    assert!(audit.contains("User:CN=localhost"), "{audit}");
}

#[test]
fn every_safe_curve_key_and_hash_works_in_version_1_and_3() {
    let cases = [
        (KeyType::Rsa(2048), "SHA256"),
        (KeyType::P256, "SHA512"),
        (KeyType::P384, "SHA3-256"),
        (KeyType::P521, "SHA384"),
        (KeyType::RsaPss(2048), "SHA224"),
        (KeyType::Ed25519, ""),
        (KeyType::Ed448, ""),
    ];
    for ((key, hash), profile) in cases.into_iter().zip([VERSION_1, Profile::USUAL].repeat(4)) {
        println!("{key:?} with {hash}");
        let authority = Authority::self_signed("root", Profile { key, hash, ..ROOT });
        let identity = authority.issue_with("localhost", Profile { key, hash, ..profile });
        assert_works_on_every_port(&identity, &authority.certificate());
    }
}

#[test]
fn a_certificate_in_the_trust_store_is_trusted_whoever_signed_it() {
    // The first is what `openssl req -x509` makes.
    for profile in [ROOT, VERSION_1] {
        let own = Authority::self_signed("localhost", profile);
        assert_works_on_every_port(&own.identity(), &own.certificate());
    }
    let intermediate = Authority::generate().intermediate("intermediate");
    assert_works_on_every_port(&intermediate.issue("localhost"), &intermediate.certificate());
}

#[test]
fn java_and_librdkafka_talk_to_a_broker_with_a_version_1_certificate() {
    let rsa = KeyType::Rsa(2048);
    let authority = Authority::self_signed("root", Profile { key: rsa, ..ROOT });
    let old = Profile { key: rsa, ..VERSION_1 };
    let (mut broker, trusted) = (Broker::new(&[]), authority.certificate());
    secure(&mut broker, &authority.issue_with("localhost", old), &trusted);
    broker.restart();
    let identity = authority.issue_with("ann", Profile { key: KeyType::P521, ..old });
    for client in [Client::Java, Client::Librdkafka] {
        let job = Job::new(client, &format!("localhost:{}", broker.kafka.number), "orders");
        job.tls(&trusted, Some(&identity)).produce([Record::new("sent")]);
    }
}

#[test]
fn a_pem_file_works_however_it_was_saved_and_joined() {
    let (root, other) = (Authority::generate(), Authority::generate());
    let intermediate = root.intermediate("intermediate");
    let join = |files: [&Path; 2]| {
        let saved = files.map(|file| std::fs::read_to_string(file).unwrap());
        let saved =
            saved.map(|text| format!("\u{feff}{}", text.trim().replace('\n', " \r\n\r\n  ")));
        std::fs::write(files[1], saved.concat()).unwrap();
    };
    let identity = intermediate.issue("localhost");
    join([&intermediate.certificate(), &identity]);
    join([&other.certificate(), &root.certificate()]);
    assert_works_on_every_port(&identity, &root.certificate());
}

#[test]
fn an_unsafe_expired_or_misnamed_certificate_is_refused_with_the_cause() {
    let authority = Authority::generate();
    let (trusted, good) = (authority.certificate(), authority.issue("good"));
    let presenting = |identity: &Path| {
        let mut broker = Broker::new(&[]);
        secure(&mut broker, identity, &trusted);
        broker
    };
    let weak = authority.issue_with("weak", Profile { key: KeyType::Rsa(1024), ..Profile::USUAL });
    presenting(&weak).serve_command().run().fails_with("weak.pem for TLS: ee key too small");

    let mut broker = presenting(&good);
    broker.restart();
    let sha1 = Profile { hash: "SHA1", ..Profile::USUAL };
    let expired = Profile { days_left: -1, ..Profile::USUAL };
    let stranger = Authority::self_signed("good", ROOT);
    let clients = [
        (authority.issue_with("sha1", sha1), "too weak"),
        (authority.issue_with("expired", expired), "certificate has expired"),
        (stranger.identity(), "self-signed certificate"),
    ];
    for (identity, cause) in clients {
        cli(&broker, "topic list", &identity, &trusted).fails_with("--tls-cert");
        cli(&broker, "produce orders", &identity, &trusted)
            .fails_with("the TLS connection failed: ");
        wait_until(cause, || broker.process().log().contains(cause));
    }

    let servers = [
        ("localhost", expired, "certificate has expired"),
        ("localhost", sha1, "too weak"),
        ("elsewhere", VERSION_1, "hostname mismatch"),
        ("localhost", Profile { hosts: &["elsewhere"], ..Profile::USUAL }, "hostname mismatch"),
    ];
    for (name, profile, cause) in servers {
        let mut broker = presenting(&authority.issue_with(name, profile));
        broker.restart();
        for line in ["topic list", "produce orders"] {
            cli(&broker, line, &good, &trusted).fails_with(cause);
        }
    }
}
