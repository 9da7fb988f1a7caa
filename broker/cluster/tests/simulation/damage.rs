//! Replicas that lose records, or cannot read them.

use std::time::Duration;

use tidegate_cluster::{Acks, LogKind};
use tidegate_metadata::Command;
use tidegate_protocol::Offset;
use tidegate_storage::FakeDisk;
use tokio::time::sleep;

use crate::scene::{FOLDER, SEGMENT, Scene};
use crate::world::{BROKERS, TOPIC, id};

/// Every replica has ten records, and broker 0 an eleventh. With a minimum of 1 that is committed.
async fn with_the_leader_alone_in_the_isr(min_isr: &str) -> Scene {
    let mut scene = Scene::start(&[("min.insync.replicas", min_isr)]).await;
    scene.write(0, LogKind::Main, 10).await;
    scene.block(0, "replica.fetch");
    sleep(Duration::from_secs(2)).await;
    drop(scene.send(0, LogKind::Main).await);
    scene.until("the ISR shrinks", |scene| scene.placement().isr == [id(0)]).await;
    scene
}

fn remove_folder(scene: &Scene, broker: usize) {
    scene.world.disk(broker).shared().remove_folder(FOLDER.as_ref()).unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_folder_removed_from_a_stopped_broker_is_copied_back() {
    let scene = with_the_leader_alone_in_the_isr("2").await;
    scene.stop(0).await;
    remove_folder(&scene, 0);
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_folder_removed_between_attempts_to_open_it_is_copied_back() {
    let scene = with_the_leader_alone_in_the_isr("2").await;
    scene.stop(0).await;
    scene.damage(0, "checkpoint");
    scene.world.boot(0).await;
    scene.until("the log fails to open", |scene| scene.has_failed_to_open(0)).await;
    remove_folder(&scene, 0);
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_folder_removed_under_an_open_log_is_copied_back() {
    let mut scene = with_the_leader_alone_in_the_isr("2").await;
    drop(scene.append(0, LogKind::Main, Acks::Leader).await);
    remove_folder(&scene, 0);
    sleep(Duration::from_secs(5)).await;
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn replicas_that_lack_a_committed_record_do_not_lead_unasked() {
    let scene = with_the_leader_alone_in_the_isr("1").await;
    scene.stop(0).await;
    remove_folder(&scene, 0);
    scene.world.boot(0).await;
    sleep(Duration::from_secs(30)).await;
    assert_eq!(scene.leader(), None);
    let partitions = vec![scene.image().partitions().next().unwrap().1];
    scene.submit(1, Command::AcceptLoss { partitions }).await;
    scene.until("a leader", |scene| scene.leader().is_some()).await;
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn the_last_complete_replica_leads_as_soon_as_its_log_opens_even_if_another_is_down() {
    let mut scene = with_the_leader_alone_in_the_isr("1").await;
    scene.write(0, LogKind::Main, 1).await;
    scene.stop(0).await;
    let (disk, path) = (scene.world.disk(0).shared(), scene.file(0, "checkpoint").path());
    let sound = disk.read_file(&path).await.unwrap().unwrap();
    scene.damage(0, "checkpoint");
    scene.world.boot(0).await;
    scene.world.crash(2, FakeDisk::after_kill).await;
    sleep(Duration::from_secs(20)).await;
    assert!(scene.has_failed_to_open(0));
    disk.replace_file(&path, &sound).await.unwrap();
    scene
        .until("it leads", |scene| scene.replica(0).is_some_and(|it| it.leader_epoch().is_some()))
        .await;
    scene.assert_every_replica_has_every_record().await;
}

/// Broker 1 has reported ten records, and keeps five of them after a failed sync.
async fn with_a_follower_that_lost_records() -> Scene {
    let mut scene = Scene::start(&[("durability", "write")]).await;
    let end = |scene: &Scene| scene.replica(1).unwrap().status().bounds.log_end;
    // Just after a checkpoint, so that the next one finds all ten unsynced.
    scene.write(0, LogKind::Main, 1).await;
    let checkpoint = scene.file(1, "checkpoint");
    scene.until("a checkpoint", |_| checkpoint.size_bytes().is_ok()).await;
    // The recovery points are synced meanwhile, so that the failure is the segment's.
    sleep(Duration::from_millis(1100)).await;
    scene.write(0, LogKind::Main, 9).await;
    let segment = scene.file(1, SEGMENT);
    segment.truncate(segment.size_bytes().unwrap() / 2).unwrap();
    scene.world.disk(1).fail_syncs(1);
    scene.until("the repair", |scene| end(scene) == Offset(5)).await;
    scene
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_lost_records_appends_nothing_after_the_gap() {
    let mut scene = with_a_follower_that_lost_records().await;
    drop(scene.send(0, LogKind::Main).await);
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_lost_records_does_not_lead() {
    let scene = with_a_follower_that_lost_records().await;
    scene.world.crash(0, FakeDisk::after_kill).await;
    scene.until("a failover", |scene| scene.placement().leader == id(2)).await;
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_newer_outbox_does_not_outrank_a_longer_log() {
    let mut scene = Scene::start(&[("durability", "write")]).await;
    scene.write(0, LogKind::Main, 10).await;
    scene.world.crash(0, FakeDisk::after_kill).await;
    scene.until("a failover", |scene| scene.replica(1).unwrap().leader_epoch().is_some()).await;
    sleep(Duration::from_secs(2)).await;
    scene.write(1, LogKind::Outbox, 1).await;
    for broker in 1..BROKERS {
        scene.world.crash(broker, FakeDisk::after_kill).await;
        for name in [SEGMENT, "checkpoint"] {
            let path = scene.file(broker, name).path();
            scene.world.disk(broker).shared().remove_file(&path).unwrap();
        }
    }
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_read_its_outbox_gives_way() {
    let mut scene = Scene::start(&[]).await;
    // The entry stays uncommitted, and so unread, until broker 1 has its copy.
    scene.world.crash(2, FakeDisk::after_kill).await;
    drop(scene.send(0, LogKind::Outbox).await);
    let entry = format!("intake/{SEGMENT}");
    let is_copied = |scene: &Scene| scene.file(1, &entry).size_bytes().is_ok_and(|size| size > 0);
    scene.until("a copy", is_copied).await;
    scene.damage(0, &entry);
    let is_delivered = |scene: &Scene| {
        let snapshot = scene.world.broker(1).unwrap().replicas.snapshot();
        snapshot.topic(TOPIC).unwrap().partition(1).unwrap().status().bounds.log_end == Offset(1)
    };
    scene.until("the delivery", is_delivered).await;
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_serve_a_follower_gives_way() {
    // The store checks only batches from before a start, so the two are found in different ways.
    for restarts in [false, true] {
        let mut scene = Scene::start(&[]).await;
        scene.write(0, LogKind::Main, 10).await;
        if restarts {
            scene.stop(0).await;
            scene.world.heal().await;
            let partitions = scene.image().partitions().map(|(_, id, _)| id).collect();
            scene.submit(0, Command::ElectPreferred { partitions }).await;
        }
        assert_eq!(scene.placement().leader, id(0));
        scene.damage(0, SEGMENT);
        scene.stop(2).await;
        remove_folder(&scene, 2);
        scene.world.boot(2).await;
        let is_refilled = |scene: &Scene| {
            scene.replica(2).is_some_and(|replica| replica.status().bounds.log_end == Offset(10))
        };
        scene.until("the follower catches up", is_refilled).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_leader_keeps_its_place_until_a_follower_can_take_over() {
    let scene = with_the_leader_alone_in_the_isr("1").await;
    let (disk, segment) = (scene.world.disk(0).shared(), scene.file(0, SEGMENT));
    let sound = disk.read_file(&segment.path()).await.unwrap().unwrap();
    scene.damage(0, SEGMENT);
    scene.unblock();
    sleep(Duration::from_secs(30)).await;
    assert_eq!((scene.leader(), scene.placement().damage.len()), (Some(0), 1));
    segment.write_at(&mut [std::io::IoSlice::new(&sound)], 0).unwrap();
    scene.until("the repair", |scene| scene.placement().repairs == 1).await;
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_report_of_damage_does_not_wait_for_a_controller_that_was_cut_off() {
    let mut scene = Scene::start_on(&[0, 1, 2], &[], &[("log.scrub.interval.ms", "100")]).await;
    scene.write(0, LogKind::Main, 10).await;
    let controller = scene.world.broker(0).unwrap().controller.controller_id().unwrap();
    let damaged = (0..BROKERS).rfind(|&broker| id(broker) != controller).unwrap();
    scene.world.network.cuts.lock().extend((0..BROKERS).map(|other| (id(other), controller)));
    scene.damage(damaged, SEGMENT);
    // The old controller keeps its lease until the report is on its way.
    sleep(Duration::from_millis(800)).await;
    scene.world.network.cuts.lock().extend((0..BROKERS).map(|other| (controller, id(other))));
    sleep(Duration::from_secs(5)).await;
    let placement = scene.placement();
    assert!(placement.damage_of(id(damaged)).is_some() || placement.repairs > 0, "{placement:?}");
}
