//! What stock clients and tools expect of any Kafka broker.

mod api_table;
mod clients;
mod connect;
mod consumer_protocol;
mod crashes;
mod differential;
mod exactly_once;
pub mod fetching;
mod hostile;
mod members;
mod producing;
pub mod sockets;
mod spring;
mod tools;
mod topic_life;

use bytes::Bytes;
use tidegate_compat::{Broker, IO_BACKENDS, Record};
use tidegate_protocol::Timestamp;
use tidegate_protocol::messages::ListOffsetsRequest;
use tidegate_protocol::messages::ProduceRequest;
use tidegate_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsTopic};
use tidegate_protocol::messages::produce::{PartitionProduceData, TopicProduceData};
use tidegate_protocol::wire::Records;

fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<Record> {
    numbers.into_iter().map(Record::new).collect()
}

fn numbers(records: &[Record]) -> Vec<usize> {
    records.iter().map(|record| record.text().parse().unwrap()).collect()
}

/// A broker on each I/O backend, one after the other.
fn on_each_backend(settings: &[&str]) -> impl Iterator<Item = Broker> {
    IO_BACKENDS.iter().map(move |backend| Broker::start(&[settings, &[*backend]].concat()))
}

pub fn produce(topic: &str, index: i32, batch: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index, records: Records::Inline(batch) }];
    ProduceRequest {
        acks: -1,
        timeout_ms: 30_000,
        topic_data: vec![TopicProduceData {
            name: topic.into(),
            partition_data,
            ..Default::default()
        }],
        transactional_id: None,
    }
}

/// Asks about partition 0.
pub fn list_offsets(topic: &str, time: i64) -> ListOffsetsRequest {
    let partitions =
        vec![ListOffsetsPartition { timestamp: Timestamp(time), ..Default::default() }];
    ListOffsetsRequest {
        topics: vec![ListOffsetsTopic { name: topic.into(), partitions }],
        timeout_ms: 30_000,
        ..Default::default()
    }
}
