//! What each port asks of those who reach it.

use std::path::PathBuf;

use tidegate_client::{TlsConnector, TlsProperties};
use tidegate_compat::{Authority, Cluster, PATIENCE, Run};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::*;

fn use_tls(broker: &mut Broker, authority: &Authority, protocols: &str) {
    broker.set(&format!("listener.security.protocol.map={protocols}"));
    broker.set(&format!("ssl.keystore.location={}", authority.issue("broker").display()));
    broker.set(&format!("ssl.truststore.location={}", authority.certificate().display()));
}

#[test]
fn the_cluster_port_needs_a_secret_or_an_authority_that_signs_no_clients() {
    let (shared, own) = (Authority::generate(), Authority::generate());
    let cluster = |listener: &str, setting: &str| {
        let mut cluster = Cluster::new(1, &["acl.enable=true", "ssl.client.auth=required"]);
        use_tls(&mut cluster[0], &shared, &format!("CLUSTER:SSL,{listener}:SSL"));
        cluster[0].write_file("copy.pem", std::fs::read(shared.certificate()).unwrap());
        cluster[0].set(setting);
        cluster
    };
    let trusting =
        |file: PathBuf| format!("listener.name.cluster.ssl.truststore.location={}", file.display());
    for (listener, setting) in
        [("PLAINTEXT", "cluster.secret=".into()), ("ADMIN", trusting("copy.pem".into()))]
    {
        let expected = format!("a certificate for {listener} can act as a broker");
        cluster(listener, &setting)[0].serve_command().run().fails_with(&expected);
    }
    let no_certificates = "listener.name.admin.ssl.client.auth=none";
    for setting in ["cluster.secret=sesame", &trusting(own.certificate()), no_certificates] {
        cluster("ADMIN", setting).restart();
    }
}

#[test]
fn a_sasl_listener_asks_for_certificates_only_under_its_own_prefix() {
    let (authority, mut broker) = (Authority::generate(), Broker::new(&GUARDED));
    use_tls(&mut broker, &authority, "PLAINTEXT:SASL_SSL");
    let produce = format!("produce orders --tls-ca {}", authority.certificate().display());
    broker.set("ssl.client.auth=required");
    broker.restart();
    as_root(&broker, &produce).succeeds();
    broker.set("listener.name.plaintext.ssl.client.auth=required");
    broker.restart();
    as_root(&broker, &produce).fails_with("cannot talk to the broker");
}

#[tokio::test]
async fn the_admin_port_closes_a_connection_that_stalls_before_http2_begins() {
    async fn stall(mut stream: impl AsyncRead + AsyncWrite + Unpin) {
        stream.write_all(b"PRI").await.unwrap();
        stream.flush().await.unwrap();
        let closing = tokio::time::timeout(PATIENCE, stream.read_to_end(&mut Vec::new())).await;
        assert!(closing.is_ok(), "the connection still holds its place");
    }
    let (authority, plain, mut secured) =
        (Authority::generate(), Broker::start(&[]), Broker::new(&[]));
    use_tls(&mut secured, &authority, "ADMIN:SSL");
    secured.restart();
    let connect = async |port: &Port| TcpStream::connect(port.to_string()).await.unwrap();
    let tls =
        TlsConnector::new(&TlsProperties::default().trusting(&authority.certificate())).unwrap();
    let address = secured.admin.to_string();
    let over_tls = tls.connect(connect(&secured.admin).await, &address).await.unwrap();
    tokio::join!(stall(over_tls), stall(connect(&plain.admin).await));
}

#[test]
fn a_cluster_port_beyond_loopback_needs_a_secret_or_its_own_authority() {
    let (authority, broker) = (Authority::generate(), Broker::new(&[]));
    // While the port is taken no run can open it, and one that tries says so.
    let _taken = std::net::TcpListener::bind(broker.peers.to_string()).unwrap();
    let serve = |host: &str, settings: &[&str]| {
        let mut command = broker.serve_command();
        command.arg(format!("--cluster-listen={host}:{}", broker.peers.number));
        command.arg(format!("--set=ssl.keystore.location={}", authority.issue("b").display()));
        command.arg(format!("--set=ssl.truststore.location={}", authority.certificate().display()));
        command.args(settings.iter().map(|setting| format!("--set={setting}"))).run()
    };
    for host in ["0.0.0.0", ""] {
        serve(host, &[]).fails_with("could act as a broker; set cluster.secret");
        serve(host, &["cluster.secret= "]).fails_with("set cluster.secret");
        let shared =
            ["listener.security.protocol.map=CLUSTER:SSL,ADMIN:SSL", "ssl.client.auth=required"];
        serve(host, &shared).fails_with("a certificate for ADMIN can act as a broker");
        for guard in ["cluster.secret=sesame", "listener.security.protocol.map=CLUSTER:SSL"] {
            serve(host, &[guard]).fails_with("cannot listen on");
        }
    }
}

#[test]
fn a_controller_listener_from_kafka_never_serves_clients() {
    for (name, is_voter) in [("CONTROLLER", false), ("controller", false), ("QUORUM", true)] {
        let mut broker = Broker::new(&[]);
        let (kafka, controller) = (broker.kafka.to_string(), broker.peers.to_string());
        broker.set(&format!("listeners=SASL_PLAINTEXT://{kafka},{name}://{controller}"));
        broker.set(&format!("listener.security.protocol.map={name}:PLAINTEXT"));
        if is_voter {
            broker.set(&format!("controller.quorum.voters=1@{controller}"));
        }
        broker.serve_command().run().fails_with("is for Kafka's controllers");
    }
}

#[test]
fn a_broker_that_cannot_answer_yet_holds_its_ports_and_refuses_connections() {
    let mut cluster = Cluster::new(2, &crate::cluster::CALM);
    cluster[0].launch();
    tidegate_compat::wait_until("the start", || cluster[0].http_get("/healthz").is_some());
    for port in [&cluster[0].kafka, &cluster[0].admin] {
        let refusal = std::net::TcpStream::connect(port.to_string()).unwrap_err();
        assert_eq!(refusal.kind(), std::io::ErrorKind::ConnectionRefused);
        assert!(std::net::TcpListener::bind(port.to_string()).is_err());
    }
    cluster[1].launch();
    cluster[0].wait_until_ready();
    cluster[0].admin(&["produce orders"]);
}
