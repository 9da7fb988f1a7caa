//! Burrow, which reads `__consumer_offsets` itself.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use tidegate_compat::{Client, Port, Process, Record, http_get, wait_until};

use super::*;

fn status_of(zookeeper: &Port) -> Option<String> {
    let mut socket = TcpStream::connect(zookeeper.to_string()).ok()?;
    socket.set_read_timeout(Some(Duration::from_secs(1))).ok()?;
    socket.write_all(b"srvr").ok()?;
    std::io::read_to_string(socket).ok()
}

#[test]
fn burrow_reports_the_lag_that_the_broker_does() {
    let broker = Broker::start(&["offsets.topic.num.partitions=2"]);
    broker.admin(&["topic create orders --partitions 2"]);
    let records = |count| (0..count).map(|number| Record::new(number).to_partition(number % 2));
    let job = broker.client(Client::Java, "orders");
    job.clone().produce(records(10));
    job.clone().group("billing").consume(10);
    job.produce(records(7));

    // Burrow does not start without ZooKeeper, though it keeps only a lock there.
    let (zookeeper, http, kafka) = (Port::reserve(), Port::reserve(), broker.bootstrap());
    broker.write_file(
        "zoo.cfg",
        format!(
            "clientPortAddress=127.0.0.1\nclientPort={}\ndataDir=zoo\nadmin.enableServer=false",
            zookeeper.number
        ),
    );
    let mut java = Command::new("java");
    java.arg("-cp")
        .arg(installed("zookeeper"))
        .args(["org.apache.zookeeper.server.ZooKeeperServerMain", "zoo.cfg"]);
    let _zookeeper = Process::spawn(java.current_dir(broker.folder()));
    wait_until("ZooKeeper to serve", || {
        status_of(&zookeeper).is_some_and(|it| it.contains("Mode"))
    });
    let config = format!(
        r#"
        general.pidfile = "burrow.pid"
        zookeeper.servers = ["{zookeeper}"]
        httpserver.default.address = "{http}"
        client-profile.test.kafka-version = "2.0.0"
        cluster.local = {{ class-name = "kafka", servers = ["{kafka}"], client-profile = "test", offset-refresh = 1 }}
        consumer.local = {{ class-name = "kafka", servers = ["{kafka}"], client-profile = "test", cluster = "local" }}
        "#
    );
    broker.write_file("burrow.toml", config);
    let mut burrow = Process::spawn(Command::new(installed("burrow")).current_dir(broker.folder()));

    let expected = json!([4, 3]);
    assert_eq!(
        column(&broker.cli("group describe billing -o json").json()["offsets"], "lag"),
        expected
    );
    wait_until("Burrow to report the lag", || {
        assert_eq!(burrow.exit_status(), None, "{:?}", burrow.finish());
        let reply = http_get(&http, "/v3/kafka/local/consumer/billing/lag").unwrap_or_default();
        let reply: Value = serde_json::from_str(&reply).unwrap_or_default();
        column(&reply["status"]["partitions"], "current_lag") == expected
    });
}
