//! KIP-848 groups with real clients.

use std::collections::BTreeSet;

use tidegate_compat::{Broker, Client, Event, Job, Record, Server};
use tidegate_protocol::records::Compression;

use super::members::Members;

const QUICK_HEARTBEATS: &str = "group.consumer.heartbeat.interval.ms=200";

fn member(broker: &Broker, client: Client) -> Job {
    broker.client(client, "a").group("g").set("group.protocol", "consumer")
}

fn protocol(broker: &Broker) -> String {
    let listed = broker.wire().call(&tidegate_protocol::messages::ListGroupsRequest::default());
    listed.groups[0].group_type.clone()
}

/// Checks that no member gave up a partition that it had before the change and has after it.
fn change_without_pausing(members: &mut Members<'_>, change: impl FnOnce(&mut Members<'_>)) {
    let before: Vec<_> = members.live.iter().map(|member| member.1.clone()).collect();
    members.history.clear();
    change(members);
    members.settle();
    for (place, owned) in members.history.iter().filter(|change| change.0 < before.len()) {
        let kept: BTreeSet<_> = &before[*place] & &members.live[*place].1;
        assert!(
            kept.len() >= 2 && owned.is_superset(&kept),
            "member {place} had {owned:?} on its way from {before:?}"
        );
    }
}

#[test]
fn three_libraries_share_a_group_and_keep_what_does_not_move() {
    let broker = Broker::start(&[QUICK_HEARTBEATS]);
    let mut members = Members::new(&broker);
    for client in [Client::Java, Client::Librdkafka, Client::FranzGo] {
        change_without_pausing(&mut members, |members| members.join(&member(&broker, client)));
    }
    assert_eq!(protocol(&broker), "consumer");
    assert_eq!(
        broker
            .tool("kafka-consumer-groups --describe --group g --members")
            .succeeds()
            .trim()
            .lines()
            .count(),
        4
    );
    for _ in 0..2 {
        change_without_pausing(&mut members, |members| members.leave());
    }
    assert_eq!(members.repeats, 0, "a partition had two owners, or moved without its commit");
}

#[test]
fn a_live_classic_group_moves_over_and_back() {
    let broker = Broker::start(&[QUICK_HEARTBEATS]);
    let mut members = Members::new(&broker);
    for client in [Client::Java, Client::Librdkafka] {
        members.join(&broker.client(client, "a").group("g").set("heartbeat.interval.ms", 200));
    }
    members.settle();
    members.join(&member(&broker, Client::Java));
    members.settle();
    assert_eq!(protocol(&broker), "consumer");
    members.leave();
    members.settle();
    assert_eq!(protocol(&broker), "classic");
}

#[test]
fn a_pattern_takes_in_the_topics_that_match_it_now_or_later() {
    let broker = Broker::start(&[QUICK_HEARTBEATS, "offsets.topic.num.partitions=1"]);
    let create = |topic: &str| {
        broker.admin(&[&format!("topic create {topic}")]);
        broker.wire().append(topic, Compression::None, &[Record::new(topic)]);
    };
    let subscribe = |pattern: &str| {
        let job = broker.client(Client::Java, pattern).group("g").by_pattern();
        job.set("group.protocol", "consumer").consumer()
    };
    // The pattern must match a whole name.
    ["orders-eu", "old-orders-eu", "orders-eu2"].into_iter().for_each(create);
    let mut consumer = subscribe("orders-[a-z]+");
    assert_eq!(consumer.take(1)[0].text(), "orders-eu");
    create("orders-us");
    assert_eq!(consumer.take(1)[0].text(), "orders-us");
    assert_eq!(consumer.close(), []);

    let event = subscribe("orders-[").next_event();
    assert!(
        matches!(&event, Event::Error(it) if it.contains("InvalidRegularExpression")),
        "{event:?}"
    );
}
