//! Brokers whose metadata cannot be written, does not arrive, or is of another feature level.

use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use tidegate_cluster::{LogKind, recover_quorum};
use tidegate_metadata::{
    Acl, AclOperation, Command, FeatureLevel, Intent, NewTopic, OFFSETS_TOPIC, PatternType,
    Permission, ResourceType,
};
use tidegate_protocol::ErrorCode;
use tidegate_rpc::Router;
use tidegate_storage::{DataFolder, FakeDisk};
use tokio::time::{sleep, timeout};

use crate::network::Plug;
use crate::scene::{FOLDER, Scene};
use crate::world::{BROKERS, TOPIC, id};

/// Takes all the room that there is, as producers would.
fn fill(disk: &FakeDisk) {
    let path = std::path::Path::new("/data/filler");
    let file = Some(disk.shared().file(path)).filter(|file| file.size_bytes().is_ok());
    let file = file.unwrap_or_else(|| disk.shared().create(path).unwrap());
    let block = [0; 4096];
    while file.write_at(&mut [IoSlice::new(&block)], file.size_bytes().unwrap()).is_ok() {}
}

#[tokio::test(start_paused = true)]
async fn brokers_with_full_disks_restart_and_delete_a_topic() {
    let scene = Scene::start(&[]).await;
    let disks = || (0..BROKERS).map(|broker| scene.world.disk(broker));
    let reserve = || scene.world.disk(0).shared().file("/data/metadata/reserve".as_ref());
    let reserved_bytes = reserve().size_bytes().ok();
    for broker in 0..BROKERS {
        scene.world.crash(broker, FakeDisk::after_kill).await;
        // The start of a write that found no room.
        let disk = scene.world.disk(broker);
        let log = disk.shared().file("/data/metadata/log".as_ref());
        log.write_at(&mut [IoSlice::new(b"0123")], log.size_bytes().unwrap()).unwrap();
        disk.set_capacity(Some(disk.used_bytes()));
    }
    scene.world.heal().await;
    disks().for_each(|disk| fill(&disk));
    let topic = scene.image().topics[TOPIC].clone();
    scene.submit(0, Command::DeleteTopic { id: topic.id, expected: topic.revision }).await;
    let is_deleted = |disk: FakeDisk| disk.shared().list(FOLDER.as_ref()).is_err();
    scene.until("the folders go", |_| disks().all(is_deleted)).await;

    assert!(reserve().size_bytes().ok() < reserved_bytes);
    disks().for_each(|disk| disk.set_capacity(None));
    scene.until("the reserve is whole", |_| reserve().size_bytes().ok() == reserved_bytes).await;
}

#[tokio::test(start_paused = true)]
async fn the_reserve_grows_by_more_than_a_restart_of_every_broker_writes() {
    let settings = [("metadata.snapshot.changes", "100000")];
    let scene = Scene::start_on(&[0, 1, 2], &[], &settings).await;
    let size = |name| {
        scene
            .world
            .disk(0)
            .shared()
            .file(&std::path::Path::new("/data/metadata").join(name))
            .size_bytes()
            .unwrap()
    };
    let (reserved_before, (assignment, configs)) = (size("reserve"), Default::default());
    let large = NewTopic {
        name: "large".into(),
        partitions: 200,
        replication_factor: 3,
        assignment,
        configs,
    };
    scene.submit(0, Command::CreateTopic(large)).await;
    sleep(Duration::from_secs(3)).await;
    let logged_before = size("log");
    for broker in 0..BROKERS {
        scene.world.crash(broker, FakeDisk::after_kill).await;
    }
    scene.world.heal().await;
    let (written, reserved) = (size("log") - logged_before, size("reserve") - reserved_before);
    assert!(written < reserved, "{written} bytes were written, and {reserved} reserved");
}

