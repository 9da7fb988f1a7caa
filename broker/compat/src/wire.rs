//! Single Kafka requests, for tests that need an exact batch, retry or error code.

use std::io::ErrorKind;
use std::time::Duration;

use bytes::Bytes;
use tidegate_client::{ClientConfig, ClientError, Connection, Credentials, Login, SaslMechanism};
use tidegate_protocol::messages::fetch::{FetchPartition, FetchRequest, FetchTopic, PartitionData};
use tidegate_protocol::messages::init_producer_id::InitProducerIdRequest;
use tidegate_protocol::messages::produce::{
    PartitionProduceData, PartitionProduceResponse, ProduceRequest, TopicProduceData,
};
use tidegate_protocol::records::{BatchBuilder, BatchHeader, Batches, Compression, Header};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{Offset, Request, Timestamp};
use tokio::runtime::Runtime;

use crate::{Record, eventually};

/// The last version of Produce and of Fetch that takes a topic's name.
const BY_NAME: i16 = 12;

/// A connection whose calls block, and are never retried.
pub struct Wire {
    connection: Connection,
    runtime: Runtime,
    /// How long the broker may hold a fetch, or a produce that waits for replicas.
    pub wait: Duration,
    pub partition_max_bytes: i32,
    /// 1 is `read_committed`.
    pub isolation_level: i8,
    /// The `client.rack` of a fetch.
    pub rack: String,
}

impl Wire {
    pub fn connect(address: &str) -> Self {
        Self::connect_with(address, &ClientConfig::default())
    }

    pub fn log_in(address: &str, user: &str, password: &str) -> Self {
        Self::log_in_by(SaslMechanism::Plain, address, user, password)
    }

    pub fn log_in_by(mechanism: SaslMechanism, address: &str, user: &str, password: &str) -> Self {
        let (user, password) = (user.into(), password.into());
        let login = Some(Login::Password(Credentials { mechanism, user, password }));
        Self::connect_with(address, &ClientConfig { login, ..ClientConfig::default() })
    }

    pub fn connect_with(address: &str, config: &ClientConfig) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let connection = runtime.block_on(Connection::connect(address, config)).unwrap();
        Self {
            connection,
            runtime,
            wait: Duration::from_secs(30),
            partition_max_bytes: 1 << 20,
            isolation_level: 0,
            rack: String::new(),
        }
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: &R) -> R::Response {
        self.runtime.block_on(self.connection.call(request)).unwrap()
    }

    #[track_caller]
    pub fn call_at<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        self.runtime.block_on(self.connection.call_at(request, version)).unwrap()
    }

    /// `None` if the broker closes the connection in place of a reply.
    pub fn try_call_at<R: Request>(&mut self, version: i16, request: &R) -> Option<R::Response> {
        match self.runtime.block_on(self.connection.call_at(request, version)) {
            Err(ClientError::Io { cause, .. }) if cause.kind() != ErrorKind::TimedOut => None,
            reply => Some(reply.unwrap()),
        }
    }

    /// Does not wait for a reply.
    #[track_caller]
    pub fn send<R: Request>(&mut self, version: i16, request: &R) {
        self.runtime.block_on(self.connection.send(request, version)).unwrap();
    }

    /// The header of a new idempotent producer's first batch.
    pub fn new_producer(&mut self) -> BatchHeader {
        let reply = eventually("a producer id", || {
            Some(self.call(&InitProducerIdRequest::default())).filter(|it| it.error_code.is_ok())
        });
        let (producer_id, producer_epoch) = (reply.producer_id, reply.producer_epoch);
        BatchHeader { producer_id, producer_epoch, base_sequence: 0, ..BatchHeader::default() }
    }

    /// With `acks=all`.
    #[track_caller]
    pub fn produce(&mut self, topic: &str, index: i32, batch: &Bytes) -> PartitionProduceResponse {
        let timeout_ms = self.wait.as_millis() as i32;
        let request = ProduceRequest { timeout_ms, ..produce_request(topic, index, batch.clone()) };
        self.call_at(BY_NAME, &request).responses.remove(0).partition_responses.remove(0)
    }

    /// Writes one plain batch to partition 0, which must succeed.
    #[track_caller]
    pub fn append(&mut self, topic: &str, codec: Compression, records: &[Record]) {
        let reply = self.produce(topic, 0, &batch(BatchHeader::default(), codec, records));
        assert!(reply.error_code.is_ok(), "{reply:?}");
    }

    #[track_caller]
    pub fn fetch(&mut self, topic: &str, partition: i32, offset: i64) -> PartitionData {
        let partitions = vec![FetchPartition {
            partition,
            fetch_offset: Offset(offset),
            partition_max_bytes: self.partition_max_bytes,
            ..Default::default()
        }];
        let request = FetchRequest {
            max_wait_ms: self.wait.as_millis() as i32,
            min_bytes: 1,
            isolation_level: self.isolation_level,
            rack_id: self.rack.clone(),
            topics: vec![FetchTopic { topic: topic.into(), partitions, ..Default::default() }],
            ..Default::default()
        };
        self.call_at(BY_NAME, &request).responses.remove(0).partitions.remove(0)
    }
}

/// Writes one batch to one partition, with `acks=all`.
pub fn produce_request(topic: &str, index: i32, batch: Bytes) -> ProduceRequest {
    let partition_data = vec![PartitionProduceData { index, records: RecordSet::Inline(batch) }];
    let topic_data =
        vec![TopicProduceData { name: topic.into(), partition_data, ..Default::default() }];
    ProduceRequest { acks: -1, timeout_ms: 30_000, topic_data, transactional_id: None }
}

/// A record with no timestamp gets the present.
pub fn batch(header: BatchHeader, codec: Compression, records: &[Record]) -> Bytes {
    let (mut builder, now) = (BatchBuilder::with_header(header, codec), crate::now_ms());
    for record in records {
        let headers = record.headers.iter();
        let headers: Vec<_> = headers
            .map(|(key, it)| Header { key: key.as_bytes(), value: Some(it.as_bytes()) })
            .collect();
        let [key, value] = [&record.key, &record.value].map(|it| it.as_deref().map(str::as_bytes));
        builder.push(Timestamp(record.timestamp.unwrap_or(now)), key, value, &headers);
    }
    builder.finish().into()
}

/// Each batch of a fetch reply, with its records. A control batch has none.
pub fn batches(data: &PartitionData) -> Vec<(BatchHeader, Vec<Record>)> {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let (bytes, mut scratch, mut decoded) =
        (data.records.clone().into_bytes(), Vec::new(), Vec::new());
    for batch in Batches::new(&bytes).map(Result::unwrap) {
        batch.verify_crc().unwrap();
        let stored = batch.records(&mut scratch, usize::MAX >> 1).unwrap().map(Result::unwrap);
        let records = stored.filter(|_| !batch.header.is_control()).map(|record| Record {
            partition: Some(data.partition_index),
            offset: Some(record.offset(&batch.header).0),
            timestamp: Some(record.timestamp(&batch.header).0),
            key: record.key.map(text),
            value: record.value.map(text),
            headers: record
                .headers()
                .map(|it| (text(it.key), text(it.value.unwrap_or_default())))
                .collect(),
        });
        decoded.push((batch.header, records.collect()));
    }
    decoded
}
