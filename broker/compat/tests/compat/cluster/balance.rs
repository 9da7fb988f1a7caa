//! Balancing and throttles.

use std::time::Instant;

use tidegate_compat::now_ms;

use super::*;

/// The machine's disk may be nearly full of other files.
pub const WHOLE_DISK: &str = "balance.disk.percent=99";

fn column(broker: &Broker, name: &str) -> Vec<u64> {
    describe_cluster(broker)["brokers"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it[name].as_u64().unwrap())
        .collect()
}

#[test]
fn a_balance_is_throttled_stopped_and_resumed_and_then_runs_by_itself() {
    let quick = ["balance.broker.gone.ms=1000", "leader.imbalance.check.interval.seconds=1"];
    let mut cluster = calm_cluster(&[quick[0], quick[1], WHOLE_DISK]);
    await_whole(&cluster[0], 3);
    for topic in ["a", "b", "c", "d", "e", "f"] {
        create_on(&cluster[0], topic, &[1, 2], &[]);
        write_large(&cluster[0], topic, 0..10, now_ms() - 60_000);
    }
    let plan = cluster[0].cli("cluster balance --dry-run -o json").json();
    let copied: u64 =
        plan["moves"].as_array().unwrap().iter().map(|it| it["bytes"].as_u64().unwrap()).sum();
    assert_eq!((copied / 1_000_000, column(&cluster[0], "replicas")), (4, vec![6, 6, 0]));

    cluster[0].admin(&[
        "cluster alter --config replica.move.bytes.per.second=1000",
        "cluster balance --no-wait",
    ]);
    // The replicas that are in sync go on at full speed, however long the move takes.
    let moving =
        plan["moves"].as_array().unwrap().iter().find(|it| it["bytes"] != 0).unwrap()["topic"]
            .as_str()
            .unwrap();
    wait_until("the move's first replica to lead", || {
        cluster.iter().map(|it| placement(it, moving)).all(|it| {
            it.leader_id == it.replica_nodes[0] || !it.isr_nodes.contains(&it.replica_nodes[0])
        })
    });
    let leader = placement(&cluster[0], moving).leader_id.0 as usize - 1;
    write_large(&cluster[leader], moving, 0..1, now_ms());
    assert_eq!(cluster[0].cli("cluster balance --stop -o json").json()["cancelled"], 4);
    assert_eq!(column(&cluster[0], "replicas"), [6, 6, 0]);
    cluster[0]
        .admin(&["cluster alter --delete-config replica.move.bytes.per.second", "cluster balance"]);
    assert_eq!(column(&cluster[0], "replicas"), [4, 4, 4]);
    wait_until("even leaders", || column(&cluster[0], "leaders") == [2, 2, 2]);
    assert_eq!(
        cluster[0].cli("cluster balance --dry-run -o json").json()["moves"],
        serde_json::json!([])
    );

    cluster[0].admin(&[
        "cluster alter --config balance.auto.enable=true --config replica.move.bytes.per.second=1000",
    ]);
    assert!(cluster[2].stop().success());
    // A repair that is cut short is taken up again.
    wait_until("a repair to stop", || {
        cluster[0].cli("cluster balance --stop -o json").json()["cancelled"] != 0
    });
    cluster[0].admin(&["cluster alter --delete-config replica.move.bytes.per.second"]);
    wait_until("the replicas to leave a broker that is gone", || {
        column(&cluster[0], "replicas") == [6, 6, 0]
    });
    cluster[2].restart();
    wait_until("the replicas to come back", || column(&cluster[0], "replicas") == [4, 4, 4]);
    assert_eq!(cluster[2].records(moving).len(), 11);
}

