//! Transactions, under kills of the broker and of the application.

use std::collections::BTreeMap;
use std::time::Duration;

use tidegate_compat::{
    Broker, Client, Process, Record, Server, batch, java, now_ms, produce_request, wait_until,
};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::{
    EndTxnRequest, FindCoordinatorRequest, InitProducerIdRequest, InitProducerIdResponse,
    ProduceRequest,
};
use tidegate_protocol::records::{Attributes, BatchHeader, Compression};

use super::{end_offset, numbered, numbers};

const FEW_PARTITIONS: [&str; 2] =
    ["offsets.topic.num.partitions=2", "transaction.state.log.num.partitions=2"];

#[test]
fn read_committed_sees_no_aborted_or_open_record_on_a_topic_or_a_view() {
    let broker = Broker::start(&FEW_PARTITIONS);
    for client in [Client::Java, Client::Librdkafka, Client::FranzGo] {
        let (topic, view) = (format!("{client:?}"), format!("{client:?}-view"));
        broker.admin(&[&format!("topic create {topic}"), &format!("view create {view} --topic {topic} --plugin header-filter --param name=odd --param equals=true")]);
        let job = broker.client(client, &topic).transactional(&topic);
        // Its last transaction must stay open while the tools run, however slow they are.
        let mut producer = if client == Client::Java {
            job.clone().set("transaction.timeout.ms", 600_000)
        } else {
            job.clone()
        }
        .producer();
        for (first, end) in
            [(0, Some("commit")), (2, Some("abort")), (4, Some("commit")), (6, None)]
        {
            producer.transaction("begin");
            producer.send(
                [first, first + 1].map(|number| Record::new(number).header("odd", number % 2 == 1)),
            );
            producer.flush().into_iter().for_each(|receipt| _ = receipt.unwrap());
            end.into_iter().for_each(|end| producer.transaction(end));
        }
        let mut readers =
            [&topic, &view].map(|name| broker.client(client, name).read_committed().consumer());
        assert_eq!(
            [numbers(&readers[0].take(4)), numbers(&readers[1].take(2))],
            [vec![0, 1, 4, 5], vec![1, 5]],
            "{client:?}"
        );
        if client == Client::Java {
            assert!(broker.tool("kafka-transactions list").succeeds().contains("Ongoing"));
            assert!(
                broker
                    .tool("kafka-transactions describe --transactional-id Java")
                    .succeeds()
                    .contains("Java-0")
            );
            assert!(
                broker
                    .tool("kafka-transactions describe-producers --topic Java --partition 0")
                    .succeeds()
                    .trim_end()
                    .ends_with('9')
            );
        }

        // A new producer with the same id aborts what the old one left open.
        let mut successor = job.producer();
        successor.transaction("begin");
        successor.send([Record::new(9).header("odd", true)]);
        successor.transaction("commit");
        successor.finish();
        readers
            .iter_mut()
            .for_each(|reader| assert_eq!(numbers(&reader.take(1)), [9], "{client:?}"));
    }
}

/// Opens a transaction with one record in the topic `a`, and returns the request that commits it.
fn leave_open(broker: &Broker, id: &str, number: usize) -> EndTxnRequest {
    let mut wire = broker.wire();
    wire.call_at(3, &FindCoordinatorRequest { key: id.into(), key_type: 1, ..Default::default() });
    let transactional_id = Some(id.to_owned());
    let InitProducerIdResponse { producer_id, producer_epoch, .. } =
        wire.call(&InitProducerIdRequest {
            transactional_id: transactional_id.clone(),
            transaction_timeout_ms: 600_000,
            ..Default::default()
        });
    let header = BatchHeader {
        attributes: Attributes::TRANSACTIONAL,
        producer_id,
        producer_epoch,
        base_sequence: 0,
        ..Default::default()
    };
    let request = ProduceRequest {
        transactional_id,
        ..produce_request("a", 0, batch(header, Compression::None, &[Record::new(number)]))
    };
    assert_eq!(
        wire.call_at(12, &request).responses[0].partition_responses[0].error_code,
        ErrorCode::NONE
    );
    EndTxnRequest { transactional_id: id.into(), producer_id, producer_epoch, committed: true }
}

