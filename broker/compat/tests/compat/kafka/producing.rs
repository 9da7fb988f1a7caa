//! Version negotiation, the order of replies, the checks on a batch, and idempotent sequences.

use std::io::Write;

use tidegate_compat::{Broker, Record, Server, batch, batches, now_ms, produce_request};
use tidegate_protocol::frame::encode_request;
use tidegate_protocol::messages::{ApiKey, ApiVersionsRequest, MetadataRequest, ProduceRequest};
use tidegate_protocol::records::{BatchHeader, Compression, TimestampType, with_crc};
use tidegate_protocol::{ErrorCode, LeaderEpoch, ProducerEpoch, Timestamp};

use super::sockets::{frame, reply, socket};
use super::{list_offsets, numbered, numbers, on_each_backend};

#[test]
fn negotiation_suits_new_and_old_clients() {
    let broker = Broker::start(&[]);
    let mut socket = socket(&broker);
    for (version, error) in [(99, 35), (0, 0)] {
        socket.write_all(&frame(18, version, &[])).unwrap();
        assert_eq!(reply(&mut socket).unwrap()[..8], [0, 0, 0, 7, 0, error, 0, 0]);
    }
    let versions = broker.wire().call_at(
        3,
        &ApiVersionsRequest {
            client_software_name: "a".into(),
            client_software_version: "1".into(),
            ..Default::default()
        },
    );
    let oldest = |key: ApiKey| {
        versions.api_keys.iter().find(|api| api.api_key == key.0).unwrap().min_version
    };
    assert_eq!(
        [
            ApiKey::PRODUCE,
            ApiKey::FIND_COORDINATOR,
            ApiKey::JOIN_GROUP,
            ApiKey::INIT_PRODUCER_ID,
            ApiKey::LIST_OFFSETS,
            ApiKey::FETCH
        ]
        .map(oldest),
        [0, 0, 0, 0, 1, 4]
    );
    assert!(versions.finalized_features.iter().any(|feature| feature.name == "metadata.version"));

    broker.admin(&["topic create a"]);
    let listed = |version, topics| {
        broker
            .wire()
            .call_at(version, &MetadataRequest { topics, ..Default::default() })
            .topics
            .len()
    };
    assert_eq!(
        [listed(1, None), listed(1, Some(Vec::new())), listed(0, Some(Vec::new()))],
        [1, 0, 1]
    );
}

#[test]
fn replies_keep_their_order_and_acks_0_gets_none() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a"]);
    let produce = |out: &mut Vec<u8>, id: i32, acks, index| {
        let one = batch(BatchHeader::default(), Compression::None, &[Record::new(id)]);
        let request = ProduceRequest { acks, ..produce_request("a", index, one) };
        encode_request(out, &request, 9, id, &"test".into());
    };
    let (mut socket, mut out) = (socket(&broker), Vec::new());
    [(1, -1), (2, 0), (3, 1)].into_iter().for_each(|(id, acks)| produce(&mut out, id, acks, 0));
    out.extend(frame(18, 0, &[]));
    produce(&mut out, 4, -1, 0);
    socket.write_all(&out).unwrap();
    assert_eq!([(); 4].map(|()| reply(&mut socket).unwrap()[3]), [1, 3, 7, 4]);
    assert_eq!(numbers(&broker.records("a")), [1, 2, 3, 4]);

    out.clear();
    produce(&mut out, 5, 0, 9);
    socket.write_all(&out).unwrap();
    assert_eq!(
        reply(&mut socket),
        None,
        "a closed connection is the only way to report this error"
    );
}

