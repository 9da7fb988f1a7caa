//! A bad disk, with peers to repair it and without.

use tidegate_compat::{Broker, Client, Cluster, Record, Run, Server, eventually, wait_until};
use tidegate_protocol::{ErrorCode, NodeId};

use super::bad_disk::{copy_over, cut, flip_bit, metric, segments};
use super::{
    await_identical, await_whole, batch_of_number, calm_cluster, create_on, describe_cluster,
    numbers_in, placement, write_number,
};

type Harm<'a> = &'a dyn Fn(&Broker);

/// Numbers of one length, so that all batches have one size.
const FIRST: usize = 100;
const A_BIT_OF_THE_RECORD: u64 = 67 * 8;
/// Adds 65,536 to a batch's base offset.
const A_BIT_OF_THE_BASE_OFFSET: u64 = 5 * 8;

fn flip_in_batch(broker: &Broker, batch: u64, bit: u64) {
    flip_bit(&segments(broker, "t-0")[0], batch * batch_of_number(FIRST).len() as u64 * 8 + bit);
}

/// After a kill, the journal would undo the damage by itself.
fn remove_journal(broker: &Broker) {
    std::fs::remove_dir_all(broker.data_dir().join("journal")).unwrap();
}

fn with_records(count: usize) -> Cluster {
    let cluster = calm_cluster(&[]);
    await_whole(&cluster[0], 3);
    create_on(&cluster[0], "t", &[1, 2, 3], &[]);
    (FIRST..FIRST + count).for_each(|number| write_number(&cluster[0], "t", number));
    cluster
}

fn assert_repaired(cluster: &Cluster, count: usize) {
    let partition = || cluster[1].cli("topic describe t -o json").json()["partitions"][0].clone();
    wait_until("the repair", || partition()["repairs"] == 1);
    assert_eq!(numbers_in(&cluster[1], "t"), Vec::from_iter(FIRST..FIRST + count));
    await_identical(cluster, "t-0");
}

#[test]
fn a_bit_that_flips_after_all_three_are_killed_costs_nothing() {
    let mut cluster = with_records(100);
    cluster.iter_mut().for_each(Broker::kill);
    remove_journal(&cluster[0]);
    flip_in_batch(&cluster[0], 10, A_BIT_OF_THE_RECORD);
    cluster.restart();
    assert_repaired(&cluster, 100);
}

#[test]
fn an_old_copy_of_a_folder_costs_nothing() {
    let mut cluster = with_records(20);
    let backup = cluster[0].folder().join("backup");
    copy_over(&cluster[0].data_dir(), &backup);
    (FIRST + 20..FIRST + 40).for_each(|number| write_number(&cluster[0], "t", number));
    // The copied broker stops last, so it is the one that the controller counts on.
    cluster.iter_mut().rev().for_each(|broker| assert!(broker.stop().success()));
    copy_over(&backup, &cluster[0].data_dir());
    cluster.restart();
    assert_eq!(numbers_in(&cluster[1], "t"), Vec::from_iter(FIRST..FIRST + 40));
    await_identical(&cluster, "t-0");
}

#[test]
fn a_consumer_gets_every_record_at_its_offset_from_a_damaged_leader() {
    let cluster = with_records(100);
    flip_in_batch(&cluster[0], 10, A_BIT_OF_THE_BASE_OFFSET);
    let records = cluster.client(Client::Librdkafka, "t").assign([0]).consume(100);
    assert!(records.iter().map(|record| record.offset.unwrap()).eq(0..100));
    assert_repaired(&cluster, 100);
    wait_until("the counters", || metric(&cluster[0], "repairs_total") == Some(1.0));
    assert_eq!(metric(&cluster[0], "damage_found_total"), Some(1.0));
}

