//! Quotas hold their rate, however much a client asks for and however many connections it has.

use tidegate_compat::{Record, Server, batch, batches, produce_request};
use tidegate_protocol::messages::create_topics::CreatableTopic;
use tidegate_protocol::messages::{CreateTopicsRequest, FetchRequest, fetch};
use tidegate_protocol::records::{BatchHeader, Compression};
use tidegate_protocol::{ErrorCode, Offset};

use super::*;

fn set_quota(broker: &Broker, rates: &str) {
    broker.admin(&[&format!("quota set --for-user ANONYMOUS {rates}")]);
}

/// Writes a value of this size, and returns the error and the pause in whole seconds.
fn write(wire: &mut Wire, partition: i32, bytes: usize) -> (ErrorCode, i32) {
    let batch = batch(BatchHeader::default(), Compression::None, &[Record::new("x".repeat(bytes))]);
    let reply = wire.call_at(12, &produce_request("orders", partition, batch));
    (reply.responses[0].partition_responses[0].error_code, reply.throttle_time_ms / 1000)
}

#[test]
fn a_fetch_is_cut_to_the_quota_and_is_empty_while_the_debt_outlasts_a_pause() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders --partitions 10"]);
    for partition in 0..10 {
        write(&mut broker.wire(), partition, 100_000);
    }
    let partitions = (0..10).map(|partition| fetch::FetchPartition {
        partition,
        fetch_offset: Offset::ZERO,
        partition_max_bytes: 1 << 20,
        ..Default::default()
    });
    let partitions = partitions.collect();
    let topics =
        vec![fetch::FetchTopic { topic: "orders".into(), partitions, ..Default::default() }];
    let fetch = FetchRequest { topics, min_bytes: 1, max_wait_ms: 300_000, ..Default::default() };
    let read = || {
        let reply = broker.wire().call_at(12, &fetch);
        (reply.responses[0].partitions.iter().flat_map(batches).count(), reply.throttle_time_ms)
    };
    set_quota(&broker, "--consumer-byte-rate 250000");
    assert_eq!(read(), (2, 0));
    set_quota(&broker, "--consumer-byte-rate 1000");
    assert_eq!([read(), read()], [(1, 10_000), (0, 10_000)]);
    set_quota(&broker, "--consumer-byte-rate 100000000");
    assert_eq!(read(), (10, 0));
}

#[test]
fn producers_pause_for_their_whole_debt_and_are_refused_past_the_longest_pause() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    set_quota(&broker, "--producer-byte-rate 1000");
    let send = || write(&mut broker.wire(), 0, 120_000);
    for owed_seconds in [120, 240, 300] {
        let (code, pause) = send();
        assert!(code.is_ok() && (owed_seconds - 20..=owed_seconds).contains(&pause), "{pause}");
    }
    assert_eq!(send(), (ErrorCode::REQUEST_TIMED_OUT, 300));
    set_quota(&broker, "--producer-byte-rate 100000000");
    assert_eq!(send(), (ErrorCode::NONE, 0));
    assert_eq!(broker.records("orders").len(), 4);
}

#[test]
fn a_pause_does_not_count_as_idle_time() {
    let broker = Broker::start(&["connections.max.idle.ms=3000"]);
    broker.admin(&["topic create orders"]);
    set_quota(&broker, "--producer-byte-rate 10000");
    let mut wire = broker.wire();
    assert_eq!(write(&mut wire, 0, 55_000), (ErrorCode::NONE, 4));
    assert_eq!(write(&mut wire, 0, 1).0, ErrorCode::NONE);
}

#[test]
fn writes_with_no_acknowledgement_wait_for_the_quota_and_are_all_stored() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    set_quota(&broker, "--producer-byte-rate 2000");
    assert_eq!(write(&mut broker.wire(), 0, 900_000), (ErrorCode::NONE, 300));
    let producer = broker.client(tidegate_compat::Client::Java, "orders");
    let producer = producer.set("acks", 0).set("enable.idempotence", false).set("batch.size", 200);
    assert!(producer.try_produce((0..100).map(Record::new)).iter().all(Result::is_ok));
    assert_eq!(broker.records("orders").len(), 1);

    // This stands in for the minutes that the debt would take.
    set_quota(&broker, "--producer-byte-rate 100000000");
    tidegate_compat::wait_until("the late records", || broker.records("orders").len() == 101);
}

#[test]
fn partitions_are_created_and_deleted_within_the_mutation_rate() {
    let broker = Broker::start(&[]);
    let entity = "--entity-type users --entity-name ANONYMOUS";
    broker
        .tool(&format!("kafka-configs {entity} --alter --add-config controller_mutation_rate=0.01"))
        .succeeds();
    assert_eq!(broker.cli("quota list -o json").json()[0]["controller_mutation_rate"], 0.01);
    broker.admin(&["topic create first --partitions 5", "topic create second --dry-run"]);
    let topics = vec![CreatableTopic {
        name: "second".into(),
        num_partitions: 1,
        replication_factor: 1,
        ..Default::default()
    }];
    let reply = broker.wire().call(&CreateTopicsRequest { topics, ..Default::default() });
    assert_eq!(reply.topics[0].error_code, ErrorCode::THROTTLING_QUOTA_EXCEEDED);
    assert!((300_000..=489_000).contains(&reply.throttle_time_ms), "{reply:?}");
    for line in ["topic alter first --partitions 6", "topic delete first"] {
        broker.cli(line).fails_with("controller_mutation_rate");
    }
    set_quota(&broker, "--controller-mutation-rate 1000");
    broker.admin(&["topic delete first"]);
}

#[test]
fn a_client_that_keeps_a_thread_busy_is_paused() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    set_quota(&broker, "--request-percentage 100000");
    let mut wire = broker.wire();
    assert_eq!([(); 3].map(|()| write(&mut wire, 0, 100_000)), [(ErrorCode::NONE, 0); 3]);
    // That is 10 µs a second. A reply tells of the debt that earlier requests have run up.
    set_quota(&broker, "--request-percentage 0.001");
    write(&mut wire, 0, 500_000);
    assert_eq!(write(&mut wire, 0, 1), (ErrorCode::NONE, 1));
}
