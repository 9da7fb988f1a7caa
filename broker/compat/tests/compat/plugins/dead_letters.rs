//! Mode `divert`, and filters that rewrite records before they are stored.

use std::process::Command;

use serde_json::json;
use tidegate_compat::{Client, Run, Server, eventually, installed, wait_until};
use tidegate_protocol::ErrorCode;

use super::*;
use crate::admin::call;
use crate::kafka::{end_offset, offset_at, start_offset};

const CARD: &str = "4111111111111111";

fn order(amount: i64) -> Record {
    Record::new(json!({"amount": amount})).to_partition(0)
}

fn amounts(records: &[Record]) -> Vec<i64> {
    let amount = |it: &Record| serde_json::from_str::<Value>(it.text()).unwrap()["amount"].as_i64();
    records.iter().map(|it| amount(it).unwrap()).collect()
}

fn header<'a>(record: &'a Record, name: &str) -> &'a str {
    &record.headers.iter().find(|(key, _)| key == name).unwrap_or_else(|| panic!("{name}")).1
}

fn require(broker: &Broker, least: i64, rest: &str) {
    broker.admin(&[&format!("plugin attach require --param expr=value.amount>={least} {rest}")]);
}

/// Waits for the topic's dead letters, and checks that there are no more than `count`.
fn dead_letters(broker: &Broker, topic: &str, count: usize) -> Vec<Record> {
    let name = format!("{topic}-dead-letters");
    let letters = eventually("the dead letters", || {
        Some(broker.records(&name)).filter(|it| it.len() >= count)
    });
    assert_eq!(letters.len(), count, "{letters:?}");
    letters
}

fn listed(broker: &Broker, topic: &str) -> u64 {
    let groups = broker.cli(&format!("dead-letters list {topic} -o json")).json();
    groups.as_array().unwrap().iter().map(|it| it["count"].as_u64().unwrap()).sum()
}

/// How many records were accepted, diverted again, and left for want of a value.
fn replay(broker: &Broker, topic: &str) -> [u64; 3] {
    let counts = broker.cli(&format!("dead-letters replay {topic} -o json")).json();
    ["accepted", "diverted_again", "without_value"].map(|name| counts[name].as_u64().unwrap())
}

#[test]
fn every_client_keeps_its_offsets_and_reads_past_the_gaps() {
    let broker = Broker::start(&["transaction.state.log.num.partitions=1"]);
    require(&broker, 1, "--cluster --mode divert");
    for (turn, client) in Client::ALL.into_iter().enumerate() {
        let topic = format!("{client:?}");
        broker.admin(&[&format!("topic create {topic}")]);
        let codec = client.codecs()[turn % client.codecs().len()];
        let mut producer = broker.client(client, &topic).compression(codec).producer();
        let mut offsets = Vec::new();
        for batch in [&[1, -1, 2, -2][..], &[-3], &[-4], &[3], &[-5]] {
            producer
                .send(batch.iter().map(|&it| order(it).key("k").header("own", "h").at_time(77)));
            offsets.extend(producer.flush().into_iter().map(|receipt| receipt.unwrap().1));
        }
        assert_eq!(offsets, [0, 1, 2, 3, 4, 5, 6, 7], "{client:?}");

        let mut consumer = broker.client(client, &topic).consumer();
        let mut stored = consumer.take(3);
        // The consumer is now at a batch with no records, and nothing after it.
        producer.send([order(4)]);
        producer.flush().remove(0).unwrap();
        stored.extend(consumer.take(1));
        assert_eq!(amounts(&stored), [1, 2, 3, 4], "{client:?}");
        assert_eq!(Vec::from_iter(stored.iter().map(|it| it.offset.unwrap())), [0, 2, 6, 8]);

        let letters = dead_letters(&broker, &topic, 5);
        assert_eq!(amounts(&letters), [-1, -2, -3, -4, -5]);
        let gaps: Vec<_> = letters.iter().map(|it| header(it, "tidegate.offset")).collect();
        assert_eq!(gaps, ["1", "3", "4", "5", "7"]);
        let letter = &letters[0];
        assert_eq!((letter.key.as_deref(), letter.timestamp), (Some("k"), Some(77)));
        let names =
            ["own", "tidegate.topic", "tidegate.partition", "tidegate.rule", "tidegate.principal"];
        let expected = ["h", &topic, "0", "require@cluster", "User:ANONYMOUS"];
        assert_eq!(names.map(|name| header(letter, name)), expected);
        assert!(header(letter, "tidegate.reason").contains("amount"));
    }
    // These follow here, so that the plugin is compiled once.
    a_dead_letter_shares_the_fate_of_its_transaction(&broker);
    a_dead_letter_cannot_be_forged_or_diverted_again(&broker);
    a_routed_batch_has_dead_letters_too(&broker);
    a_replay_moves_a_record_that_a_checked_partitioner_finds_misplaced(&broker);
    a_replay_takes_only_the_page_tokens_that_it_gave_out(&broker);
    a_deleted_topics_letters_are_not_replayed_to_its_namesake(&broker);
}

