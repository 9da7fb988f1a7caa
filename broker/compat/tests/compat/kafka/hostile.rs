//! Frames that no client should send.

use std::io::Write;
use std::net::Shutdown;

use tidegate_compat::{Broker, Record, Server, batch};
use tidegate_protocol::frame::encode_request;
use tidegate_protocol::messages::*;
use tidegate_protocol::records::{Attributes, BatchHeader, Compression, with_crc};
use tidegate_protocol::{ErrorCode, Offset, Request};

use super::sockets::{frame, reply, socket};
use super::{numbered, numbers};

#[test]
fn bad_frames_close_their_connection_and_no_other() {
    let broker = Broker::start(&["auto.create.topics.enable=false"]);
    broker.admin(&["topic create a"]);
    let mut bystander = broker.wire();
    let cases = [
        i32::MAX.to_be_bytes().to_vec(),
        (-5_i32).to_be_bytes().to_vec(),
        vec![0, 0, 0, 2, 0, 3],
        b"GET / HTTP/1.1\r\n\r\n".to_vec(),
        frame(9999, 0, &[]),
        frame(3, 99, &[]),
        frame(0, 2, &[0, 1, 0, 0, 0, 0, 0, 0, 0, 0]),
        frame(3, 1, &i32::MAX.to_be_bytes()),
        frame(3, 9, &[0, 0xff, 0xff, 0xff, 0xff, 0x07]),
        frame(3, 1, &[0, 0, 0, 1, 0x7f, 0xff]),
    ];
    for (number, case) in cases.iter().enumerate() {
        let mut socket = socket(&broker);
        socket.write_all(case).unwrap();
        assert_eq!(reply(&mut socket), None, "{case:?}");
        bystander.append("a", Compression::None, &[Record::new(number)]);
    }

    let mut random = fastrand::Rng::with_seed(1);
    for api in tidegate_server::served_apis() {
        for version in api.versions {
            // Small bytes, so that lengths are often plausible and decoding gets somewhere.
            let body: Vec<_> =
                (0..random.usize(..60)).map(|_| [0, 0, 0, 1, 2, 0xff][random.usize(..6)]).collect();
            let mut socket = socket(&broker);
            socket.write_all(&frame(api.key.0, version, &body)).unwrap();
            socket
                .write_all(&frame(3, 1, &[0; 4])[..9])
                .and_then(|()| socket.shutdown(Shutdown::Write))
                .ok();
            while reply(&mut socket).is_some() {}
        }
    }
    assert!(numbers(&broker.records("a")).into_iter().eq(0..cases.len()));
}

/// A request's frame, with `padding` more bytes at its end.
fn padded<R: Request>(request: &R, version: i16, padding: usize) -> Vec<u8> {
    let mut frame = Vec::new();
    encode_request(&mut frame, request, version, 7, &String::new());
    frame.resize(frame.len() + padding, 0);
    let size = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&size.to_be_bytes());
    frame
}

fn fetch_of_nothing_yet(topic: &str, max_wait_ms: i32) -> FetchRequest {
    let partitions =
        vec![fetch::FetchPartition { fetch_offset: Offset::ZERO, ..Default::default() }];
    let topics = vec![fetch::FetchTopic { topic: topic.into(), partitions, ..Default::default() }];
    FetchRequest { max_wait_ms, min_bytes: 1, topics, ..Default::default() }
}

