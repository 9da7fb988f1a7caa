//! Dead letters whose topic is out of reach while their source's log is cleaned, or loses its end.

use tidegate_compat::{Ack, Client, ShareMember, now_ms};
use tidegate_protocol::messages::FindCoordinatorRequest;

use super::tiered::{TIERED, await_offloaded, use_store};
use super::*;
use crate::kafka::{end_offset, start_offset, try_delete_records};

fn first_offset(broker: &Broker, topic: &str) -> i64 {
    broker.records(topic)[0].offset.unwrap()
}

#[test]
fn a_dead_letter_that_outwaits_retention_and_compaction_shares_its_transactions_fate() {
    let folder = tempfile::tempdir().unwrap();
    let settings = ["transaction.state.log.num.partitions=1", "log.cleaner.backoff.ms=100"];
    let mut cluster = Cluster::new(3, &[CALM, settings].concat());
    let store = [format!("remote.storage.url=file://{}", folder.path().display())];
    cluster.iter_mut().for_each(|broker| use_store(broker, &store));
    cluster.iter().for_each(crate::console::add_compiled_rules);
    cluster.restart();
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1], &TIERED);
    create_on(&cluster[0], "local", &[1], &[TIERED[1], ("retention.bytes", "1")]);
    create_on(&cluster[0], "letters", &[3], &[]);
    let compacted = [
        ("cleanup.policy", "compact"),
        ("segment.ms", "50"),
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    ["keyed", "control"].iter().for_each(|it| create_on(&cluster[0], it, &[1], &compacted));
    let topics = ["t", "local", "keyed"];
    let mut producers = topics.map(|topic| {
        cluster[0].admin(&[&format!(
            "plugin attach require --topic {topic} --param expr=has(headers.n) --mode divert --dead-letter-topic letters",
        )]);
        cluster[0].client(Client::FranzGo, topic).transactional(topic).producer()
    });
    let mut transact = |value: &str, ending| {
        for producer in &mut producers {
            producer.transaction("begin");
            producer.send([Record::new(value).key(value)]);
            assert!(producer.flush().iter().all(Result::is_ok));
            producer.transaction(ending);
        }
    };
    transact("early", "commit");
    wait_until("the first letters", || cluster[0].records("letters").len() == 3);
    assert!(cluster[2].stop().success());
    for (value, ending) in [("first", "commit"), ("aborted", "abort"), ("last", "commit")] {
        transact(value, ending);
    }
    let overwrite = |broker: &Broker, topic| {
        let record = Record::new("again").key("again").header("n", 0);
        broker.wire().append(topic, Compression::None, &[record]);
    };
    // Each round that compacts the control topic could have removed the markers of the other.
    for _ in 0..4 {
        let end = end_offset(&cluster[0], "control");
        wait_until("a round of compaction", || {
            ["keyed", "control"].into_iter().for_each(|topic| overwrite(&cluster[0], topic));
            first_offset(&cluster[0], "control") > end
        });
    }
    ["local", "t"].iter().for_each(|it| write_large(&cluster[0], it, 0..25, now_ms() - 100_000));
    await_offloaded(&cluster[0], "t", 20);
    assert_eq!(try_delete_records(&cluster[0], "local", 20, 100), ErrorCode::REQUEST_TIMED_OUT);
    cluster[0].restart();
    cluster[2].restart();
    await_whole(&cluster[0], 3);
    let letters = eventually("the letters", || {
        Some(cluster[0].records("letters")).filter(|letters| letters.len() >= 9)
    });
    for topic in topics {
        let source = ("tidegate.topic".to_owned(), topic.to_owned());
        let own = letters.iter().filter(|it| it.headers.contains(&source));
        assert_eq!(Vec::from_iter(own.map(Record::text)), ["early", "first", "last"], "{topic}");
    }
    assert_eq!(letters.len(), 9);
    wait_until("retention to go on", || start_offset(&cluster[0], "local") >= 20);
    let end = end_offset(&cluster[0], "keyed");
    wait_until("compaction to go on", || {
        overwrite(&cluster[0], "keyed");
        first_offset(&cluster[0], "keyed") > end
    });
}

#[test]
fn a_dead_letter_is_replayed_although_a_lost_one_had_its_offset() {
    let mut cluster = calm_cluster(&[]);
    cluster.iter().for_each(crate::console::add_compiled_rules);
    create_on(&cluster[0], "t", &[1], &[]);
    create_on(&cluster[0], "letters", &[2, 3], &[]);
    let divert_and_replay = |broker: &Broker, value: &str| {
        broker.admin(&["plugin attach require --topic t --param expr=false --mode divert --dead-letter-topic letters"]);
        broker.wire().append("t", Compression::None, &[Record::new(value)]);
        broker.admin(&["plugin detach require --topic t"]);
        wait_until("the replay", || {
            broker.cli("dead-letters replay t").status.success()
                && broker.records("t").iter().any(|it| it.text() == value)
        });
    };
    lose_the_first_letter(&mut cluster, "letters", divert_and_replay);
    assert_eq!(Vec::from_iter(cluster[0].records("t").iter().map(Record::text)), ["lost", "later"]);
}

#[test]
fn a_queues_dead_letter_is_replayed_although_a_lost_one_had_its_offset() {
    let mut cluster =
        calm_cluster(&["offsets.topic.num.partitions=3", "offsets.topic.replication.factor=1"]);
    await_whole(&cluster[0], 3);
    let mut names = (0..).map(|number| format!("workers-{number}"));
    let group = eventually("a group on the broker that stays", || {
        let request = FindCoordinatorRequest { key: names.next()?, ..Default::default() };
        (cluster[0].wire().call_at(3, &request).node_id == NodeId(1)).then_some(request.key)
    });
    create_on(&cluster[0], "t", &[1], &[]);
    create_on(&cluster[0], "dlq.t", &[2, 3], &[]);
    cluster[0].admin(&[&format!(
        "group alter {group} --config share.auto.offset.reset=earliest --config errors.deadletterqueue.topic.name=dlq.t"
    )]);
    lose_the_first_letter(&mut cluster, "dlq.t", |broker, value| {
        let offset = end_offset(broker, "t");
        broker.wire().append("t", Compression::None, &[Record::new(value)]);
        let mut worker = ShareMember::join(broker.wire(), &group, "t");
        assert_eq!(worker.await_records(9), [(offset, 1)]);
        worker.acknowledge(Ack::Reject, offset..=offset);
        wait_until("the replay", || {
            let replay = broker.cli("dead-letters replay t -o json");
            replay.status.success() && replay.json()["accepted"] == 1
        });
        assert_eq!(worker.await_records(9), [(offset, 1)]);
        worker.acknowledge(Ack::Accept, offset..=offset);
        worker.leave();
    });
}

/// Replays a letter, has its topic lose it in an unclean election, and replays another.
fn lose_the_first_letter(cluster: &mut Cluster, topic: &str, replay: impl Fn(&Broker, &str)) {
    assert!(cluster[2].stop().success());
    replay(&cluster[0], "lost");
    cluster[1].kill();
    cluster[2].restart();
    wait_until("no leader", || placement(&cluster[0], topic).leader_id == NodeId::NONE);
    cluster[0].admin(&[&format!("cluster elect-leaders {topic} --unclean")]);
    replay(&cluster[0], "later");
    assert_eq!(first_offset(&cluster[0], topic), 0);
}