#[test]
fn a_transaction_never_waits_for_its_own_dead_letters() {
    let broker = &Broker::start(&[
        "transaction.state.log.num.partitions=1",
        "log.retention.check.interval.ms=100",
        "route.backlog.max.bytes=20000",
    ]);
    require(broker, 1, "--cluster --mode divert");
    broker.admin(&["topic create bulk"]);
    let mut producer = broker.client(Client::Java, "bulk").transactional("bulk").producer();
    for (count, is_refused, end) in [(5, false, "commit"), (10, true, "abort")] {
        producer.transaction("begin");
        let refusal = (0..count).find_map(|_| {
            producer.send([order(-1).key("k".repeat(10_000))]);
            producer.flush().remove(0).err()
        });
        assert_eq!(refusal.is_some(), is_refused, "{refusal:?}");
        assert!(refusal.is_none_or(|it| format!("{it:?}").contains("wait for this transaction")));
        producer.transaction(end);
        dead_letters(broker, "bulk", 5);
    }
    a_dead_letter_is_kept_as_safely_as_its_source_whatever_its_timestamp(broker);
}

fn a_dead_letter_is_kept_as_safely_as_its_source_whatever_its_timestamp(broker: &Broker) {
    broker.admin(&["topic create old --config durability=sync"]);
    // The source's own batch goes, which shows that retention has run.
    for time in [88, 77] {
        broker.client(Client::Java, "old").produce([order(-1).at_time(time)]);
        wait_until("retention", || start_offset(broker, "old") == end_offset(broker, "old"));
    }
    dead_letters(broker, "old", 2);
    assert_eq!([-3, 80, 89].map(|time| offset_at(broker, "old-dead-letters", time)), [0, 0, -1]);
    let described = broker.cli("topic describe old-dead-letters").succeeds();
    assert!(described.contains("durability"), "{described}");
}

/// The new topic cannot know which were replayed, or which are copies that a replay diverted again.
fn a_deleted_topics_letters_are_not_replayed_to_its_namesake(broker: &Broker) {
    broker.admin(&["topic create twice"]);
    broker.client(Client::Java, "twice").produce([order(-20)]);
    dead_letters(broker, "twice", 1);
    assert_eq!(replay(broker, "twice"), [0, 1, 0]);
    dead_letters(broker, "twice", 2);
    broker.admin(&["topic delete twice", "topic create twice"]);
    require(broker, -20, "--cluster --mode divert");
    assert_eq!(replay(broker, "twice"), [0, 0, 2]);
}

fn a_dead_letter_shares_the_fate_of_its_transaction(broker: &Broker) {
    broker.admin(&["topic create paid"]);
    let mut producer = broker.client(Client::Java, "paid").transactional("shop").producer();
    for (amount, end) in [(1, "abort"), (2, "commit")] {
        producer.transaction("begin");
        for batch in [[amount, -amount], [-10 * amount; 2]] {
            producer.send(batch.map(order));
            assert!(producer.flush().iter().all(Result::is_ok));
        }
        assert_eq!(listed(broker, "paid"), 0);
        producer.transaction(end);
    }
    assert_eq!(amounts(&dead_letters(broker, "paid", 3)), [-2, -20, -20]);
    assert_eq!(amounts(&broker.client(Client::Java, "paid").read_committed().consume(1)), [2]);
}

