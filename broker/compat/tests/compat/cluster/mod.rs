//! Three real processes under real clients.

mod bad_disk;
mod balance;
mod chaos;
mod coordinators;
mod cut_over;
mod elections;
mod failover;
mod kubernetes;
mod links;
mod membership;
mod queue;
mod racks;
mod repairs;
mod replication;
mod restores;
mod tiered;
mod waiting_letters;

use bytes::Bytes;
use serde_json::Value;
use tidegate_compat::{Broker, Cluster, Record, Server, batch, eventually, wait_until};
use tidegate_protocol::messages::create_topics::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};
use tidegate_protocol::messages::metadata::MetadataResponsePartition;
use tidegate_protocol::messages::{CreateTopicsRequest, MetadataRequest};
use tidegate_protocol::records::{BatchHeader, Compression};
use tidegate_protocol::{ErrorCode, NodeId};

pub use self::bad_disk::copy_over;
#[cfg(target_os = "linux")]
pub use self::bad_disk::restart_on_small_disk;

const REPLICATED: [&str; 4] = [
    "default.replication.factor=3",
    "min.insync.replicas=2",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
];

/// With these, brokers do not take a busy machine for each other's death.
pub const CALM: [&str; 2] =
    ["broker.session.timeout.ms=8000", "controller.quorum.election.timeout.ms=1500"];

pub fn calm_cluster(settings: &[&str]) -> Cluster {
    Cluster::start(3, &[&CALM, settings].concat())
}

/// The topic's numbers, sorted.
fn numbers_in(broker: &Broker, topic: &str) -> Vec<usize> {
    let mut numbers: Vec<_> =
        broker.records(topic).iter().map(|it| it.text().parse().unwrap()).collect();
    numbers.sort();
    numbers
}

fn describe_cluster(broker: &Broker) -> Value {
    broker.cli("cluster describe -o json").json()
}

/// Waits until `brokers` are active and every replica is in sync.
fn await_whole(broker: &Broker, brokers: usize) {
    eventually("the cluster to be whole", || {
        let cluster = describe_cluster(broker);
        let active = cluster["brokers"].as_array()?.iter().filter(|it| it["state"] == "active");
        (active.count() == brokers
            && cluster["under_replicated_partitions"] == 0
            && cluster["unavailable_partitions"] == 0)
            .then_some(())
    });
}

/// Creates a topic of one partition, which the first of `replicas` leads.
fn create_on(broker: &Broker, topic: &str, replicas: &[i32], configs: &[(&str, &str)]) {
    let broker_ids = replicas.iter().copied().map(NodeId).collect();
    let configs = configs.iter().map(|&(name, value)| CreatableTopicConfig {
        name: name.into(),
        value: Some(value.into()),
    });
    let topics = vec![CreatableTopic {
        name: topic.into(),
        num_partitions: -1,
        replication_factor: -1,
        assignments: vec![CreatableReplicaAssignment { partition_index: 0, broker_ids }],
        configs: configs.collect(),
    }];
    let request = CreateTopicsRequest { topics, timeout_ms: 30_000, ..Default::default() };
    assert_eq!(broker.wire().call(&request).topics[0].error_code, ErrorCode::NONE);
}

/// What `broker` believes of the topic's first partition.
pub fn placement(broker: &Broker, topic: &str) -> MetadataResponsePartition {
    let all = broker.wire().call(&MetadataRequest { topics: None, ..Default::default() }).topics;
    all.into_iter().find(|it| it.name.as_deref() == Some(topic)).unwrap().partitions.remove(0)
}

/// A sum over all of a metric's labels.
fn metric_sum(broker: &Broker, name: &str) -> f64 {
    let (text, name) = (broker.http_get("/metrics").unwrap(), format!("tidegate_{name}"));
    let samples = text
        .lines()
        .filter(|line| line.strip_prefix(&name).is_some_and(|rest| rest.starts_with([' ', '{'])));
    samples.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

/// Writes a record of 100 kB for each number to partition 0. Its time is that many seconds after
/// `first_ms`, and its header `n` is the number.
pub fn write_large(leader: &Broker, topic: &str, numbers: std::ops::Range<i64>, first_ms: i64) {
    let mut wire = leader.wire();
    for number in numbers {
        let record =
            Record::new("x".repeat(100_000)).header("n", number).at_time(first_ms + number * 1000);
        wire.append(topic, Compression::None, &[record]);
    }
}

fn batch_of_number(number: usize) -> Bytes {
    batch(BatchHeader::default(), Compression::None, &[Record::new(number)])
}

/// Writes to the first partition with `acks=all`, as soon as `leader` knows that it leads.
fn write_number(leader: &Broker, topic: &str, number: usize) {
    let mut wire = leader.wire();
    let outcome = eventually("the broker to lead", || {
        Some(wire.produce(topic, 0, &batch_of_number(number)).error_code)
            .filter(|&code| code != ErrorCode::NOT_LEADER_OR_FOLLOWER)
    });
    assert_eq!(outcome, ErrorCode::NONE);
}

fn await_identical(replicas: &[Broker], partition: &str) {
    wait_until(&format!("identical replicas of {partition}"), || {
        let first = log_bytes(&replicas[0], partition);
        replicas[1..].iter().all(|broker| log_bytes(broker, partition) == first)
    });
}

/// Replicas roll their segments at different places.
fn log_bytes(broker: &Broker, partition: &str) -> Vec<u8> {
    let segments = bad_disk::segments(broker, partition);
    segments.iter().flat_map(|path| std::fs::read(path).unwrap_or_default()).collect()
}
