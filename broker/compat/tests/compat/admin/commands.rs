//! The everyday commands.

use tidegate_compat::{Client, Process, Record, wait_until};

use super::*;

#[test]
fn topics_and_broker_settings_are_managed() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "topic create orders --partitions 2 --config retention.ms=1000 --config segment.ms=5000",
        "topic alter orders --partitions 3 --delete-config retention.ms",
        "topic delete orders --dry-run",
        "cluster alter --config log.retention.ms=7000",
    ]);
    assert_eq!(
        broker.cli("topic list").succeeds(),
        "NAME    PARTITIONS  REPLICATION FACTOR  CONFIGS\norders  3           1                   segment.ms=5000\n"
    );
    let described = broker.cli("topic describe orders -o json").json();
    assert_eq!(column(&described["partitions"], "isr"), json!([[1], [1], [1]]));
    let inherited = json!({"name": "retention.ms", "value": "7000", "source": "dynamic-default", "read_only": false});
    assert!(described["configs"].as_array().unwrap().contains(&inherited));
    assert_eq!(
        column(&broker.cli("cluster configs --cluster-defaults -o json").json(), "value"),
        json!(["7000"])
    );
    broker.cli("topic alter orders --partitions 1").fails_with("3");
    broker.admin(&["topic delete orders"]);
    broker.cli("topic describe orders").fails_with("there is no topic");
    broker.cli("consume orders").fails_with("there is no topic");
}

#[test]
fn produce_places_keys_as_java_does_and_consume_skips_aborted_records() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    broker.admin(&["topic create orders --partitions 5"]);
    let mut java = broker.client(Client::Java, "orders").transactional("writer").producer();
    for outcome in ["abort", "commit"] {
        java.transaction("begin");
        java.send([Record::new(outcome).key("customer")]);
        java.flush();
        java.transaction(outcome);
    }
    java.finish();
    let mut produce = broker.cli_command("produce orders --key customer --header a=1 --header a=2");
    produce.run_with_input("one\r\n\x1b[2J\nlast").succeeds();

    wait_until("the commit", || broker.records("orders").len() == 4);
    let records = broker.records("orders");
    assert_eq!(
        records.iter().map(Record::text).collect::<Vec<_>>(),
        ["commit", "one", "\x1b[2J", "last"]
    );
    assert!(records.iter().all(|record| record.partition == records[0].partition));
    assert_eq!(records[1].headers, [("a".into(), "1".into()), ("a".into(), "2".into())]);
}

#[test]
fn a_running_consume_reads_a_new_partition_from_its_start() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders --partitions 1"]);
    broker.cli_command("produce orders").run_with_input("old").succeeds();
    let mut consume = Process::spawn(&mut broker.cli_command("consume orders --from-beginning"));
    assert_eq!(consume.next_line().unwrap(), "old");
    broker.admin(&["topic alter orders --partitions 2"]);
    broker.cli_command("produce orders --partition 1").run_with_input("new").succeeds();
    assert_eq!(consume.next_line().unwrap(), "new");
}

#[test]
fn reading_to_the_end_passes_the_dropped_tail_of_a_view_without_skip_markers() {
    let broker = Broker::start(&[]);
    let filter = "header-filter --param name=region --param equals=eu";
    broker.admin(&[
        "topic create orders",
        &format!("view create eu --topic orders --skip-markers false --plugin {filter}"),
    ]);
    broker.cli_command("produce orders --header region=eu").run_with_input("kept").succeeds();
    broker.cli_command("produce orders").run_with_input("dropped").succeeds();
    assert_eq!(broker.cli("consume eu --from-beginning --until-end").succeeds(), "kept\n");
    broker.admin(&[&format!("plugin test {filter} --topic eu")]);
}

#[test]
fn a_closed_stdout_ends_only_the_commands_that_stream() {
    let broker = Broker::start(&[]);
    let status = |line: &str| {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut child = broker.cli_command(line).stdout(writer).spawn().unwrap();
        wait_until(line, || child.try_wait().unwrap().is_some());
        child.wait().unwrap().code()
    };
    broker.write_file("orders.yaml", "topics: [{name: orders}]");
    assert_eq!(status("apply -f orders.yaml"), Some(0));
    broker.admin(&["topic describe orders"]);

    broker.write_file("records", "{}");
    broker.write_file("expected", "9");
    let trial = "plugin test round-robin --partitions 1 --input records --expect expected";
    assert_eq!(status(trial), Some(1));

    broker.cli_command("produce orders").run_with_input("one").succeeds();
    assert_eq!(status("consume orders --from-beginning"), Some(0));
    assert_eq!(status("watch --after-revision 0"), Some(0));
}

