//! The files that a Kafka team has: `server.properties`, key stores and `client.properties`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use openssl::nid::Nid;
use openssl::pkcs12::Pkcs12;
use openssl::pkey::PKey;
use openssl::ssl::{SslConnector, SslMethod};
use openssl::symm::Cipher;
use openssl::x509::X509;
use tidegate_compat::{
    Authority, Client, Job, Kafka, KeyType, Process, Profile, Record, Run, installed, tidegate,
    wait_until,
};

use super::*;

/// Starts a broker from nothing but the file, apart from the two ports that Kafka does not have.
fn serve(broker: &Broker, properties: &str) -> Command {
    broker.write_file("server.properties", properties);
    let mut command = tidegate();
    command.current_dir(broker.folder()).args(["serve", "--config", "server.properties"]);
    command.args([
        format!("--admin-listen={}", broker.admin),
        format!("--metrics-listen={}", broker.metrics),
    ]);
    command
}

fn start(broker: &Broker, properties: &str) -> Process {
    let mut process = Process::spawn(&mut serve(broker, properties));
    wait_until("the broker to be ready", || {
        assert_eq!(process.exit_status(), None);
        broker.http_get("/readyz").is_some()
    });
    process
}

fn keytool(folder: &Path, line: &str) {
    let mut keytool = Command::new(installed("jvm").with_file_name("keytool"));
    keytool.current_dir(folder).args(line.split(' ')).arg("-noprompt").run().succeeds();
}

/// Saves `NAME.p12`, and `NAME-old.p12` with the ciphers of Java 8. The password is `store-pw`.
fn save_pkcs12(folder: &Path, name: &str, pem: &Path) {
    let pem = fs::read(pem).unwrap();
    let (key, certificate) =
        (PKey::private_key_from_pem(&pem).unwrap(), X509::from_pem(&pem).unwrap());
    let mut builder = Pkcs12::builder();
    builder.name(name).pkey(&key).cert(&certificate);
    let save = |file: String, store: Pkcs12| {
        fs::write(folder.join(file), store.to_der().unwrap()).unwrap()
    };
    save(format!("{name}.p12"), builder.build2("store-pw").unwrap());
    let _old_ciphers = openssl::provider::Provider::try_load(None, "legacy", true).unwrap();
    builder.cert_algorithm(Nid::PBE_WITHSHA1AND40BITRC2_CBC);
    builder.key_algorithm(Nid::PBE_WITHSHA1AND3_KEY_TRIPLEDES_CBC);
    save(format!("{name}-old.p12"), builder.build2("store-pw").unwrap());
}

#[test]
fn the_settings_that_kafka_ships_start_a_broker_however_the_file_was_saved() {
    let broker = Broker::new(&[]);
    let (kafka, controller) = (&broker.kafka, &broker.peers);
    let clean = format!(
        "# A comment\nprocess.roles=broker,controller\nnode.id=1\n\
         controller.quorum.bootstrap.servers={controller}\n\
         listeners=PLAINTEXT://{kafka},CONTROLLER://{controller}\n\
         inter.broker.listener.name=PLAINTEXT\n\
         advertised.listeners=PLAINTEXT://{kafka},CONTROLLER://{controller}\n\
         controller.listener.names=CONTROLLER\n\
         listener.security.protocol.map=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,SSL:SSL,\\\n\
           SASL_PLAINTEXT:SASL_PLAINTEXT,SASL_SSL:SASL_SSL\n\
         num.network.threads=3\nnum.io.threads=8\nsocket.send.buffer.bytes=102400\n\
         socket.receive.buffer.bytes=102400\nsocket.request.max.bytes=104857600\n\
         log.dirs=logs\nnum.partitions=4\nnum.recovery.threads.per.data.dir=1\n\
         offsets.topic.replication.factor=1\nshare.coordinator.state.topic.replication.factor=1\n\
         share.coordinator.state.topic.min.isr=1\ntransaction.state.log.replication.factor=1\n\
         transaction.state.log.min.isr=1\nlog.retention.hours=168\nlog.segment.bytes=1073741824\n\
         log.retention.check.interval.ms=300000\n"
    );
    let from_windows = format!("\u{feff}{}\r\n", clean.replace('=', " = ").replace('\n', "\r\n"));
    for (number, text) in [clean, from_windows].iter().enumerate() {
        let process = start(&broker, text);
        let created = broker.cli(&format!("topic create orders-{number} -o json")).json();
        assert_eq!(created["partitions"], 4);
        assert_eq!(process.log().matches("num.io.threads, num.network.threads").count(), 1);
    }
    assert!(broker.folder().join("logs/orders-0-3").is_dir());
}

