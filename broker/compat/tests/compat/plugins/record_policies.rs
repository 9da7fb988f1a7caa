//! Policies that refuse records.

use tidegate_compat::{Client, Producer, Run, Server, wait_until};
use tidegate_protocol::{ErrorCode, ProducerEpoch};

use super::*;

#[test]
fn json_schema_refuses_one_record_and_rolls_out_through_shadow() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    broker.write_file("v1.json", r#"{"required": ["id"]}"#);
    broker.write_file("v2.json", r#"{"required": ["id", "currency"]}"#);
    let attach = "plugin attach json-schema --topic-pattern orders.*";
    // On a busy machine, a debug build can take longer to compile this than `Broker::cli` waits.
    let first = broker.cli_command(&format!("{attach} --name v1 --param schema=@v1.json")).output();
    assert!(first.as_ref().unwrap().status.success(), "{first:?}");
    broker.admin(&["topic create orders.eu"]);

    let job = broker.client(Client::Java, "orders.eu").client_id("old-shop").compression("zstd");
    let mut producer = job.set("linger.ms", 30_000).producer();
    let mut send = |values: &[&str]| {
        producer.send(values.iter().map(Record::new));
        producer.flush().into_iter().map(|it| it.err().unwrap_or_default()).collect::<Vec<_>>()
    };
    let errors = send(&[r#"{"id":1}"#, "{}", r#"{"id":2}"#]);
    assert!(
        errors[1].contains("InvalidRecordException") && errors[1].contains(r#""id" is a required"#),
        "{errors:?}"
    );
    assert!([0, 2].iter().all(|&mate| errors[mate].contains("part of a batch")), "{errors:?}");
    assert_eq!(send(&[r#"{"id":3}"#]), [""]);
    assert_logged(&broker, "json-schema", &["v1", "User:ANONYMOUS", "old-shop", "record 1"]);

    broker.admin(&[&format!("{attach} --name v2 --param schema=@v2.json --mode shadow")]);
    assert_eq!(send(&[r#"{"id":4}"#]), [""]);
    assert_logged(&broker, "json-schema", &["v2", "old-shop", "would refuse", "currency"]);
    // librdkafka fails a whole batch whose success carries record errors.
    broker.admin(&["topic create orders.raw"]);
    let reply =
        broker.wire().produce("orders.raw", 0, &batch_of(BatchHeader::default(), &[r#"{"id":4}"#]));
    assert_eq!((reply.error_code, reply.record_errors), (ErrorCode::NONE, vec![]));

    broker.admin(&[
        &format!("{attach} --name v2 --param schema=@v2.json"),
        "plugin detach json-schema --name v1",
    ]);
    assert!(send(&[r#"{"id":5}"#])[0].contains("currency"));
    let good = r#"{"id":6,"currency":"EUR"}"#;
    assert_eq!(send(&[good]), [""]);
    assert_eq!(values(&broker.records("orders.eu")), [r#"{"id":3}"#, r#"{"id":4}"#, good]);

    // A topic that its first record creates is covered, and one outside the pattern is not.
    broker.cli_command("produce orders.us").run_with_input("{}\n").fails_with("line 1 was refused");
    broker.cli_command("produce other").run_with_input("{}\n").succeeds();

    // Here rather than in a test of its own, which would compile the plugin again.
    abort_a_refusal_and_commit(&broker, "orders.us", good, "{}");
    store_a_large_batch_and_refuse_a_bad_format(&broker);
}

fn store_a_large_batch_and_refuse_a_bad_format(broker: &Broker) {
    broker.write_file(
        "user.json",
        r#"{"properties": {"email": {"format": "email"}, "id": {"pattern": "^[a-z0-9]+$"}}}"#,
    );
    broker.admin(&[
        "topic create users",
        "plugin attach json-schema --topic users --param schema=@user.json",
    ]);
    let good =
        r#"{"id": "a1", "email": "ann@example.com", "items": [{"n": 1}, {"n": 2}, {"n": 3}]}"#;
    let mut wire = broker.wire();
    wire.append("users", Compression::Zstd, &vec![Record::new(good); 150_000]);
    let bad = batch_of(BatchHeader::default(), &[r#"{"email": "not-an-email"}"#]);
    assert_eq!(wire.produce("users", 0, &bad).error_code, ErrorCode::INVALID_RECORD);
}

/// A broker whose topic `orders` refuses the value "poison".
fn refusing_poison() -> Broker {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&[
        "topic create orders",
        "plugin attach bad-record-policy --cluster --param act=panic --param on=poison",
    ]);
    broker
}

#[test]
fn after_a_refusal_every_clients_receipts_tell_the_truth() {
    let broker = refusing_poison();
    for client in Client::ALL {
        let topic = format!("{client:?}");
        broker.admin(&[&format!("topic create {topic}")]);
        // kafka-python's idempotent producer takes any refusal as fatal, and kafkajs's is experimental.
        // kafka-go and kafka-python 2.0 have none.
        let is_idempotent =
            matches!(client, Client::Java | Client::Librdkafka | Client::FranzGo | Client::Sarama);
        let job = broker.client(client, &topic).idempotent(is_idempotent);
        // Small batches, so that several are in flight behind the refused first one.
        let job = match client {
            Client::Java | Client::KafkaPython => job.set("batch.size", 100),
            Client::Librdkafka => job.set("batch.num.messages", 2),
            _ => job,
        };
        let sent: Vec<String> =
            (0..40).map(|it| if it % 20 == 0 { "poison".into() } else { it.to_string() }).collect();
        let mut producer = job.producer();
        producer.send(sent.iter().map(Record::new));
        let receipts = producer.flush();
        let mut poisoned = sent.iter().zip(&receipts).filter(|it| it.0 == "poison");
        assert!(poisoned.all(|it| it.1.is_err()), "{client:?}: {receipts:?}");
        producer.send([Record::new("after")]);
        assert!(producer.finish()[0].is_ok(), "{client:?}");

        let acknowledged =
            sent.iter().zip(receipts).filter(|it| it.1.is_ok()).map(|it| it.0.as_str());
        let expected: Vec<_> = acknowledged.chain(["after"]).collect();
        // With `acks=1`, the reply comes before the commit.
        wait_until("the last record", || values(&broker.records(&topic)).last() == Some(&"after"));
        assert_eq!(values(&broker.records(&topic)), expected, "{client:?}");
    }
}

#[test]
fn a_retry_is_found_before_any_plugin_and_a_refused_first_batch_is_remembered() {
    let broker = refusing_poison();
    let mut wire = broker.wire();
    let (one, other) = (wire.new_producer(), wire.new_producer());
    let mut send =
        |header, value| wire.produce("orders", 0, &batch_of(header, &[value])).error_code;
    assert_eq!(send(one, "poison"), ErrorCode::POLICY_VIOLATION);
    assert_eq!(
        send(BatchHeader { base_sequence: 1, ..one }, "next"),
        ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER
    );

    // A higher epoch starts at 0, however often its second batch comes first.
    let bumped = BatchHeader { producer_epoch: ProducerEpoch(1), ..one };
    for _ in 0..2 {
        let early = send(BatchHeader { base_sequence: 1, ..bumped }, "early");
        assert_eq!(early, ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
    }
    assert_eq!(send(bumped, "first"), ErrorCode::NONE);

    assert_eq!(send(other, "stored"), ErrorCode::NONE);
    broker.admin(&["plugin attach bad-record-policy --cluster --param act=panic"]);
    assert_eq!(send(other, "stored"), ErrorCode::NONE);
    assert_eq!(values(&broker.records("orders")), ["first", "stored"]);
}

/// Each client has `bad` refused in a transaction and aborts it, and then commits `good`.
fn abort_a_refusal_and_commit(broker: &Broker, topic: &str, good: &str, bad: &str) {
    let mut committed = Vec::new();
    for client in [Client::Java, Client::Librdkafka, Client::FranzGo] {
        let name = format!("{client:?}");
        let mut producer = broker.client(client, topic).transactional(&name).producer();
        let send = |producer: &mut Producer, value: &str, key: &str| {
            producer.send([Record::new(value).key(key)]);
            producer.flush().remove(0)
        };
        producer.transaction("begin");
        send(&mut producer, good, "aborted").unwrap();
        send(&mut producer, bad, "refused").unwrap_err();
        producer.transaction("abort");

        producer.transaction("begin");
        if let Err(error) = send(&mut producer, good, &name) {
            // It skips the refused sequence number, and takes a new epoch only once told so.
            assert_eq!(client, Client::Librdkafka, "{error}");
            assert!(producer.process.log().contains("OUT_OF_ORDER_SEQUENCE_NUMBER"), "{error}");
            producer.transaction("abort");
            producer.transaction("begin");
            send(&mut producer, good, &name).unwrap();
        }
        producer.transaction("commit");
        producer.finish();
        committed.push(name);
    }
    wait_until("the commits", || broker.records(topic).len() >= committed.len());
    let keys: Vec<_> = broker.records(topic).into_iter().filter_map(|it| it.key).collect();
    assert_eq!(keys, committed);
}

#[test]
fn a_failed_policy_lets_its_transaction_abort_and_a_later_one_commit() {
    abort_a_refusal_and_commit(&refusing_poison(), "orders", "fine", "poison");
}

#[test]
fn policies_run_from_the_widest_target_to_the_narrowest_and_then_by_name() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "record-policy");
    broker.admin(&["topic create orders"]);
    let in_order = [
        ("e-cluster", "--cluster"),
        ("f-cluster", "--cluster"),
        ("c-pattern", "--topic-pattern order*"),
        ("d-pattern", "--topic-pattern o*"),
        ("a-topic", "--topic orders"),
        ("b-topic", "--topic orders"),
    ];
    for (name, target) in in_order.iter().rev() {
        broker.admin(&[&format!(
            "plugin attach bad-record-policy {target} --name {name} --param act=echo"
        )]);
    }
    broker.wire().append("orders", Compression::None, &[Record::new("one")]);
    let (log, names) =
        (broker.cli("plugin logs bad-record-policy").succeeds(), in_order.map(|it| it.0));
    let echoes = log.lines().filter(|line| line.contains("echo"));
    let ran = echoes.filter_map(|line| names.into_iter().find(|name| line.contains(name)));
    assert_eq!(Vec::from_iter(ran), names, "{log}");
}
