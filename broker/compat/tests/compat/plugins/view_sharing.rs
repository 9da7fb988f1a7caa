//! A view's results are shared between readers that no filter could tell apart, and are prepared
//! for a reader with a backlog.

use std::time::Duration;

use std::time::Instant;

use tidegate_client::ClientConfig;
use tidegate_compat::{Client, Server, Wire, batches, wait_until};

use super::views::{numbered, offsets, with_view};
use super::*;

fn records_filtered(broker: &Broker, plugin: &str) -> u64 {
    describe(broker, plugin)["views"][0]["stats"]["records"].as_u64().unwrap()
}

fn read(broker: &Broker, view: &str, offset: i64) -> Vec<Record> {
    let mut wire = broker.wire();
    wire.wait = Duration::from_millis(1);
    batches(&wire.fetch(view, 0, offset)).into_iter().flat_map(|(_, records)| records).collect()
}

/// The view `t-eu` keeps the even offsets of 10 batches, which have 10 records each.
fn with_backlog() -> Broker {
    let broker = Broker::start(&[]);
    with_view(&broker, "t");
    for first in (0..100).step_by(10) {
        broker.wire().append(
            "t",
            Compression::None,
            &numbered(first..first + 10, |it| it % 2 == 0),
        );
    }
    broker
}

/// The broker also filters the next batch, and finds that it does not fit.
fn read_one_batch(broker: &Broker, offset: i64) -> Vec<i64> {
    let mut wire = broker.wire();
    wire.partition_max_bytes = 1;
    offsets(&batches(&wire.fetch("t-eu", 0, offset)).remove(0).1)
}

#[test]
fn the_next_reply_is_filtered_ahead_once_and_by_the_filter_in_force() {
    let broker = with_backlog();
    for first in [0, 10, 20] {
        assert_eq!(read_one_batch(&broker, first), [0, 2, 4, 6, 8].map(|it| first + it));
        wait_until("the next batch to be filtered", || {
            records_filtered(&broker, "header-filter") == first as u64 + 30
        });
    }
    broker.admin(&["view alter t-eu --plugin header-filter --param name=region --param equals=us"]);
    assert_eq!(read_one_batch(&broker, 30), [31, 33, 35, 37, 39]);
}

/// Each rewritten batch is too large for the results that readers share.
#[test]
fn what_is_filtered_ahead_goes_to_its_own_reader_alone() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "filter");
    broker.admin(&[
        "topic create t",
        "view create v --topic t --plugin bad-filter --param act=echo --param on=x",
    ]);
    for _ in 0..3 {
        broker.wire().append("t", Compression::None, &vec![Record::new("x"); 3000]);
    }
    let read_as = |name: &str, offset| {
        let config = ClientConfig { client_id: name.repeat(800), ..ClientConfig::default() };
        let mut wire = Wire::connect_with(&broker.bootstrap(), &config);
        wire.partition_max_bytes = 3 << 20;
        let batches = batches(&wire.fetch("v", 0, offset));
        assert_eq!(batches.len(), 1);
        let seen = format!("{:?}", batches[0].1[0]);
        assert!(seen.contains(&config.client_id), "{seen}");
    };
    let filtered = || records_filtered(&broker, "bad-filter") / 3000;
    // The fetch tries two batches, and the broker then filters the second and the third ahead. A
    // busy broker gives up early, so each try has new readers.
    let mut names = (b'a'..).map(|letter| char::from(letter).to_string());
    wait_until("only the last batch to be filtered again for the first reader", || {
        let ([first, other], before) = ([(); 2].map(|()| names.next().unwrap()), filtered());
        [(&first, 0, 4), (&other, 3000, 7), (&first, 3000, 8)].iter().all(
            |(name, offset, total)| {
                read_as(name, *offset);
                let began = Instant::now();
                wait_until("the filtering", || {
                    filtered() - before >= *total || began.elapsed().as_secs() >= 5
                });
                filtered() - before == *total
            },
        )
    });
}

#[test]
fn nothing_is_filtered_ahead_for_a_reader_with_a_request_quota() {
    let broker = with_backlog();
    broker.admin(&["quota set --for-user ANONYMOUS --request-percentage 100000"]);
    for first in [0, 10, 20] {
        assert_eq!(read_one_batch(&broker, first), [0, 2, 4, 6, 8].map(|it| first + it));
        assert_eq!(records_filtered(&broker, "header-filter"), first as u64 + 20);
    }
}

#[test]
fn groups_that_follow_a_view_have_each_record_filtered_once() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    with_view(&broker, "t");
    // Every group has joined before the counting, since a new topic changes the metadata.
    broker.wire().append("t", Compression::None, &numbered(0..1, |_| true));
    let join = |group| broker.client(Client::FranzGo, "t-eu").group(group).client_id(group);
    let mut consumers = ["a", "b", "c", "d"].map(|group| join(group).consumer());
    consumers.iter_mut().for_each(|consumer| assert_eq!(offsets(&consumer.take(1)), [0]));
    // A reader waits only so long for another's result, so a busy broker may filter a batch twice.
    let mut firsts = (1..).step_by(10);
    wait_until("ten batches to be filtered once each", || {
        let before = records_filtered(&broker, "header-filter");
        for first in firsts.by_ref().take(10) {
            let records = numbered(first..first + 10, |it| it % 5 == 0);
            broker.wire().append("t", Compression::Lz4, &records);
            for consumer in &mut consumers {
                assert_eq!(offsets(&consumer.take(2)), [first + 4, first + 9]);
            }
        }
        records_filtered(&broker, "header-filter") - before == 100
    });
}

#[test]
fn a_filter_that_may_look_at_the_reader_shares_only_between_equal_readers() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "filter");
    broker.admin(&[
        "topic create t",
        "view create v --topic t --plugin bad-filter --param act=panic --param on=poison",
    ]);
    broker.wire().append("t", Compression::None, &numbered(0..10, |_| true));
    for (client_id, filtered) in [("a", 10), ("a", 10), ("b", 20)] {
        let job = broker.client(Client::FranzGo, "v").client_id(client_id);
        assert_eq!(job.consume(10).len(), 10);
        assert_eq!(records_filtered(&broker, "bad-filter"), filtered, "{client_id}");
    }
}

#[test]
fn a_result_outlives_neither_its_filter_nor_its_batch() {
    let broker = Broker::start(&["log.cleaner.backoff.ms=20"]);
    broker.admin(&[
        "topic create t --config cleanup.policy=compact --config max.compaction.lag.ms=1",
        "view create v --topic t --plugin header-filter --param name=region --param equals=eu",
    ]);
    let keyed = |offsets| {
        let records = numbered(offsets, |it| it % 2 == 0).into_iter().zip(["a", "b"]);
        Vec::from_iter(records.map(|(record, key)| record.key(key)))
    };
    broker.wire().append("t", Compression::None, &keyed(0..2));
    assert_eq!(offsets(&read(&broker, "v", 0)), [0]);
    broker.admin(&["view alter v --plugin header-filter --param name=region --param equals=us"]);
    assert_eq!(offsets(&read(&broker, "v", 0)), [1]);
    broker.wire().append("t", Compression::None, &keyed(2..4));
    wait_until("the compacted records to go", || offsets(&read(&broker, "v", 0)) == [3]);
}