#[test]
fn a_saved_producer_commits_after_a_restart_and_an_operator_aborts_another() {
    let mut broker = Broker::start(&FEW_PARTITIONS);
    broker.admin(&["topic create a"]);
    leave_open(&broker, "hanging", 0);
    let commit = leave_open(&broker, "saved", 1);
    // Flink commits again whenever it restores a checkpoint.
    for _ in 0..2 {
        broker.restart();
        wait_until("the commit", || broker.wire().call(&commit).error_code.is_ok());
    }
    assert_eq!(broker.records("a"), []);
    broker.tool("kafka-transactions abort --topic a --partition 0 --start-offset 0").succeeds();
    assert_eq!(numbers(&broker.records("a")), [1]);
}

#[test]
fn the_transactional_copier_copies_once_through_aborts_and_kills() {
    const RECORDS: usize = 15_000;
    let mut broker = Broker::start(&FEW_PARTITIONS);
    broker.admin(&["topic create in", "topic create out"]);
    broker.wire().append("in", Compression::None, &numbered(0..RECORDS));
    let line = "--input-topic in --input-partition 0 --output-topic out --consumer-group copier --transactional-id copier --transaction-size 50 --enable-random-aborts";
    let start = |broker: &Broker| {
        Process::spawn(
            java("org.apache.kafka.tools.TransactionalMessageCopier")
                .args(["--broker-list", &broker.bootstrap()])
                .args(line.split(' ')),
        )
    };
    let mut copier = start(&broker);
    for kill in 0..8 {
        let before = end_offset(&broker, "out");
        wait_until("the copier to write", || end_offset(&broker, "out") > before + 100);
        broker.restart();
        if kill % 4 == 1 {
            // The tool asks for its position before it fences its predecessor, so offsets left in
            // an open transaction would block it until that times out.
            drop(copier);
            let fence = InitProducerIdRequest {
                transactional_id: Some("copier".into()),
                transaction_timeout_ms: 60_000,
                ..Default::default()
            };
            wait_until("the fence", || broker.wire().call(&fence).error_code.is_ok());
            copier = start(&broker);
        }
    }
    copier.finish().succeeds();
    wait_until("the last commit", || broker.records("out").len() >= RECORDS);
    assert!(numbers(&broker.records("out")).into_iter().eq(0..RECORDS));
    assert!(
        end_offset(&broker, "out") as usize > RECORDS + RECORDS / 50,
        "some transactions were aborted"
    );
}

#[test]
fn a_streams_windowed_count_is_exact_through_kills() {
    let mut broker = Broker::start(&FEW_PARTITIONS);
    broker.admin(&["topic create words --partitions 2", "topic create counts"]);
    let start = |broker: &Broker| {
        Process::spawn(
            java("WindowedCount").arg(broker.bootstrap()).arg(broker.folder().join("state")),
        )
    };
    let (mut app, mut random, mut expected) =
        (start(&broker), fastrand::Rng::with_seed(1), BTreeMap::new());
    let first_minute = now_ms() / 60_000 - 10;
    for round in 0..6 {
        let before = end_offset(&broker, "counts");
        let mut wire = broker.wire();
        // The words keep coming until counts do, so that the kill finds work in every stage.
        wait_until("the application to write", || {
            let (word, window) = (
                ["a", "b", "c", "d"][random.usize(..4)],
                (first_minute + random.i64(0..3)) * 60_000,
            );
            let records = vec![Record::new(word).key("k").at_time(window + 5); 10];
            assert!(
                wire.produce(
                    "words",
                    random.i32(0..2),
                    &batch(BatchHeader::default(), Compression::None, &records)
                )
                .error_code
                .is_ok()
            );
            *expected.entry(format!("{word}@{window}")).or_insert(0) += records.len();
            end_offset(&broker, "counts") > before + 5
        });
        std::thread::sleep(Duration::from_millis(random.u64(0..100)));
        if round % 2 == 1 {
            drop(app);
            app = start(&broker);
        }
        if round != 3 {
            broker.restart();
        }
    }
    wait_until("the counts to be complete", || {
        let counts = broker
            .records("counts")
            .into_iter()
            .map(|record| (record.key.clone().unwrap(), record.text().parse().unwrap()));
        let counts: BTreeMap<String, usize> = counts.collect();
        assert!(
            counts.iter().all(|(key, count)| *count <= expected[key]),
            "{counts:?} exceeds {expected:?}"
        );
        counts == expected
    });
}
