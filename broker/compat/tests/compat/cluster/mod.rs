//! Three real processes under real clients.

mod chaos;
mod kubernetes;
mod links;
mod membership;
mod replication;

use serde_json::Value;
use tidegate_compat::{Broker, Record, eventually};

const REPLICATED: [&str; 4] = [
    "default.replication.factor=3",
    "min.insync.replicas=2",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
];

fn numbered(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Record> {
    numbers.map(Record::new)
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