#[test]
fn a_request_that_names_too_many_entries_is_not_answered() {
    let broker = Broker::start(&[]);
    let requests = |count: usize| {
        let (name, indexes) = (String::from("a"), || Vec::from_iter(0..count as i32));
        let elect = elect_leaders::TopicPartitions { topic: name.clone(), partitions: indexes() };
        let producers =
            describe_producers::TopicRequest { name: name.clone(), partition_indexes: indexes() };
        let offsets = offset_fetch::OffsetFetchRequestTopic { name, partition_indexes: indexes() };
        let coordinator_keys = vec![String::new(); count];
        [
            padded(
                &ElectLeadersRequest { topic_partitions: Some(vec![elect]), ..Default::default() },
                1,
                0,
            ),
            padded(&DescribeProducersRequest { topics: vec![producers] }, 0, 0),
            padded(&OffsetFetchRequest { topics: Some(vec![offsets]), ..Default::default() }, 7, 0),
            padded(&FindCoordinatorRequest { coordinator_keys, ..Default::default() }, 4, 0),
        ]
    };
    for (count, is_answered) in [(200_001, false), (2, true)] {
        for (number, request) in requests(count).iter().enumerate() {
            let mut socket = socket(&broker);
            socket.write_all(request).unwrap();
            assert_eq!(reply(&mut socket).is_some(), is_answered, "request {number} of {count}");
        }
    }
}

#[test]
fn large_requests_that_wait_for_other_clients_hold_up_no_other_large_request() {
    const LARGE_BYTES: usize = 900_000;
    let broker = Broker::start(&[
        "queued.max.request.bytes=2400000",
        "offsets.topic.num.partitions=1",
        "group.initial.rebalance.delay.ms=300000",
    ]);
    broker.admin(&[
        "topic create quiet",
        "topic create busy",
        "consume quiet --group g --until-end",
    ]);
    let protocol = join_group::JoinGroupRequestProtocol { name: "p".into(), metadata: "m".into() };
    let join = JoinGroupRequest {
        group_id: "g".into(),
        session_timeout_ms: 300_000,
        rebalance_timeout_ms: 300_000,
        protocol_type: "t".into(),
        protocols: vec![protocol],
        ..Default::default()
    };
    let fetch = fetch_of_nothing_yet("quiet", 300_000);
    for request in [padded(&fetch, 12, LARGE_BYTES), padded(&join, 3, LARGE_BYTES)] {
        let mut waiting = socket(&broker);
        waiting.write_all(&request).unwrap();
        // The first of these might pass before the broker has read the other request.
        for _ in 0..3 {
            broker.wire().append(
                "busy",
                Compression::None,
                &[Record::new("x".repeat(LARGE_BYTES))],
            );
        }
    }
}

#[test]
fn the_time_for_which_the_broker_holds_a_request_is_not_idle_time() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create quiet"]);
    broker.set("connections.max.idle.ms=3000");
    broker.restart();
    let mut socket = socket(&broker);
    for max_wait_ms in [3500, 0] {
        socket.write_all(&padded(&fetch_of_nothing_yet("quiet", max_wait_ms), 12, 0)).unwrap();
        assert!(reply(&mut socket).is_some());
    }
}

#[cfg(target_os = "linux")]
#[test]
fn compression_bombs_are_refused_within_bounded_memory() {
    let mut broker = Broker::start(&["batch.decompressed.max.bytes=4194304"]);
    broker.admin(&["topic create a --config max.message.bytes=50000000"]);
    let (before, zeros) = (broker.process().peak_memory_bytes(), vec![0; 128 << 20]);
    let header =
        BatchHeader::parse(&batch(BatchHeader::default(), Compression::None, &numbered(0..1)))
            .unwrap();
    for codec in &Compression::ALL[1..] {
        let mut payload = Vec::new();
        codec.compress(&zeros, &mut payload);
        let header = with_crc(
            BatchHeader { attributes: Attributes::default().with_compression(*codec), ..header },
            &payload,
        );
        let refusal =
            broker.wire().produce("a", 0, &[&header.to_bytes()[..], &payload].concat().into());
        assert_eq!(refusal.error_code, ErrorCode::MESSAGE_TOO_LARGE, "{codec}");
    }
    let grown_mib = (broker.process().peak_memory_bytes() - before) >> 20;
    assert!(grown_mib < 64, "{grown_mib} MiB");
    broker.wire().append("a", Compression::Zstd, &numbered(0..1));
}
