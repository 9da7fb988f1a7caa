//! Which records a member gets, and what becomes of them.

use tidegate_compat::{Client, acquired, now_ms, wait_until};
use tidegate_protocol::messages::ShareFetchRequest;

use super::*;

#[test]
fn a_lock_runs_out_unless_it_is_renewed() {
    let broker = queue("--config share.record.lock.duration.ms=1000");
    add_jobs(&broker, 0..2);
    let (mut first, mut second) = (worker(&broker), worker(&broker));
    assert_eq!(first.fetch(2), at(1, 0..2));
    broker.admin(&["group alter workers --config share.record.lock.duration.ms=600000"]);
    // On a slow machine the lock may have run out already, and is then taken anew.
    if !first.try_acknowledge(Ack::Renew, 0..=0).is_ok() {
        assert_eq!(first.await_records(1), at(2, [0]));
    }
    assert_eq!(second.await_records(2), at(2, [1]));
    assert_eq!(first.try_acknowledge(Ack::Accept, 0..=1), ErrorCode::INVALID_RECORD_STATE);
    first.acknowledge(Ack::Accept, 0..=0);

    broker.admin(&["group alter workers --config share.renew.acknowledge.enable=false"]);
    assert_eq!(second.try_acknowledge(Ack::Renew, 1..=1), ErrorCode::INVALID_RECORD_STATE);
    // A consumer that hangs up gives its records back at once.
    drop(second);
    assert_eq!(first.await_records(2), at(3, [1]));
}

#[test]
fn the_locks_are_limited_but_one_slow_record_does_not_stop_the_queue() {
    let broker = queue("--config share.partition.max.record.locks=100");
    add_jobs(&broker, 0..250);
    let (mut slow, mut quick) = (worker(&broker), worker(&broker));
    assert_eq!(slow.fetch(1), at(1, [0]));
    assert_eq!(quick.fetch(500), at(1, 1..100));
    assert_eq!(quick.fetch(500), []);
    quick.acknowledge(Ack::Accept, 1..=99);
    assert_eq!(quick.fetch(500), at(1, 100..199));
    let figures = progress(&broker, "workers");
    assert_eq!([&figures["offset"], &figures["lag"]], [0, 151]);
}

#[test]
fn waiting_fetches_are_woken_by_new_records_and_by_released_ones() {
    let broker = queue("");
    let mut holder = worker(&broker);
    add_jobs(&broker, 0..1);
    assert_eq!(holder.fetch(1), at(1, [0]));
    let mut got: Vec<_> = std::thread::scope(|scope| {
        let waiting = [(); 4].map(|()| {
            let mut member = worker(&broker);
            assert_eq!(member.fetch(1), []);
            scope.spawn(move || {
                let request = ShareFetchRequest { max_wait_ms: 30_000, ..member.fetch_request(1) };
                (acquired(&member.wire.call(&request).responses[0].partitions[0]), member)
            })
        });
        add_jobs(&broker, 1..4);
        holder.acknowledge(Ack::Release, 0..=0);
        let finished = waiting.map(|thread| thread.join().unwrap());
        finished
            .iter()
            .flat_map(|it| &it.0)
            .map(|(it, count)| (it.offset.unwrap(), *count))
            .collect()
    });
    got.sort();
    assert_eq!(got, [(0, 2), (1, 1), (2, 1), (3, 1)]);
}

#[test]
fn the_isolation_level_decides_on_aborted_and_open_transactions() {
    let broker = queue("--config share.isolation.level=read_committed");
    broker.admin(&[&format!("group alter all {EARLIEST}")]);
    let mut producer = broker.client(Client::FranzGo, "jobs").transactional("t").producer();
    for ending in ["abort", "commit", ""] {
        producer.transaction("begin");
        producer.send([Record::new(ending)]);
        producer.flush();
        if !ending.is_empty() {
            producer.transaction(ending);
        }
    }
    let (mut committed, mut all) =
        (worker(&broker), ShareMember::join(broker.wire(), "all", "jobs"));
    assert_eq!(all.fetch(9), at(1, [0, 2, 4]));
    assert_eq!(committed.await_records(9), at(1, [2]));
    producer.transaction("commit");
    assert_eq!(committed.await_records(9), at(1, [4]));
}

