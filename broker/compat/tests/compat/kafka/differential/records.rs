//! Requests that write and read records.

use tidegate_compat::{Record, batch, batches, produce_request, wait_until};
use tidegate_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsTopic};
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{BatchHeader, Compression};
use tidegate_protocol::{Offset, ProducerEpoch};

use super::Session;
use crate::kafka::fetching::fetch;
use crate::kafka::list_offsets;

impl Session {
    /// Fetches, and asks for the end, at both isolation levels.
    pub fn read(&mut self, topic: &str, offset: i64) {
        let version = self.random.i16(10..=12);
        for isolation_level in [0, 1] {
            self.fetch(version, topic, offset, isolation_level);
            let latest = ListOffsetsRequest { isolation_level, ..list_offsets(topic, -1) };
            self.ask_viewing(7, &latest, Clone::clone);
        }
    }

    /// Compares the offsets, the aborted transactions and the records, but not the batches' bytes.
    fn fetch(&mut self, version: i16, topic: &str, offset: i64, isolation_level: i8) {
        let mut request = FetchRequest { isolation_level, ..fetch(&[offset], 1 << 20) };
        request.topics[0].topic = topic.into();
        self.ask_viewing(version, &request, |reply| {
            let data = &reply.responses[0].partitions[0];
            let records: Vec<_> = batches(data)
                .into_iter()
                .map(|(header, records)| (header.base_offset, header.producer_epoch, records))
                .collect();
            let aborted = data
                .aborted_transactions
                .iter()
                .flatten()
                .map(|aborted| aborted.first_offset)
                .collect::<Vec<_>>();
            (
                data.error_code,
                data.high_watermark,
                data.last_stable_offset,
                data.log_start_offset,
                aborted,
                records,
            )
        });
    }
}

pub fn script(session: &mut Session) {
    let limits = [("retention.ms", "-1"), ("max.message.bytes", "1000")];
    let topics = [
        session.create("plain", 1, &limits),
        session.create("keyed", 1, &[("cleanup.policy", "compact")]),
        session.name("missing"),
    ];
    let mut producer = BatchHeader { base_sequence: 0, ..session.wire.new_producer() };
    for _ in 0..120 {
        let topic = topics[session.pick(&[0, 0, 0, 0, 0, 1, 2])].clone();
        let offset = session.random.i64(-1..25);
        match session.random.u8(..10) {
            0..5 => {
                let mut record = || {
                    let value = Record::new("x".repeat(session.pick(&[1, 1, 1, 1, 1, 1, 1, 2000])));
                    let time = if session.random.u8(..20) == 0 {
                        1 << 50
                    } else {
                        session.random.i64(0..100)
                    };
                    if session.random.u8(..5) == 0 { value } else { value.key("k") }.at_time(time)
                };
                let records = [record(), record()];
                let header = match session.random.u8(..8) {
                    _ if topic != topics[0] => BatchHeader::default(),
                    0 => BatchHeader {
                        base_sequence: (producer.base_sequence - 2).max(0),
                        ..producer
                    },
                    1 if producer.base_sequence > 0 => {
                        BatchHeader { base_sequence: producer.base_sequence + 1, ..producer }
                    }
                    2 => BatchHeader {
                        producer_epoch: ProducerEpoch(session.random.i16(0..3)),
                        base_sequence: 0,
                        ..producer
                    },
                    3 | 4 => producer,
                    _ => BatchHeader::default(),
                };
                // Tidegate looks for a retry before it looks at the records.
                let records = if header.producer_id.is_set() {
                    [0, 1].map(|number| Record::new(number).at_time(offset + 1))
                } else {
                    records
                };
                let mut bytes = batch(header, session.pick(&Compression::ALL), &records).to_vec();
                bytes[BatchHeader::SIZE] ^= u8::from(session.random.u8(..15) == 0);
                let (acks, index) = session.pick(
                    &[[(-1, 0); 5], [(1, 0); 5], [(-1, 0), (-1, 0), (-1, 0), (-1, 1), (2, 0)]]
                        .concat(),
                );
                let request = ProduceRequest {
                    acks: if topic == topics[2] { -1 } else { acks },
                    ..produce_request(&topic, index, bytes.into())
                };
                let version = session.random.i16(7..=12);
                let reply = session.ask_viewing(version, &request, |reply| {
                    let reply = &reply.responses[0].partition_responses[0];
                    let start = reply.error_code.is_ok().then_some(reply.log_start_offset);
                    (
                        reply.error_code,
                        reply.base_offset,
                        start,
                        Vec::from_iter(reply.record_errors.iter().map(|error| error.batch_index)),
                    )
                });
                // Under `acks=1`, Tidegate shows records only once they are synced.
                let base_offset = reply.responses[0].partition_responses[0].base_offset;
                wait_until("the records to show", || {
                    !base_offset.is_set()
                        || session.settled(7, &list_offsets(&topic, -1)).topics[0].partitions[0]
                            .offset
                            > base_offset
                });
                if reply.responses[0].partition_responses[0].error_code.is_ok()
                    && header.producer_id.is_set()
                {
                    producer = BatchHeader { base_sequence: header.base_sequence + 2, ..header };
                }
            }
            5 | 6 => session.read(&topic, offset),
            7 | 8 => {
                let time = session.random.i64(0..110);
                let request = list_offsets(&topic, session.pick(&[-1, -2, time, time]));
                session.ask((1, 11), &request);
            }
            _ => {
                let topics = vec![DeleteRecordsTopic {
                    name: topic,
                    partitions: vec![DeleteRecordsPartition {
                        partition_index: 0,
                        offset: Offset(offset / 2),
                    }],
                }];
                session.ask((0, 2), &DeleteRecordsRequest { topics, timeout_ms: 30_000 });
            }
        }
    }
}
