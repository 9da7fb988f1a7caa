//! Every client library, producing and consuming in groups.

use std::collections::BTreeSet;
use std::process::Command;

use tidegate_compat::{Broker, Client, Record, Run, Server, installed, wait_until};
use tidegate_protocol::records::Compression;

use super::members::Members;
use super::{end_offset, numbered, numbers};

#[test]
fn subscribe_gets_all_of_a_round_robin_and_assign_its_share() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a --partitions 3"]);
    let job = broker.client(Client::Java, "a");
    job.clone()
        .set("partitioner.class", "org.apache.kafka.clients.producer.RoundRobinPartitioner")
        .produce(numbered(0..6));
    assert_eq!(
        BTreeSet::from_iter(numbers(&job.clone().group("all").consume(6))),
        (0..6).collect()
    );
    for job in [job.clone(), job.group("one")] {
        assert_eq!(numbers(&job.assign([1]).consume(2)), [1, 4]);
    }
}

#[test]
fn each_library_writes_its_codecs_and_reads_them_in_a_group() {
    let broker = Broker::start(&[]);
    for client in Client::ALL {
        let topic = format!("{client:?}");
        broker.admin(&[&format!("topic create {topic}")]);
        let job = broker.client(client, &topic);
        let record = |codec: &str| Record::new(codec.repeat(200)).key(codec).header("h", "é");
        for codec in client.codecs() {
            job.clone().compression(codec).produce([record(codec)]);
        }
        // With `acks=1`, the reply comes before the commit.
        wait_until("the records", || end_offset(&broker, &topic) == client.codecs().len() as i64);
        let stored = tidegate_compat::batches(&broker.wire().fetch(&topic, 0, 0));
        assert_eq!(
            Vec::from_iter(stored.iter().map(|batch| batch.0.compression().unwrap().name())),
            client.codecs(),
            "{client:?}"
        );
        let bare =
            |record: Record| Record { partition: None, offset: None, timestamp: None, ..record };
        let read = job.clone().group(&topic).consume(client.codecs().len());
        assert!(
            read.into_iter().map(bare).eq(client.codecs().iter().map(|codec| record(codec))),
            "{client:?}"
        );

        broker.wire().append(&topic, Compression::None, &numbered(9..10));
        assert_eq!(
            numbers(&job.group(&topic).consume(1)),
            [9],
            "{client:?} goes on from its commit"
        );
    }
}

#[test]
fn kcat_writes_its_codecs_and_reads_them_in_a_group() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a"]);
    let kcat = |arguments: &str, input: &str| {
        Command::new(installed("kcat"))
            .args(["-b", &broker.bootstrap()])
            .args(arguments.split(' '))
            .run_with_input(input)
            .succeeds()
    };
    let codecs = Compression::ALL.map(Compression::name);
    for codec in codecs {
        kcat(&format!("-P -t a -K : -H h=1 -z {codec}"), &format!("{codec}:{}\n", "x".repeat(500)));
    }
    let stored = tidegate_compat::batches(&broker.wire().fetch("a", 0, 0));
    assert!(stored.iter().map(|batch| batch.0.compression().unwrap()).eq(Compression::ALL));
    assert_eq!(
        kcat("-G g -X auto.offset.reset=earliest -e -f %k,%h,%S\\n a", ""),
        codecs.map(|codec| format!("{codec},h=1,500\n")).concat()
    );
}

fn members_join_leave_and_die(client: Client, settings: &[(&str, &str)]) {
    let broker = Broker::start(&["group.min.session.timeout.ms=1000"]);
    let [session, heartbeat] = if client == Client::Kafkajs {
        ["sessionTimeout", "heartbeatInterval"]
    } else {
        ["session.timeout.ms", "heartbeat.interval.ms"]
    };
    let job = broker.client(client, "a").group("g").set(session, 5000).set(heartbeat, 300);
    let job = settings.iter().fold(job, |job, &(name, value)| job.set(name, value));
    let mut members = Members::new(&broker);
    for _ in 0..3 {
        members.join(&job);
        members.settle();
    }
    members.leave();
    members.settle();
    members.live.pop();
    members.settle();
}

macro_rules! churn_tests {
    ($($name:ident: $client:ident $settings:expr;)*) => {$(
        #[test]
        fn $name() {
            members_join_leave_and_die(Client::$client, &$settings);
        }
    )*};
}

churn_tests! {
    eager_java_members_lose_nothing: Java [];
    cooperative_java_members_lose_nothing: Java [("partition.assignment.strategy", "org.apache.kafka.clients.consumer.CooperativeStickyAssignor")];
    librdkafka_members_lose_nothing: Librdkafka [];
    franz_go_members_lose_nothing: FranzGo [];
    sarama_members_lose_nothing: Sarama [];
    kafka_python_members_lose_nothing: KafkaPython [];
    kafkajs_members_lose_nothing: Kafkajs [];
}

#[test]
fn a_static_member_restarts_without_a_rebalance() {
    let broker = Broker::start(&[]);
    let member = |id: &str| {
        broker
            .client(Client::Java, "a")
            .group("g")
            .set("group.instance.id", id)
            .set("heartbeat.interval.ms", 300)
    };
    let mut members = Members::new(&broker);
    members.join(&member("stays"));
    members.join(&member("restarts"));
    members.settle();
    members.history.clear();
    members.live.pop();
    members.join(&member("restarts"));
    members.settle();
    assert!(members.history.iter().all(|change| change.0 == 1), "{:?}", members.history);
}
