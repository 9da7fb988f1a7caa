//! What stock clients and tools expect of any Kafka broker.

mod aborted;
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
mod ordinary_input;
mod producing;
pub mod sockets;
mod spring;
mod tools;
mod topic_life;

use tidegate_compat::{Broker, IO_BACKENDS, Record, Server};
use tidegate_protocol::Timestamp;
use tidegate_protocol::messages::ListOffsetsRequest;
use tidegate_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsTopic};

pub fn numbered(numbers: impl IntoIterator<Item = usize>) -> Vec<Record> {
    numbers.into_iter().map(Record::new).collect()
}

pub fn numbers(records: &[Record]) -> Vec<usize> {
    records.iter().map(|record| record.text().parse().unwrap()).collect()
}

/// A broker on each I/O backend, one after the other.
fn on_each_backend(settings: &[&str]) -> impl Iterator<Item = Broker> {
    IO_BACKENDS.iter().map(move |backend| Broker::start(&[settings, &[*backend]].concat()))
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

/// What ListOffsets says of partition 0.
pub fn offset_at(broker: &impl Server, topic: &str, time: i64) -> i64 {
    broker.wire().call(&list_offsets(topic, time)).topics[0].partitions[0].offset.0
}

pub fn start_offset(broker: &impl Server, topic: &str) -> i64 {
    offset_at(broker, topic, -2)
}

pub fn end_offset(broker: &impl Server, topic: &str) -> i64 {
    offset_at(broker, topic, -1)
}

/// How many files of the partition `a-0` have this ending.
fn count_files(broker: &Broker, ending: &str) -> usize {
    let files = std::fs::read_dir(broker.data_dir().join("a-0")).unwrap().flatten();
    files.filter(|file| file.file_name().to_string_lossy().ends_with(ending)).count()
}

/// From partition 0.
pub fn delete_records(server: &impl Server, topic: &str, offset: i64) {
    assert!(try_delete_records(server, topic, offset, 30_000).is_ok());
}

pub fn try_delete_records(
    server: &impl Server,
    topic: &str,
    offset: i64,
    timeout_ms: i32,
) -> tidegate_protocol::ErrorCode {
    use tidegate_protocol::messages::delete_records::*;
    let partitions = vec![DeleteRecordsPartition {
        partition_index: 0,
        offset: tidegate_protocol::Offset(offset),
    }];
    let topics = vec![DeleteRecordsTopic { name: topic.into(), partitions }];
    let reply = server.wire().call(&DeleteRecordsRequest { topics, timeout_ms });
    reply.topics[0].partitions[0].error_code
}