#[tokio::test(start_paused = true)]
async fn a_large_snapshot_is_written_again_only_once_the_log_has_grown() {
    let scene = Scene::start(&[]).await;
    let snapshot_bytes = || {
        scene.world.disk(0).shared().file("/data/metadata/snapshot".as_ref()).size_bytes().unwrap()
    };
    let add_acls = async |users: std::ops::Range<usize>, name_bytes| {
        for user in users {
            let acl = Acl {
                resource_type: ResourceType::Topic,
                pattern: PatternType::Literal,
                resource: "t".into(),
                principal: format!("User:{user:0name_bytes$}"),
                host: "*".into(),
                operation: AclOperation::Read,
                permission: Permission::Allow,
            };
            scene.submit(0, Command::CreateAcls { acls: vec![acl], expected: None }).await;
        }
        sleep(Duration::from_secs(1)).await;
    };
    add_acls(0..100, 30_000).await;
    add_acls(100..120, 1).await;
    let before = snapshot_bytes();
    assert!(before > 2 << 20, "{before}");
    add_acls(120..200, 1).await;
    assert_eq!(snapshot_bytes(), before);
    add_acls(200..250, 30_000).await;
    assert!(snapshot_bytes() > before);
    scene.world.crash(0, FakeDisk::after_power_loss).await;
    scene.world.heal().await;
    assert_eq!(scene.world.broker(0).unwrap().replicas.image().acls.0.len(), 250);
}

#[tokio::test(start_paused = true)]
async fn a_broker_is_fenced_while_its_metadata_stands_still_behind_the_controllers() {
    let scene = Scene::start(&[]).await;
    let controller =
        scene.world.broker(0).unwrap().controller.controller_id().unwrap().0 as usize - 1;
    let stalled = (controller + 1) % BROKERS;
    let is_active_after = async |seconds| {
        for _ in 0..seconds {
            let before = scene.image().is_active(id(stalled));
            sleep(Duration::from_secs(1)).await;
            assert!(before || !scene.image().is_active(id(stalled)), "it came back");
        }
        scene.image().is_active(id(stalled))
    };
    scene.block(stalled, "raft.");
    assert!(is_active_after(60).await, "it has missed nothing");
    scene.submit(controller, Command::AllocateProducerIds).await;
    assert!(is_active_after(25).await, "it may only be slow");
    assert!(!is_active_after(10).await);
    let fenced_at = scene.image().revision;
    assert!(!is_active_after(60).await);
    assert_eq!(scene.image().revision, fenced_at);
    scene.unblock();
    scene.world.heal().await;
}

#[tokio::test(start_paused = true)]
async fn internal_topics_grow_although_the_first_attempts_fail() {
    let scene = Scene::start(&[]).await;
    let topic = NewTopic {
        name: OFFSETS_TOPIC.into(),
        partitions: 1,
        replication_factor: 1,
        assignment: Vec::new(),
        configs: Default::default(),
    };
    scene.submit(0, Command::CreateTopic(topic)).await;
    // Controllers are elected, and can commit nothing.
    (0..BROKERS).for_each(|broker| scene.block(broker, "raft.append"));
    sleep(Duration::from_secs(25)).await;
    scene.unblock();
    let has_grown = |scene: &Scene| scene.image().topics[OFFSETS_TOPIC].replication_factor() == 3;
    scene.until("the topic grows", has_grown).await;
}

#[tokio::test(start_paused = true)]
async fn a_call_to_a_silent_broker_ends_when_that_is_fenced_and_no_sooner() {
    let scene = Scene::start(&[]).await;
    let caller = scene.world.broker(0).unwrap();
    let unanswered = caller.replicas.unless_fenced(id(1), std::future::pending::<Result<(), _>>());
    let mut unanswered = std::pin::pin!(unanswered);
    assert!(timeout(Duration::from_secs(60), &mut unanswered).await.is_err());
    scene.world.crash(1, FakeDisk::after_power_loss).await;
    let ended = timeout(Duration::from_secs(10), unanswered).await.unwrap();
    assert_eq!(ended.unwrap_err().code, ErrorCode::REQUEST_TIMED_OUT);
}

#[tokio::test(start_paused = true)]
async fn a_controller_without_a_majority_knows_that_the_quorum_is_lost() {
    let scene = Scene::start(&[]).await;
    let controller =
        scene.world.broker(0).unwrap().controller.controller_id().unwrap().0 as usize - 1;
    let survivor = scene.world.broker(controller).unwrap();
    for broker in (0..BROKERS).filter(|&broker| broker != controller) {
        sleep(Duration::from_secs(10)).await;
        assert!(survivor.controller.has_quorum());
        scene.world.crash(broker, FakeDisk::after_kill).await;
    }
    sleep(Duration::from_secs(10)).await;
    assert!(!survivor.controller.has_quorum() && survivor.controller.controller_id().is_none());
    assert!(survivor.controller.quorum_status().await.is_err());
    scene.world.heal().await;
    assert!(survivor.controller.has_quorum());
}

