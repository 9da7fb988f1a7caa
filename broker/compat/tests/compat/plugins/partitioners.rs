//! The bundled partitioners, and the choice between several.

use std::collections::BTreeMap;

use tidegate_compat::{Client, Run, Server, wait_until};
use tidegate_protocol::ErrorCode;

use super::*;

fn counts(records: &[Record]) -> [usize; 3] {
    [0, 1, 2].map(|index| records.iter().filter(|it| it.partition == Some(index)).count())
}

/// Each key's partition. A key that is in two fails the test.
fn homes(records: Vec<Record>) -> BTreeMap<String, i32> {
    let mut homes = BTreeMap::new();
    for Record { key, partition, .. } in records {
        let home = *homes.entry(key.clone().unwrap()).or_insert(partition.unwrap());
        assert_eq!(Some(home), partition, "key {key:?}");
    }
    homes
}

fn keyed() -> impl Iterator<Item = Record> {
    (1..=200).map(|number| Record::new(number).key(format!("é{}{number}", "k".repeat(number % 9))))
}

#[test]
fn round_robin_spreads_the_records_of_every_client() {
    let broker = Broker::start(&["num.partitions=3"]);
    broker.admin(&["plugin attach round-robin --cluster", "topic create console"]);
    let mut console =
        broker.tool_command("kafka-console-producer --request-timeout-ms 30000 --topic console");
    console.run_with_input("0\n1\n2\n3\n4\n5\n").succeeds();
    let mut records = broker.records("console");
    records.sort_by_key(|record| record.value.clone());
    assert_eq!(
        records.iter().map(|it| it.partition.unwrap()).collect::<Vec<_>>(),
        [0, 1, 2, 0, 1, 2]
    );

    for client in Client::ALL {
        let topic = format!("{client:?}");
        broker.admin(&[&format!("topic create {topic}")]);
        broker.client(client, &topic).produce((0..6).map(Record::new));
        // With `acks=1`, the reply comes before the delivery.
        wait_until("the records", || broker.records(&topic).len() >= 6);
        assert_eq!(counts(&broker.records(&topic)), [2, 2, 2], "{client:?}");
    }

    broker.admin(&["topic create many"]);
    let lines: String = (0..100_000).map(|number| format!("{number}\n")).collect();
    broker
        .tool_command("kafka-console-producer --request-timeout-ms 30000 --topic many")
        .run_with_input(&lines)
        .succeeds();
    assert_eq!(counts(&broker.records("many")), [33_334, 33_333, 33_333]);
}

#[test]
fn key_hash_makes_java_and_librdkafka_agree() {
    let broker = Broker::start(&["num.partitions=7"]);
    broker.admin(&[
        "topic create routed",
        "topic create checked",
        "plugin attach key-hash --topic routed",
    ]);
    broker.admin(&["plugin attach key-hash --topic checked --mode check"]);
    broker.client(Client::Java, "routed").produce(keyed());
    broker.client(Client::Librdkafka, "routed").produce(keyed());
    let stored = broker.records("routed");
    assert_eq!(stored.len(), 400);
    let homes = homes(stored);

    broker.client(Client::Java, "checked").produce(keyed());
    let refused = broker.client(Client::Librdkafka, "checked").try_produce(keyed());
    assert!(refused.iter().any(|it| it.as_ref().is_err_and(|it| it.contains("INVALID_RECORD"))));
    assert_eq!(self::homes(broker.records("checked")), homes);

    let (key, right) = homes.first_key_value().unwrap();
    let astray = Record::new("astray").key(key).to_partition((right + 1) % 7);
    let error = broker.client(Client::Java, "checked").try_produce([astray]).remove(0).unwrap_err();
    assert!(error.contains(&format!("belongs in partition {right}")), "{error}");
}

#[test]
fn each_algorithm_is_its_clients_own_choice() {
    let broker = Broker::start(&["num.partitions=7"]);
    let cases = [
        ("murmur2", Client::Java),
        ("murmur2", Client::FranzGo),
        ("murmur2", Client::KafkaPython),
        ("murmur2", Client::Kafkajs),
        ("crc32", Client::Librdkafka),
        ("fnv1a", Client::Sarama),
    ];
    for (algorithm, client) in cases {
        let topic = format!("{client:?}");
        let attach = format!(
            "plugin attach key-hash --topic {topic} --mode check --param algorithm={algorithm}"
        );
        broker.admin(&[&format!("topic create {topic}"), &attach]);
        broker.client(client, &topic).produce(keyed());
    }
    let checked = describe(&broker, "key-hash");
    assert!(
        checked["attachments"].as_array().unwrap().iter().all(|it| it["stats"]["records"] == 200)
    );
}

#[test]
fn only_the_most_specific_partitioner_outside_shadow_acts() {
    let broker = Broker::start(&["num.partitions=3"]);
    broker.admin(&["topic create orders", "plugin attach round-robin --cluster"]);
    let mut before = [0; 3];
    let mut assert_adds = |added: [usize; 3]| {
        broker.cli_command("produce orders --partition 1").run_with_input("a\nb\nc\n").succeeds();
        before = [0, 1, 2].map(|index| before[index] + added[index]);
        assert_eq!(counts(&broker.records("orders")), before);
    };
    assert_adds([1, 1, 1]);
    // It leaves a record with no key where it is.
    broker.admin(&["plugin attach key-hash --topic-pattern ord*"]);
    assert_adds([0, 3, 0]);
    broker.admin(&["plugin attach round-robin --topic orders --mode shadow"]);
    assert_adds([0, 3, 0]);
    assert_logged(&broker, "round-robin", &["would move 2 of 3 records"]);
    assert_eq!(broker.cli("plugin refusals -o json").json()[0]["shadow"], 2);
    broker.admin(&["plugin disable key-hash"]);
    assert_adds([1, 1, 1]);
    broker.admin(&["plugin enable key-hash"]);
    let enforced = broker.cli("plugin enforce round-robin@topic:orders").succeeds();
    assert!(enforced.contains("in mode route"), "{enforced}");
    assert_adds([1, 1, 1]);
}

#[test]
fn of_two_partitioners_on_one_target_the_first_by_name_acts() {
    let broker = Broker::start(&["num.partitions=3"]);
    // key-hash leaves a record with no key where it is.
    for (topic, name, expected) in [("spread", "z", [1, 1, 1]), ("left", "a", [0, 3, 0])] {
        broker.admin(&[
            &format!("topic create {topic}"),
            &format!("plugin attach round-robin --topic {topic} --name m-{topic}"),
            &format!("plugin attach key-hash --topic {topic} --name {name}"),
        ]);
        let mut produce = broker.cli_command(&format!("produce {topic} --partition 1"));
        produce.run_with_input("a\nb\nc\n").succeeds();
        assert_eq!(counts(&broker.records(topic)), expected, "{topic}");
    }
}

#[test]
fn a_partitioner_that_reads_the_position_neither_checks_nor_scatters_compacted_keys() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create orders --partitions 2"]);
    broker.cli("plugin attach round-robin --cluster --mode check").fails_with("reads the position");

    broker.admin(&["plugin attach round-robin --topic orders"]);
    broker.set("log.cleanup.policy=compact");
    broker.restart();
    let keyed = batch(BatchHeader::default(), Compression::None, &[Record::new("v").key("k")]);
    let code = || broker.wire().produce("orders", 0, &keyed).error_code;
    assert_eq!(code(), ErrorCode::POLICY_VIOLATION);
    broker.admin(&["topic alter orders --config cleanup.policy=delete"]);
    assert_eq!(code(), ErrorCode::NONE);
}