#[test]
fn a_production_file_keeps_its_key_stores_users_and_acls() {
    let (broker, authority, mutual) = (Broker::new(&[]), Authority::generate(), Port::reserve());
    let (folder, kafka, controller) = (broker.folder(), &broker.kafka, &broker.peers);
    save_pkcs12(folder, "broker", &authority.issue("broker"));
    save_pkcs12(folder, "shop", &authority.issue("Shop.apps"));
    fs::copy(authority.certificate(), folder.join("ca.pem")).unwrap();
    keytool(
        folder,
        "-importkeystore -srckeystore broker.p12 -srcstorepass store-pw -srcalias broker -destkeystore broker.jks -deststoretype JKS -deststorepass store-pw -destkeypass key-pw",
    );
    keytool(
        folder,
        "-importcert -file ca.pem -keystore trust.jks -storetype JKS -storepass trust-pw",
    );
    keytool(
        folder,
        "-importcert -file ca.pem -keystore trust.p12 -storetype PKCS12 -storepass trust-pw",
    );
    let properties = format!(
        r#"process.roles=broker,controller
           broker.id=7
           controller.quorum.voters=7@{controller}
           listeners=CLIENT://{kafka},MUTUAL://{mutual},CONTROLLER://{controller}
           controller.listener.names=CONTROLLER
           inter.broker.listener.name=MUTUAL
           listener.security.protocol.map=CLIENT:SASL_SSL,MUTUAL:SSL,CONTROLLER:SSL
           log.dir=logs
           ssl.keystore.location=broker.jks
           ssl.keystore.password=store-pw
           ssl.key.password=key-pw
           ssl.truststore.location=trust.p12
           ssl.truststore.password=trust-pw
           ssl.enabled.protocols=TLSv1.2,TLSv1.1
           ssl.cipher.suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,TLS_RSA_WITH_AES_128_CBC_SHA
           ssl.endpoint.identification.algorithm=
           listener.name.mutual.ssl.client.auth=required
           ssl.principal.mapping.rules=RULE:^CN=(.*)\\.apps$/$1/L
           sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-512
           listener.name.client.plain.sasl.jaas.config=\
               org.apache.kafka.common.security.plain.PlainLoginModule required user_admin="p=w";
           authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
           super.users=User:admin;User:CN=broker
           compression.zstd.level=6
           replica.fetch.max.bytes=10485760"#
    );
    serve(&broker, &properties.replace("=store-pw", "=wrong"))
        .run()
        .fails_with("ssl.keystore.password is missing or wrong");
    let _process = start(&broker, &properties);
    broker.write_file(
        "admin.properties",
        "security.protocol=sasl_ssl\r\nsasl.mechanism=SCRAM-SHA-512\r\nssl.truststore.location=trust.jks\r\n\
         sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required \\\r\n\
         \tusername=\"admin\" \\\r\n\tpassword=\"p=w\";\r\nlinger.ms=5\r\n",
    );
    let as_admin =
        |line: &str| broker.cli_command(&format!("{line} --command-config admin.properties"));
    broker.cli("topic create orders").fails_with("no ACL lets User:ANONYMOUS");
    as_admin("topic create orders").run().succeeds();
    as_admin("acl create --principal User:shop --operation read,write --topic orders")
        .run()
        .succeeds();
    let java = Job::new(Client::Java, &mutual.to_string(), "orders")
        .tls(&authority.certificate(), Some(&authority.issue("SHOP.apps")));
    java.produce([Record::new("one")]);
    assert_eq!(as_admin("consume orders --from-beginning --until-end").run().succeeds(), "one\n");

    // Each way of keeping the client's key.
    let rsa = fs::read(
        authority.issue_with("Shop.apps", Profile { key: KeyType::Rsa(2048), ..Profile::USUAL }),
    )
    .unwrap();
    let (key, certificate) = (
        PKey::private_key_from_pem(&rsa).unwrap(),
        X509::from_pem(&rsa).unwrap().to_pem().unwrap(),
    );
    let encrypted =
        key.private_key_to_pem_pkcs8_passphrase(Cipher::aes_256_cbc(), b"key-pw").unwrap();
    let traditional =
        key.rsa().unwrap().private_key_to_pem_passphrase(Cipher::aes_128_cbc(), b"key-pw").unwrap();
    broker.write_file("traditional.pem", [traditional, certificate.clone()].concat());
    let inline = |pem: &[u8]| String::from_utf8_lossy(pem).trim().replace('\n', " \\\n  ");
    let consume = |identity: &str| {
        let common = format!(
            "security.protocol=SSL\nbootstrap.servers={mutual}\nssl.truststore.location=ca.pem"
        );
        broker.write_file("shop.properties", format!("{common}\n{identity}"));
        let mut command = broker.cli_command(
            "consume orders --from-beginning --until-end --command-config shop.properties",
        );
        command.env_remove("TIDEGATE_BOOTSTRAP").run()
    };
    for identity in [
        "ssl.keystore.location=shop.p12\nssl.keystore.password=store-pw".into(),
        "ssl.keystore.location=shop-old.p12\nssl.keystore.password=store-pw\nssl.keystore.type=JKS"
            .into(),
        "ssl.keystore.location=traditional.pem\nssl.key.password=key-pw".into(),
        format!(
            "ssl.key.password=key-pw\nssl.keystore.key={}\nssl.keystore.certificate.chain={}",
            inline(&encrypted),
            inline(&certificate)
        ),
    ] {
        assert_eq!(consume(&identity).succeeds(), "one\n", "{identity}");
    }
    consume("ssl.keystore.location=traditional.pem")
        .fails_with("ssl.key.password is missing or wrong");
    let unmapped = format!("ssl.keystore.location={}", authority.issue("admin").display());
    assert!(!consume(&unmapped).status.success());
}

