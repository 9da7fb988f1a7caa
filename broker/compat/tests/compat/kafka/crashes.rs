//! The store under the real binary: kills, clean stops, retention and compaction.

use std::io::Write;
use std::time::Duration;

use tidegate_compat::{Broker, Client, Record, Run, Server, now_ms, wait_until};
use tidegate_protocol::frame::{decode_response, encode_request};
use tidegate_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsTopic};
use tidegate_protocol::messages::offset_commit::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use tidegate_protocol::messages::{
    ApiKey, DeleteRecordsRequest, FetchRequest, FindCoordinatorRequest, OffsetCommitRequest,
    OffsetFetchRequest,
};
use tidegate_protocol::records::Compression;
use tidegate_protocol::{ErrorCode, Offset};

use super::fetching::fetch;
use super::sockets::{frame, reply, socket};
use super::{count_files, end_offset, numbered, numbers, on_each_backend, start_offset};

fn commit(broker: &Broker, offset: i64, metadata: &str) {
    let partitions = vec![OffsetCommitRequestPartition {
        committed_offset: Offset(offset),
        committed_metadata: Some(metadata.into()),
        ..Default::default()
    }];
    let topics =
        vec![OffsetCommitRequestTopic { name: "a".into(), partitions, ..Default::default() }];
    let reply = broker
        .wire()
        .call_at(9, &OffsetCommitRequest { group_id: "g".into(), topics, ..Default::default() });
    assert_eq!(reply.topics[0].partitions[0].error_code, ErrorCode::NONE);
}

#[test]
fn twenty_kills_under_load_lose_and_repeat_nothing() {
    const PER_ROUND: usize = 400;
    for mut broker in on_each_backend(&[
        "offsets.topic.num.partitions=2",
        "log.flush.offset.checkpoint.interval.ms=100",
    ]) {
        broker.admin(&[
            "topic create a --config segment.bytes=1048576",
            "view create v --topic a --plugin header-filter --param name=kept --param equals=true",
        ]);
        broker.wire().call_at(3, &FindCoordinatorRequest { key: "g".into(), ..Default::default() });
        let job = broker
            .client(Client::Java, "a")
            .set("reconnect.backoff.max.ms", 50)
            .set("batch.size", 2000);
        let (mut producer, mut random) = (job.producer(), fastrand::Rng::with_seed(1));
        for round in 0..20 {
            let before = end_offset(&broker, "a");
            let record =
                |number| Record::new(number).key("k".repeat(300)).header("kept", number % 100 == 0);
            producer.send((round * PER_ROUND..(round + 1) * PER_ROUND).map(record));
            wait_until("the producer to write", || end_offset(&broker, "a") > before);
            commit(&broker, round as i64, "note");
            std::thread::sleep(Duration::from_millis(random.u64(0..10)));
            broker.restart();
            let fetched = broker
                .wire()
                .call_at(7, &OffsetFetchRequest { group_id: "g".into(), ..Default::default() });
            let committed = &fetched.topics[0].partitions[0];
            assert_eq!(
                (committed.committed_offset.0, committed.metadata.as_deref()),
                (round as i64, Some("note"))
            );
        }
        assert!(
            producer
                .finish()
                .into_iter()
                .eq((0..20 * PER_ROUND as i64).map(|offset| Ok((0, offset))))
        );
        assert!(broker.stop().success());
        broker.restart();
        assert!(numbers(&broker.records("a")).into_iter().eq(0..20 * PER_ROUND));
        assert!(numbers(&broker.records("v")).into_iter().eq((0..20 * PER_ROUND).step_by(100)));
    }
}

#[test]
fn compaction_keeps_the_offsets_topic_small() {
    let mut broker = Broker::start(&[
        "offsets.topic.num.partitions=1",
        "offsets.topic.segment.bytes=1048576",
        "offset.metadata.max.bytes=30000",
        "log.cleaner.backoff.ms=50",
        "log.segment.delete.delay.ms=0",
    ]);
    broker.admin(&["topic create a"]);
    broker.wire().call_at(3, &FindCoordinatorRequest { key: "g".into(), ..Default::default() });
    (0..200).for_each(|offset| commit(&broker, offset, &"x".repeat(30_000)));
    wait_until("6 MB of commits to shrink to about a segment", || {
        let files =
            std::fs::read_dir(broker.data_dir().join("__consumer_offsets-0")).unwrap().flatten();
        files.flat_map(|file| file.metadata()).map(|file| file.len()).sum::<u64>() < 1_200_000
    });
    broker.restart();
    let fetched = broker
        .wire()
        .call_at(7, &OffsetFetchRequest { group_id: "g".into(), ..Default::default() });
    assert_eq!(fetched.topics[0].partitions[0].committed_offset, Offset(199));
}