fn a_dead_letter_cannot_be_forged_or_diverted_again(broker: &Broker) {
    broker.admin(&["topic create fresh", "topic create fresh-dead-letters"]);
    let mut wire = broker.wire();
    let mut produce = |topic, record: Record| {
        wire.produce(topic, 0, &batch(BatchHeader::default(), Compression::None, &[record]))
            .error_code
    };
    let forged = |amount| order(amount).header("Tidegate.Principal", "User:root");
    assert_eq!(produce("fresh-dead-letters", forged(1)), ErrorCode::INVALID_RECORD);
    assert_eq!(produce("fresh-dead-letters", order(-1)), ErrorCode::INVALID_RECORD);
    assert_eq!(produce("fresh", forged(-1)), ErrorCode::NONE);
    let letter = dead_letters(broker, "fresh", 1).remove(0);
    assert!(letter.headers.iter().all(|(_, value)| value != "User:root"), "{letter:?}");
}

fn a_routed_batch_has_dead_letters_too(broker: &Broker) {
    broker
        .admin(&["topic create routed --partitions 2", "plugin attach round-robin --topic routed"]);
    broker.client(Client::Java, "routed").produce([1, -1, 2].map(order));
    assert_eq!(broker.records("routed").len(), 2);
    assert_eq!(header(&dead_letters(broker, "routed", 1)[0], "tidegate.offset"), "-1");
    require(broker, -1, "--cluster --mode divert");
    assert_eq!([replay(broker, "routed"), replay(broker, "routed")], [[1, 0, 0], [0; 3]]);
    assert_eq!(broker.records("routed").len(), 3);
}

fn a_replay_moves_a_record_that_a_checked_partitioner_finds_misplaced(broker: &Broker) {
    broker.admin(&["topic create keyed --partitions 3", "topic create by-java --partitions 3"]);
    let keyed = |amount| (0..12).map(move |key| Record::new(json!({"amount": amount})).key(key));
    broker.client(Client::Java, "by-java").produce(keyed(1));
    broker.client(Client::Java, "keyed").produce(keyed(-2).map(|it| it.to_partition(0)));
    dead_letters(broker, "keyed", 12);
    broker.admin(&["plugin attach key-hash --topic keyed --mode check"]);
    require(broker, -2, "--cluster --mode divert");
    assert_eq!([replay(broker, "keyed"), replay(broker, "keyed")], [[12, 0, 0], [0; 3]]);
    let places =
        |topic| Vec::from_iter(broker.records(topic).into_iter().map(|it| (it.key, it.partition)));
    assert_eq!(places("keyed"), places("by-java"));
}

/// A made-up token could skip dead letters, which would then pass for replayed.
fn a_replay_takes_only_the_page_tokens_that_it_gave_out(broker: &Broker) {
    broker.admin(&["topic create paged --partitions 2"]);
    broker.client(Client::Java, "paged").produce([0, 1].map(|it| order(-9).to_partition(it)));
    dead_letters(broker, "paged", 2);
    require(broker, -9, "--cluster --mode divert");
    let page = |topic: &str, token: &str| {
        let request = json!({"topic": topic, "page_token": token});
        call(broker, &[], "DeadLetterService/ReplayDeadLetters", &request)
    };
    let first = page("paged", "").unwrap();
    let token = first["nextPageToken"].as_str().unwrap();
    let (unsigned, skipping) = (token.split_once(':').unwrap().0, token.replace("/1/0/", "/1/1/"));
    for (topic, forged) in [("paged", unsigned), ("paged", &skipping), ("keyed", token)] {
        assert_eq!(page(topic, forged), Err("InvalidArgument".into()), "{forged}");
    }
    page("paged", token).unwrap();
    assert_eq!(amounts(&broker.records("paged")), [-9, -9]);
}

