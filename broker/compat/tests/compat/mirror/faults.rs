//! Sources that lose, replace or delete their records.

use std::time::{Duration, Instant};

use tidegate_compat::{Kafka, java, wait_until};

use super::*;
use crate::cluster::copy_over;
use crate::kafka::{end_offset, numbers};

fn stop_reason(broker: &Broker, topic: &str) -> String {
    await_entry(broker, "topics", topic, "state", "stopped")["problem"].to_string()
}

#[test]
fn a_source_that_comes_back_from_a_backup_stops_only_the_topics_that_differ() {
    let (mut kafka, backup) = (Kafka::start(&[]), tempfile::tempdir().unwrap());
    let append = |kafka: &Kafka, topic: &str, numbers| {
        let one =
            tidegate_compat::batch(BatchHeader::default(), Compression::None, &numbered(numbers));
        wait_until("Kafka to take a write", || {
            kafka.wire().produce(topic, 0, &one).error_code.is_ok()
        });
    };
    let restart = |kafka: &mut Kafka| {
        kafka.launch(java("kafka.Kafka"));
        kafka.wait_until_listening();
    };
    for topic in ["shop.shorter", "shop.rewritten", "shop.intact"] {
        kafka.client(tidegate_compat::Client::FranzGo, topic).produce(numbered(0..5));
    }
    kafka.stop();
    copy_over(&kafka.data_dir(), backup.path());
    restart(&mut kafka);
    let mut broker = mirror_of(&kafka, "");
    for topic in ["shop.shorter", "shop.rewritten"] {
        append(&kafka, topic, 5..10);
        await_copied(&broker, topic);
    }
    broker.kill();
    kafka.kill();
    copy_over(backup.path(), &kafka.data_dir());
    restart(&mut kafka);
    // The same offsets, in a batch of the same size and the same leader epoch.
    append(&kafka, "shop.rewritten", 0..5);
    append(&kafka, "shop.rewritten", 10..15);
    append(&kafka, "shop.intact", 5..15);
    broker.restart();

    for topic in ["shop.shorter", "shop.rewritten"] {
        assert!(stop_reason(&broker, topic).contains(&format!("has truncated {topic}-0")));
        assert_eq!(numbers(&broker.records(topic)), Vec::from_iter(0..10));
    }
    wait_until("the intact topic to go on", || end_offset(&broker, "shop.intact") == 15);
    let compared = broker.cli("mirror verify old --topic shop.rewritten");
    let rows = Vec::from_iter(compared.stdout.split_whitespace()).join(" ");
    assert!(
        rows.ends_with("shop.rewritten 0 5 9 unequal shop.rewritten 0 10 14 only-at-source"),
        "{rows}"
    );
    broker.cli("mirror promote old").fails_with("has stopped");
    broker.admin(&["mirror resume old"]);
    stop_reason(&broker, "shop.rewritten");

    // Deleting the copy has it made anew.
    broker.admin(&["topic delete shop.rewritten"]);
    await_entry(&broker, "topics", "shop.rewritten", "state", "copying");
    await_copied(&broker, "shop.rewritten");
    broker
        .admin(&["mirror verify old --topic shop.rewritten", "mirror delete old --delete-topics"]);
    broker.cli("topic describe shop.intact").fails_with("no topic");
}

#[test]
fn a_source_that_loses_records_under_a_running_mirror_stops_it() {
    let (mut source, backup) = (source_with(3), tempfile::tempdir().unwrap());
    source.stop();
    copy_over(&source.data_dir(), backup.path());
    source.restart();
    source.wire().append("shop.a", Compression::None, &numbered(3..6));
    let broker = mirror_of(&source, "");
    await_copied(&broker, "shop.a");
    source.kill();
    copy_over(backup.path(), &source.data_dir());
    source.restart();
    source.wire().append("shop.a", Compression::None, &numbered(10..13));
    source.wire().append("shop.a", Compression::None, &numbered(13..20));
    assert!(stop_reason(&broker, "shop.a").contains("has truncated shop.a-0"));
    assert_eq!(numbers(&broker.records("shop.a")), Vec::from_iter(0..6));
}

#[test]
fn a_topic_that_the_source_deletes_or_re_creates_is_stopped_and_kept() {
    let source = source_with(3);
    source.admin(&["topic create shop.b"]);
    let broker = mirror_of(&source, "");
    await_copied(&broker, "shop.a");
    source.admin(&["topic delete shop.a", "topic create shop.a", "topic delete shop.b"]);
    source.wire().append("shop.a", Compression::None, &numbered(10..20));
    assert!(stop_reason(&broker, "shop.a").contains("re-created"));
    assert!(stop_reason(&broker, "shop.b").contains("deleted"));
    assert_eq!(numbers(&broker.records("shop.a")), [0, 1, 2]);
    broker.cli("mirror verify old --topic shop.a").fails_with("differ");
}

#[test]
fn a_rate_limit_holds_the_copy_back_until_it_is_lifted() {
    const RATE: u32 = 50_000;
    let source = source_with(1);
    for _ in 0..300 {
        source.wire().append("shop.a", Compression::None, &[Record::new("x".repeat(10_000))]);
    }
    let began = Instant::now();
    let broker = mirror_of(&source, &format!("--rate-limit {RATE}"));
    wait_until("a few batches", || end_offset(&broker, "shop.a") > 10);
    let copied = end_offset(&broker, "shop.a") as u32 * 10_000;
    assert!(Duration::from_secs(copied.into()) / RATE < began.elapsed() + Duration::from_secs(1));
    broker.admin(&["mirror alter old --rate-limit 0"]);
    await_copied(&broker, "shop.a");
}

#[test]
fn a_marker_that_the_source_deleted_unseen_leaves_no_transaction_open() {
    let source = source_with(1);
    let mut producer =
        source.client(tidegate_compat::Client::FranzGo, "shop.a").transactional("t").producer();
    producer.transaction("begin");
    producer.send(numbered(1..3));
    producer.flush();
    let broker = mirror_of(&source, "");
    await_copied(&broker, "shop.a");
    broker.admin(&["mirror pause old"]);
    producer.transaction("commit");
    producer.finish();
    wait_until("the marker", || end_offset(&source, "shop.a") == 4);
    source.wire().append("shop.a", Compression::None, &numbered(4..6));
    crate::kafka::delete_records(&source, "shop.a", 4);
    broker.admin(&["mirror resume old"]);
    await_entry(
        &broker,
        "topics",
        "shop.a",
        "problem",
        "the source deleted offsets 3 to 3 of shop.a-0 before they were copied",
    );
    await_copied(&broker, "shop.a");
    assert!(numbers(&broker.records("shop.a")).ends_with(&[4, 5]));
}
