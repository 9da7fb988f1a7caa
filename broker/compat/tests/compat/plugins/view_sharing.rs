//! Readers of one view share its results, unless a filter could tell them apart.

use std::time::Duration;

use tidegate_compat::{Client, Server, batches, wait_until};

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

#[test]
fn groups_that_follow_a_view_have_each_record_filtered_once() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    with_view(&broker, "t");
    // Every group has joined before the counting, since a new topic changes the metadata.
    broker.wire().append("t", Compression::None, &numbered(0..1, |_| true));
    let join = |group| broker.client(Client::FranzGo, "t-eu").group(group).client_id(group);
    let mut consumers = ["a", "b", "c", "d"].map(|group| join(group).consumer());
    consumers.iter_mut().for_each(|consumer| assert_eq!(offsets(&consumer.take(1)), [0]));
    let before = records_filtered(&broker, "header-filter");
    for first in (1..100).step_by(10) {
        broker.wire().append("t", Compression::Lz4, &numbered(first..first + 10, |it| it % 5 == 0));
        for consumer in &mut consumers {
            assert_eq!(offsets(&consumer.take(2)), [first + 4, first + 9]);
        }
    }
    assert_eq!(records_filtered(&broker, "header-filter") - before, 100);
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