#[test]
fn a_group_starts_where_its_config_says_and_misses_nothing_in_a_new_partition() {
    let broker = queue("--config share.isolation.level=read_uncommitted");
    broker.admin(&["group alter recent --config share.auto.offset.reset=by_duration:PT1H"]);
    for age_ms in [7_200_000, 60_000] {
        broker.wire().append(
            "jobs",
            Compression::None,
            &[Record::new("x").at_time(now_ms() - age_ms)],
        );
    }
    let mut members =
        ["workers", "recent", "plain"].map(|it| ShareMember::join(broker.wire(), it, "jobs"));
    assert_eq!(members.each_mut().map(|it| it.fetch(9)), [at(1, 0..2), at(1, [1]), vec![]]);

    let age_ms = progress(&broker, "workers")["oldest_age_ms"].as_i64().unwrap();
    assert!((7_200_000..7_800_000).contains(&age_ms), "{age_ms}");
    let metrics = broker.http_get("/metrics").unwrap();
    for series in [
        r#"tidegate_share_backlog_records{group="workers",topic="jobs"} 2"#,
        r#"tidegate_share_oldest_record_age_seconds{group="workers",topic="jobs"} 7"#,
        r#"tidegate_share_oldest_record_age_seconds{group="plain",topic="jobs"} 0"#,
        "tidegate_share_delivered_records_total 3",
    ] {
        assert!(metrics.contains(series), "{series} is not in\n{metrics}");
    }

    broker.admin(&["topic alter jobs --partitions 2"]);
    broker.client(Client::FranzGo, "jobs").produce([Record::new("early").to_partition(1)]);
    let mut request = members[2].fetch_request(9);
    request.topics[0].partitions[0].partition_index = 1;
    assert_eq!(
        acquired(&members[2].wire.call(&request).responses[0].partitions[0])[0].0.text(),
        "early"
    );
}

#[test]
fn a_reset_reaches_a_leader_that_has_the_partition_loaded() {
    let broker = queue("");
    add_jobs(&broker, 0..3);
    let mut member = worker(&broker);
    assert_eq!(member.fetch(9), at(1, 0..3));
    member.acknowledge(Ack::Accept, 0..=2);
    broker.cli("group reset-offsets workers --to-offset 1").fails_with("has members");
    assert_eq!(broker.cli("group list -o json").json()[0]["protocol"], "share");
    member.leave();
    broker.admin(&["group reset-offsets workers --to-offset 1"]);
    assert_eq!(worker(&broker).fetch(9), at(1, 1..3));

    broker.admin(&["topic delete jobs", "topic create jobs"]);
    wait_until("the progress to go with its topic", || progress(&broker, "workers").is_null());
}

#[test]
fn the_consumer_byte_rate_holds_and_sessions_are_limited() {
    let broker =
        Broker::start(&["offsets.topic.num.partitions=1", "group.share.max.share.sessions=1"]);
    let quota = "quota set --for-user ANONYMOUS --consumer-byte-rate 1000";
    broker.admin(&["topic create jobs", &format!("group alter workers {EARLIEST}"), quota]);
    for _ in 0..2 {
        broker.wire().append("jobs", Compression::None, &[Record::new("x".repeat(100_000))]);
    }
    let mut member = worker(&broker);
    let request = member.fetch_request(9);
    let reply = member.wire.call(&request);
    assert_eq!(
        (acquired(&reply.responses[0].partitions[0]).len(), reply.throttle_time_ms),
        (1, 10_000)
    );
    assert_eq!(worker(&broker).try_fetch(9), Err(ErrorCode::SHARE_SESSION_LIMIT_REACHED));
}

#[test]
fn a_fetch_waits_for_its_least_bytes_and_then_takes_what_there_is() {
    let broker = queue("");
    let mut member = worker(&broker);
    let mut fetch = |min_bytes, max_wait_ms| {
        let (began, request) = (std::time::Instant::now(), member.fetch_request(9));
        let reply = member.wire.call(&ShareFetchRequest { min_bytes, max_wait_ms, ..request });
        (acquired(&reply.responses[0].partitions[0]).len(), began.elapsed().as_millis() as i32)
    };
    add_jobs(&broker, 0..2);
    let (count, waited_ms) = fetch(10_000, 500);
    assert!(count == 2 && waited_ms >= 500, "{count} after {waited_ms} ms");
    add_jobs(&broker, 2..5);
    let (count, waited_ms) = fetch(50, 30_000);
    assert!(count == 3 && waited_ms < 30_000, "{count} after {waited_ms} ms");
}

#[test]
fn a_last_delivery_is_alone_across_partitions() {
    let broker = queue("--config share.delivery.count.limit=2");
    broker.admin(&["topic alter jobs --partitions 2"]);
    let jobs = [0, 1].map(|index| Record::new(index).to_partition(index));
    broker.client(Client::FranzGo, "jobs").produce(jobs);
    let counts = |member: &mut ShareMember| {
        let mut request = member.fetch_request(9);
        let mut second = request.topics[0].partitions[0].clone();
        second.partition_index = 1;
        request.topics[0].partitions.push(second);
        let reply = member.wire.call(&request);
        let records = reply.responses.iter().flat_map(|it| &it.partitions).flat_map(acquired);
        Vec::from_iter(records.map(|(_, count)| count))
    };
    let mut crashing = worker(&broker);
    assert_eq!(counts(&mut crashing), [1, 1]);
    crashing.leave();
    let mut member = worker(&broker);
    assert_eq!([counts(&mut member), counts(&mut member)], [[2], [2]]);
}
