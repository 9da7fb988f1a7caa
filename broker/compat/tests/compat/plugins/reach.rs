//! Which topics a rule binds, for how long, and how an operator sees that.

use tidegate_compat::{Process, Run, Server, wait_until};
use tidegate_protocol::messages::DeleteRecordsRequest;
use tidegate_protocol::messages::delete_records::{DeleteRecordsPartition, DeleteRecordsTopic};
use tidegate_protocol::{ErrorCode, Offset};

use super::*;

/// The messages of the notices in a description.
fn notices(broker: &Broker, command: &str) -> Vec<String> {
    let described = broker.cli(&format!("{command} -o json")).json();
    let message = |notice: &Value| notice["message"].as_str().unwrap().to_owned();
    described["notices"].as_array().unwrap().iter().map(message).collect()
}

#[test]
fn attaching_to_a_pattern_lists_its_matches_and_near_misses() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders", "topic create Orders.us", "topic create other"]);
    let attach =
        |pattern: &str| broker.cli(&format!("plugin attach key-hash --topic-pattern {pattern}"));
    let attached = attach("orders.*");
    assert!(attached.stderr.contains("does not match Orders.us, orders;"), "{attached:?}");
    assert!(attached.succeeds().contains("The pattern matches no topic yet"));
    let missed = ["matches no topic; as a glob, it misses Orders.us, orders"];
    assert_eq!(notices(&broker, "plugin describe key-hash"), missed);

    assert!(attach("o*").succeeds().contains("The pattern matches orders, other."));
    for pattern in ["^orders", "orders.+", "orders|other", r"orders\..*", ".*", "orders[0-9]"] {
        attach(pattern).fails_with("a topic pattern is a glob");
    }
}

#[test]
fn a_rule_outlives_its_topic_and_topic_describe_shows_it() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    let attach = "plugin attach bad-record-policy --topic orders --name strict --param act=panic";
    broker.cli(attach).fails_with("no topic");
    broker.admin(&["topic create orders", attach, "topic delete orders", attach]);
    assert_eq!(notices(&broker, "plugin describe bad-record-policy"), ["matches no topic"]);

    let (copy, modules) = (Broker::start(&[]), broker.folder().join("modules"));
    let exported = broker.cli(&format!("export --modules {}", modules.display())).succeeds();
    copy.cli_command("apply -f -").run_with_input(&exported).succeeds();
    for broker in [&broker, &copy] {
        broker.cli_command("produce orders").run_with_input("x").fails_with("asked to");
    }

    broker.admin(&[
        "plugin attach key-hash --cluster --name all",
        "plugin attach round-robin --topic orders --name own",
    ]);
    let described = broker.cli("topic describe orders").succeeds();
    let rules = described.split("Rules:").nth(1).unwrap().lines().skip(2).take(3);
    assert!(
        rules.map(|row| row.split(' ').next().unwrap()).eq(["all", "own", "strict"]),
        "{described}"
    );
    assert!(described.contains("does not act on this topic, because own does"), "{described}");
}

#[test]
fn describe_shows_a_filter_that_has_never_matched() {
    let broker = Broker::start(&[]);
    let chain = |city, field| {
        format!(
            "--plugin json-redact --param fields={field} --plugin json-filter --param field=city --param equals={city}"
        )
    };
    broker.admin(&[
        "topic create orders",
        &format!("view create shown --topic orders {}", chain("Lisboa", "mail")),
    ]);
    let stored = [r#"{"city":"Lisbon","email":1}"#, r#"{"city":"Faro"}"#, "no JSON"];
    broker.wire().append("orders", Compression::None, &stored.map(Record::new));
    assert_eq!(broker.records("shown"), []);
    let never = |what| format!("has never matched anything: it has {what} records");
    assert_eq!(
        notices(&broker, "view describe shown"),
        [never("changed none of 3"), never("kept none of 2")]
    );
    assert!(broker.cli("plugin describe json-filter").succeeds().contains("kept none of 2"));

    broker.admin(&[&format!("view alter shown {}", chain("Lisbon", "email"))]);
    assert_eq!(broker.records("shown").len(), 1);
    assert_eq!(notices(&broker, "view describe shown"), [""; 0]);
}

#[test]
fn consume_and_describe_name_a_filter_that_panics() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "filter");
    broker.admin(&[
        "topic create orders",
        "view create shown --topic orders --plugin bad-filter --param act=panic",
    ]);
    broker.wire().append("orders", Compression::None, &[Record::new("x")]);
    let consuming = Process::spawn(&mut broker.cli_command("consume shown --from-beginning"));
    wait_until("the cause", || consuming.log().contains("plugin bad-filter crashed: panicked"));
    assert!(
        consuming.log().contains("asked to, in partition 0 at offset 0"),
        "{}",
        consuming.log()
    );
    let described = broker.cli("view describe shown").succeeds();
    assert!(
        described.lines().any(|it| it.contains("bad-filter") && it.contains("asked to")),
        "{described}"
    );
}

#[test]
fn a_protected_topic_keeps_its_records() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "topic create ledger",
        "topic create other",
        "plugin attach topic-rules --cluster --param protect=^ledger$",
    ]);
    let trim = |topic: &str| {
        let mut wire = broker.wire();
        wire.append(topic, Compression::None, &[Record::new("x")]);
        let partitions = vec![DeleteRecordsPartition { partition_index: 0, offset: Offset(1) }];
        let topics = vec![DeleteRecordsTopic { name: topic.into(), partitions }];
        wire.call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 }).topics[0].partitions[0]
            .error_code
    };
    assert_eq!([trim("ledger"), trim("other")], [ErrorCode::POLICY_VIOLATION, ErrorCode::NONE]);
    for change in [
        "topic alter ledger --config retention.bytes=0",
        "topic alter ledger --config retention.ms=1",
        "topic alter ledger --config cleanup.policy=compact",
        "cluster alter --config log.retention.bytes=0",
        "cluster alter --broker 1 --config log.retention.ms=1",
    ] {
        broker.cli(change).fails_with("would remove records");
    }
    broker.admin(&[
        "topic alter ledger --config retention.ms=-1",
        "cluster alter --config log.retention.ms=999999999",
    ]);
    broker
        .cli("topic alter ledger --delete-config retention.ms")
        .fails_with("would remove records");
    assert_eq!(values(&broker.records("ledger")), ["x"]);
}

#[test]
fn a_change_that_replaces_a_rule_says_what_goes() {
    let broker = Broker::start(&[]);
    let (redact, filter) = (
        "--plugin json-redact --param fields=a",
        "--plugin header-filter --param name=a --param equals=b",
    );
    broker.admin(&[
        "topic create orders",
        "plugin attach key-hash --cluster --param algorithm=crc32",
        &format!("view create shown --topic orders {redact}"),
    ]);
    assert!(
        broker
            .cli("plugin attach key-hash --cluster")
            .stderr
            .contains("without its parameter algorithm")
    );
    let filters = || broker.cli("view describe shown -o json").json()["filters"].take();
    let before = filters();
    broker.cli(&format!("view alter shown {filter}")).fails_with("the view's filter json-redact");
    assert_eq!(filters(), before);
    broker.admin(&[&format!("view alter shown {filter} --remove-filters")]);
    assert_ne!(filters(), before);
}
