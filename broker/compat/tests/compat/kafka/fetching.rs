//! Fetch and ListOffsets: size limits, sessions, search by time, and leader epochs.

use std::time::{Duration, Instant};

use tidegate_compat::{Broker, Record, Server, batch, batches};
use tidegate_protocol::messages::fetch::{FetchPartition, FetchTopic};
use tidegate_protocol::messages::offset_for_leader_epoch::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use tidegate_protocol::messages::{FetchRequest, FetchResponse, OffsetForLeaderEpochRequest};
use tidegate_protocol::records::{BatchHeader, Compression};
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset};

use super::{list_offsets, numbered, on_each_backend};

/// Reads the topic `a`, with an offset for each of its first partitions.
pub fn fetch(offsets: &[i64], partition_max_bytes: i32) -> FetchRequest {
    let partitions = (0..).zip(offsets).map(|(partition, &offset)| FetchPartition {
        partition,
        fetch_offset: Offset(offset),
        partition_max_bytes,
        ..Default::default()
    });
    FetchRequest {
        topics: vec![FetchTopic {
            topic: "a".into(),
            partitions: partitions.collect(),
            ..Default::default()
        }],
        ..Default::default()
    }
}

/// The base offsets of each partition's batches.
fn bases(response: &FetchResponse) -> Vec<Vec<i64>> {
    let partitions = response.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|partition| batches(partition).iter().map(|batch| batch.0.base_offset.0).collect())
        .collect()
}

#[test]
fn only_the_first_batch_may_pass_the_limits() {
    for broker in on_each_backend(&["fetch.max.bytes=100000"]) {
        broker.admin(&["topic create a --partitions 3"]);
        let mut wire = broker.wire();
        for partition in [1, 1, 1, 1, 2] {
            let records = vec![Record::new("x".repeat(10_000)); 3];
            assert!(
                wire.produce(
                    "a",
                    partition,
                    &batch(BatchHeader::default(), Compression::None, &records)
                )
                .error_code
                .is_ok()
            );
        }
        assert_eq!(bases(&wire.call_at(12, &fetch(&[0, 4, 0], 10))), [vec![], vec![3], vec![]]);
        assert_eq!(
            bases(&wire.call_at(12, &FetchRequest { max_bytes: 10, ..fetch(&[0, 4, 0], 1 << 30) })),
            [vec![], vec![3], vec![]]
        );
        assert_eq!(
            bases(&wire.call_at(12, &fetch(&[0, 0, 0], 1 << 30))),
            [vec![], vec![0, 3, 6], vec![]],
            "the broker caps the reply"
        );
    }
}

#[test]
fn an_empty_incremental_fetch_waits_on_its_session() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a --partitions 2"]);
    let mut wire = broker.wire();
    let session_id =
        wire.call_at(12, &FetchRequest { session_epoch: 0, ..fetch(&[0, 0], 1 << 20) }).session_id;
    let next = |session_epoch, max_wait_ms| FetchRequest {
        session_id,
        session_epoch,
        max_wait_ms,
        min_bytes: 1,
        ..Default::default()
    };
    let started = Instant::now();
    assert_eq!(wire.call_at(12, &next(1, 200)).responses, []);
    assert!(started.elapsed() >= Duration::from_millis(200));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| wire.call_at(12, &next(2, 60_000)));
        broker.wire().append("a", Compression::None, &numbered(0..2));
        assert_eq!(bases(&waiting.join().unwrap()), [[0]]);
    });
    // With no room for records, a new watermark is still news.
    let mut narrow = fetch(&[0, 0], 1);
    assert!(
        broker
            .wire()
            .produce("a", 1, &batch(BatchHeader::default(), Compression::None, &numbered(0..1)))
            .error_code
            .is_ok()
    );
    (narrow.session_id, narrow.session_epoch) = (session_id, 3);
    let news = wire.call_at(12, &narrow);
    assert!(
        news.responses[0]
            .partitions
            .iter()
            .any(|it| (it.partition_index, it.high_watermark.0) == (1, 1)),
        "{news:?}"
    );
    assert_eq!(wire.call_at(12, &next(9, 0)).error_code, ErrorCode::INVALID_FETCH_SESSION_EPOCH);
}