#[test]
fn batches_are_checked_and_stamped() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a", "topic create compacted --config cleanup.policy=compact", "topic create stamped --config message.timestamp.type=LogAppendTime --config compression.type=zstd"]);
    let (mut wire, now) = (broker.wire(), now_ms());
    let records =
        [Record::new(0).at_time(1).header("h", 1).header("h", 2), Record::new(1).at_time(now)];
    let good = batch(BatchHeader::default(), Compression::Snappy, &records);
    let payload = &good[BatchHeader::SIZE..];
    let sloppy = with_crc(
        BatchHeader {
            max_timestamp: Timestamp::NONE,
            leader_epoch: LeaderEpoch(77),
            ..BatchHeader::parse(&good).unwrap()
        },
        payload,
    );
    assert!(
        wire.produce("a", 0, &[&sloppy.to_bytes()[..], payload].concat().into()).error_code.is_ok()
    );
    let (header, stored) = batches(&wire.fetch("a", 0, 0)).remove(0);
    let found = wire.call(&list_offsets("a", 2)).topics.remove(0).partitions.remove(0);
    assert_eq!(
        (header.max_timestamp.0, header.leader_epoch, found.offset.0),
        (now, found.leader_epoch, 1)
    );
    assert_eq!((&stored[0].headers, stored[0].timestamp), (&records[0].headers, Some(1)));

    let mut flipped = good.to_vec();
    flipped[70] ^= 1;
    let refusals = [wire.produce("a", 0, &flipped.into()), wire.produce("compacted", 0, &good)]
        .map(|reply| (reply.error_code, reply.base_offset.0));
    assert_eq!(refusals, [(ErrorCode::CORRUPT_MESSAGE, -1), (ErrorCode::INVALID_RECORD, -1)]);

    let stamp = wire.produce("stamped", 0, &good).log_append_time_ms.0;
    let (header, stored) = batches(&wire.fetch("stamped", 0, 0)).remove(0);
    assert_eq!(
        (header.timestamp_type(), header.compression(), stored[0].timestamp),
        (TimestampType::LogAppendTime, Ok(Compression::Zstd), Some(stamp))
    );
    assert!(stamp >= now);
}

#[test]
fn five_batches_are_remembered_across_a_kill_and_a_wrap() {
    for mut broker in on_each_backend(&[]) {
        broker.admin(&["topic create a"]);
        let producer = broker.wire().new_producer();
        let send = |broker: &Broker, epoch, base_sequence| {
            let header =
                BatchHeader { producer_epoch: ProducerEpoch(epoch), base_sequence, ..producer };
            let reply =
                broker.wire().produce("a", 0, &batch(header, Compression::None, &numbered(0..2)));
            if reply.error_code.is_ok() { Ok(reply.base_offset.0) } else { Err(reply.error_code) }
        };
        let sequences = [i32::MAX - 4, i32::MAX - 2, i32::MAX, 1, 3, 5];
        assert_eq!(
            sequences.map(|sequence| send(&broker, 0, sequence)),
            [0, 2, 4, 6, 8, 10].map(Ok)
        );
        broker.restart();
        let out_of_order = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
        assert_eq!(
            sequences.map(|sequence| send(&broker, 0, sequence)),
            [out_of_order, Ok(2), Ok(4), Ok(6), Ok(8), Ok(10)]
        );
        let outcomes = [(0, 9), (1, 7), (1, 0), (0, 7)]
            .map(|(epoch, sequence)| send(&broker, epoch, sequence));
        assert_eq!(
            outcomes,
            [out_of_order, out_of_order, Ok(12), Err(ErrorCode::INVALID_PRODUCER_EPOCH)]
        );
    }
}

#[test]
fn a_refused_first_batch_holds_back_the_next() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a --config max.message.bytes=500"]);
    let mut wire = broker.wire();
    let producer = wire.new_producer();
    let send = |(base_sequence, bytes)| {
        wire.produce(
            "a",
            0,
            &batch(
                BatchHeader { base_sequence, ..producer },
                Compression::None,
                &[Record::new("x".repeat(bytes))],
            ),
        )
        .error_code
    };
    let expected = [
        ErrorCode::MESSAGE_TOO_LARGE,
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
        ErrorCode::NONE,
        ErrorCode::NONE,
    ];
    assert_eq!([(0, 600), (1, 1), (0, 1), (1, 1)].map(send), expected);
}

#[test]
fn a_record_from_too_long_ago_refuses_its_batch() {
    const HOUR_MS: i64 = 3_600_000;
    let broker = Broker::start(&[]);
    broker.admin(&[&format!(
        "topic create a --config message.timestamp.before.max.ms={}",
        2 * HOUR_MS
    )]);
    let send = |ages_in_hours: [i64; 2]| {
        let records = ages_in_hours.map(|age| Record::new(age).at_time(now_ms() - age * HOUR_MS));
        let reply = broker.wire().produce(
            "a",
            0,
            &batch(BatchHeader::default(), Compression::None, &records),
        );
        (reply.error_code, Vec::from_iter(reply.record_errors.iter().map(|it| it.batch_index)))
    };
    assert_eq!(send([0, 3]), (ErrorCode::INVALID_TIMESTAMP, vec![1]));
    assert_eq!(send([0, 1]), (ErrorCode::NONE, vec![]));
    assert_eq!(numbers(&broker.records("a")), [0, 1]);
}
