//! Views, as every client reads them.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use tidegate_compat::{Client, Run, Server, Wire, batches, eventually, now_ms, wait_until};
use tidegate_protocol::messages::FetchRequest;
use tidegate_protocol::{ErrorCode, ProducerId};

use super::*;
use crate::kafka::fetching::fetch;

const KEEP_EU: &str = "--plugin header-filter --param name=region --param equals=eu";

/// Creates a topic, and the view `TOPIC-eu` of it.
pub(super) fn with_view(broker: &Broker, topic: &str) {
    broker.admin(&[
        &format!("topic create {topic}"),
        &format!("view create {topic}-eu --topic {topic} {KEEP_EU}"),
    ]);
}

/// Each record's value is its offset.
pub(super) fn numbered(offsets: Range<i64>, mut is_kept: impl FnMut(i64) -> bool) -> Vec<Record> {
    offsets
        .map(|it| Record::new(it).header("region", if is_kept(it) { "eu" } else { "us" }))
        .collect()
}

#[track_caller]
pub(super) fn offsets(records: &[Record]) -> Vec<i64> {
    assert!(records.iter().all(|it| it.text().parse().ok() == it.offset), "{records:?}");
    records.iter().filter_map(|record| record.offset).collect()
}

/// Each client gets a thread of its name, which a failure shows.
pub(super) fn for_each_client(test: impl Fn(Client) + Sync) {
    thread::scope(|scope| {
        for client in Client::ALL {
            let (test, named) = (&test, thread::Builder::new().name(format!("{client:?}")));
            named.spawn_scoped(scope, move || test(client)).unwrap();
        }
    });
}

#[test]
fn every_client_reads_each_codec_and_seeks_by_offset_and_time() {
    let (broker, start_ms) = (Broker::start(&[]), now_ms() - 10_000);
    // Of every 40 records, in batches of 10: all kept, some kept, none kept twice.
    let is_kept = |offset: i64| offset % 40 < 10 || offset % 40 < 20 && offset % 3 == 0;
    for_each_client(|client| {
        let (topic, mut wire) = (format!("{client:?}"), broker.wire());
        with_view(&broker, &topic);
        let codecs = Compression::ALL
            .into_iter()
            .filter(|it| client.codecs().contains(&it.name()) || *it == Compression::None);
        let codecs: Vec<_> = codecs.cycle().take(5).collect();
        let records: Vec<_> =
            (start_ms..).zip(numbered(0..200, is_kept)).map(|(ms, it)| it.at_time(ms)).collect();
        for (index, batch) in records.chunks(10).enumerate() {
            wire.append(&topic, codecs[index / 4], batch);
        }
        let job = broker.client(client, &format!("{topic}-eu"));
        let seeks = [
            (0, job.clone()),
            (13, job.clone().seek(13)),
            (25, job.clone().seek(25)),
            (65, job.seek_time(start_ms + 65)),
        ];
        for (from, job) in seeks {
            let expected: Vec<_> = (from..200).filter(|it| is_kept(*it)).collect();
            let read = job.consume(expected.len());
            assert_eq!(offsets(&read), expected, "from {from}");
            assert!(
                read.iter().all(|it| it.timestamp == it.offset.map(|offset| start_ms + offset))
            );
        }
    });
}

#[test]
fn every_client_commits_on_a_view_that_keeps_all_or_nothing_across_a_restart() {
    let mut broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    let job = |broker: &Broker, client| {
        broker.client(client, &format!("{client:?}-eu")).group(&format!("{client:?}"))
    };
    let scanned = |broker: &Broker, client| {
        let described = describe(broker, "header-filter");
        let view = described["views"]
            .as_array()
            .unwrap()
            .iter()
            .find(|it| it["view"] == format!("{client:?}-eu"));
        view.unwrap()["stats"]["records"].as_u64().unwrap()
    };
    for_each_client(|client| {
        let (topic, mut wire) = (format!("{client:?}"), broker.wire());
        with_view(&broker, &topic);
        wire.append(&topic, Compression::None, &numbered(0..100, |_| false));
        let mut consumer = job(&broker, client).consumer();
        wait_until("the consumer to pass the dropped records", || scanned(&broker, client) >= 100);
        while let Some(event) = consumer.next_event_within(Duration::from_secs(1)) {
            assert_eq!(event.into_record(), None);
        }
        assert!(scanned(&broker, client) <= 200, "it fetches the dropped records again and again");

        wire.append(&topic, Compression::None, &numbered(100..110, |_| true));
        assert_eq!(offsets(&consumer.take(10)), Vec::from_iter(100..110));
        assert_eq!(consumer.close(), []);
    });
    broker.restart();
    for_each_client(|client| {
        broker.wire().append(
            &format!("{client:?}"),
            Compression::None,
            &numbered(110..120, |it| it == 115),
        );
        assert_eq!(offsets(&job(&broker, client).consume(1)), [115]);
    });
}