#[test]
fn a_replay_stores_each_dead_letter_once_although_its_leader_is_killed_between_runs() {
    let mut cluster = crate::cluster::calm_cluster(&[]);
    cluster[0].admin(&["topic create orders --partitions 3 --replication-factor 3 --config max.message.bytes=20000"]);
    require(&cluster[0], 2000, "--topic orders --mode divert");
    // They fill several pages of each partition's dead letters.
    let padded = |amount: i64| {
        Record::new(json!({"amount": amount, "padding": "x".repeat(2000)}))
            .to_partition(amount as i32 % 3)
    };
    cluster[0].client(Client::Java, "orders").produce((0..2100).map(padded));
    wait_until("the dead letters", || listed(&cluster[1], "orders") == 2000);

    require(&cluster[0], 500, "--topic orders");
    assert_eq!(replay(&cluster[2], "orders"), [1500, 500, 0]);
    wait_until("the new dead letters", || listed(&cluster[1], "orders") == 500);
    cluster[0].kill();
    wait_until("the failover", || cluster[1].cli("dead-letters list orders").status.success());
    cluster[1].admin(&["plugin detach require --topic orders"]);
    // Of two replays at once, one may fail, and neither may store a record twice.
    std::thread::scope(|scope| {
        for mut racing in
            [1, 2].map(|broker| cluster[broker].cli_command("dead-letters replay orders"))
        {
            scope.spawn(move || racing.output().unwrap());
        }
    });
    replay(&cluster[2], "orders");
    assert_eq!(replay(&cluster[1], "orders"), [0; 3]);
    let mut stored = amounts(&cluster[1].records("orders"));
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(0..2100));
    assert_eq!(listed(&cluster[1], "orders"), 0);
}

#[test]
fn a_field_that_is_removed_on_write_reaches_no_file_log_line_or_dead_letter() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    // The policy sees the card, which the filter then removes.
    broker.admin(&[
        "plugin attach require --topic orders --param expr=int(value.card)>0&&value.amount>0 --mode divert",
        "plugin attach mask --topic orders --param fields=card --mode divert",
    ]);
    let paid = |amount: i64, card: &str| Record::new(json!({"amount": amount, "card": card}));
    let unreadable = Record::new(format!("{{{CARD}")).key("k").header("card", CARD);
    let records = [paid(1, CARD), paid(-1, CARD), paid(2, &format!("x{CARD}")), unreadable];
    broker.client(Client::Java, "orders").produce(records);
    assert_eq!(amounts(&broker.records("orders")), [1]);
    let letters = dead_letters(&broker, "orders", 3);
    assert_eq!(amounts(&letters[..2]), [-1, 2]);
    assert_eq!((letters[2].key.as_deref(), &letters[2].value), (Some("k"), &None));
    assert!(header(&letters[0], "tidegate.filters").starts_with("mask@topic:orders#"));
    // Each reason is what the policy says of the masked record.
    assert!(header(&letters[1], "tidegate.reason").contains("no field `card`"), "{letters:?}");

    let logs = ["require", "mask"].map(|it| broker.cli(&format!("plugin logs {it}")).succeeds());
    assert!(!logs.concat().contains(CARD), "{logs:?}");
    broker.admin(&["plugin detach require --topic orders"]);
    broker.admin(&["plugin attach mask --topic orders --param fields=card,amount --mode divert"]);
    assert_eq!(replay(&broker, "orders"), [0, 2, 1], "the wider mask was skipped");
    wait_until("the new dead letters", || listed(&broker, "orders") == 3);
    broker.admin(&["plugin attach mask --topic orders --param fields=card --mode divert"]);
    let masked =
        |broker: &Broker| describe(broker, "mask")["attachments"][0]["stats"]["records"].clone();
    let before = masked(&broker);
    assert_eq!(replay(&broker, "orders"), [2, 0, 1]);
    assert!(before.is_u64() && masked(&broker) == before, "a replay ran the mask again");

    broker.admin(&["plugin attach mask --topic orders --param fields=card"]);
    broker
        .cli_command("produce orders")
        .run_with_input(&format!("{{{CARD}\n"))
        .fails_with("was refused");
    broker
        .cli("plugin attach mask --topic orders --param fields=card --on-error pass")
        .fails_with("would store");
    broker.admin(&["plugin disable mask"]);
    let unmasked = batch(BatchHeader::default(), Compression::None, &[paid(1, CARD)]);
    assert_eq!(
        broker.wire().produce("orders", 0, &unmasked).error_code,
        ErrorCode::KAFKA_STORAGE_ERROR
    );
    broker.admin(&["plugin enable mask"]);
    a_reason_is_withheld_if_the_masked_record_passes(&broker);
    a_filter_on_a_topic_drops_records_and_leaves_gaps(&broker);
    no_bundled_filter_silently_drops_what_it_cannot_read(&broker);
    a_record_that_where_cannot_judge_keeps_its_masked_value(&broker);
    a_replay_hashes_once_under_any_name_and_stops_before_it_loses_a_value(&broker);
    the_rules_work_alike_with_each_of_confluents_serializers(&broker);
    broker.stop();
    let search = Command::new("grep").args(["-rl", CARD]).arg(broker.folder()).output().unwrap();
    assert_eq!((search.status.code(), &*String::from_utf8_lossy(&search.stdout)), (Some(1), ""));
}