#[test]
fn a_single_broker_says_what_is_gone_and_goes_on_once_the_loss_is_accepted() {
    let batch_bytes = batch_of_number(FIRST).len() as u64;
    let flip = |broker: &Broker| flip_in_batch(broker, 10, A_BIT_OF_THE_RECORD);
    let cut_at_a_boundary = |broker: &Broker| cut(&segments(broker, "t-0")[0], 10 * batch_bytes);
    let harms: [(Harm<'_>, _); 2] = [(&flip, 10..11), (&cut_at_a_boundary, 10..30)];
    for (harm, lost) in harms {
        let mut broker = Broker::start(&[]);
        broker.admin(&["topic create t"]);
        broker.cli("cluster accept-loss t").fails_with("no partition there waits");
        (FIRST..FIRST + 30).for_each(|number| write_number(&broker, "t", number));
        broker.kill();
        harm(&broker);
        broker.restart();
        assert_eq!(numbers_in(&broker, "t"), Vec::from_iter(FIRST..FIRST + 30));

        broker.kill();
        harm(&broker);
        broker.restart();
        wait_until("the partition to go offline", || {
            placement(&broker, "t").leader_id == NodeId::NONE
        });
        let refused = broker.wire().produce("t", 0, &batch_of_number(FIRST));
        assert_eq!(refused.error_code, ErrorCode::KAFKA_STORAGE_ERROR);
        let gone = "lacks synced records, from offset 10 up to 30";
        assert!(broker.cli("topic describe t").succeeds().contains(gone));
        assert!(broker.cli("cluster accept-loss t --dry-run").succeeds().contains(gone));
        assert_eq!(metric(&broker, "damaged_replicas"), Some(1.0));
        wait_until("the log to name the command", || {
            broker.process().log().contains("cluster accept-loss")
        });

        broker.admin(&["cluster accept-loss t"]);
        let given_up = format!("given up offsets {} to {}", lost.start, lost.end - 1);
        assert!(broker.cli("audit").succeeds().contains(&given_up));
        assert_eq!(
            broker.client(Client::FranzGo, "t").produce([Record::new(FIRST + 30)]),
            [(0, 30)]
        );
        let left = Vec::from_iter((0..31).filter(|offset| !lost.contains(offset)));
        for client in Client::ALL {
            let records =
                broker.client(client, "t").group(&format!("{client:?}")).consume(left.len());
            assert_eq!(
                Vec::from_iter(records.iter().map(|it| it.offset.unwrap())),
                left,
                "{client:?}"
            );
        }
    }
}

#[test]
fn a_single_broker_with_damaged_metadata_does_not_start_unasked() {
    let mut broker = Broker::start(&[]);
    broker.admin(&["topic create kept", "topic create forgotten"]);
    ["kept", "forgotten"].into_iter().for_each(|topic| write_number(&broker, topic, 1));
    broker.kill();
    let log = broker.data_dir().join("metadata/log");
    flip_bit(&log, log.metadata().unwrap().len() * 8 - 100);
    broker.serve_command().run().fails_with("recover-quorum");
    broker.recover_quorum_command().run().succeeds();
    broker.restart();
    assert_eq!(numbers_in(&broker, "kept"), [1]);
    let names = std::fs::read_dir(broker.data_dir()).unwrap().map(|it| it.unwrap().file_name());
    assert!(names.into_iter().any(|name| name.to_string_lossy().starts_with("forgotten-0.")));
}

#[test]
fn a_lost_quorum_shows_in_the_log_the_metrics_and_describe() {
    let mut cluster = Cluster::start(3, &[]);
    let controller =
        eventually("a controller", || describe_cluster(&cluster[0])["controller_id"].as_u64());
    cluster.0.swap(0, controller as usize - 1);
    cluster[1..].iter_mut().for_each(Broker::kill);
    wait_until("the log to say it", || {
        cluster[0].process().log().contains("the metadata quorum is lost")
    });
    let survivor = &cluster[0];
    assert_eq!(["has_quorum", "is_controller"].map(|name| metric(survivor, name)), [Some(0.0); 2]);
    assert_eq!(survivor.http_get("/readyz"), None);
    assert!(survivor.cli("cluster describe").succeeds().contains("quorum is lost"));
    let brokers = describe_cluster(survivor)["brokers"].as_array().unwrap().clone();
    assert_eq!(brokers.iter().filter(|it| it["reachable"] == false).count(), 2);
}
