//! Kafka's own command-line tools.

use tidegate_compat::{Broker, Client, Record, Server, batch};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::records::{BatchHeader, Compression};

use super::{count_files, numbered, numbers};

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}

#[test]
fn kafka_topics_creates_describes_grows_and_deletes() {
    let broker = Broker::start(&[]);
    let topics = |line: &str| broker.tool(&format!("kafka-topics {line}"));
    topics("--create --topic a --partitions 2 --replication-factor 1 --config retention.ms=5000")
        .succeeds();
    broker.admin(&["topic create plain"]);
    topics("--create --topic b --replication-factor 2")
        .fails_with("InvalidReplicationFactorException");
    assert_eq!(topics("--list").succeeds(), "a\nplain\n");
    topics("--alter --topic a --partitions 3").succeeds();
    topics("--alter --topic a --partitions 2").fails_with("InvalidPartitionsException");
    assert_has(
        &topics("--describe --topic a").succeeds(),
        &[
            "PartitionCount: 3 ReplicationFactor: 1",
            "retention.ms=5000",
            "Partition: 2 Leader: 1 Replicas: 1 Isr: 1",
        ],
    );
    let overridden = topics("--describe --topics-with-overrides").succeeds();
    assert!(overridden.contains("Topic: a") && !overridden.contains("plain"), "{overridden}");
    assert_eq!(topics("--describe --under-replicated-partitions").succeeds(), "");
    assert_eq!(topics("--describe --unavailable-partitions").succeeds(), "");
    topics("--delete --topic a").succeeds();
    broker.cli("topic describe a").fails_with("no topic");
}

#[test]
fn broker_settings_govern_topics() {
    let broker = Broker::start(&["default.replication.factor=2", "delete.topic.enable=false"]);
    broker.tool("kafka-topics --create --topic a").fails_with("InvalidReplicationFactorException");
    broker.admin(&["topic create a --replication-factor 1"]);
    broker.tool("kafka-topics --delete --topic a").fails_with("TopicDeletionDisabledException");
    let described = broker
        .tool("kafka-configs --describe --all --entity-type brokers --entity-name 1")
        .succeeds();
    assert_has(
        &described,
        &[
            "STATIC_BROKER_CONFIG:default.replication.factor=2",
            "num.partitions=1 sensitive=false synonyms={DEFAULT_CONFIG:num.partitions=1}",
        ],
    );
}

#[test]
fn kafka_configs_sets_limits_that_are_enforced_and_takes_them_back() {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create a"]);
    let configs = |line: &str| {
        broker
            .tool(&format!("kafka-configs --entity-type topics --entity-name a {line}"))
            .succeeds()
    };
    let mut wire = broker.wire();
    let mut produce = |bytes| {
        wire.produce(
            "a",
            0,
            &batch(BatchHeader::default(), Compression::None, &[Record::new("x".repeat(bytes))]),
        )
        .error_code
    };
    let segments = || count_files(&broker, ".log");

    configs("--alter --add-config max.message.bytes=700000,segment.bytes=1048576");
    assert_eq!(
        [700_000, 600_000, 600_000].map(&mut produce),
        [ErrorCode::MESSAGE_TOO_LARGE, ErrorCode::NONE, ErrorCode::NONE]
    );
    assert_eq!(segments(), 2);
    configs("--alter --delete-config max.message.bytes,segment.bytes");
    assert_eq!((produce(700_000), segments()), (ErrorCode::NONE, 2));
    assert_has(
        &configs("--describe --all"),
        &["max.message.bytes=1048588", "segment.bytes=1073741824"],
    );
    assert_has(
        &broker.tool("kafka-log-dirs --describe").succeeds(),
        &[r#""partition":"a-0","size":1900"#],
    );
}

#[test]
fn kafka_consumer_groups_shows_lag_resets_and_deletes() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&["topic create a"]);
    let groups = |line: &str| broker.tool(&format!("kafka-consumer-groups {line}")).succeeds();
    broker.wire().append("a", Compression::None, &numbered(0..3));
    let reader = broker.client(Client::FranzGo, "a").group("g");
    reader.clone().consume(3);
    broker.wire().append("a", Compression::None, &numbered(3..5));
    assert_has(&groups("--describe --group g"), &["g a 0 3 5 2"]);
    groups("--group g --topic a --reset-offsets --to-offset 1 --execute");
    assert_eq!(numbers(&reader.consume(4)), [1, 2, 3, 4]);
    assert_has(&groups("--list --state"), &["g Empty"]);

    for (formatter, expected) in [
        ("OffsetsMessageFormatter", r#""group":"g","topic":"a","partition":0"#),
        ("GroupMetadataMessageFormatter", r#""protocolType":"consumer""#),
    ] {
        let line = format!(
            "kafka-console-consumer --topic __consumer_offsets --partition 0 --offset 0 --max-messages 4 --formatter org.apache.kafka.tools.consumer.{formatter}"
        );
        assert_has(&broker.tool(&line).succeeds(), &[expected]);
    }
    assert_has(&groups("--delete-offsets --group g --topic a"), &["Successful"]);
    assert_has(&groups("--delete --group g"), &["successful"]);
    assert_eq!(groups("--list"), "");
}

#[test]
fn kafka_configs_changes_log_levels() {
    let mut broker = Broker::start(&["logging.level=warn,tidegate_storage=error"]);
    let loggers = |broker: &Broker, line: &str| {
        broker.tool(&format!("kafka-configs --entity-type broker-loggers --entity-name 1 {line}"))
    };
    loggers(&broker, "--alter --add-config tidegate=LOUD").fails_with("not a log level");

    loggers(&broker, "--alter --add-config tidegate=DEBUG").succeeds();
    let described = loggers(&broker, "--describe").succeeds();
    for level in ["root=WARN", "tidegate_node=DEBUG", "tidegate_storage=ERROR"] {
        assert!(described.contains(level), "{described}");
    }
    assert!(!broker.process().log().contains("closing the connection"));
    // The broker logs at INFO why it ends a connection.
    assert!(
        broker
            .wire()
            .try_call_at(99, &tidegate_protocol::messages::MetadataRequest::default())
            .is_none()
    );
    tidegate_compat::wait_until("the line", || {
        broker.process().log().contains("closing the connection")
    });
}