#[test]
#[cfg(target_os = "linux")]
fn replicas_leave_a_disk_that_runs_short() {
    let mut cluster = Cluster::new(3, &["broker.session.timeout.ms=8000", WHOLE_DISK]);
    cluster[..2].iter_mut().for_each(Broker::launch);
    let filler = restart_on_small_disk(&mut cluster[2]);
    await_whole(&cluster[0], 3);
    let await_left = |topic: &str| {
        wait_until("the replica to leave the small disk", || {
            !placement(&cluster[0], topic).replica_nodes.contains(&NodeId(3))
        });
        assert_eq!(cluster[0].records(topic).len(), 10);
    };
    let store = |topic: &str| {
        create_on(&cluster[2], topic, &[3], &[]);
        write_large(&cluster[2], topic, 0..10, now_ms());
    };
    // Turning it on balances once. After that, only the disk gives a cause.
    store("first");
    cluster[0].admin(&["cluster alter --config balance.auto.enable=true"]);
    await_left("first");
    store("second");
    let free = rustix::fs::statvfs(filler.parent().unwrap()).unwrap();
    std::fs::write(filler, vec![0; (free.f_bavail * free.f_frsize) as usize - (1 << 20)]).unwrap();
    await_left("second");

    // A drain may pass the limit that balancing keeps to, but not the disk's size.
    cluster[0].admin(&["cluster alter --config balance.auto.enable=false"]);
    create_on(&cluster[0], "pair", &[1, 2], &[]);
    write_large(&cluster[0], "pair", 0..60, now_ms());
    cluster[0].cli("cluster drain 2").fails_with("broker 3 would get");
}

#[test]
fn a_throttle_that_names_every_replica_slows_none_that_is_in_sync() {
    let cluster = calm_cluster(&[]);
    await_whole(&cluster[0], 3);
    let all = ["leader", "follower"].map(|it| format!("{it}.replication.throttled.replicas"));
    create_on(&cluster[0], "t", &[1, 2], &[(&all[0], "*"), (&all[1], "*")]);
    cluster[0].admin(&["cluster alter --config leader.replication.throttled.rate=1 \
         --config follower.replication.throttled.rate=1"]);
    write_large(&cluster[0], "t", 0..10, now_ms());
    assert_eq!(placement(&cluster[0], "t").isr_nodes.len(), 2);
}

#[test]
fn kafkas_tool_throttles_a_reassignment_and_lifts_the_throttle() {
    const RATE: f64 = 500_000.0;
    let cluster = calm_cluster(&[]);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1], &[]);
    write_large(&cluster[0], "t", 0..30, now_ms() - 60_000);
    cluster[0].write_file(
        "plan.json",
        r#"{"version":1,"partitions":[{"topic":"t","partition":0,"replicas":[1,2]}]}"#,
    );
    let tool = format!(
        "kafka-reassign-partitions --reassignment-json-file {}",
        cluster[0].folder().join("plan.json").display()
    );
    // At this rate the move cannot end, however long the tool takes.
    cluster.tool(&format!("{tool} --execute --throttle 10000")).succeeds();
    wait_until("the move to show its progress", || {
        let listed = crate::admin::call(
            &cluster[0],
            &[],
            "BalanceService/ListMoves",
            &serde_json::json!({}),
        );
        listed.unwrap()["moves"][0]["copiedBytes"].is_string()
    });
    let (began, copied) = (Instant::now(), metric_sum(&cluster[1], "log_size_bytes"));
    assert!(copied < 2e6, "{copied}");
    cluster.tool(&format!("{tool} --execute --additional --throttle {RATE}")).succeeds();
    wait_until("the move", || {
        let now = metric_sum(&cluster[1], "log_size_bytes");
        assert!(now - copied <= RATE * (began.elapsed().as_secs_f64() + 1.0), "{now}");
        placement(&cluster[0], "t").isr_nodes.len() == 2
    });
    assert!(cluster.tool(&format!("{tool} --verify")).succeeds().contains("Clearing"));
    assert_eq!(
        cluster[0].cli("topic describe t -o json").json()["topic"]["configs"],
        serde_json::json!({})
    );
}
