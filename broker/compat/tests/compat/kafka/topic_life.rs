//! Topics that are missing, appear and go while Java clients use them.

use std::time::Duration;

use tidegate_compat::{Broker, Client, Kafka, Record, Server, eventually, wait_until};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::MetadataRequest;
use tidegate_protocol::messages::metadata::MetadataRequestTopic;

use super::{numbered, numbers};

fn partition_count(broker: &impl Server, topic: &str) -> Option<usize> {
    let topics = broker.wire().call(&MetadataRequest::default()).topics;
    topics.iter().find(|it| it.name.as_deref() == Some(topic)).map(|it| it.partitions.len())
}

#[test]
fn producing_or_subscribing_creates_a_topic() {
    let broker = Broker::start(&["num.partitions=3"]);
    let consumer = broker.client(Client::Java, "subscribed").group("g").consumer();
    broker.client(Client::Java, "produced").produce(numbered(0..100));
    let mut stored = numbers(&broker.records("produced"));
    stored.sort_unstable();
    assert!(stored.into_iter().eq(0..100));
    wait_until("the subscription to create its topic", || {
        partition_count(&broker, "subscribed").is_some()
    });
    assert_eq!(
        ["produced", "subscribed"].map(|topic| partition_count(&broker, topic)),
        [Some(3); 2]
    );
    consumer.close();
}

#[test]
fn without_auto_creation_clients_wait_for_the_topic() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    let mut consumer =
        broker.client(Client::Java, "a").group("g").set("metadata.max.age.ms", 500).consumer();
    let topics = Some(vec![MetadataRequestTopic { name: Some("a".into()), ..Default::default() }]);
    assert_eq!(
        broker.wire().call(&MetadataRequest { topics, ..Default::default() }).topics[0].error_code,
        ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    );
    let refusal = broker
        .client(Client::Java, "a")
        .set("max.block.ms", 3000)
        .try_produce(numbered(0..1))
        .remove(0)
        .unwrap_err();
    assert!(refusal.contains("not present in metadata"), "{refusal}");
    wait_until("the consumer to be told", || {
        consumer.process.log().contains("UNKNOWN_TOPIC_OR_PARTITION")
    });
    assert_eq!(partition_count(&broker, "a"), None);

    broker.admin(&["topic create a"]);
    broker.client(Client::FranzGo, "a").produce(numbered(7..8));
    assert_eq!(numbers(&consumer.take(1)), [7]);
}

#[test]
fn a_topic_deleted_under_live_clients_starts_again_empty_as_on_kafka() {
    for auto_create in [true, false] {
        let setting = format!("auto.create.topics.enable={auto_create}");
        delete_under_live_clients(&Broker::start(&[&setting]), auto_create);
        delete_under_live_clients(&Kafka::start(&[&setting]), auto_create);
    }
}

fn delete_under_live_clients(broker: &impl Server, auto_create: bool) {
    broker.tool("kafka-topics --create --topic a").succeeds();
    let mut producer = broker.client(Client::Java, "a").producer();
    let mut consumer =
        broker.client(Client::Java, "a").group("g").set("metadata.max.age.ms", 500).consumer();
    producer.send(numbered(0..3));
    assert_eq!(producer.flush(), [Ok((0, 0)), Ok((0, 1)), Ok((0, 2))]);
    assert_eq!(numbers(&consumer.take(3)), [0, 1, 2]);

    broker.tool("kafka-topics --delete --topic a").succeeds();
    producer.send([Record::new(3)]);
    if !auto_create {
        for client in [&producer.process, &consumer.process] {
            wait_until("the client to be told", || {
                client.log().contains("UNKNOWN_TOPIC_OR_PARTITION")
            });
        }
        assert_eq!(partition_count(broker, "a"), None);
        broker.tool("kafka-topics --create --topic a").succeeds();
    }
    assert_eq!(producer.flush(), [Ok((0, 0))]);
    assert_eq!(numbers(&broker.client(Client::FranzGo, "a").consume(1)), [3]);
    // Java's consumer carries its old position over, and so may pass over the first new records.
    let read = eventually("the consumer to read the new topic", || {
        producer.send([Record::new(4)]);
        consumer.next_event_within(Duration::from_millis(500))?.into_record()
    });
    assert!(["3", "4"].contains(&read.text()));
}
