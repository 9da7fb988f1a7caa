//! Mirrors, from a real Apache Kafka and from another Tidegate.

mod access;
mod faults;
mod from_kafka;
mod from_old_kafka;
mod promotion;
mod rules;

use serde_json::Value;
use tidegate_compat::{Broker, Record, Server, batches, eventually};
use tidegate_protocol::records::{BatchHeader, Batches, Compression};
use tidegate_protocol::{LeaderEpoch, Offset};

use crate::kafka::numbered;

/// A running broker with the mirror `old` of the source's topics `shop.*`.
fn mirror_of(source: &impl Server, flags: &str) -> Broker {
    let broker = Broker::start(&[]);
    broker.admin(&[&format!(
        "mirror create old --from {} --topic-pattern shop.* {flags}",
        source.bootstrap()
    )]);
    broker
}

/// A Tidegate whose topic `shop.a` has one batch, with the numbers below `count`.
fn source_with(count: usize) -> Broker {
    let source = Broker::start(&[]);
    source.admin(&["topic create shop.a"]);
    source.wire().append("shop.a", Compression::None, &numbered(0..count));
    source
}

/// Waits until the entry with this name, among the `topics` or `groups`, has `value` in `field`.
#[track_caller]
pub fn await_entry(
    broker: &Broker,
    list: &str,
    name: &str,
    field: &str,
    value: impl Into<Value>,
) -> Value {
    let value = value.into();
    eventually(&format!("{field} of {name} to be {value}"), || {
        let status: Value =
            serde_json::from_str(&broker.cli("mirror describe old -o json").stdout).ok()?;
        status[list].as_array()?.iter().find(|it| it["name"] == name && it[field] == value).cloned()
    })
}

#[track_caller]
pub fn await_copied(broker: &Broker, topic: &str) {
    await_entry(broker, "topics", topic, "lag", 0);
}

/// Every batch with records from `offset` on, markers too, without the leader epoch that each
/// cluster gives it.
fn stored(
    server: &impl Server,
    topic: &str,
    partition: i32,
    mut offset: i64,
) -> Vec<(BatchHeader, Vec<u8>)> {
    let (mut wire, mut all) = (server.wire(), Vec::new());
    wire.wait = std::time::Duration::ZERO;
    loop {
        let data = wire.fetch(topic, partition, offset);
        assert!(data.error_code.is_ok(), "{topic}-{partition}: {}", data.error_code);
        if Offset(offset) >= data.high_watermark {
            return all;
        }
        for batch in Batches::new(&data.records.into_bytes()).flatten() {
            let header = BatchHeader { leader_epoch: LeaderEpoch::NONE, ..batch.header };
            all.extend((header.record_count > 0).then(|| (header, batch.payload().into())));
            offset = header.next_offset().0;
        }
    }
}

fn first_records(server: &impl Server, topic: &str) -> Vec<Record> {
    batches(&server.wire().fetch(topic, 0, 0))
        .into_iter()
        .flat_map(|(_, records)| records)
        .collect()
}