#[test]
fn every_client_finds_one_record_in_a_million() {
    let broker = Broker::start(&[]);
    with_view(&broker, "haystack");
    let mut wire = broker.wire();
    let hay = batch(
        BatchHeader::default(),
        Compression::None,
        &vec![Record::new("0123456789abcdef"); 10_000],
    );
    for _ in 0..100 {
        assert!(wire.produce("haystack", 0, &hay).error_code.is_ok());
    }
    wire.append("haystack", Compression::None, &numbered(1_000_000..1_000_001, |_| true));
    for_each_client(|client| {
        assert_eq!(offsets(&broker.client(client, "haystack-eu").consume(1)), [1_000_000])
    });

    // The run is longer than one scan, so with no markers the broker has to remember its place.
    broker.admin(&["view alter haystack-eu --skip-markers false"]);
    assert_eq!(offsets(&broker.records("haystack-eu")), [1_000_000]);
}

#[test]
fn a_reader_of_uncommitted_records_takes_no_abort_marker_from_another() {
    let broker = Broker::start(&[]);
    with_view(&broker, "orders");
    broker.admin(&["view alter orders-eu --skip-markers false"]);
    let mut producer = broker.client(Client::FranzGo, "orders").transactional("tx").producer();
    let mut transact = |offset: i64, ending| {
        producer.transaction("begin");
        producer.send(numbered(offset..offset + 1, |_| ending == "commit"));
        producer.flush().remove(0).unwrap();
        producer.transaction(ending);
        wait_until("the marker", || crate::kafka::end_offset(&broker, "orders") == offset + 2);
    };
    let mut wire = broker.wire();
    wire.wait = Duration::from_millis(100);
    transact(0, "abort");
    broker.wire().append("orders", Compression::None, &numbered(2..3, |_| false));
    assert!(batches(&wire.fetch("orders-eu", 0, 0)).is_empty());
    transact(3, "commit");
    wire.isolation_level = 1;
    let served = eventually("the records", || {
        Some(batches(&wire.fetch("orders-eu", 0, 0))).filter(|it| !it.is_empty())
    });
    assert_eq!(served[0].0.base_offset.0, 1);
}

#[test]
fn the_console_consumer_prints_only_the_matching_records() {
    let broker = Broker::start(&[]);
    with_view(&broker, "orders");
    for (region, lines) in [("eu", "paris\n"), ("us", "boston\naustin\n"), ("eu", "oslo\n")] {
        let mut produce = broker.cli_command(&format!("produce orders --header region={region}"));
        produce.run_with_input(lines).succeeds();
    }
    let consume = "kafka-console-consumer --topic orders-eu --from-beginning --max-messages 2";
    let printed = broker.tool(consume).succeeds();
    let records: Vec<_> = printed.lines().filter(|line| !line.contains(' ')).collect();
    assert_eq!(records, ["paris", "oslo"]);
}

/// Reads as a client does, and checks that each reply has a shape that all of them survive.
fn read_to_end(
    wire: &mut Wire,
    view: &str,
    Range { start: mut position, end }: Range<i64>,
) -> Vec<Record> {
    let mut delivered = Vec::new();
    while position < end {
        let reply = wire.fetch(view, 0, position);
        let batches = batches(&reply);
        assert!(reply.error_code.is_ok() && !batches.is_empty(), "a stall at {position}");
        for (header, records) in batches {
            assert!(
                header.record_count > 0
                    && header.leader_epoch.is_set()
                    && header.next_offset().0 > position
            );
            assert!(header.is_control() || records.iter().any(|it| it.offset >= Some(position)));
            delivered.extend(records.into_iter().filter(|it| it.offset >= Some(position)));
            position = header.next_offset().0;
        }
    }
    delivered
}

