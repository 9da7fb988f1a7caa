//! Policies that refuse or amend changes to topics.

use serde_json::json;
use tidegate_compat::{Client, Server};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::MetadataRequest;
use tidegate_protocol::messages::metadata::MetadataRequestTopic;

use super::*;

#[test]
fn topic_rules_refuses_each_bad_change_through_both_faces() {
    let broker = Broker::start(&[]);
    broker.admin(&[
        "topic create legacy",
        "plugin attach topic-rules --cluster --param name-pattern=^app- --param max-partitions=4 \
         --param max-retention-ms=700000000 --param protect=ledger",
        "topic create app-ledger --partitions 2",
    ]);
    let cases = [
        ("kafka-topics --create --topic other", "topic create other", "the name must match ^app-"),
        (
            "kafka-configs --alter --topic app-ledger --add-config retention.ms=-1",
            "topic alter app-ledger --config retention.ms=-1",
            "retention.ms must be at most 700000000, not unlimited",
        ),
        (
            "kafka-topics --alter --topic app-ledger --partitions 5",
            "topic alter app-ledger --partitions 5",
            "partitions must be at most 4, not 5",
        ),
        (
            "kafka-topics --delete --topic app-ledger",
            "topic delete app-ledger",
            "protected from deletion",
        ),
    ];
    for (tool, command, reason) in cases {
        broker.tool(tool).fails_with(reason);
        broker.cli(command).fails_with(reason);
    }

    let refused = broker.client(Client::Sarama, "typo").try_produce([Record::new("lost")]);
    assert!(refused[0].is_err());
    assert_logged(
        &broker,
        "topic-rules",
        &["client.id=Sarama", "auto-creation of topic typo", "must match"],
    );
    let topics =
        Some(vec![MetadataRequestTopic { name: Some("typo".into()), ..Default::default() }]);
    let asked = broker.wire().call(&MetadataRequest { topics, ..Default::default() });
    assert_eq!(asked.topics[0].error_code, ErrorCode::POLICY_VIOLATION);
    broker.client(Client::Java, "app-auto").produce([Record::new("kept")]);

    let topics = broker.cli("topic list -o json").json();
    let shape = |it: &Value| json!([it["name"], it["partitions"], it["configs"]]);
    let shapes: Value = topics.as_array().unwrap().iter().map(shape).collect();
    assert_eq!(shapes, json!([["app-auto", 1, {}], ["app-ledger", 2, {}], ["legacy", 1, {}]]));
    let violation = json!({"topic": "legacy", "attachment": "topic-rules@cluster", "reason": "the name must match ^app-"});
    assert_eq!(describe(&broker, "topic-rules")["violations"], json!([violation]));
}

#[test]
fn a_topic_policy_amends_and_in_shadow_only_logs() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "topic-policy");
    broker.admin(&[
        "plugin attach bad-topic-policy --cluster --param act=echo",
        "plugin attach topic-rules --cluster --param max-partitions=1 --mode shadow",
    ]);
    let created = broker.cli("topic create orders -o json").json();
    assert_eq!(
        json!([created["partitions"], created["configs"]]),
        json!([5, {"retention.ms": "77000"}])
    );
    assert_logged(&broker, "topic-rules", &["would refuse", "at most 1, not 5"]);
}

#[test]
fn amendments_that_disagree_deny_the_change() {
    let broker = Broker::start(&[]);
    deploy_misbehaving(&broker, "topic-policy");
    let attach = |name, partitions| {
        broker.admin(&[&format!(
            "plugin attach bad-topic-policy --cluster --name {name} --param act=echo \
             --param partitions={partitions}"
        )]);
    };
    attach("first", 2);
    attach("second", 3);
    broker.cli("topic create orders").fails_with(
        "attachment first disagrees with the amendments of bad-topic-policy (attachment second)",
    );
    attach("second", 2);
    assert_eq!(broker.cli("topic create orders -o json").json()["partitions"], 2);
}
