//! The contract of `--mode route`.

use std::time::Duration;

use rustix::process::Signal;
use tidegate_compat::{Client, Cluster, Server, Wire, eventually, wait_until};
use tidegate_protocol::{ErrorCode, Offset};

use super::load::{Load, idempotent_producers};
use super::*;
use crate::cluster::calm_cluster;

/// Each step changes how the topic `orders` is routed.
const CHANGES: [&str; 6] = [
    "plugin attach round-robin --topic orders --name router",
    "topic alter orders --partitions 5",
    "plugin attach key-hash --topic orders --name router",
    "plugin detach key-hash --topic orders",
    "plugin attach round-robin --topic orders --name router",
    "topic alter orders --partitions 6",
];

#[test]
fn records_land_once_and_in_order_through_kills_and_changes() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create orders --partitions 3"]);
    let load = Load::during(idempotent_producers(|it| broker.client(it, "orders")), |load| {
        for change in CHANGES {
            broker.admin(&[change]);
            load.wait_for_progress();
            broker.restart();
            load.wait_for_progress();
        }
    });
    let stored = broker.records("orders");
    assert!(stored.iter().any(|record| record.partition == Some(5)));
    load.check(&stored);
}

#[test]
fn records_land_once_and_in_order_through_leader_changes() {
    let mut cluster = crate::cluster::calm_cluster(&["min.insync.replicas=2"]);
    cluster[0].admin(&["topic create orders --partitions 3 --replication-factor 3"]);
    let load = Load::during(idempotent_producers(|it| cluster.client(it, "orders")), |load| {
        for (victim, changes) in CHANGES.chunks(2).enumerate() {
            cluster[victim].admin(changes);
            load.wait_for_progress();
            cluster[victim].kill();
            load.wait_for_progress();
            cluster[victim].restart();
            wait_until("the replicas to catch up", || {
                cluster[victim].cli("cluster describe -o json").json()["under_replicated_partitions"]
                    == 0
            });
        }
    });
    load.check(&cluster[0].records("orders"));
}

/// The index of the broker that leads each partition, once all have a leader.
fn leaders(broker: &Broker, topic: &str) -> [usize; 3] {
    eventually("every partition to have a leader", || {
        let described = broker.cli(&format!("topic describe {topic} -o json")).json();
        let [a, b, c] = [0, 1, 2].map(|index| described["partitions"][index]["leader"].as_u64());
        Some([a?, b?, c?].map(|id| id as usize - 1))
    })
}

/// Sends a batch to partition 0 until it is acknowledged, as a producer would.
fn retry(cluster: &Cluster, topic: &str, batch: &Bytes) {
    wait_until("the retry to succeed", || {
        let reply = cluster[leaders(&cluster[0], topic)[0]].wire().produce(topic, 0, batch);
        let passing = [ErrorCode::NOT_LEADER_OR_FOLLOWER, ErrorCode::NOT_ENOUGH_REPLICAS];
        assert!(reply.error_code.is_ok() || passing.contains(&reply.error_code), "{reply:?}");
        reply.error_code.is_ok()
    });
}

fn send_unacknowledged(broker: &Broker, topic: &str, batch: &Bytes) {
    let mut wire = Wire::connect(&broker.bootstrap());
    wire.wait = Duration::from_millis(300);
    assert_eq!(wire.produce(topic, 0, batch).error_code, ErrorCode::REQUEST_TIMED_OUT);
}

fn sorted_values(broker: &Broker, topic: &str) -> String {
    let mut all: Vec<_> = broker.records(topic).into_iter().filter_map(|it| it.value).collect();
    all.sort();
    all.concat()
}

