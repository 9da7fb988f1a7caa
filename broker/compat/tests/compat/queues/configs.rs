//! The configs of single groups.

use tidegate_protocol::messages::ConsumerGroupHeartbeatRequest;

use super::*;

#[test]
fn a_group_has_its_own_heartbeat_and_session() {
    let broker =
        queue("--config share.heartbeat.interval.ms=100 --config share.session.timeout.ms=500");
    let mut member = ShareMember::new(broker.wire(), "workers", "jobs");
    assert_eq!(member.heartbeat(0).heartbeat_interval_ms, 100);
    tidegate_compat::wait_until("the silent member to expire", || {
        broker.cli("group list -o json").json()[0]["state"] == "Empty"
    });

    broker.admin(&["group alter readers --config consumer.heartbeat.interval.ms=700"]);
    let join = |group: &str| {
        broker.wire().call(&ConsumerGroupHeartbeatRequest {
            group_id: group.into(),
            member_id: "m".into(),
            rebalance_timeout_ms: 1000,
            subscribed_topic_names: Some(vec!["jobs".into()]),
            topic_partitions: Some(Vec::new()),
            ..Default::default()
        })
    };
    assert_eq!(["readers", "others"].map(|it| join(it).heartbeat_interval_ms), [700, 5000]);
    // One name is one kind of group.
    assert_eq!(join("workers").error_code, ErrorCode::GROUP_ID_NOT_FOUND);
    let mut stranger = ShareMember::new(broker.wire(), "readers", "jobs");
    assert_eq!(stranger.heartbeat(0).error_code, ErrorCode::GROUP_ID_NOT_FOUND);
}

#[test]
fn configs_are_checked_kept_applied_exported_and_pruned() {
    let mut broker = queue("");
    for (config, fault) in [
        ("share.delivery.count.limt=3", "did you mean share.delivery.count.limit?"),
        ("share.delivery.count.limit=1", "at least 2"),
        ("share.auto.offset.reset=by_duration:1h", "a duration such as"),
        ("share.session.timeout.ms=5000", "greater than share.heartbeat.interval.ms"),
        ("errors.deadletterqueue.topic.name=jobs", "must start with \"dlq.\""),
    ] {
        broker.cli(&format!("group alter workers --config {config}")).fails_with(fault);
    }
    broker
        .cli("group alter workers --delete-config share.auto.offset.reset --expected-revision 1")
        .fails_with("revision");

    broker.write_file(
        "groups.yaml",
        "groups:\n  - name: workers\n    configs:\n      share.delivery.count.limit: 3\n",
    );
    assert!(
        broker
            .cli("apply -f groups.yaml")
            .succeeds()
            .contains("share.delivery.count.limit: (unset) -> 3")
    );
    broker.restart();
    let own = |broker: &Broker| {
        let all = broker.cli("group configs workers -o json").json();
        let own = all.as_array().unwrap().iter().filter(|it| it["source"] == "group");
        own.map(|it| format!("{}={}", it["name"], it["value"]).replace('"', "")).collect::<Vec<_>>()
    };
    assert_eq!(own(&broker), ["share.delivery.count.limit=3"]);
    let exported = broker.cli("export -o json").json();
    assert_eq!(exported["groups"][0]["configs"]["share.delivery.count.limit"], "3");
    broker.write_file("groups.yaml", "groups: []");
    broker.admin(&["apply -f groups.yaml --prune work"]);
    assert_eq!(own(&broker), [""; 0]);
}
