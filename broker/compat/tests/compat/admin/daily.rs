//! The commands for looking at records, lag and drift, and for electing leaders.

use tidegate_compat::{Cluster, Process, Record, Wire, now_ms, wait_until};
use tidegate_protocol::records::Compression;

use super::*;
use crate::console::start_with_rules;

#[test]
fn consume_starts_anywhere_and_searches() {
    let broker = start_with_rules(&[]);
    broker.admin(&["topic create orders"]);
    let start = now_ms() - 1000;
    let records = (0..6).map(|n| Record::new(n).key(n % 2).at_time(start + n));
    let records: Vec<_> = records.collect();
    Wire::connect(&broker.bootstrap()).append("orders", Compression::None, &records);
    let consume = |flags: &str| broker.cli(&format!("consume orders --until-end {flags}"));
    for (flags, expected) in [
        ("--from-offset 4", "4\n5\n"),
        ("--from-offset 99", ""),
        (&format!("--from-datetime {}", start + 3), "3\n4\n5\n"),
        (&format!("--from-datetime {}", start + 99), ""),
        ("--from-offset 2 --key 1", "3\n5\n"),
        ("--from-beginning --where value>1 --count 2", "2\n3\n"),
        ("--key 1", ""),
    ] {
        assert_eq!(consume(flags).succeeds(), expected, "{flags}");
    }
    let all = consume("--from-beginning -o json").succeeds();
    assert_eq!(consume("--from-beginning -o json --where true").succeeds(), all);
    consume("--where value>").fails_with("at column 7");
    consume("--from-offset 1 --from-beginning").fails_with("cannot be used with");

    let mut follower =
        Process::spawn(&mut broker.cli_command("consume orders --from-offset 5 --key 1"));
    assert_eq!(follower.next_line().unwrap(), "5");
    broker.admin(&["topic alter orders --partitions 2"]);
    broker.cli_command("produce orders --key 1 --partition 1").run_with_input("new\n").succeeds();
    assert_eq!(follower.next_line().unwrap(), "new");
}

#[test]
fn lines_carry_their_keys_and_the_figures_show_them() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&["topic create each --partitions 4", "topic create one --partitions 4"]);
    let produce = |line: &str, input: &str| broker.cli_command(line).run_with_input(input);
    produce("produce each --key-separator ::", "a::1::2\nb::3\nc::\na::4\n").succeeds();
    for (key, value) in [("a", "1::2"), ("b", "3"), ("c", ""), ("a", "4")] {
        produce(&format!("produce one --key {key}"), &format!("{value}\n")).succeeds();
    }
    let placed = |topic| {
        let records = broker.records(topic).into_iter();
        let mut all: Vec<_> = records.map(|it| (it.key, it.value, it.partition)).collect();
        all.sort();
        all
    };
    assert_eq!(placed("each"), placed("one"));
    produce("produce one --key-separator ::", "a::1\nb\n").fails_with("line 2: it has no \"::\"");

    let described = broker.cli("topic describe each -o json").json();
    let sum = |field| -> u64 {
        described["partitions"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| it[field].as_u64().unwrap())
            .sum()
    };
    assert_eq!((sum("start_offset"), sum("end_offset")), (0, 4));
    assert!(sum("size_bytes") > 0 && described["size_bytes"] == sum("size_bytes"));
    broker.admin(&["group reset-offsets billing --create --topic each --to-earliest"]);
    assert_eq!(broker.cli("group list -o json").json()[0]["lag"], 4);
}

#[test]
fn a_dry_run_shows_the_changed_lines_and_can_fail_on_drift() {
    let broker = start_with_rules(&[]);
    let apply = |last: &str, flags: &str| {
        let rule = json!({"plugin": "require", "cluster": true, "params": {"expr": format!("true &&\n{last}")}});
        let mut command = broker.cli_command(&format!("apply -f - {flags}"));
        command.run_with_input(&json!({"attachments": [rule]}).to_string())
    };
    apply("value > 1", "").succeeds();
    apply("value > 1", "--dry-run --fail-on-drift").succeeds();
    apply("value > 2", "--dry-run").succeeds();
    let drifted = apply("value > 2", "--dry-run --fail-on-drift");
    assert_eq!(drifted.status.code(), Some(3));
    drifted.fails_with("params.expr:\n        true &&\n      - value > 1\n      + value > 2\n");
}

#[test]
fn preferred_leaders_are_elected() {
    let mut cluster = crate::cluster::calm_cluster(&["auto.leader.rebalance.enable=false"]);
    cluster.0[0].admin(&["topic create orders --partitions 3 --replication-factor 3"]);
    let leads = |cluster: &Cluster| {
        let described = cluster.0[0].cli("topic describe orders -o json").json();
        column(&described["partitions"], "leader").as_array().unwrap().contains(&json!(3))
    };
    cluster.0[2].stop();
    wait_until("another leader", || !leads(&cluster));
    cluster.0[0].cli("cluster elect-leaders orders").fails_with("1 partition got no new leader");
    cluster.0[2].restart();
    wait_until("the election", || cluster.0[0].cli("cluster elect-leaders --all").status.success());
    assert!(leads(&cluster));
    assert_eq!(cluster.0[0].cli("cluster elect-leaders orders").succeeds(), "Elected 0 leaders.\n");
    cluster.0[0].cli("cluster elect-leaders missing").fails_with("there is no topic");
}
