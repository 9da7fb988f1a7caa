//! Slow disks, which must hold up only their own partitions.

use std::time::Duration;

use tidegate_cluster::{Acks, LogKind};
use tidegate_metadata::{Command, NewTopic};
use tidegate_protocol::Offset;
use tidegate_storage::FakeDisk;
use tokio::time::{Instant, sleep};

use crate::scene::{FOLDER, Scene};
use crate::world::{TOPIC, id};

fn create(name: &str, partitions: i32) -> Command {
    let (assignment, configs) = Default::default();
    Command::CreateTopic(NewTopic {
        name: name.into(),
        partitions,
        replication_factor: 3,
        assignment,
        configs,
    })
}

#[tokio::test(start_paused = true)]
async fn a_stalled_truncation_holds_up_no_other_change() {
    let mut scene = Scene::start(&[]).await;
    scene.write(0, LogKind::Main, 1).await;
    scene.block(0, "replica.fetch");
    sleep(Duration::from_secs(1)).await;
    drop(scene.send(0, LogKind::Main).await);
    scene.stop(0).await;
    scene.until("a failover", |scene| scene.leader() == Some(1)).await;
    scene.write(1, LogKind::Main, 1).await;
    scene.unblock();
    scene.world.disk(0).stall(Some(FOLDER.as_ref()));
    scene.world.boot(0).await;
    sleep(Duration::from_secs(5)).await;
    assert!(!scene.replica(0).unwrap().status().is_writable, "it is being truncated");

    scene.world.crash(1, FakeDisk::after_kill).await;
    scene.until("another failover", |scene| scene.leader() == Some(2)).await;
    let began = Instant::now();
    scene.submit(0, create("other", 1)).await;
    assert!(began.elapsed() < Duration::from_secs(2));
    scene.world.disk(0).stall(None);
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn deleting_a_large_topic_holds_up_no_other_change() {
    let scene = Scene::start(&[]).await;
    scene.submit(0, create("large", 100)).await;
    let (disk, topic) = (scene.world.disk(0), scene.image().topics["large"].clone());
    disk.set_sync_latency(Duration::from_millis(100));
    let began = Instant::now();
    scene.submit(0, Command::DeleteTopic { id: topic.id, expected: topic.revision }).await;
    scene.submit(0, create("other", 1)).await;
    assert!(began.elapsed() < Duration::from_secs(2), "{:?}", began.elapsed());

    scene.submit(0, create("large", 100)).await;
    let snapshot = scene.world.broker(0).unwrap().replicas.snapshot();
    assert_eq!(snapshot.topic("large").unwrap().partitions().count(), 100);
    let folders = disk.shared().list("/data".as_ref()).unwrap();
    assert_eq!(folders.iter().filter(|it| it.name.starts_with("large-")).count(), 100);
}

#[tokio::test(start_paused = true)]
async fn writers_wait_for_the_disk_once_the_broker_has_too_much_unsynced() {
    for (limit, waits) in [("100000000", false), ("8192", true)] {
        let settings = [("log.unsynced.max.bytes", limit)];
        let mut scene = Scene::start_on(&[0], &[("durability", "write")], &settings).await;
        let mut has_waited = false;
        for _ in 0..200 {
            has_waited |=
                !scene.append(0, LogKind::Main, Acks::Leader).await.1.backpressure.is_done();
        }
        assert_eq!(has_waited, waits);
    }
}

#[tokio::test(start_paused = true)]
async fn a_new_leader_counts_the_routed_backlog_that_it_finds() {
    let mut scene = Scene::start(&[]).await;
    // Its own deliveries need no network, so the destination moves to another broker.
    let partition = scene.image().topics[TOPIC].indexed_partitions().nth(1).unwrap().0;
    let targets = vec![(partition, Some(vec![id(2)]))];
    scene.submit(0, Command::Reassign { targets, keep_replica_count: false }).await;
    scene
        .until("the move", |scene| scene.image().partition(partition).unwrap().leader == id(2))
        .await;
    scene.block(2, "route.deliver");
    for _ in 0..10 {
        drop(scene.send(0, LogKind::Outbox).await);
    }
    sleep(Duration::from_secs(1)).await;
    let backlog =
        |scene: &Scene, broker| scene.replica(broker).unwrap().status().route_backlog_bytes;
    let before = backlog(&scene, 0);
    scene.world.crash(0, FakeDisk::after_kill).await;
    scene.until("a failover", |scene| scene.leader() == Some(1)).await;
    assert!(before > 0 && backlog(&scene, 1) == before);
    scene.unblock();
    scene.until("the delivery", |scene| backlog(scene, 1) == 0).await;
}

#[tokio::test(start_paused = true)]
async fn a_routed_batch_with_acks_1_is_not_failed_once_it_is_stored() {
    let mut scene = Scene::start(&[]).await;
    scene.block(0, "replica.fetch");
    let appended = scene.append(0, LogKind::Outbox, Acks::Leader).await.1;
    assert!(appended.commit.is_done() && appended.end_offset == Offset(1));
}