#[test]
fn what_is_delivered_is_the_log_minus_what_is_dropped() {
    let broker = Broker::start(&[]);
    let mut wire = broker.wire();
    wire.wait = Duration::from_millis(1);
    for seed in 0..12 {
        let (mut random, topic) = (fastrand::Rng::with_seed(seed), format!("seed-{seed}"));
        with_view(&broker, &topic);
        let mut log = Vec::new();
        for _ in 0..30 {
            let (first, share) = (log.len() as i64, [0.0, 0.0, 0.1, 0.5, 1.0][random.usize(..5)]);
            let records = numbered(first..first + random.i64(1..30), |_| random.f64() < share);
            broker.wire().append(&topic, Compression::ALL[random.usize(..5)], &records);
            log.extend(records);
        }
        for _ in 0..20 {
            let range = random.i64(0..log.len() as i64)..log.len() as i64;
            wire.partition_max_bytes = 1 << random.u32(0..14);
            let expected: Vec<_> =
                range.clone().filter(|it| log[*it as usize].headers[0].1 == "eu").collect();
            assert_eq!(
                offsets(&read_to_end(&mut wire, &format!("{topic}-eu"), range)),
                expected,
                "seed {seed}"
            );
        }
    }
}

#[test]
fn hidden_fields_never_leave_the_broker_even_when_a_filter_fails() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "filter");
    broker.admin(&["topic create people"]);
    let mut wire = broker.wire();
    let stored = [
        r#"{"region":"eu","id":0,"ssn":"SECRET"}"#,
        r#"{"region":"us","id":"SECRET"}"#,
        r#"{"region":"eu","id":2,"s\u0073n":"SECRET","ssn":["SECRET"],"card":[{"number":"SECRET"}]}"#,
        r#"{"region":"eu","ssn":"SECRET""#,
        r#"{"region":"eu","id":"poison","ssn":"SECRET"}"#,
        r#"{"region":"eu","id":5}"#,
    ];
    wire.append("people", Compression::None, &stored.map(Record::new));
    let filter = "--plugin json-filter --param field=region --param equals=eu";
    let redact = "--plugin json-redact --param fields=ssn,card.number";
    let failing = "--plugin bad-filter --param act=panic --param on=poison";
    broker.admin(&[&format!("view create safe --topic people {filter} {redact}")]);
    wire.wait = Duration::from_millis(1);
    let mut read_after = |change: &str| {
        broker.admin(&[change]);
        let replies = (0..6).map(|offset| wire.fetch("safe", 0, offset)).collect::<Vec<_>>();
        assert!(!format!("{replies:?}").contains("SECRET"), "after {change}");
        let records = batches(&replies[0]).into_iter().flat_map(|(_, records)| records);
        (replies[0].error_code, records.filter_map(|it| it.value).collect::<Vec<_>>().join(" "))
    };
    let closed = (ErrorCode::KAFKA_STORAGE_ERROR, String::new());
    let clean = r#"{"region":"eu","id":0} {"region":"eu","id":2,"card":[{}]}"#;
    assert_eq!(
        read_after("view describe safe").1,
        format!(r#"{clean} {{"region":"eu","id":"poison"}} {}"#, stored[5])
    );
    assert_eq!(read_after(&format!("view alter safe {filter} {failing} {redact}")), closed);
    assert_eq!(read_after("view alter safe --on-error drop").1, format!("{clean} {}", stored[5]));
    assert_eq!(read_after("plugin disable json-redact"), closed);
    broker.cli("view alter safe --on-error pass").fails_with("leak");
}

#[test]
fn every_client_recovers_when_a_closed_view_opens() {
    let broker = Broker::start(&[]);
    with_view(&broker, "orders");
    broker.wire().append("orders", Compression::None, &numbered(0..1, |_| true));
    let mut consumers = Client::ALL.map(|client| broker.client(client, "orders-eu").consumer());
    consumers.iter_mut().for_each(|consumer| assert_eq!(offsets(&consumer.take(1)), [0]));

    broker.admin(&["plugin disable header-filter"]);
    broker.wire().append("orders", Compression::None, &numbered(1..2, |_| true));
    thread::sleep(Duration::from_secs(2));
    for (client, consumer) in Client::ALL.into_iter().zip(&mut consumers) {
        while let Some(event) = consumer.next_event_within(Duration::ZERO) {
            assert_eq!(event.into_record(), None, "{client:?}");
        }
    }
    broker.admin(&["plugin enable header-filter"]);
    consumers.iter_mut().for_each(|consumer| assert_eq!(offsets(&consumer.take(1)), [1]));
}

