//! Writes to mirrored topics, promotions and failovers.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::scope;
use std::time::Duration;

use tidegate_compat::{Client, Process, Producer, batch, wait_until};
use tidegate_protocol::ErrorCode;

use super::*;
use crate::cluster::{calm_cluster, placement};
use crate::kafka::{end_offset, numbers};

#[test]
fn an_idempotent_producer_that_moves_early_loses_and_repeats_nothing() {
    let source = source_with(5);
    let broker = mirror_of(&source, "");
    let one = batch(BatchHeader::default(), Compression::None, &numbered(0..1));
    assert_eq!(broker.wire().produce("shop.a", 0, &one).error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    let impatient = broker.client(Client::Librdkafka, "shop.a").set("message.timeout.ms", "1000");
    assert!(impatient.try_produce(numbered(0..1))[0].is_err());
    broker.cli("topic alter shop.a --partitions 2").fails_with("partitions of its source");
    broker.cli("mirror delete old").fails_with("--delete-topics");

    let clients = [Client::Java, Client::Librdkafka, Client::FranzGo];
    scope(|scope| {
        for (first, client) in (1000..).step_by(1000).zip(clients) {
            let job = broker
                .client(client, "shop.a")
                .client_id(&format!("early-{first}"))
                .idempotent(true);
            scope.spawn(move || job.produce(numbered(first..first + 500)));
        }
        let refused =
            r#"tidegate_request_errors_total{api="Produce",error="NOT_ENOUGH_REPLICAS"} "#;
        let count = || {
            broker
                .http_get("/metrics")?
                .lines()
                .find_map(|it| it.strip_prefix(refused)?.parse::<f64>().ok())
        };
        let before = count().unwrap();
        wait_until("the early producers to be refused", || count().unwrap() > before + 30.0);
        source.wire().append("shop.a", Compression::None, &numbered(5..10));
        broker.admin(&["mirror promote old"]);
    });
    let all = numbers(&broker.records("shop.a"));
    assert_eq!((all.len(), &all[..10]), (1510, &Vec::from_iter(0..10)[..]));
    for first in [1000, 2000, 3000] {
        assert!(all.iter().copied().filter(|it| it / 1000 == first / 1000).eq(first..first + 500));
    }
}

#[test]
fn a_promotion_waits_for_a_quiet_source_and_survives_a_crash() {
    let source = source_with(1);
    source.admin(&["topic create shop.b"]);
    // A slow sync must not look like a quiet source.
    source.admin(&["topic alter shop.a --config durability=write"]);
    let mut broker = mirror_of(&source, "");
    let (mut wire, (writing, stop)) = (source.wire(), mpsc::channel::<()>());
    let writer = std::thread::spawn(move || {
        while stop.recv_timeout(Duration::from_millis(50)) == Err(RecvTimeoutError::Timeout) {
            wire.append("shop.a", Compression::None, &numbered(0..1));
        }
    });
    let mut promoting =
        Process::spawn(&mut broker.cli_command("mirror promote old --topic shop.a"));
    wait_until("the promotion to wait", || {
        broker.cli("mirror describe old").succeeds().contains("shop.a-0 is still written to")
    });
    broker.kill();
    assert!(!promoting.finish().status.success());
    drop(writing);
    writer.join().unwrap();
    source.wire().append("shop.a", Compression::None, &numbered(0..1));
    broker.restart();
    await_entry(&broker, "topics", "shop.a", "state", "promoted");
    assert_eq!(end_offset(&broker, "shop.a"), end_offset(&source, "shop.a"));
    broker.admin(&["mirror promote old --topic shop.a", "topic delete shop.a"]);

    // The mirror goes on with its other topics, and leaves alone the one that it has handed over.
    source.admin(&["topic create shop.c"]);
    await_copied(&broker, "shop.c");
    await_entry(&broker, "topics", "shop.b", "state", "copying");
    broker.cli("topic describe shop.a").fails_with("no topic");
    broker.admin(&["mirror promote old"]);
    source.wire().append("shop.b", Compression::None, &numbered(0..3));
    await_entry(
        &broker,
        "topics",
        "shop.b",
        "problem",
        "the source has records that were not copied",
    );
    broker.cli("mirror verify old").fails_with("differ in 1 partition");
}

/// The numbers 0 and 1, and then 2 to 4 in a transaction that the producer keeps open.
fn source_with_open_transaction() -> (Broker, Producer) {
    let source = source_with(2);
    let mut open = source.client(Client::FranzGo, "shop.a").transactional("open").producer();
    open.transaction("begin");
    open.send(numbered(2..5));
    open.flush();
    (source, open)
}

#[test]
fn a_failover_aborts_open_transactions_and_says_what_may_be_missing() {
    let (mut source, _open) = source_with_open_transaction();
    let broker = mirror_of(&source, "");
    await_copied(&broker, "shop.a");
    broker.admin(&["mirror pause old"]);
    source.wire().append("shop.a", Compression::None, &numbered(5..9));
    await_entry(&broker, "topics", "shop.a", "lag", 4);
    let differences = broker.cli("mirror verify old -o json");
    assert_eq!(differences.status.code(), Some(1));
    assert!(
        differences.stdout.contains(r#""first_offset":5,"kind":"only-at-source","last_offset":8"#)
            || differences
                .stdout
                .contains(r#""kind":"only-at-source","first_offset":5,"last_offset":8"#),
        "{}",
        differences.stdout
    );
    source.kill();

    let report = broker.cli("mirror failover old").succeeds();
    let row = report.lines().find(|it| it.starts_with("shop.a")).unwrap();
    assert_eq!(Vec::from_iter(row.split_whitespace()).join(" "), "shop.a 0 any from 5 on 1");
    broker.wire().append("shop.a", Compression::None, &numbered(9..10));
    assert_eq!(numbers(&broker.records("shop.a")), [0, 1, 9]);
}

#[test]
fn the_aborts_of_a_failover_reach_every_replica() {
    let (mut source, _open) = source_with_open_transaction();
    let mut cluster = calm_cluster(&["default.replication.factor=3"]);
    let from = source.bootstrap();
    cluster[0].admin(&[&format!("mirror create old --from {from} --topic-pattern shop.*")]);
    await_copied(&cluster[0], "shop.a");
    source.kill();
    cluster[0].admin(&["mirror failover old"]);

    let leader = placement(&cluster[0], "shop.a").leader_id.0 as usize - 1;
    cluster[leader].kill();
    let survivor = &cluster[(leader + 1) % 3];
    survivor.client(Client::FranzGo, "shop.a").produce(numbered(9..10));
    assert_eq!(numbers(&survivor.records("shop.a")), [0, 1, 9]);
}

#[test]
fn a_failover_does_not_vouch_for_a_source_that_it_no_longer_follows() {
    let source = source_with(2);
    let broker = mirror_of(&source, "");
    await_copied(&broker, "shop.a");
    source.admin(&["topic delete shop.a"]);
    await_entry(&broker, "topics", "shop.a", "state", "stopped");
    assert!(broker.cli("mirror failover old").succeeds().contains("any from 2 on"));
}

#[test]
fn a_group_that_has_committed_here_never_gets_the_sources_offsets_again() {
    let source = source_with(5);
    source.admin(&["group reset-offsets billing --create --topic shop.a --to-offset 2"]);
    let member = tidegate_compat::ShareMember::join(source.wire(), "workers", "shop.a");
    let broker = mirror_of(&source, "");
    await_entry(&broker, "groups", "billing", "state", "safe-to-move");
    await_entry(&broker, "omissions", &member.group, "kind", "share group");
    broker.admin(&["group reset-offsets billing --topic shop.a --to-offset 4"]);
    await_entry(&broker, "groups", "billing", "state", "moved");
    broker.admin(&["group delete billing", "mirror describe old"]);
    broker.cli("group describe billing").fails_with("no group");
}