#[tokio::test(start_paused = true)]
async fn the_feature_level_rises_with_the_last_broker_and_then_keeps_older_ones_out() {
    let scene = Scene::start(&[]).await;
    let (old, new) = (FeatureLevel::SUPPORTED, FeatureLevel(FeatureLevel::SUPPORTED.0 + 1));
    for broker in 0..BROKERS {
        assert_eq!(scene.image().feature_level, old);
        scene.stop(broker).await;
        scene.world.feature_levels.lock()[broker] = new;
        scene.world.heal().await;
    }
    assert_eq!(scene.image().feature_level, new);

    scene.stop(0).await;
    scene.world.feature_levels.lock()[0] = old;
    let log = async || {
        scene.world.disk(0).shared().read_file("/data/metadata/log".as_ref()).await.unwrap()
    };
    let (before, refusal) = (log().await, scene.world.try_boot(0).await.unwrap_err().to_string());
    assert!(refusal.contains("start a newer release") && log().await == before, "{refusal}");

    scene.world.crash(0, |_| FakeDisk::new(9)).await;
    sleep(Duration::from_secs(10)).await;
    let revision = scene.image().revision;
    scene.world.boot(0).await;
    let refusal = scene.world.broker(0).unwrap().failed().await;
    assert!(refusal.contains("broker 1 supports only"), "{refusal}");
    assert_eq!(scene.image().revision, revision);
}

/// Broker 1 has missed a topic, a block of producer ids and some leader epochs.
#[tokio::test(start_paused = true)]
async fn a_recovered_quorum_deletes_nothing_and_issues_nothing_twice() {
    let mut scene = Scene::start(&[]).await;
    scene.write(0, LogKind::Main, 5).await;
    scene.stop(0).await;
    scene.until("a failover", |scene| scene.leader() == Some(1)).await;
    let (name, assignment, configs) = ("newer".into(), vec![vec![id(1)]], Default::default());
    let newer = NewTopic { name, partitions: 1, replication_factor: 1, assignment, configs };
    scene.submit(1, Command::CreateTopic(newer)).await;
    scene.submit(1, Command::AllocateProducerIds).await;
    scene.write(1, LogKind::Main, 5).await;
    let (issued_ids, issued_epoch) =
        (scene.image().next_producer_id, scene.placement().leader_epoch);

    let recover = async |broker: usize| {
        let folder = DataFolder::open(scene.world.disk(broker).shared(), "/data").await.unwrap();
        let router = Router::new(id(broker));
        scene.world.network.routers.lock().insert(id(broker), router.clone());
        let peers = Arc::new(Plug(scene.world.network.clone(), router));
        let outcome =
            recover_quorum(&scene.world.config(broker), &folder, peers, Intent::Apply).await;
        outcome.map(drop).map_err(|refusal| refusal.to_string())
    };
    assert!(recover(0).await.unwrap_err().contains("is not lost"));
    scene.world.crash(1, FakeDisk::after_kill).await;
    scene.world.crash(2, |_| FakeDisk::new(9)).await;
    recover(0).await.unwrap();
    scene.world.heal().await;

    let image = scene.image();
    assert!(image.next_producer_id > issued_ids && scene.placement().leader_epoch > issued_epoch);
    let folders = scene.world.disk(1).shared().list("/data".as_ref()).unwrap();
    assert!(
        folders.iter().any(|it| it.name.starts_with("newer-0.") && it.name.ends_with(".unknown"))
    );
    assert_eq!(
        scene
            .world
            .broker(0)
            .unwrap()
            .controller
            .quorum_status()
            .await
            .unwrap()
            .members
            .iter()
            .filter(|it| it.is_voter)
            .count(),
        3
    );
    scene.assert_every_replica_has_every_record().await;
}