#[test]
fn groups_show_their_lag_and_are_reset() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    let start_ms = tidegate_compat::now_ms() - 1000;
    broker.admin(&["topic create orders"]);
    broker
        .client(Client::FranzGo, "orders")
        .produce((0..10).map(|it| Record::new(it).at_time(start_ms + it)));
    assert_eq!(
        broker.cli("consume orders --group billing --from-beginning --count 3").succeeds(),
        "0\n1\n2\n"
    );
    let lag = || column(&broker.cli("group describe billing -o json").json()["offsets"], "lag");
    assert_eq!(lag(), json!([7]));
    let dry_run = broker.cli("group reset-offsets billing --to-latest --dry-run").succeeds();
    assert!(dry_run.starts_with("Dry run, so nothing changed."), "{dry_run}");
    broker.cli("group reset-offsets biling --topic orders --to-latest").fails_with("add --create");
    let in_seconds = format!("group reset-offsets billing --to-datetime {}", start_ms / 1000);
    broker.cli(&in_seconds).fails_with("add 000 to seconds");
    let by_time = format!("--to-datetime {}", start_ms + 6);
    let resets = [
        ("--to-latest --dry-run", 7),
        ("--shift-by -2", 9),
        ("--to-offset 99", 0),
        (&by_time, 4),
        ("--topic orders --partition 0 --to-earliest", 10),
    ];
    for (flags, expected) in resets {
        broker.admin(&[&format!("group reset-offsets billing {flags}")]);
        assert_eq!(lag(), json!([expected]), "{flags}");
    }

    let mut member = broker
        .client(Client::FranzGo, "orders")
        .client_id("\x1b[2Jevil")
        .group("billing")
        .consumer();
    member.take(10);
    let described = broker.cli("group describe billing").succeeds();
    assert!(
        described.contains(r"\u{1b}[2Jevil")
            && described.contains("orders-0")
            && !described.contains('\x1b')
    );
    broker.cli("group delete billing").fails_with("has members");
    broker.cli("consume orders --group billing --count 1").fails_with("running members");
    member.close();
    assert_eq!(column(&broker.cli("group list -o json").json(), "state"), json!(["Empty"]));
    broker.admin(&["group delete billing"]);
    assert_eq!(broker.cli("group list -o json").json(), json!([]));
}

#[test]
fn quotas_are_the_ones_that_kafkas_tools_see() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "quota set --for-user <default> --producer-byte-rate 1000 --consumer-byte-rate 5",
    ]);
    broker.admin(&["quota set --for-user <default> --producer-byte-rate 2000"]);
    let seen =
        broker.tool("kafka-configs --describe --entity-type users --entity-default").succeeds();
    assert!(
        seen.contains("producer_byte_rate=2000") && !seen.contains("consumer_byte_rate"),
        "{seen}"
    );
    assert!(broker.cli("quota list").succeeds().contains("<default>"));
    broker.admin(&["quota delete --for-user <default>"]);
    assert_eq!(broker.cli("quota list -o json").json(), json!([]));
}

#[test]
fn a_broker_is_drained_added_back_and_removed() {
    let cluster = crate::cluster::calm_cluster(&[]);
    let entry = &cluster[0];
    entry.admin(&["topic create orders --partitions 3 --replication-factor 2"]);
    (0..3).for_each(|index| {
        drop(
            entry
                .cli_command(&format!("produce orders --partition {index}"))
                .run_with_input("kept\n")
                .succeeds(),
        )
    });
    let brokers = |field| column(&entry.cli("cluster describe -o json").json()["brokers"], field);
    entry.cli("cluster remove 3").fails_with("drain it first");
    entry.admin(&["cluster drain 3"]);
    assert_eq!(
        (brokers("replicas"), brokers("draining")),
        (json!([3, 3, 0]), json!([false, false, true]))
    );
    entry.admin(&["cluster add 3"]);
    assert_eq!(brokers("draining"), json!([false, false, false]));
    entry.cli("cluster remove 3 --expected-revision 1").fails_with("not the expected 1");
    tidegate_compat::wait_until("three voters", || brokers("voter") == json!([true, true, true]));
    entry.admin(&[&format!("cluster remove 3 --expected-revision {}", brokers("revision")[2])]);
    assert_eq!(brokers("id"), json!([1, 2]));
    assert_eq!(entry.records("orders").len(), 3);
}