#[test]
fn sigterm_answers_a_waiting_fetch_and_exits_cleanly() {
    for mut broker in on_each_backend(&[]) {
        broker.admin(&["topic create a --config durability=write"]);
        broker.wire().append("a", Compression::None, &numbered(0..3));
        // The two requests go in one write, so the first reply shows that the fetch has been read.
        let (mut socket, mut out) = (socket(&broker), frame(ApiKey::API_VERSIONS.0, 0, &[]));
        let waiting = FetchRequest { max_wait_ms: 600_000, min_bytes: 1, ..fetch(&[3], 1 << 20) };
        encode_request(&mut out, &waiting, 12, 8, &"test".into());
        socket.write_all(&out).unwrap();
        reply(&mut socket).unwrap();
        assert!(broker.stop().success());
        let answer = reply(&mut socket).expect("the fetch is answered");
        let (_, fetched) = decode_response::<FetchRequest>(&answer.into(), 12).unwrap();
        assert_eq!(fetched.responses[0].partitions[0].high_watermark, Offset(3));
        let taken = std::net::TcpListener::bind(broker.bootstrap()).unwrap();
        broker.serve_command().run().fails_with("cannot listen");
        drop(taken);
        tidegate_compat::wait_until("no child of another test to hold the port", || {
            std::net::TcpStream::connect(broker.bootstrap()).is_err()
        });
        let mark = broker.data_dir().join(".clean-stop");
        assert!(mark.exists(), "a start that fails leaves the stop clean");
        broker.restart();
        assert!(!mark.exists());
        assert_eq!(numbers(&broker.records("a")), [0, 1, 2]);
    }
}

#[test]
fn retention_and_delete_records_move_the_start_for_good() {
    for mut broker in on_each_backend(&["log.retention.check.interval.ms=50"]) {
        broker.admin(&["topic create a --config segment.bytes=1048576 --config retention.bytes=1500000 --config file.delete.delay.ms=0"]);
        for _ in 0..6 {
            broker.wire().append(
                "a",
                Compression::None,
                &[Record::new("x".repeat(600_000)).at_time(now_ms() - 60_000)],
            );
        }
        wait_until("retention by size", || {
            start_offset(&broker, "a") == 3
                && count_files(&broker, ".log") + count_files(&broker, ".deleted") == 3
        });
        let topics = vec![DeleteRecordsTopic {
            name: "a".into(),
            partitions: vec![DeleteRecordsPartition { partition_index: 0, offset: Offset(4) }],
        }];
        assert_eq!(
            broker.wire().call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 }).topics[0]
                .partitions[0]
                .low_watermark,
            Offset(4)
        );
        broker.restart();
        assert_eq!(broker.wire().fetch("a", 0, 3).error_code, ErrorCode::OFFSET_OUT_OF_RANGE);

        broker.admin(&[
            "topic alter a --config retention.ms=30000 --config file.delete.delay.ms=600000",
        ]);
        wait_until("retention by time", || {
            start_offset(&broker, "a") == 6 && count_files(&broker, ".log") == 0
        });
        assert!(count_files(&broker, ".deleted") >= 2);
    }
}

#[test]
fn every_library_reads_a_compacted_topic() {
    for broker in on_each_backend(&["log.cleaner.backoff.ms=50"]) {
        broker.admin(&["topic create a --config cleanup.policy=compact --config max.compaction.lag.ms=100 --config delete.retention.ms=100"]);
        // The producer's last batch stays, with no records.
        let mut wire = broker.wire();
        let idempotent = tidegate_compat::batch(
            wire.new_producer(),
            Compression::None,
            &[Record::new(0).key("kept")],
        );
        assert!(wire.produce("a", 0, &idempotent).error_code.is_ok());
        let keyed = |key: &str, numbers| {
            numbered(numbers).into_iter().map(|record| record.key(key)).collect::<Vec<_>>()
        };
        for records in [
            keyed("kept", 1..4),
            keyed("gone", 4..6),
            vec![Record::tombstone("gone")],
            keyed("last", 7..8),
        ] {
            wire.append("a", Compression::Gzip, &records);
        }
        wait_until("compaction", || broker.records("a").len() == 2);
        for client in Client::ALL {
            assert_eq!(numbers(&broker.client(client, "a").consume(2)), [3, 7], "{client:?}");
        }
    }
}
