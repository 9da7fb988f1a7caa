//! The rules that need no code: expressions and masks.

use serde_json::json;
use tidegate_compat::{Client, Run, Server};

use super::*;

const ORDERS: [&str; 4] =
    [r#"{"amount":500,"card":"4111"}"#, "not JSON", r#"{"amount":0}"#, r#"{"amount":101}"#];

fn with_orders() -> Broker {
    let broker = Broker::start(&[]);
    broker.admin(&["topic create orders"]);
    broker.wire().append("orders", Compression::None, &ORDERS.map(Record::new));
    broker
}

/// The number of records that got each verdict in a dry run.
fn rehearse(broker: &Broker, command: &str) -> Vec<String> {
    let result = broker.cli(&format!("{command} --dry-run -o json")).json();
    let rows = result["trial"].as_array().unwrap().iter();
    rows.map(|row| format!("{} {}", row["records"], row["verdict"].as_str().unwrap())).collect()
}

#[test]
fn a_rule_is_rehearsed_shadowed_enforced_and_reverted() {
    let (broker, attach) =
        (with_orders(), "plugin attach require --topic orders --name positive --param");
    let produce = |value: &str| broker.cli_command("produce orders").run_with_input(value);
    let parameters = &describe(&broker, "require")["parameters"];
    assert_eq!(parameters[0]["name"], "expr");
    broker.cli(&format!("{attach} expr=value.amount=0")).fails_with("at column 13");
    assert_eq!(
        rehearse(&broker, &format!("{attach} expr=value.amount>0")),
        ["2 passed", "2 refused"]
    );

    broker.admin(&[&format!("{attach} expr=value.amount>0 --mode shadow")]);
    produce(ORDERS[2]).succeeds();
    broker.admin(&["plugin enforce positive"]);
    produce(ORDERS[2]).fails_with("`value.amount>0` is false");
    let counts = broker.cli("plugin refusals -o json").json();
    assert_eq!([&counts[0]["shadow"], &counts[0]["refused"]], [1, 1], "{counts}");

    broker.cli("plugin revert positive").fails_with("no other parameters");
    broker.admin(&[&format!("{attach} expr=value.amount>200")]);
    produce(ORDERS[3]).fails_with("is false");
    broker.admin(&["plugin revert positive"]);
    produce(ORDERS[3]).succeeds();
    broker.admin(&[
        &format!("{attach} expr=value.amount>0 --on-error pass"),
        "view create big --topic orders --where value.amount>100 --mask card",
        "view alter big --where value.amount>100 --remove-filters",
    ]);
    let audit = broker.cli("audit -o json").succeeds();
    for change in [
        "in mode shadow; expr from unset to `value.amount>0`",
        "expr from `value.amount>200` to `value.amount>0`",
        "mode from `shadow` to `enforce`",
        "in mode enforce; on-error from unset to `pass`",
        "orders through where; mask is removed; mask fields from `card` to unset",
    ] {
        assert!(audit.contains(change), "{change}: {audit}");
    }

    // Only two of these fit in a dry run, and they must be the newest.
    broker.admin(&["topic create large"]);
    for amount in [1, 1, 0, 0] {
        let record = Record::new(json!({"amount": amount, "padding": "x".repeat(900_000)}));
        broker.wire().append("large", Compression::None, &[record]);
    }
    let attach = "plugin attach require --topic large --param expr=value.amount>0";
    assert_eq!(rehearse(&broker, attach), ["2 refused"]);
}

#[test]
fn require_reads_all_of_a_json_value_unless_valid_schema_has_passed_it() {
    let broker = Broker::start(&[]);
    let schema = tempfile::NamedTempFile::with_suffix(".json").unwrap();
    std::fs::write(&schema, r#"{"type": "object"}"#).unwrap();
    for (topic, flags) in
        [("enforced", ""), ("shadowed", "--mode shadow"), ("keyed", "--param check=KEY")]
    {
        broker.admin(&[
            &format!("topic create {topic}"),
            &format!("schema register {topic}-value {}", schema.path().display()),
            &format!("plugin attach valid-schema --topic {topic} {flags}"),
            &format!("plugin attach require --topic {topic} --param expr=value.amount>0"),
        ]);
        let produce = |json: &str| {
            broker
                .cli_command(&format!("produce {topic}"))
                .run_with_input(&format!("\0\0\0\0\x01{json}"))
        };
        for _ in 0..3 {
            produce(r#"{"amount":1,"card":0}"#).succeeds();
        }
        produce(r#"{"amount":0,"card":0}"#).fails_with("is false");
        produce(r#"{"amount":1,"amount":0}"#).fails_with("require: the record cannot be read");
    }
}

#[test]
fn a_view_filters_and_masks_past_a_record_that_it_cannot_read() {
    let (broker, create) =
        (with_orders(), "view create big --topic orders --where value.amount>100 --mask card");
    assert_eq!(rehearse(&broker, create), ["1 dropped", "1 passed", "1 rewritten", "1 unreadable"]);
    broker.admin(&[create]);
    assert_eq!(values(&broker.records("big")), [r#"{"amount":500}"#, ORDERS[3]]);
    assert_logged(&broker, "where", &["dropped 1 of 4 records", "not well-formed JSON"]);

    let (hash, key) =
        ("view alter big --remove-filters --mask card --param secret=pii", "sixteen-byte-key");
    broker.cli(hash).fails_with("there is no secret");
    broker.write_file("key", key);
    broker.admin(&["secret create pii --key-file key", hash]);
    // The first half of the HMAC-SHA256 of 4111, as Python's `hmac` gives it.
    assert_eq!(
        broker.records("big")[0].text(),
        r#"{"amount":500,"card":"9de2fd78e6fa4ef90c08f49035a1e5d1"}"#
    );
    for command in ["export", "secret list -o json", "audit -o json", "view describe big"] {
        let shown = broker.cli(command).succeeds();
        assert!(shown.contains("pii") && !shown.contains(key), "{shown}");
    }
    broker.cli("secret delete pii").fails_with("in use by big");
    broker.admin(&["view revert big", "secret delete pii"]);
    assert_eq!(broker.records("big").len(), 2);
}

#[test]
fn partition_by_places_a_record_as_java_places_that_key() {
    let broker = Broker::start(&["num.partitions=5"]);
    broker.admin(&["topic create by-java", "topic create routed", "topic create checked"]);
    let attach = "plugin attach partition-by --param expr=value.customer.id --topic";
    broker.admin(&[&format!("{attach} routed"), &format!("{attach} checked --mode check")]);
    let order = |id: i64| Record::new(json!({"customer": {"id": id}}));
    let ids = || (0..40).map(|it| (1 << 60) + it);
    let places = |topic| {
        Vec::from_iter(broker.records(topic).into_iter().map(|it| (it.partition, it.value)))
    };
    for topic in ["by-java", "checked"] {
        broker.client(Client::Java, topic).produce(ids().map(|id| order(id).key(id)));
    }
    broker.client(Client::Java, "routed").produce(ids().map(|id| order(id).to_partition(0)));
    assert_eq!([places("routed"), places("checked")], [places("by-java"), places("by-java")]);

    let all_to_one =
        batch(BatchHeader::default(), Compression::None, &Vec::from_iter(ids().map(order)));
    let refusal = broker.wire().produce("checked", 0, &all_to_one).error_message.unwrap();
    assert!(refusal.contains("belongs in partition"), "{refusal}");
    broker.client(Client::Java, "routed").produce([Record::new("{}").to_partition(4)]);
    assert_eq!(places("routed").pop(), Some((Some(4), Some("{}".into()))));
}

#[test]
fn a_topic_is_not_compacted_against_its_partitioner_and_a_default_at_start_gets_a_notice() {
    let (mut broker, attach) =
        (with_orders(), "plugin attach partition-by --topic orders --param expr=value.amount");
    broker.admin(&[attach, &attach.replace("--topic orders", "--topic-pattern shop.*")]);
    for change in ["topic alter orders", "topic create shop.a"] {
        let refused = broker.cli(&format!("{change} --config cleanup.policy=compact"));
        refused.fails_with("the topic is compacted");
        broker.cli(&format!("{change} --config cleanup.policy=burn")).fails_with("must be one of");
    }
    broker.cli("cluster alter --config log.cleanup.policy=burn").fails_with("must be one of");
    for (configs, expr) in [("{}", "value.id"), ("{cleanup.policy: compact}", "key")] {
        let topics = format!("topics: [{{name: users, configs: {configs}}}]");
        let rule = format!("{{plugin: partition-by, topic: users, params: {{expr: {expr}}}}}");
        broker.write_file("users.yaml", format!("{topics}\nattachments: [{rule}]"));
        broker.admin(&["apply -f users.yaml"]);
    }
    let by_default = broker.cli("cluster alter --config log.cleanup.policy=compact");
    by_default.fails_with("topic orders would inherit the change");
    broker.set("log.cleanup.policy=compact");
    broker.restart();
    let notice = describe(&broker, "partition-by")["notices"].to_string();
    assert!(notice.contains("no longer suit its topic: the topic is compacted"), "{notice}");
    broker.cli(attach).fails_with("the topic is compacted");
}