fn a_reason_is_withheld_if_the_masked_record_passes(broker: &Broker) {
    broker.admin(&[
        "topic create cardless",
        "plugin attach require --topic cardless --param expr=!has(value.card) --mode divert",
        "plugin attach mask --topic cardless --param fields=card",
    ]);
    broker.wire().append("cardless", Compression::None, &[Record::new(json!({"card": CARD}))]);
    let letter = dead_letters(broker, "cardless", 1).remove(0);
    assert!(header(&letter, "tidegate.reason").contains("withheld"), "{letter:?}");
    let refusals = broker.cli("plugin refusals -o json").succeeds();
    assert!(refusals.contains("cardless-0; record 0: the reason is withheld"), "{refusals}");
}

fn a_filter_on_a_topic_drops_records_and_leaves_gaps(broker: &Broker) {
    broker.admin(&[
        "topic create big",
        "plugin attach where --topic big --param expr=value.amount>0",
    ]);
    let mut producer = broker.client(Client::Java, "big").producer();
    let dropped = || Record::new(json!({"amount": 0, "card": CARD})).to_partition(0);
    for batch in [vec![order(1), dropped(), order(2)], vec![dropped()], vec![order(3)]] {
        producer.send(batch);
        assert!(producer.flush().iter().all(Result::is_ok));
    }
    let stored = broker.client(Client::Java, "big").consume(3);
    assert_eq!(amounts(&stored), [1, 2, 3]);
    assert_eq!(Vec::from_iter(stored.iter().map(|it| it.offset.unwrap())), [0, 2, 4]);

    // What is dropped is neither a dead letter nor counted as one.
    require(broker, 5, "--topic big --mode divert --name large");
    broker.wire().append("big", Compression::None, &[dropped(), order(4), order(5)]);
    assert_eq!(amounts(&dead_letters(broker, "big", 1)), [4]);
    let refusals = broker.cli("plugin refusals -o json").succeeds();
    assert!(refusals.contains("1 of 3 records for big-0; record 1"), "{refusals}");
}

fn no_bundled_filter_silently_drops_what_it_cannot_read(broker: &Broker) {
    for (plugin, params) in [
        ("json-redact", "--param fields=card"),
        ("json-filter", "--param field=amount --param equals=1"),
        ("where", "--param expr=value.amount>0"),
        ("mask", "--param fields=card"),
    ] {
        broker.admin(&[
            &format!("topic create {plugin}"),
            &format!("plugin attach {plugin} --topic {plugin} {params}"),
        ]);
        let produced = broker.client(Client::FranzGo, plugin).try_produce([Record::new("card=1")]);
        assert!(produced[0].is_err(), "{plugin}");
    }
}

