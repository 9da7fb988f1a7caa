//! A view's readers behind a dropped tail: their lag, and what retention does to their offsets.

use tidegate_compat::{Client, Job, Server, wait_until};
use tidegate_protocol::messages::DeleteRecordsRequest;
use tidegate_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsTopic};
use tidegate_protocol::{ErrorCode, Offset};

use super::views::{for_each_client, numbered, offsets, with_view};
use super::*;

fn expire(broker: &Broker, topic: &str, before: i64) {
    let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: Offset(before) }];
    let topics = vec![DeleteRecordsTopic { name: topic.into(), partitions }];
    let reply = broker.wire().call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 });
    assert_eq!(reply.topics[0].partitions[0].error_code, ErrorCode::NONE);
}

/// The drivers start at the earliest offset. This gives back the libraries' own default.
fn resetting_to_latest(client: Client, job: Job) -> Job {
    match client {
        Client::FranzGo | Client::KafkaGo => job,
        Client::Kafkajs => job.set("fromBeginning", false),
        _ => job.set("auto.offset.reset", "latest"),
    }
}

fn lag(broker: &Broker, group: &str) -> Value {
    broker.cli(&format!("group describe {group} -o json")).json()["offsets"][0]["lag"].take()
}

#[test]
fn no_client_lags_behind_a_dropped_tail_or_skips_a_record_once_retention_passes_its_commit() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    for_each_client(|client| {
        let (topic, mut wire) = (format!("{client:?}"), broker.wire());
        with_view(&broker, &topic);
        wire.append(&topic, Compression::None, &numbered(0..50, |it| it < 2));
        let job = broker.client(client, &format!("{topic}-eu")).group(&topic);
        assert_eq!(offsets(&job.clone().consume(2)), [0, 1]);
        wire.append(&topic, Compression::None, &numbered(50..100, |_| false));
        // A count that runs out of time is too high, and the next one goes on from there.
        wait_until("no lag", || lag(&broker, &topic) == 0);

        wire.append(&topic, Compression::Gzip, &numbered(100..150, |it| it == 100 || it == 120));
        wait_until("a lag of two", || lag(&broker, &topic) == 2);
        expire(&broker, &topic, 70);
        assert_eq!(offsets(&resetting_to_latest(client, job).consume(2)), [100, 120]);
    });
    wait_until("no lag in the metrics", || {
        let metrics = broker.http_get("/metrics").unwrap();
        let lags = metrics.lines().filter(|it| it.starts_with("tidegate_consumer_lag_records"));
        lags.map(|it| it.rsplit(' ').next().unwrap().parse()).eq(Client::ALL.map(|_| Ok(0.0)))
    });
}

#[test]
fn a_running_client_skips_nothing_when_retention_passes_it() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    for_each_client(|client| {
        let (topic, mut wire) = (format!("{client:?}"), broker.wire());
        with_view(&broker, &topic);
        wire.append(&topic, Compression::None, &numbered(0..50, |it| it == 0));
        broker.admin(&[&format!(
            "group reset-offsets {topic} --create --topic {topic}-eu --to-earliest"
        )]);
        let job = broker.client(client, &format!("{topic}-eu")).group(&topic);
        let mut consumer = resetting_to_latest(client, job).consumer();
        assert_eq!(offsets(&consumer.take(1)), [0]);

        // Stopped, so that it cannot reset its offset before the next kept record is written.
        consumer.process.signal(rustix::process::Signal::STOP);
        std::thread::sleep(std::time::Duration::from_millis(600));
        expire(&broker, &topic, 40);
        wire.append(&topic, Compression::None, &numbered(50..60, |it| it == 55));
        consumer.process.signal(rustix::process::Signal::CONT);
        assert_eq!(offsets(&consumer.take(1)), [55]);
    });
}

#[test]
fn lag_counts_what_the_groups_own_user_would_get() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&[
        "topic create orders",
        "view create own --topic orders --plugin header-filter --param name=user --param equals-principal=true",
    ]);
    let append = |users: &[&str]| {
        let records: Vec<_> =
            users.iter().map(|user| Record::new(user).header("user", user)).collect();
        broker.wire().append("orders", Compression::None, &records);
    };
    append(&["ANONYMOUS", "ann", "ann"]);
    broker.client(Client::Sarama, "own").group("readers").consume(1);
    append(&["ann", "ANONYMOUS", "ann"]);
    wait_until("the lag", || lag(&broker, "readers") == 1);
}

#[test]
fn no_client_is_handed_a_transactions_marker_by_a_view() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    with_view(&broker, "orders");
    let mut producer = broker.client(Client::FranzGo, "orders").transactional("tx").producer();
    producer.transaction("begin");
    producer.send(numbered(0..2, |it| it == 0));
    producer.flush();
    producer.transaction("commit");
    producer.finish();
    let mut wire = broker.wire();
    wait_until("the marker", || wire.fetch("orders", 0, 0).high_watermark == Offset(3));
    wire.append("orders", Compression::None, &numbered(3..4, |_| true));
    for_each_client(|client| {
        assert_eq!(offsets(&broker.client(client, "orders-eu").consume(2)), [0, 3])
    });
}
