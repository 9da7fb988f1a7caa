use std::time::Duration;

use rustix::process::Signal;
use tidegate_compat::{
    Broker, Client, Cluster, Record, Server, batch, eventually, produce_request, wait_until,
};
use tidegate_protocol::messages::{MetadataRequest, ProduceRequest};
use tidegate_protocol::records::{BatchHeader, Compression};
use tidegate_protocol::{ErrorCode, NodeId};

use super::links::Links;
use super::{
    REPLICATED, await_identical, await_whole, batch_of_number, calm_cluster, create_on, metric_sum,
    numbers_in, placement, write_large, write_number,
};
use crate::kafka::{list_offsets, numbered};

#[test]
fn kafkas_tools_tell_the_truth_as_brokers_stop_and_return() {
    let mut cluster = calm_cluster(&REPLICATED);
    cluster.tool("kafka-topics --create --topic safe --replica-assignment 3:1:2").succeeds();
    cluster.tool("kafka-topics --create --topic lone --replica-assignment 3").succeeds();
    let describe = |cluster: &Cluster, flags: &str| {
        cluster[0].tool(&format!("kafka-topics --describe {flags}")).succeeds()
    };
    assert!(describe(&cluster, "--topic safe").contains("Leader: 3\tReplicas: 3,1,2\tIsr: 3,1,2"));
    cluster.client(Client::FranzGo, "safe").produce(numbered(0..100));

    cluster[2].kill();
    wait_until("broker 3 to be fenced", || {
        describe(&cluster, "--under-replicated-partitions")
            .contains("Leader: 1\tReplicas: 3,1,2\tIsr: 1,2")
    });
    let unavailable = describe(&cluster, "--unavailable-partitions");
    assert!(unavailable.contains("lone") && !unavailable.contains("safe"), "{unavailable}");
    cluster[0].client(Client::FranzGo, "safe").produce(numbered(100..200));

    cluster[2].restart();
    await_whole(&cluster[0], 3);
    assert_eq!(
        describe(&cluster, "--under-replicated-partitions")
            + &describe(&cluster, "--unavailable-partitions"),
        ""
    );
    cluster
        .tool("kafka-leader-election --election-type preferred --topic safe --partition 0")
        .succeeds();
    assert!(describe(&cluster, "--topic safe").contains("Leader: 3"));
    assert_eq!(numbers_in(&cluster[0], "safe"), Vec::from_iter(0..200));

    let quorum = cluster.tool("kafka-metadata-quorum describe --replication").succeeds();
    assert_eq!(
        (quorum.matches("Leader").count(), quorum.matches("Follower").count()),
        (1, 2),
        "{quorum}"
    );
    let status = cluster.tool("kafka-metadata-quorum describe --status").succeeds();
    let field = |name| status.lines().find_map(|line| line.strip_prefix(name)).expect(name).trim();
    let cluster_id = cluster.wire().call(&MetadataRequest::default()).cluster_id;
    assert_eq!(Some(field("ClusterId:")), cluster_id.as_deref());
    assert!(["1", "2", "3"].contains(&field("LeaderId:")), "{status}");
    assert!(field("HighWatermark:").parse::<i64>().unwrap() > 0, "{status}");
    let is_voter = |id| field("CurrentVoters:").contains(&format!(r#""id": {id}"#));
    assert!((1..=3).all(is_voter), "{status}");
}

#[test]
fn kafka_reassign_partitions_moves_a_partition_with_its_records() {
    let cluster = Cluster::start(3, &[]);
    cluster.tool("kafka-topics --create --topic moving --replica-assignment 1").succeeds();
    cluster.client(Client::FranzGo, "moving").produce(numbered(0..500));
    cluster[0].write_file(
        "plan.json",
        r#"{"version":1,"partitions":[{"topic":"moving","partition":0,"replicas":[3,2]}]}"#,
    );
    let plan = format!(
        "kafka-reassign-partitions --reassignment-json-file {}",
        cluster[0].folder().join("plan.json").display()
    );
    cluster.tool(&format!("{plan} --execute")).succeeds();
    wait_until("the old replica to go", || !cluster[0].data_dir().join("moving-0").exists());
    assert!(cluster.tool(&format!("{plan} --verify")).succeeds().contains("moving-0 is completed"));
    assert_eq!(numbers_in(&cluster[0], "moving"), Vec::from_iter(0..500));
}

#[test]
fn a_topic_policy_sees_every_replica_count_of_a_reassignment() {
    let cluster = Cluster::start(3, &[]);
    cluster.tool("kafka-topics --create --topic moving --replica-assignment 1,2").succeeds();
    cluster[0].admin(&["plugin attach topic-rules --cluster --param min-replication=3"]);
    let moves = [(0, "[2]"), (1, "[2,3]")].map(|(partition, replicas)| {
        format!(r#"{{"topic":"moving","partition":{partition},"replicas":{replicas}}}"#)
    });
    let plan = format!(r#"{{"version":1,"partitions":[{}]}}"#, moves.join(","));
    cluster[0].write_file("plan.json", plan);
    let file = cluster[0].folder().join("plan.json");
    let line = format!("--reassignment-json-file {} --execute", file.display());
    cluster.tool(&format!("kafka-reassign-partitions {line}")).fails_with("topic-rules");
}

#[test]
fn without_replicas_or_a_quorum_writes_are_refused_retriably_and_all_recovers() {
    let mut cluster = calm_cluster(&REPLICATED);
    cluster.tool("kafka-topics --create --topic strict --replica-assignment 1:2").succeeds();
    cluster.tool("kafka-topics --create --topic wide --replica-assignment 1:3").succeeds();
    let (mut wire, one) =
        (cluster[0].wire(), batch(BatchHeader::default(), Compression::None, &[Record::new(0)]));
    wire.wait = Duration::from_millis(300);
    assert!(cluster[1].stop().success());
    wait_until("the ISR to shrink", || placement(&cluster[0], "strict").isr_nodes == [NodeId(1)]);
    assert_eq!(wire.produce("strict", 0, &one).error_code, ErrorCode::NOT_ENOUGH_REPLICAS);
    cluster[2].kill();
    assert_eq!(wire.produce("wide", 0, &one).error_code, ErrorCode::REQUEST_TIMED_OUT);
    assert_eq!(wire.fetch("wide", 0, 0).high_watermark.0, 0, "an uncommitted record is hidden");

    cluster[1..].iter_mut().for_each(|broker| broker.launch());
    cluster[1..].iter_mut().for_each(|broker| broker.wait_until_ready());
    for topic in ["strict", "wide"] {
        eventually("writes to resume", || {
            wire.produce(topic, 0, &one).error_code.is_ok().then_some(())
        });
    }
}

#[test]
fn a_rolling_restart_fails_no_send_and_plugins_work_on_every_broker() {
    let mut cluster = Cluster::start(3, &REPLICATED);
    cluster[1]
        .admin(&["topic create orders --partitions 3", "plugin attach round-robin --topic orders"]);
    cluster[2].admin(&["view create eu --topic orders --plugin header-filter --param name=region --param equals=eu"]);
    let mut producer = cluster.client(Client::Java, "orders").producer();
    for place in 0..3 {
        let records = |from| {
            numbered(from..from + 150)
                .into_iter()
                .zip(["eu", "us"].into_iter().cycle())
                .map(|(it, region)| it.header("region", region))
        };
        producer.send(records(place * 300));
        assert!(cluster[place].stop().success());
        producer.send(records(place * 300 + 150));
        cluster[place].restart();
    }
    assert_eq!(producer.finish().into_iter().find(Result::is_err), None);
    assert_eq!(numbers_in(&cluster[0], "orders"), Vec::from_iter(0..900));
    assert_eq!(numbers_in(&cluster[0], "eu"), Vec::from_iter((0..900).step_by(2)));
}

#[test]
fn replicas_are_spread_over_racks_and_leaders_return_by_themselves() {
    let mut cluster = Cluster::new(3, &["leader.imbalance.check.interval.seconds=1"]);
    cluster
        .iter_mut()
        .zip(["a", "a", "b"])
        .for_each(|(broker, rack)| broker.set(&format!("broker.rack={rack}")));
    cluster.restart();
    await_whole(&cluster[0], 3);
    cluster[0].admin(&["topic create spread --partitions 6 --replication-factor 2"]);
    let partitions = |cluster: &Cluster| {
        cluster[0].cli("topic describe spread -o json").json()["partitions"]
            .as_array()
            .unwrap()
            .clone()
    };
    assert!(
        partitions(&cluster)
            .iter()
            .all(|it| it["replicas"].as_array().unwrap().contains(&3.into()))
    );
    assert!(cluster[2].stop().success());
    assert!(partitions(&cluster).iter().all(|it| it["leader"] != 3 && it["leader"].is_number()));
    cluster[2].restart();
    wait_until("preferred leaders", || {
        partitions(&cluster).iter().all(|it| it["leader"] == it["replicas"][0])
    });
}

#[test]
fn a_follower_whose_retention_ran_before_its_leaders_goes_on_following() {
    let mut cluster = Cluster::new(2, &["min.insync.replicas=2"]);
    cluster[1].set("log.retention.check.interval.ms=50");
    cluster.restart();
    await_whole(&cluster[0], 2);
    cluster.tool("kafka-topics --create --topic brief --replica-assignment 1:2 --config retention.ms=1000 --config file.delete.delay.ms=0").succeeds();
    let mut wire = cluster[0].wire();
    wire.append("brief", Compression::None, &[Record::new(0)]);
    wait_until("the follower's retention", || {
        !cluster[1].data_dir().join(format!("brief-0/{:020}.log", 0)).exists()
    });
    // DeleteRecords moves the leader's start to the same place, and waits for the follower to say so.
    cluster[0].write_file(
        "cut.json",
        r#"{"version":1,"partitions":[{"topic":"brief","partition":0,"offset":1}]}"#,
    );
    let cut = format!(
        "kafka-delete-records --offset-json-file {}",
        cluster[0].folder().join("cut.json").display()
    );
    assert!(cluster.tool(&cut).succeeds().contains("low_watermark: 1"));
    wire.append("brief", Compression::None, &[Record::new(1)]);
}

/// What ListOffsets says of the end of the first partition, once `leader` knows that it leads.
fn latest(leader: &Broker, topic: &str) -> Result<i64, ErrorCode> {
    let found = eventually("the broker to lead", || {
        let found =
            leader.wire().call(&list_offsets(topic, -1)).topics.remove(0).partitions.remove(0);
        (found.error_code != ErrorCode::NOT_LEADER_OR_FOLLOWER).then_some(found)
    });
    if found.error_code.is_ok() { Ok(found.offset.0) } else { Err(found.error_code) }
}

#[test]
fn below_the_minimum_isr_the_high_watermark_stands_still_and_a_new_leader_names_no_end() {
    let mut cluster = calm_cluster(&REPLICATED);
    await_whole(&cluster[0], 3);
    // With no sync to wait for, only the ISR can hold the watermark back.
    create_on(&cluster[0], "strict", &[1, 2], &[("durability", "write")]);
    write_number(&cluster[0], "strict", 0);
    assert!(cluster[1].stop().success());
    wait_until("the ISR to shrink", || placement(&cluster[0], "strict").isr_nodes == [NodeId(1)]);
    let request = ProduceRequest { acks: 1, ..produce_request("strict", 0, batch_of_number(1)) };
    let written =
        cluster[0].wire().call_at(12, &request).responses.remove(0).partition_responses.remove(0);
    assert_eq!((written.error_code, written.base_offset.0), (ErrorCode::NONE, 1));
    assert_eq!(latest(&cluster[0], "strict"), Ok(1));

    assert!(cluster[0].stop().success());
    cluster[0].restart();
    assert_eq!(latest(&cluster[0], "strict"), Err(ErrorCode::OFFSET_NOT_AVAILABLE));

    cluster[1].restart();
    wait_until("the record to be committed", || latest(&cluster[0], "strict") == Ok(2));
}

#[test]
fn a_duplicate_waits_for_the_replicas_that_its_original_waits_for() {
    // The paused follower must stay in the ISR.
    let patient = ["broker.session.timeout.ms=90000", "replica.lag.time.max.ms=90000"];
    let mut cluster = Cluster::start(3, &patient);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "slow", &[1, 2], &[]);
    write_number(&cluster[0], "slow", 0);
    let mut wire = cluster[0].wire();
    let one = batch(wire.new_producer(), Compression::None, &[Record::new(1)]);

    cluster[1].process().signal(Signal::STOP);
    wire.wait = Duration::from_millis(200);
    let outcomes = [(); 2].map(|()| wire.produce("slow", 0, &one).error_code);
    assert_eq!(outcomes, [ErrorCode::REQUEST_TIMED_OUT; 2]);

    cluster[1].process().signal(Signal::CONT);
    let retry = cluster[0].wire().produce("slow", 0, &one);
    assert_eq!((retry.error_code, retry.base_offset.0), (ErrorCode::NONE, 1));
    assert_eq!(numbers_in(&cluster[0], "slow"), [0, 1]);
}

#[test]
fn a_deposed_leader_acknowledges_nothing() {
    // One replica is enough here, so a leader that shrank its ISR on its own would acknowledge.
    let mut cluster = Cluster::new(3, &["replica.lag.time.max.ms=2000"]);
    let links = Links::install(&mut cluster);
    cluster.restart();
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "split", &[1, 2], &[]);
    write_number(&cluster[0], "split", 0);
    await_whole(&cluster[0], 3);

    let mut stale = cluster[0].wire();
    for other in [1, 2] {
        links.cut(0, other);
        links.cut(other, 0);
    }
    wait_until("a new leader", || placement(&cluster[1], "split").leader_id == NodeId(2));
    stale.wait = Duration::from_secs(3);
    assert_eq!(
        stale.produce("split", 0, &batch_of_number(1)).error_code,
        ErrorCode::REQUEST_TIMED_OUT
    );
    write_number(&cluster[1], "split", 2);

    links.heal();
    await_identical(&cluster[..2], "split-0");
    assert_eq!(numbers_in(&cluster[1], "split"), [0, 2]);
}

#[test]
fn a_restarted_broker_is_in_the_isr_as_soon_as_it_is_ready() {
    let mut cluster = calm_cluster(&[]);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "busy", &[1, 3], &[]);
    assert!(cluster[2].stop().success());
    // Enough that catching up outlasts starting.
    let (mut wire, large) = (cluster[0].wire(), [Record::new("x".repeat(1_000_000))]);
    (0..30).for_each(|_| wire.append("busy", Compression::None, &large));
    assert_eq!(placement(&cluster[0], "busy").isr_nodes, [NodeId(1)]);
    cluster[2].restart();
    assert_eq!(placement(&cluster[2], "busy").isr_nodes, [NodeId(1), NodeId(3)]);
}

#[test]
fn followers_offset_commits_and_the_outbox_all_sync_through_the_journal() {
    let cluster = calm_cluster(&["offsets.topic.num.partitions=1"]);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1, 2, 3], &[]);
    // A log's first sync is its own, so the first turn is not counted.
    let journaled_by = |act: &dyn Fn()| {
        let written = || cluster.iter().map(|it| metric_sum(it, "journal_written_bytes_total"));
        act();
        let before = Vec::from_iter(written());
        act();
        written().zip(before).map(|(now, before)| now - before).fold(f64::MAX, f64::min)
    };
    let write = || write_large(&cluster[0], "t", 0..1, tidegate_compat::now_ms());
    assert!((1e5..2e5).contains(&journaled_by(&write)));
    let commit = || cluster[0].admin(&["group reset-offsets g --create --topic t --to-earliest"]);
    assert!(journaled_by(&commit) > 0.0);
    cluster[0].admin(&["plugin attach round-robin --topic t"]);
    assert!(journaled_by(&write) > 2e5);
}

#[test]
fn the_journal_keeps_to_its_limit_and_loses_the_files_of_an_earlier_run() {
    const LIMIT: u64 = 256 << 10;
    let mut broker = Broker::start(&[&format!("log.journal.bytes={LIMIT}")]);
    create_on(&broker, "t", &[1], &[]);
    let folder = broker.data_dir().join("journal");
    let files = || Vec::from_iter(folder.read_dir().unwrap().map(|it| it.unwrap().path()));
    let mut written = 0;
    wait_until("the journal's files to be reused", || {
        (written..written + 50).for_each(|number| write_number(&broker, "t", number));
        written += 50;
        assert!(files().iter().map(|it| it.metadata().unwrap().len()).sum::<u64>() <= LIMIT);
        metric_sum(&broker, "journal_written_bytes_total") > 3.0 * LIMIT as f64
    });
    broker.kill();
    let earlier = files();
    broker.restart();
    wait_until("the earlier files to go", || earlier.iter().all(|it| !it.exists()));
    assert_eq!(numbers_in(&broker, "t"), Vec::from_iter(0..written));
}