#[test]
fn a_view_is_read_only_and_keeps_its_commits_when_it_changes() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    with_view(&broker, "orders");
    let mut wire = broker.wire();
    wire.append("orders", Compression::None, &numbered(0..6, |it| it % 2 == 0));
    let write = wire.produce("orders-eu", 0, &batch_of(BatchHeader::default(), &["x"]));
    assert_eq!(write.error_code, ErrorCode::INVALID_TOPIC_EXCEPTION);
    broker
        .tool("kafka-topics --alter --topic orders-eu --partitions 2")
        .fails_with("read-only view");
    broker.cli("topic alter orders-eu --config retention.ms=1").fails_with("read-only view");
    broker.cli("topic delete orders").fails_with("orders-eu");
    broker.write_file(
        "trim.json",
        r#"{"version":1,"partitions":[{"topic":"orders-eu","partition":0,"offset":1}]}"#,
    );
    let mut trim = broker.tool_command("kafka-delete-records --offset-json-file trim.json");
    assert!(trim.current_dir(broker.folder()).run().stdout.contains("InvalidTopicException"));

    let consume = "consume orders-eu --group readers --from-beginning --count 2";
    assert_eq!(broker.cli(consume).succeeds(), "0\n2\n");
    broker.admin(&[
        "view alter orders-eu --plugin header-filter --param name=region --param equals=us",
    ]);
    assert_eq!(broker.cli(consume).succeeds(), "3\n5\n");
    broker.admin(&["view delete orders-eu", "topic delete orders"]);
}

#[test]
fn a_skip_marker_stands_at_the_last_dropped_offset_in_that_batchs_epoch() {
    let mut broker = Broker::start(&[]);
    with_view(&broker, "orders");
    broker.wire().append("orders", Compression::None, &numbered(0..3, |_| false));
    broker.restart();
    let mut wire = broker.wire();
    let last_header =
        |wire: &mut Wire, topic, offset| batches(&wire.fetch(topic, 0, offset)).pop().unwrap().0;
    let first = last_header(&mut wire, "orders-eu", 0);
    wire.append("orders", Compression::None, &numbered(3..5, |_| false));
    let second = last_header(&mut wire, "orders-eu", 3);

    let stored = batches(&wire.fetch("orders", 0, 0));
    let (old, new) = (stored[0].0.leader_epoch, stored[1].0.leader_epoch);
    assert!(old < new);
    assert_eq!(
        [first, second].map(|it| (
            it.is_control(),
            it.producer_id,
            it.base_offset.0,
            it.leader_epoch
        )),
        [(true, ProducerId::NONE, 2, old), (true, ProducerId::NONE, 4, new)]
    );
}

#[test]
fn an_aborted_transaction_is_listed_however_much_was_dropped_before_it() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    with_view(&broker, "orders");
    let mut wire = broker.wire();
    // More than the 512 KiB that a scan reads at a time, and more than the fetch asks for.
    let dropped = [Record::new("x".repeat(100_000))];
    (0..12).for_each(|_| wire.append("orders", Compression::None, &dropped));
    let mut producer = broker.client(Client::FranzGo, "orders").transactional("tx").producer();
    producer.transaction("begin");
    producer.send(numbered(12..13, |_| true));
    producer.flush().remove(0).unwrap();
    producer.transaction("abort");
    producer.finish();

    let mut request = FetchRequest {
        isolation_level: 1,
        max_wait_ms: 1000,
        min_bytes: 1,
        ..fetch(&[0], 1 << 16)
    };
    request.topics[0].topic = "orders-eu".into();
    let (header, aborted) = eventually("one reply to reach the aborted record", || {
        let data = wire.call_at(12, &request).responses.remove(0).partitions.remove(0);
        let (header, _) = batches(&data).into_iter().find(|(header, _)| !header.is_control())?;
        Some((header, data.aborted_transactions.unwrap_or_default()))
    });
    let listed = Vec::from_iter(aborted.iter().map(|it| (it.producer_id, it.first_offset.0)));
    assert_eq!(listed, [(header.producer_id, 12)]);
}
