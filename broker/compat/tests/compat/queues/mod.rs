//! Share groups, over topics and over views.

mod clients;
mod configs;
mod dead_letters;
mod delivery;
mod failover;
mod views;

use serde_json::Value;
use tidegate_compat::{Ack, Broker, Record, Server, ShareMember, eventually};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::Compression;

const EARLIEST: &str = "--config share.auto.offset.reset=earliest";
const DEAD_LETTERS: &str = "--config errors.deadletterqueue.topic.name=dlq.jobs";

/// A broker with the topic `jobs`, and with these configs for the group `workers`.
fn queue(configs: &str) -> Broker {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&["topic create jobs", &format!("group alter workers {EARLIEST} {configs}")]);
    broker
}

fn worker(broker: &Broker) -> ShareMember {
    ShareMember::join(broker.wire(), "workers", "jobs")
}

/// Writes one batch of numbers.
fn add_jobs(broker: &Broker, numbers: std::ops::Range<usize>) {
    broker.wire().append("jobs", Compression::None, &crate::kafka::numbered(numbers));
}

/// The offsets, each at this delivery.
fn at(delivery: i16, offsets: impl IntoIterator<Item = i64>) -> Vec<(i64, i16)> {
    offsets.into_iter().map(|offset| (offset, delivery)).collect()
}

/// What `tidegate group describe` says of the group's first partition.
fn progress(broker: &Broker, group: &str) -> Value {
    broker.cli(&format!("group describe {group} -o json")).json()["offsets"][0].clone()
}

fn header<'a>(record: &'a Record, name: &str) -> &'a str {
    record.headers.iter().find(|header| header.0 == name).map_or("", |header| &header.1)
}

/// Each record's value and delivery count, sorted.
pub fn deliveries(records: &[Record]) -> Vec<String> {
    let described = records.iter().map(|it| format!("{}#{}", it.text(), header(it, "deliveries")));
    let mut described: Vec<_> = described.collect();
    described.sort();
    described
}

/// Waits until `dlq.jobs` has at least `count` records.
fn await_dead_letters(broker: &Broker, count: usize) -> Vec<Record> {
    eventually("the dead letters", || {
        let exists = broker.cli("topic list").stdout.contains("dlq.jobs");
        exists.then(|| broker.records("dlq.jobs")).filter(|letters| letters.len() >= count)
    })
}