#[test]
fn a_kill_at_each_stage_of_a_batch_loses_and_repeats_nothing() {
    let mut cluster = calm_cluster(&["num.partitions=3"]);
    cluster[0].admin(&["topic create single", "topic create triple --replication-factor 3"]);
    cluster[0].admin(&["plugin attach round-robin --cluster"]);
    let producer = cluster.wire().new_producer();
    let numbered =
        |base_sequence, values| batch_of(BatchHeader { base_sequence, ..producer }, values);

    // In the leader's outbox, but on no follower.
    let (source, first) = (leaders(&cluster[0], "triple")[0], numbered(0, &["a", "b", "c"]));
    let followers = [(source + 1) % 3, (source + 2) % 3];
    followers.iter().for_each(|&index| cluster[index].process().signal(Signal::STOP));
    send_unacknowledged(&cluster[source], "triple", &first);
    cluster.restart();
    retry(&cluster, "triple", &first);
    assert_eq!(sorted_values(&cluster[0], "triple"), "abc");

    // Committed in the outbox, and delivered to all destinations but one.
    let [source, _, absent] = leaders(&cluster[0], "single");
    cluster[absent].kill();
    send_unacknowledged(&cluster[source], "single", &first);
    cluster.restart();
    retry(&cluster, "single", &first);
    assert_eq!(sorted_values(&cluster[0], "single"), "abc");

    // Delivered and acknowledged, as if the reply had been lost, and the plugin has gone since.
    let second = numbered(3, &["d", "e", "f"]);
    retry(&cluster, "single", &second);
    cluster[0].admin(&["plugin detach round-robin --cluster"]);
    cluster.restart();
    for batch in [&first, &second, &numbered(6, &["g"]), &second] {
        retry(&cluster, "single", batch);
    }
    assert_eq!(sorted_values(&cluster[0], "single"), "abcdefg");
}

#[test]
fn a_full_backlog_refuses_retriably_until_its_destination_is_back() {
    let mut cluster = calm_cluster(&["route.backlog.max.bytes=1"]);
    cluster[0]
        .admin(&["topic create orders --partitions 3", "plugin attach round-robin --topic orders"]);
    let producer = cluster.wire().new_producer();
    let numbered =
        |base_sequence, values| batch_of(BatchHeader { base_sequence, ..producer }, values);
    let (first, second) = (numbered(0, &["a", "b", "c"]), numbered(3, &["d", "e", "f"]));
    let [source, _, absent] = leaders(&cluster[0], "orders");
    cluster[absent].kill();
    send_unacknowledged(&cluster[source], "orders", &first);

    let refusal = cluster[source].wire().produce("orders", 0, &second);
    assert_eq!(refusal.error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    assert!(refusal.error_message.unwrap().contains("waiting for their destinations"));

    cluster[absent].restart();
    retry(&cluster, "orders", &second);
    retry(&cluster, "orders", &first);
    assert_eq!(sorted_values(&cluster[0], "orders"), "abcdef");
}

#[test]
fn the_reply_waits_for_the_destinations_and_reports_no_offset() {
    let broker = Broker::start(&[]);
    broker
        .admin(&["topic create orders --partitions 3", "plugin attach round-robin --topic orders"]);
    let mut wire = broker.wire();
    let producer = wire.new_producer();
    for round in 0..20 {
        let batch =
            batch_of(BatchHeader { base_sequence: round * 3, ..producer }, &["a", "b", "c"]);
        for _attempt in 0..2 {
            let reply = wire.produce("orders", 0, &batch);
            assert_eq!((reply.error_code, reply.base_offset), (ErrorCode::NONE, Offset(-3)));
            let ends = [0, 1, 2].map(|index| wire.fetch("orders", index, 0).high_watermark);
            assert_eq!(ends, [Offset(i64::from(round) + 1); 3]);
        }
    }
}

#[test]
fn a_transaction_is_pointed_to_check_and_can_still_abort() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    broker.admin(&["topic create orders --partitions 3", "plugin attach key-hash --topic orders"]);
    let mut producer = broker.client(Client::Java, "orders").transactional("writer").producer();
    producer.transaction("begin");
    producer.send([Record::new("refused").key("k")]);
    let error = producer.flush().remove(0).unwrap_err();
    assert!(error.contains("PolicyViolation") && error.contains("--mode check"), "{error}");
    producer.transaction("abort");

    broker.admin(&["plugin attach key-hash --topic orders --mode check"]);
    producer.transaction("begin");
    producer.send([Record::new("checked").key("k")]);
    producer.transaction("commit");
    assert!(producer.finish()[0].is_ok());
    wait_until("the commit", || values(&broker.records("orders")) == ["checked"]);
}

#[test]
fn a_compacted_topic_refuses_a_partitioner_that_reads_the_position() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create table --config cleanup.policy=compact", "topic create log"]);
    broker.cli("plugin attach round-robin --topic table").fails_with("reads the position");
    broker.admin(&[
        "plugin attach key-hash --topic table",
        "plugin attach round-robin --topic-pattern l*",
    ]);
    broker.cli("topic alter log --config cleanup.policy=compact").fails_with("reads the position");
    broker
        .cli("topic create later --config cleanup.policy=compact")
        .fails_with("reads the position");
}
