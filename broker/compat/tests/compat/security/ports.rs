//! What each port asks of those who reach it.

use std::path::PathBuf;

use tidegate_client::{TlsFiles, client_config, handshake};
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
    let config = client_config(&TlsFiles { ca: authority.certificate(), identity: None }).unwrap();
    let address = secured.admin.to_string();
    let over_tls = handshake(connect(&secured.admin).await, &address, config).await.unwrap();
    tokio::join!(stall(over_tls), stall(connect(&plain.admin).await));
}
