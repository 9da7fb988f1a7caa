//! Stock share consumers, and Kafka's tools.

use tidegate_compat::{Client, Run, wait_until};

use super::*;

const CLIENTS: [Client; 3] = [Client::Java, Client::Librdkafka, Client::FranzGo];

#[test]
fn every_client_accepts_releases_and_rejects_on_a_topic_and_on_a_view() {
    let broker = queue("");
    broker.admin(&["view create shown --topic jobs --plugin header-filter --param name=show --param equals=yes"]);
    let shown = |value: &str| Record::new(value).key(value).header("show", "yes");
    let records =
        [shown("accept"), Record::new("hidden"), shown("reject"), shown("release"), shown("z")];
    broker.wire().append("jobs", Compression::Zstd, &records);
    for (client, topic) in CLIENTS.into_iter().flat_map(|it| [(it, "jobs"), (it, "shown")]) {
        let [implicit, explicit] =
            ["implicit", "explicit"].map(|it| format!("{it}-{client:?}-{topic}"));
        for group in [&implicit, &explicit] {
            broker.admin(&[&format!(
                "group alter {group} {EARLIEST} --config share.delivery.count.limit=3"
            )]);
        }
        let job = |group| broker.client(client, topic).share_group(group);
        let consumers =
            [job(&implicit), job(&explicit).set("share.acknowledgement.mode", "explicit")];
        let mut once = vec!["accept#1", "hidden#1", "reject#1", "release#1", "z#1"];
        once.retain(|it| topic == "jobs" || *it != "hidden#1");
        let mut again = [&once[..], &["release#2", "release#3"]].concat();
        again.sort();
        let running = consumers.map(|job| job.consumer()).into_iter();
        for (mut consumer, (group, expected)) in
            running.zip([(&implicit, once), (&explicit, again)])
        {
            let mut records = consumer.take(expected.len());
            wait_until("the queue to be done", || progress(&broker, group)["offset"] == 5);
            records.extend(consumer.close());
            assert_eq!(deliveries(&records), expected, "{group}");
        }
    }
}

#[test]
fn java_renews_a_lock_and_takes_no_more_than_its_limit() {
    let broker = queue("");
    broker.wire().append(
        "jobs",
        Compression::None,
        &["renew", "other"].map(|it| Record::new(it).key(it)),
    );
    let job = broker.client(Client::Java, "jobs").share_group("workers");
    let job =
        job.set("share.acknowledgement.mode", "explicit").set("share.acquire.mode", "record_limit");
    let records = job.set("max.poll.records", 1).consume(3);
    // The client hands a renewed record to the application again, within the same delivery.
    assert_eq!(deliveries(&records), ["other#1", "renew#1", "renew#1"]);
    assert_eq!(progress(&broker, "workers")["lag"], 0);
}

#[test]
fn kafkas_tools_configure_consume_describe_reset_and_delete() {
    let broker = Broker::start(&["offsets.topic.num.partitions=1"]);
    broker.admin(&["topic create jobs"]);
    add_jobs(&broker, 0..5);
    let configs = |line: &str| broker.tool(&format!("kafka-configs --entity-type groups {line}"));
    configs("--entity-name g --alter --add-config share.auto.offset.reset=earliest").succeeds();
    assert!(configs("--describe").succeeds().contains("share.auto.offset.reset=earliest"));

    let consume = |count: usize| {
        let line =
            format!("kafka-console-share-consumer --topic jobs --group g --max-messages {count}");
        broker.tool_command(&line).run().succeeds()
    };
    let groups = |line: &str| {
        let printed = broker.tool(&format!("kafka-share-groups {line}")).succeeds();
        printed.split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(consume(5), "0\n1\n2\n3\n4\n");
    add_jobs(&broker, 5..7);
    assert_eq!(groups("--list --state"), "GROUP STATE g Empty");
    assert!(groups("--describe --group g").ends_with("g jobs 0 5 2"));

    let member = ShareMember::join(broker.wire(), "g", "jobs");
    assert!(groups("--describe --group g --members").contains("jobs:0"));
    member.leave();
    groups("--reset-offsets --group g --topic jobs --to-earliest --execute");
    assert_eq!(consume(7).lines().count(), 7);
    assert!(groups("--delete-offsets --group g --topic jobs").contains("Successful"));
    assert_eq!(progress(&broker, "g"), Value::Null);
    assert!(groups("--delete --group g").contains("successful"));
    assert_eq!(broker.cli("group list -o json").json(), serde_json::json!([]));
}