fn a_record_that_where_cannot_judge_keeps_its_masked_value(broker: &Broker) {
    broker.admin(&[
        "topic create unsure",
        "plugin attach where --topic unsure --name a --param expr=value.amount>0 --mode divert",
        "plugin attach mask --topic unsure --name b --param fields=card",
    ]);
    let record = Record::new(json!({"note": "x", "card": CARD}));
    broker.wire().append("unsure", Compression::None, &[record]);
    assert_eq!(dead_letters(broker, "unsure", 1)[0].text(), r#"{"note":"x"}"#);
    assert_eq!(replay(broker, "unsure"), [0, 1, 0]);
    dead_letters(broker, "unsure", 2);
    broker.admin(&["plugin attach where --topic unsure --name a --param expr=has(value.note)"]);
    assert_eq!(replay(broker, "unsure"), [1, 0, 0]);

    // Its batch-mate has passed, so the filter must not judge that again without its card.
    let expr = "expr=has(value.card)&&value.amount>0";
    broker.admin(&[&format!(
        "plugin attach where --topic unsure --name a --param {expr} --mode divert"
    )]);
    require(broker, 10, "--topic unsure --mode divert");
    let records = [json!({"card": CARD}), json!({"card": CARD, "amount": 5})].map(Record::new);
    broker.wire().append("unsure", Compression::None, &records);
    dead_letters(broker, "unsure", 4);
    broker.admin(&["plugin detach require --topic unsure"]);
    replay(broker, "unsure");
    assert_eq!(amounts(&broker.records("unsure")[1..]), [5]);
}

fn a_replay_hashes_once_under_any_name_and_stops_before_it_loses_a_value(broker: &Broker) {
    let hash = "plugin attach mask --topic hashed --param secret=pii --param fields=card";
    broker.admin(&["topic create hashed", "secret create pii"]);
    require(broker, 1, "--topic hashed --mode divert");
    broker.wire().append("hashed", Compression::None, &[Record::new("not JSON")]);
    dead_letters(broker, "hashed", 1);
    broker.admin(&[hash]);
    broker.cli("dead-letters replay hashed").fails_with("from offset 0 of hashed-dead-letters");
    broker.admin(&[&format!("{hash} --mode divert")]);
    assert_eq!(replay(broker, "hashed"), [0, 1, 0]);

    let records = [1, 0].map(|amount| Record::new(json!({"amount": amount, "card": CARD})));
    broker.wire().append("hashed", Compression::None, &records);
    dead_letters(broker, "hashed", 3);
    require(broker, 0, "--topic hashed --mode divert");
    broker.admin(&["plugin detach mask --topic hashed", &format!("{hash},email --name renamed")]);
    assert_eq!(replay(broker, "hashed"), [0, 1, 1]);
    dead_letters(broker, "hashed", 4);
    broker.admin(&[&format!("{hash} --name renamed")]);
    assert_eq!(replay(broker, "hashed"), [1, 0, 1]);
    let card = |it: &Record| serde_json::from_str::<Value>(it.text()).unwrap()["card"].take();
    let cards = Vec::from_iter(broker.records("hashed").iter().map(card));
    assert!(cards[0].is_string() && cards == [cards[0].clone(), cards[0].clone()], "{cards:?}");
}

fn the_rules_work_alike_with_each_of_confluents_serializers(broker: &Broker) {
    for topic in ["avro", "protobuf", "json"] {
        broker.admin(&[
            &format!("topic create {topic}"),
            &format!("plugin attach valid-schema --topic {topic}"),
            &format!(
                "plugin attach require --topic {topic} --param expr=value.amount>0 --mode divert"
            ),
            &format!("plugin attach mask --topic {topic} --param fields=card"),
            &format!(
                "view create big-{topic} --topic {topic} --where value.amount>100 --mask email"
            ),
        ]);
        let mut python = Command::new(installed("python"));
        python.arg(in_checkout("broker/compat/clients/python/orders.py")).arg(broker.bootstrap());
        python.args([&format!("http://{}/registry", broker.admin), topic, CARD]);
        let printed = python.current_dir(broker.folder()).run().succeeds();
        let seen: Vec<Value> =
            printed.lines().map(|it| serde_json::from_str(it).unwrap()).collect();
        let email = "a@example.com";
        let expected = json!([[5, "", email], [500, "", email], [-1, "", email], [500, "", ""]]);
        assert_eq!(json!(seen), expected, "{topic}");
        assert_eq!(listed(broker, topic), 1);
    }
}
