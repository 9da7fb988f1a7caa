//! Records that a share group gives up, and their replay.

use serde_json::json;

use super::*;

fn replay(broker: &Broker, line: &str) -> [u64; 2] {
    let counts = broker.cli(&format!("dead-letters replay {line} -o json")).json();
    ["accepted", "without_value"].map(|name| counts[name].as_u64().unwrap())
}

#[test]
fn a_failed_record_becomes_one_dead_letter_and_is_replayed_to_its_group_alone() {
    let mut broker = queue(&format!("{DEAD_LETTERS} --config share.delivery.count.limit=2"));
    broker.admin(&[&format!("group alter others {EARLIEST}")]);
    let jobs = [0, 1, 2].map(|number| Record::new(number).key("k").header("own", number));
    broker.wire().append("jobs", Compression::Lz4, &jobs);
    let (mut member, mut other) =
        (worker(&broker), ShareMember::join(broker.wire(), "others", "jobs"));
    assert_eq!([member.fetch(9), other.fetch(9)], [at(1, 0..3), at(1, 0..3)]);
    other.acknowledge(Ack::Reject, 0..=2);
    member.acknowledge(Ack::Reject, 0..=0);
    member.acknowledge(Ack::Release, 1..=2);
    // The last delivery is made alone.
    assert_eq!([member.fetch(9), member.fetch(9)], [at(2, [1]), at(2, [2])]);
    member.acknowledge(Ack::Release, 1..=1);
    member.acknowledge(Ack::Accept, 2..=2);

    let letters = await_dead_letters(&broker, 2);
    let expected = [
        ("own", "0"),
        ("tidegate.topic", "jobs"),
        ("tidegate.partition", "0"),
        ("tidegate.offset", "0"),
        ("tidegate.rule", "share-group:workers"),
        ("tidegate.reason", "a consumer rejected it"),
        ("tidegate.principal", "User:ANONYMOUS"),
    ];
    assert_eq!(letters[0].headers, expected.map(|(name, value)| (name.into(), value.into())));
    assert_eq!((letters[1].key.as_deref(), letters[1].text()), (Some("k"), "1"));
    assert_eq!(header(&letters[1], "tidegate.reason"), "it was not accepted in 2 deliveries");
    assert_eq!(broker.cli("dead-letters list jobs -o json").json().as_array().unwrap().len(), 2);

    tidegate_compat::wait_until("the queue to be done", || {
        progress(&broker, "workers")["lag"] == 0
    });
    assert_eq!(replay(&broker, "jobs --group others"), [0, 0]);
    assert_eq!([replay(&broker, "jobs"), replay(&broker, "jobs")], [[2, 0], [0, 0]]);
    broker.restart();
    assert_eq!(broker.cli("dead-letters list jobs -o json").json(), json!([]));
    let (mut member, mut other) =
        (worker(&broker), ShareMember::join(broker.wire(), "others", "jobs"));
    assert_eq!([member.fetch(9), other.fetch(9)], [at(1, 0..2), vec![]]);
    assert_eq!(broker.records("jobs").len(), 3);

    // It can fail a second time.
    broker.admin(&["group alter workers --config errors.deadletterqueue.copy.record.enable=false"]);
    member.acknowledge(Ack::Reject, 1..=1);
    let letters = await_dead_letters(&broker, 3);
    assert_eq!((letters.len(), &letters[2].key, &letters[2].value), (3, &None, &None));
    assert_eq!(["own", "tidegate.offset"].map(|name| header(&letters[2], name)), ["", "1"]);

    // The offset means nothing in another topic of the same name.
    broker.admin(&["topic delete jobs", "topic create jobs"]);
    add_jobs(&broker, 0..3);
    assert_eq!(worker(&broker).fetch(9), at(1, 0..3));
    assert_eq!(replay(&broker, "jobs"), [0, 3]);
}

#[test]
fn a_queue_waits_while_its_dead_letters_cannot_be_written() {
    let broker = queue(&format!("{DEAD_LETTERS} --config share.partition.max.record.locks=100"));
    broker.admin(&["view create dlq.jobs --topic jobs --plugin json-redact --param fields=card"]);
    add_jobs(&broker, 0..101);
    let mut member = worker(&broker);
    assert_eq!(member.fetch(500), at(1, 0..100));
    member.acknowledge(Ack::Reject, 0..=99);
    assert_eq!(member.fetch(500), []);
    broker.admin(&["view delete dlq.jobs"]);
    assert_eq!(member.await_records(500), at(1, [100]));
    assert_eq!(await_dead_letters(&broker, 100).len(), 100);
}

#[test]
fn dead_letters_that_wait_outlast_a_reset_and_a_restart_with_no_consumer() {
    let mut broker = queue(DEAD_LETTERS);
    broker.admin(&["view create dlq.jobs --topic jobs --plugin json-redact --param fields=card"]);
    add_jobs(&broker, 0..3);
    let mut member = worker(&broker);
    assert_eq!(member.fetch(9), at(1, 0..3));
    member.acknowledge(Ack::Reject, 0..=2);
    member.leave();
    broker.restart();
    broker.cli("group reset-offsets workers --to-latest").fails_with("still being written");
    broker.admin(&["view delete dlq.jobs"]);
    assert_eq!(await_dead_letters(&broker, 3).len(), 3);
}
