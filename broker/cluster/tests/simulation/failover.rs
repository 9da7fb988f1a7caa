//! Telling a broker that has ended from one that is slow or silent. The clock is simulated.

use std::time::Duration;

use tidegate_cluster::LogKind;
use tidegate_metadata::{Command, NewTopic, RevisionKey};
use tidegate_storage::FakeDisk;
use tokio::time::{Instant, sleep, timeout};

use crate::scene::Scene;
use crate::world::{BROKERS, id};

/// No timeout ends while a test runs.
const NO_TIMEOUTS: [(&str, &str); 2] =
    [("broker.session.timeout.ms", "600000"), ("controller.quorum.election.timeout.ms", "10000")];

fn controller(scene: &Scene) -> usize {
    let mut running = (0..BROKERS).filter_map(|broker| scene.world.broker(broker));
    running.find_map(|it| it.controller.controller_id()).unwrap().0 as usize - 1
}

/// These change whenever a broker is fenced.
fn broker_revisions(scene: &Scene) -> [u64; BROKERS] {
    [0, 1, 2].map(|broker| scene.image().revision_of(&RevisionKey::Broker(id(broker))))
}

#[tokio::test(start_paused = true)]
async fn a_killed_broker_is_replaced_before_any_timeout_even_if_it_is_the_controller() {
    let mut scene = Scene::start_on(&[0, 1, 2], &[], &NO_TIMEOUTS).await;
    for kills_controller in [true, false, true] {
        scene.write(scene.leader().unwrap(), LogKind::Main, 3).await;
        let victim = (controller(&scene) + usize::from(!kills_controller)) % BROKERS;
        let began = Instant::now();
        scene.world.kill(victim).await;
        scene.until("the fencing", |scene| !scene.image().is_active(id(victim))).await;
        scene.until("a leader", |scene| scene.leader().is_some()).await;
        scene.write(scene.leader().unwrap(), LogKind::Main, 1).await;
        assert!(began.elapsed() < Duration::from_secs(5), "{:?}", began.elapsed());
        scene.world.heal().await;
        sleep(Duration::from_secs(2)).await;
    }
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_killed_controller_is_replaced_before_any_timeout_however_long_a_vote_takes_to_sync() {
    for (latency_ms, slow) in
        [20, 30, 45, 80, 200].into_iter().flat_map(|it| [1, 2].map(|slow| (it, slow)))
    {
        let scene = Scene::start_on(&[0, 1, 2], &[], &NO_TIMEOUTS).await;
        let (victim, began) = (controller(&scene), Instant::now());
        scene
            .world
            .disk((victim + slow) % BROKERS)
            .set_sync_latency(Duration::from_millis(latency_ms));
        scene.world.kill(victim).await;
        scene.until("the fencing", |scene| !scene.image().is_active(id(victim))).await;
        assert!(began.elapsed() < Duration::from_secs(5), "{latency_ms} ms: {:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_controller_is_replaced_and_fenced_within_about_a_session() {
    let scene = Scene::start(&[]).await;
    let (victim, began) = (controller(&scene), Instant::now());
    scene.world.crash(victim, FakeDisk::after_power_loss).await;
    scene.until("the fencing", |scene| !scene.image().is_active(id(victim))).await;
    assert!((1000..3500).contains(&began.elapsed().as_millis()), "{:?}", began.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_broker_whose_syncs_outlast_a_session_is_not_fenced() {
    let mut scene = Scene::start_on(&[0, 1, 2], &[], &[("replica.lag.time.max.ms", "30000")]).await;
    let before = broker_revisions(&scene);
    for slow in 0..BROKERS {
        scene.world.disk(slow).set_sync_latency(Duration::from_secs(3));
        // A change of the metadata makes the quorum wait for that disk too.
        let _ =
            scene.world.broker(0).unwrap().writer.submit_own(Command::AllocateProducerIds).await;
        scene.write(0, LogKind::Main, 5).await;
        scene.world.disk(slow).set_sync_latency(Duration::from_millis(2));
        sleep(Duration::from_secs(10)).await;
    }
    assert_eq!(broker_revisions(&scene), before);
}

#[tokio::test(start_paused = true)]
async fn a_running_broker_that_is_taken_for_dead_comes_back_and_stays() {
    let mut scene = Scene::start(&[]).await;
    for victim in 0..BROKERS {
        scene.write(scene.leader().unwrap(), LogKind::Main, 3).await;
        scene.world.network.close_port(id(victim));
        sleep(Duration::from_secs(5)).await;
        let settled = broker_revisions(&scene);
        sleep(Duration::from_secs(30)).await;
        assert!(scene.image().is_active(id(victim)));
        assert_eq!(broker_revisions(&scene), settled);
        scene.world.heal().await;
        sleep(Duration::from_secs(2)).await;
    }
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn followers_take_on_a_new_topic_whether_or_not_their_wait_can_be_ended() {
    let scene = Scene::start(&[]).await;
    for name in ["grown", "restarted"] {
        let (assignment, configs) = (vec![vec![id(0), id(1), id(2)]], Default::default());
        let topic = NewTopic {
            name: name.into(),
            partitions: 1,
            replication_factor: 3,
            assignment,
            configs,
        };
        scene.submit(0, Command::CreateTopic(topic)).await;
        // A follower that does not fetch leaves the ISR after 3 s.
        sleep(Duration::from_secs(10)).await;
        assert_eq!(scene.image().topics[name].partitions[0].partition_epoch, 0);
        scene.block(0, "replica.end-wait");
    }
}

#[tokio::test(start_paused = true)]
async fn a_broker_that_was_cut_off_during_its_removal_stops_afterwards() {
    let scene = Scene::start_on(&[0, 1], &[], &[]).await;
    let removed = scene.world.broker(2).unwrap();
    let cuts = [0, 1].into_iter().flat_map(|it| [(id(it), id(2)), (id(2), id(it))]);
    scene.world.network.cuts.lock().extend(cuts);
    scene.until("the fencing", |scene| !scene.image().is_active(id(2))).await;
    scene.submit(0, Command::RemoveBroker { broker: id(2), expected: None }).await;
    scene.world.network.cuts.lock().clear();
    let reason = timeout(Duration::from_secs(10), removed.failed()).await.unwrap();
    assert_eq!(reason, "broker 3 was removed from the cluster");
}