#[test]
fn times_are_found_inside_batches_and_epochs_only_rise() {
    for mut broker in on_each_backend(&[]) {
        broker.admin(&["topic create a --config retention.ms=-1"]);
        broker.wire().append(
            "a",
            Compression::Lz4,
            &[10, 30, 20].map(|time| Record::new(time).at_time(time)),
        );
        broker.restart();
        let mut wire = broker.wire();
        wire.append("a", Compression::None, &[Record::new(25).at_time(25)]);
        let found = [11, 31, -1, -2, -3]
            .map(|time| wire.call(&list_offsets("a", time)).topics.remove(0).partitions.remove(0));
        assert_eq!(
            found.each_ref().map(|it| (it.offset.0, it.timestamp.0)),
            [(1, 30), (-1, -1), (4, -1), (0, -1), (1, 30)]
        );

        let (old, new) = (found[0].leader_epoch, found[2].leader_epoch);
        assert!(old.is_set() && old < new);
        let mut end_of = |leader_epoch, current_leader_epoch| {
            let topics = vec![OffsetForLeaderTopic {
                topic: "a".into(),
                partitions: vec![OffsetForLeaderPartition {
                    partition: 0,
                    current_leader_epoch,
                    leader_epoch,
                }],
            }];
            let end = wire
                .call(&OffsetForLeaderEpochRequest { topics, ..Default::default() })
                .topics
                .remove(0)
                .partitions
                .remove(0);
            (end.error_code, end.end_offset.0)
        };
        let ends = [
            end_of(old, new),
            end_of(new, new),
            end_of(old, old),
            end_of(old, LeaderEpoch(new.0 + 1)),
        ];
        assert_eq!(
            ends,
            [
                (ErrorCode::NONE, 3),
                (ErrorCode::NONE, 4),
                (ErrorCode::FENCED_LEADER_EPOCH, -1),
                (ErrorCode::UNKNOWN_LEADER_EPOCH, -1)
            ]
        );
    }
}

/// A broker whose topic `a` has offsets 0 to 2 from one epoch, and 3 and 4 from the present one.
fn with_two_epochs() -> (Broker, [LeaderEpoch; 2]) {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create a"]);
    broker.wire().append("a", Compression::None, &numbered(0..3));
    broker.restart();
    broker.wire().append("a", Compression::None, &numbered(3..5));
    let epochs =
        [0, 3].map(|offset| batches(&broker.wire().fetch("a", 0, offset))[0].0.leader_epoch);
    (broker, epochs)
}

#[test]
fn a_reader_with_a_stale_or_a_future_leader_epoch_is_refused() {
    let (broker, [old, new]) = with_two_epochs();
    let mut wire = broker.wire();
    for (epoch, code, served, end) in [
        (old, ErrorCode::FENCED_LEADER_EPOCH, 0, -1),
        (new, ErrorCode::NONE, 2, 5),
        (LeaderEpoch(new.0 + 1), ErrorCode::UNKNOWN_LEADER_EPOCH, 0, -1),
    ] {
        let mut request = fetch(&[0], 1 << 20);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        let data = wire.call_at(12, &request).responses.remove(0).partitions.remove(0);
        assert_eq!((data.error_code, batches(&data).len()), (code, served));

        let mut request = list_offsets("a", -1);
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        let found = wire.call(&request).topics.remove(0).partitions.remove(0);
        assert_eq!((found.error_code, found.offset.0), (code, end));
    }
}

#[test]
fn a_reader_past_the_end_of_its_last_epoch_is_told_where_it_diverged() {
    let (broker, [old, new]) = with_two_epochs();
    let read = |offset, last_fetched_epoch| {
        let mut request = fetch(&[offset], 1 << 20);
        request.topics[0].partitions[0].last_fetched_epoch = last_fetched_epoch;
        let data = broker.wire().call_at(12, &request).responses.remove(0).partitions.remove(0);
        assert_eq!(data.error_code, ErrorCode::NONE);
        (data.diverging_epoch.epoch, data.diverging_epoch.end_offset.0, batches(&data).len())
    };
    assert_eq!(read(3, old), (LeaderEpoch::NONE, -1, 1));
    assert_eq!(read(4, old), (old, 3, 0));
    assert_eq!(read(9, new), (new, 5, 0));
}
