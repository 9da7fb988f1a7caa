//! Queues over views, and who may use them.

use tidegate_compat::{Port, Wire};

use super::*;
use crate::security::{as_root, holding, log_in, with_login_port};

fn prepare(lines: &[&str]) -> (Broker, Port) {
    let (broker, port) = with_login_port();
    for line in [&["topic create jobs"], lines].concat() {
        as_root(&broker, line).succeeds();
    }
    (broker, port)
}

fn values(member: &mut ShareMember) -> Vec<String> {
    eventually("records", || Some(member.try_fetch(9).unwrap()).filter(|it| !it.is_empty()))
        .iter()
        .map(|(record, _)| record.text().into())
        .collect()
}

fn dead_letters(mut root: Wire) -> Vec<Record> {
    eventually("a dead letter", || {
        let letters = tidegate_compat::batches(&root.fetch("dlq.jobs", 0, 0));
        letters.into_iter().next().map(|(_, records)| records)
    })
}

#[test]
fn a_dead_letter_holds_nothing_that_the_view_masks() {
    let view = "view create shown --topic jobs --plugin json-redact --param fields=card";
    let (broker, port) =
        prepare(&[view, &format!("group alter workers {EARLIEST} {DEAD_LETTERS}")]);
    let job = Record::new(r#"{"card":"SECRET","id":"OPEN"}"#);
    log_in(&port, "root").append("jobs", Compression::None, &[job]);
    holding(
        &broker,
        &["read --group workers", "read --topic shown", "describe --topic jobs"],
        || {
            let mut member = ShareMember::join(log_in(&port, "holder"), "workers", "shown");
            let seen = values(&mut member);
            assert!(seen[0].contains("OPEN") && !seen[0].contains("SECRET"), "{seen:?}");
            member.acknowledge(Ack::Reject, 0..=0);
            let letter = &dead_letters(log_in(&port, "root"))[0];
            assert_eq!(letter.text(), seen[0]);
            assert_eq!(
                ["tidegate.topic", "tidegate.principal"].map(|it| header(letter, it)),
                ["shown", "User:holder"]
            );

            let as_holder =
                |line: &str| broker.cli(&format!("{line} --user holder --password secret"));
            eventually("the replay", || {
                as_holder("dead-letters replay shown").stdout.contains("1 accepted").then_some(())
            });
            assert_eq!(values(&mut member), seen);

            let mut behind = ShareMember::join(log_in(&port, "holder"), "workers", "jobs");
            assert_eq!(behind.try_fetch(9), Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
            assert_eq!(
                behind.try_acknowledge(Ack::Accept, 0..=0),
                ErrorCode::TOPIC_AUTHORIZATION_FAILED
            );
            // Knowing a member's id does not open its session to another user.
            member.wire = log_in(&port, "root");
            assert_eq!(
                member.try_acknowledge(Ack::Accept, 0..=0),
                ErrorCode::SHARE_SESSION_NOT_FOUND
            );
        },
    );
    holding(&broker, &["alter-configs --group mine"], || {
        let line = format!("group alter mine {DEAD_LETTERS} --user holder --password secret");
        broker.cli(&line).fails_with("dlq.jobs");
    });
    // Whoever could send a group's records to a topic of their own could read them there.
    let rights =
        ["alter-configs --group mine", "write --topic dlq.jobs", "create --topic dlq.jobs"];
    holding(&broker, &rights, || {
        let alter = |configs: &str| {
            broker.cli(&format!("group alter mine {configs} --user holder --password secret"))
        };
        let copying = "--config errors.deadletterqueue.copy.record.enable";
        alter(DEAD_LETTERS).fails_with("takes Alter on the cluster");
        alter(&format!("{DEAD_LETTERS} {copying}=false")).succeeds();
        alter(&format!("{copying}=true")).fails_with("takes Alter on the cluster");
    });
}

#[test]
fn a_group_on_a_view_that_depends_on_the_reader_belongs_to_one_identity() {
    let view = "view create own --topic jobs --plugin header-filter --param name=owner --param equals-principal=true";
    let (mut broker, port) = prepare(&[
        view,
        &format!("group alter workers {EARLIEST} {DEAD_LETTERS}"),
        "acl create --principal User:holder --operation read --group workers",
        "acl create --principal User:holder --operation read --topic own",
    ]);
    let jobs = ["root", "holder", "root"].map(|it| Record::new(it).header("owner", it));
    log_in(&port, "root").append("jobs", Compression::None, &jobs);
    let mut owner = ShareMember::join(log_in(&port, "holder"), "workers", "own");
    assert_eq!(values(&mut owner), ["holder"]);
    assert_eq!(as_root(&broker, "group describe workers -o json").json()["offsets"][0]["lag"], 1);
    owner.acknowledge(Ack::Reject, 1..=1);
    assert_eq!(dead_letters(log_in(&port, "root"))[0].text(), "holder");
    owner.leave();

    broker.restart();
    let mut stranger = ShareMember::new(log_in(&port, "root"), "workers", "own");
    let refusal = stranger.heartbeat(0);
    assert_eq!(refusal.error_code, ErrorCode::GROUP_AUTHORIZATION_FAILED);
    assert!(refusal.error_message.unwrap().contains("belongs to another identity"));
    assert_eq!(stranger.try_fetch(9), Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED));

    as_root(&broker, "group delete workers").succeeds();
    assert_eq!(
        values(&mut ShareMember::join(log_in(&port, "root"), "workers", "own")),
        ["root", "root"]
    );
}
