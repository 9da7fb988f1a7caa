//! A whole move from Apache Kafka.

use tidegate_compat::{Client, Kafka, wait_until};

use super::*;
use crate::kafka::{delete_records, end_offset, numbers, start_offset};

fn create(kafka: &Kafka, line: &str) {
    kafka.tool(&format!("kafka-topics --create --topic {line}")).succeeds();
}

#[test]
fn every_kind_of_log_arrives_byte_for_byte_and_clients_go_on_where_they_were() {
    let kafka = Kafka::start(&["log.cleaner.backoff.ms=100", "log.retention.hours=999"]);
    create(
        &kafka,
        "shop.keyed --config cleanup.policy=compact --config segment.ms=50 --config min.cleanable.dirty.ratio=0 --config leader.replication.throttled.replicas=*",
    );
    for topic in ["shop.trimmed", "shop.emptied", "shop.read", "shopping"] {
        kafka.client(Client::FranzGo, topic).compression("zstd").produce(numbered(0..20));
    }
    delete_records(&kafka, "shop.trimmed", 7);
    delete_records(&kafka, "shop.emptied", 20);
    let mut round = 0;
    wait_until("Kafka to compact", || {
        round += 1;
        let records = [Record::new(round).key("again"), Record::new(round).key(round)];
        kafka.wire().append("shop.keyed", Compression::Lz4, &records[..1]);
        kafka.wire().append("shop.keyed", Compression::Lz4, &records);
        round > 5 && first_records(&kafka, "shop.keyed")[0].offset == Some(2)
    });
    kafka
        .tool(
            "kafka-configs --alter --topic shop.keyed --add-config min.compaction.lag.ms=86400000",
        )
        .succeeds();
    let till = kafka.client(Client::Java, "shop.paid").transactional("till");
    let mut transactions = till.set("transaction.timeout.ms", 600_000).producer();
    for (first, ending) in [(0, "commit"), (10, "abort"), (20, "")] {
        transactions.transaction("begin");
        transactions.send(numbered(first..first + 10));
        transactions.flush();
        if !ending.is_empty() {
            transactions.transaction(ending);
        }
    }
    let mut reader = kafka.client(Client::Java, "shop.read").group("billing").consumer();
    reader.take(20);

    let broker = Broker::start(&[]);
    let creation = format!("mirror create old --from {} --topic-pattern shop.*", kafka.bootstrap());
    let plan = broker.cli(&format!("{creation} --dry-run")).succeeds();
    assert!(
        plan.contains("shop.keyed: leader.replication.throttled.replicas=*")
            && plan.contains("shopping"),
        "{plan}"
    );
    assert_eq!(broker.cli("topic list -o json").json(), serde_json::json!([]));
    broker.admin(&[&creation]);
    for topic in ["shop.keyed", "shop.trimmed", "shop.emptied", "shop.read", "shop.paid"] {
        await_copied(&broker, topic);
        let start = start_offset(&kafka, topic);
        wait_until("the log's start to follow", || start_offset(&broker, topic) == start);
        assert_eq!(stored(&broker, topic, 0, start), stored(&kafka, topic, 0, start), "{topic}");
        assert_eq!(end_offset(&broker, topic), end_offset(&kafka, topic), "{topic}");
    }
    assert_eq!(numbers(&broker.records("shop.trimmed")), Vec::from_iter(7..20));
    assert_eq!(numbers(&broker.records("shop.paid")), Vec::from_iter(0..10));
    let configs = |topic: &str| {
        broker.cli(&format!("topic describe {topic} -o json")).json()["topic"]["configs"].clone()
    };
    assert_eq!(configs("shop.read"), serde_json::json!({"retention.ms": "3596400000"}));
    assert_eq!(configs("shop.keyed")["cleanup.policy"], "compact");

    // What changes at the source follows by itself.
    kafka.tool("kafka-topics --alter --topic shop.read --partitions 2").succeeds();
    kafka
        .tool("kafka-configs --alter --topic shop.read --add-config retention.ms=77777777")
        .succeeds();
    kafka.client(Client::FranzGo, "shop.late").produce(numbered(0..1));
    wait_until("the changes", || configs("shop.read")["retention.ms"] == "77777777");
    await_copied(&broker, "shop.late");
    assert_eq!(
        await_entry(&broker, "topics", "shop.read", "lag", 0)["partitions"][1]["copied_end"],
        0
    );

    await_entry(&broker, "groups", "billing", "state", "active");
    reader.close();
    kafka.wire().append("shop.read", Compression::None, &numbered(20..25));
    await_entry(&broker, "groups", "billing", "state", "safe-to-move");
    let moved = broker.client(Client::Java, "shop.read").group("billing").consume(5);
    assert_eq!(numbers(&moved), Vec::from_iter(20..25));
    // The source's offset is now the older one, and a change of it counts no more.
    kafka.tool("kafka-consumer-groups --group billing --reset-offsets --topic shop.read:0 --to-offset 3 --execute").succeeds();
    await_entry(&broker, "groups", "billing", "state", "moved");
    assert_eq!(broker.cli("group describe billing -o json").json()["offsets"][0]["offset"], 25);

    // On a slow disk, the time may run out before the source has been looked at.
    wait_until("a promotion to name what it waited for", || {
        let given_up = broker.cli("mirror promote old --timeout-seconds 4");
        assert!(!given_up.status.success());
        given_up.stderr.contains("shop.paid-0 has an open transaction")
    });
    await_entry(&broker, "topics", "shop.read", "state", "copying");
    transactions.transaction("commit");
    transactions.finish();
    broker.admin(&["mirror promote old", "mirror verify old"]);
    let mut transactions =
        broker.client(Client::Java, "shop.paid").transactional("till").producer();
    transactions.transaction("begin");
    transactions.send(numbered(30..31));
    transactions.transaction("commit");
    assert_eq!(transactions.finish(), [Ok((0, 33))]);
    let committed =
        broker.client(Client::Librdkafka, "shop.paid").assign([0]).read_committed().consume(21);
    assert_eq!(numbers(&committed), Vec::from_iter((0..10).chain(20..31)));
    let all = batches(&broker.wire().fetch("shop.paid", 0, 33));
    assert!(all[0].0.leader_epoch.0 >= 1000 && all[0].0.producer_id.0 >= 1 << 40, "{all:?}");
    broker.admin(&["mirror delete old"]);
    assert_eq!(broker.records("shop.late").len(), 1);
}