#[test]
fn several_voters_form_a_cluster_from_their_files_once_their_port_is_guarded() {
    let brokers = [(); 2].map(|()| Broker::new(&[]));
    let voters = format!("0@{},1@{}", brokers[0].peers, brokers[1].peers);
    let properties = |id: usize, controller: String| {
        format!(
            "process.roles=controller,broker\nnode.id={id}\ncontroller.quorum.voters={voters}\nlog.dirs=logs\n\
             listeners=PLAINTEXT://{},QUORUM://{controller}\ncontroller.listener.names=QUORUM\n\
             listener.security.protocol.map=QUORUM:PLAINTEXT\ndefault.replication.factor=2",
            brokers[id].kafka
        )
    };
    let everywhere = brokers[0].peers.to_string().replace("127.0.0.1", "");
    serve(&brokers[0], &properties(0, everywhere)).run().fails_with("set cluster.secret");
    let _first =
        Process::spawn(&mut serve(&brokers[0], &properties(0, brokers[0].peers.to_string())));
    let _second = start(&brokers[1], &properties(1, brokers[1].peers.to_string()));
    wait_until("both brokers", || brokers[1].cli("topic create orders").status.success());
}

#[test]
fn several_voters_use_the_key_stores_of_their_controller_listener() {
    let (brokers, authority) = ([(); 2].map(|()| Broker::new(&[])), Authority::generate());
    let voters = format!("0@{},1@{}", brokers[0].peers, brokers[1].peers);
    let properties = [0, 1].map(|id| {
        let broker = &brokers[id];
        save_pkcs12(broker.folder(), "quorum", &authority.issue("broker"));
        format!(
            "process.roles=controller,broker\nnode.id={id}\ncontroller.quorum.voters={voters}\nlog.dirs=logs\n\
             listeners=PLAINTEXT://{},QUORUM://{}\ncontroller.listener.names=QUORUM\n\
             listener.security.protocol.map=QUORUM:SSL\ndefault.replication.factor=2\n\
             listener.name.quorum.ssl.keystore.location=quorum.p12\n\
             listener.name.quorum.ssl.keystore.password=store-pw\n\
             listener.name.quorum.ssl.client.auth=required\n\
             listener.name.quorum.ssl.truststore.type=PEM\n\
             listener.name.quorum.ssl.truststore.location={}",
            broker.kafka,
            broker.peers,
            authority.certificate().display()
        )
    });
    let _first = Process::spawn(&mut serve(&brokers[0], &properties[0]));
    let _second = start(&brokers[1], &properties[1]);
    wait_until("both brokers", || brokers[1].cli("topic create orders").status.success());
    let mut tls = SslConnector::builder(SslMethod::tls()).unwrap();
    tls.set_ca_file(authority.certificate()).unwrap();
    let stream = TcpStream::connect(brokers[1].peers.to_string()).unwrap();
    tls.build()
        .connect("127.0.0.1", stream)
        .expect("the cluster port shows the key store's certificate");
}

#[test]
fn a_folder_with_kafkas_data_is_left_untouched() {
    let ([kafka], broker) = (Kafka::format(&[], &[]), Broker::new(&[]));
    let listing = || {
        let entries = fs::read_dir(kafka.data_dir()).unwrap().map(Result::unwrap);
        Vec::from_iter(entries.map(|it| (it.path(), it.metadata().unwrap().modified().unwrap())))
    };
    let (before, properties) = (
        listing(),
        format!("listeners=PLAINTEXT://{}\nlog.dirs={}", broker.kafka, kafka.data_dir().display()),
    );
    serve(&broker, &properties).run().fails_with("holds Apache Kafka's data");
    assert_eq!(listing(), before);
}
