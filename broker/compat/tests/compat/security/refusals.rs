//! Denials and failed logins show in the log, the metrics and the audit log, within limits.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidegate_compat::{Record, batch, eventually};
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::MetadataRequest;
use tidegate_protocol::records::{BatchHeader, Compression};

use super::*;

fn audit(broker: &Broker) -> Vec<Value> {
    serde_json::from_value(as_root(broker, "audit -o json").json()).unwrap()
}

/// Waits until the audit log has `count` refusals.
fn refusals(broker: &Broker, count: usize) -> Vec<Value> {
    eventually("the refusals to be audited", || {
        let mut events = audit(broker);
        events.retain(|event| event["action"] == "refused");
        (events.len() >= count).then_some(events)
    })
}

fn logged_refusals(broker: &mut Broker) -> Vec<String> {
    broker
        .process()
        .log()
        .lines()
        .filter(|line| line.contains(" refused "))
        .map(Into::into)
        .collect()
}

fn write(wire: &mut Wire, topic: &str) -> ErrorCode {
    let batch = batch(BatchHeader::default(), Compression::None, &[Record::new(1)]);
    wire.produce(topic, 0, &batch).error_code
}

#[test]
fn a_wrong_password_is_delayed_counted_logged_and_audited_on_both_ports() {
    let (mut broker, port) = with_login_port();
    let consume = format!("consume orders --bootstrap {port}");
    let attempts = [
        ("user list --user holder".into(), "grpc", "holder", "the password is wrong"),
        ("user list --user ghost".into(), "grpc", "ghost", "there is no such user"),
        (
            format!("{consume} --sasl-mechanism plain --user nobody"),
            "kafka",
            "nobody",
            "the password is wrong",
        ),
        (
            format!("{consume} --sasl-mechanism scram-sha-256 --user root"),
            "kafka",
            "root",
            "the password is wrong",
        ),
    ];
    for (line, ..) in &attempts {
        let started = Instant::now();
        broker.cli(&format!("{line} --password guessed")).fails_with("Authentication failed");
        assert!(started.elapsed() >= Duration::from_millis(100), "{line}");
    }
    assert!(broker.http_get("/metrics").unwrap().contains("tidegate_failed_logins_total 4"));
    let (events, lines) = (refusals(&broker, 4), logged_refusals(&mut broker));
    assert_eq!([events.len(), lines.len()], [4, 4]);
    for (((_, face, user, reason), event), line) in attempts.iter().zip(&events).zip(&lines) {
        let seen = ["face", "subject", "name", "host"].map(|field| &event[field]);
        assert_eq!(json!(seen), json!([face, "user", user, "127.0.0.1"]));
        assert!(event["detail"].as_str().unwrap().ends_with(reason), "{event}");
        assert!([user, reason, "127.0.0.1"].iter().all(|part| line.contains(part)), "{line}");
    }
    assert!(!format!("{events:?}{}", broker.process().log()).contains("guessed"));
}

#[test]
fn a_denial_or_a_policy_names_who_what_and_why_once_and_a_filtered_list_names_nothing() {
    let (mut broker, port) = with_login_port();
    as_root(&broker, "topic create orders").succeeds();
    as_root(&broker, "plugin attach topic-rules --cluster --param max-partitions=4").succeeds();
    let start = audit(&broker).last().unwrap()["revision"].clone();
    let as_holder = |line: &str| broker.cli(&format!("{line} --user holder --password secret"));
    holding(&broker, &["create,describe --topic own"], || {
        as_holder("topic create own").succeeds();
        as_holder("topic list").succeeds();
        log_in(&port, "holder").call(&MetadataRequest { topics: None, ..Default::default() });
    });

    let mut wire = log_in(&port, "nobody");
    (0..50).for_each(|_| {
        assert_eq!(write(&mut wire, "orders"), ErrorCode::TOPIC_AUTHORIZATION_FAILED)
    });
    as_holder("user delete root").fails_with("no ACL");
    as_root(&broker, "topic create wide --partitions 5").fails_with("partitions");
    write(&mut wire, "forged\n\u{1b}[2J");

    let expected = [
        ("User:nobody", "topic", "orders", "Produce: no ACL lets User:nobody"),
        ("User:holder", "cluster", "kafka-cluster", "(49 earlier refusals were left out)"),
        ("User:root", "topic", "wide", "CreateTopic: "),
        ("User:nobody", "topic", "forged\n\u{1b}[2J", "Produce: "),
    ];
    let (events, lines) = (refusals(&broker, 4), logged_refusals(&mut broker));
    assert_eq!([events.len(), lines.len()], [4, 4], "{lines:#?}");
    for (((who, subject, name, detail), event), line) in expected.iter().zip(&events).zip(&lines) {
        assert_eq!(
            json!([event["principal"], event["subject"], event["name"]]),
            json!([who, subject, name])
        );
        assert!(event["detail"].as_str().unwrap().contains(detail), "{event}");
        assert!(line.contains(who) && line.contains(&format!("{name:?}")), "{line}");
    }
    assert!(!as_root(&broker, "audit").succeeds().contains('\u{1b}'));

    as_root(&broker, "topic delete own").succeeds();
    let all = as_root(&broker, &format!("audit --after-revision {start} -o json")).json();
    let count = all.as_array().unwrap().len();
    let watched = |flags: &str| {
        let line = format!("watch --after-revision {start} -o json {flags}");
        as_root(&broker, &line).succeeds().matches(r#""refused""#).count()
    };
    assert_eq!(watched(&format!("--count {}", count - 4)), 0);
    assert_eq!(watched(&format!("--count {count} --include-refused")), 4);
}

#[test]
fn a_flood_of_denials_pushes_out_no_change_and_hides_no_other_caller() {
    let (mut broker, port) = with_login_port();
    let (before, started, mut wire) = (audit(&broker), Instant::now(), log_in(&port, "nobody"));
    for round in 0..110 {
        let topic = |number| tidegate_protocol::messages::metadata::MetadataRequestTopic {
            name: Some(format!("t{round}-{number}")),
            ..Default::default()
        };
        wire.call(&MetadataRequest {
            topics: Some((0..100).map(topic).collect()),
            ..Default::default()
        });
    }
    write(&mut log_in(&port, "holder"), "orders");
    let most = 20 * (1 + started.elapsed().as_secs() as usize / 10) + 1;
    eventually("the other caller", || {
        refusals(&broker, 21).iter().any(|it| it["principal"] == "User:holder").then_some(())
    });
    assert!(logged_refusals(&mut broker).len() <= most);
    broker.restart();
    assert!((21..=most).contains(&refusals(&broker, 21).len()));
    assert!(audit(&broker).starts_with(&before));
}
