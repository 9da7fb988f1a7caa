//! The oldest source: Kafka 2.8 with ZooKeeper.

use std::net::TcpStream;
use std::process::Command;

use tidegate_compat::{Client, Port, Process, installed, wait_until};
use tidegate_protocol::messages::create_topics::{CreatableTopic, CreateTopicsRequest};

use super::*;
use crate::kafka::numbers;

struct OldKafka(Port);

impl Server for OldKafka {
    fn bootstrap(&self) -> String {
        self.0.to_string()
    }
}

impl OldKafka {
    /// With ZooKeeper, Kafka answers before it knows of any broker, and before a deletion has ended.
    fn create_when_able(&self, topic: &str) {
        let topics = vec![CreatableTopic {
            name: topic.into(),
            num_partitions: 1,
            replication_factor: 1,
            ..Default::default()
        }];
        let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
        wait_until("Kafka to create a topic", || {
            self.wire().call(&request).topics[0].error_code.is_ok()
        });
    }
}

#[test]
fn kafka_2_8_gives_its_records_configs_and_offsets_and_its_re_creations_show() {
    let (broker, kafka, zookeeper) =
        (Broker::start(&[]), OldKafka(Port::reserve()), Port::reserve());
    let start = |class: &str, port: &Port, properties: String| {
        broker.write_file(class, properties);
        let mut java = Command::new(installed("jvm"));
        java.args(["-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-Xmx512m", "-cp"])
            .arg(installed("old-kafka"));
        let process = Process::spawn(java.args([class, class]).current_dir(broker.folder()));
        wait_until(class, || TcpStream::connect(port.to_string()).is_ok());
        process
    };
    let properties = format!(
        "clientPortAddress=127.0.0.1\nclientPort={}\ndataDir=zoo\nadmin.enableServer=false",
        zookeeper.number
    );
    let _zookeeper =
        start("org.apache.zookeeper.server.ZooKeeperServerMain", &zookeeper, properties);
    let properties = format!(
        "listeners=PLAINTEXT://{}
         zookeeper.connect={zookeeper}
         log.dirs=kafka
         log.retention.ms=123456789
         log.cleaner.enable=false
         group.initial.rebalance.delay.ms=0
         offsets.topic.num.partitions=1
         offsets.topic.replication.factor=1",
        kafka.0
    );
    let _kafka = start("kafka.Kafka", &kafka.0, properties);
    for topic in ["shop.a", "shop.b"] {
        kafka.create_when_able(topic);
        kafka.client(Client::FranzGo, topic).produce(numbered(0..10));
    }
    kafka.client(Client::FranzGo, "shop.a").group("billing").consume(10);
    broker.admin(&[&format!("mirror create old --from {} --topic-pattern shop.*", kafka.0)]);
    kafka.client(Client::FranzGo, "shop.a").produce(numbered(10..15));

    await_copied(&broker, "shop.b");
    kafka.tool("kafka-topics --delete --topic shop.b").succeeds();
    kafka.create_when_able("shop.b");
    kafka.client(Client::FranzGo, "shop.b").produce(numbered(20..40));
    await_entry(&broker, "topics", "shop.b", "state", "stopped");
    assert_eq!(numbers(&broker.records("shop.b")), Vec::from_iter(0..10));

    broker.admin(&["mirror promote old --topic shop.a", "mirror verify old --topic shop.a"]);
    assert_eq!(stored(&broker, "shop.a", 0, 0), stored(&kafka, "shop.a", 0, 0));
    assert_eq!(
        broker.cli("topic describe shop.a -o json").json()["topic"]["configs"]["retention.ms"],
        "123456789"
    );
    let moved = broker.client(Client::FranzGo, "shop.a").group("billing").consume(5);
    assert_eq!(numbers(&moved), Vec::from_iter(10..15));
}
