//! One bad disk among three, and a bad disk with no other replica.

use std::time::Duration;

use tidegate_cluster::{Isolation, LogKind, ReadSpec};
use tidegate_metadata::{Actor, Command, Intent};
use tidegate_protocol::records::Batches;
use tidegate_protocol::{ErrorCode, LeaderEpoch, NodeId, Offset};
use tidegate_storage::{FakeDisk, FirstBatch};
use tokio::time::sleep;

use crate::bad_disk::restore;
use crate::scene::{FOLDER, SEGMENT, Scene};
use crate::world::{BROKERS, World, id};

type Harm<'a> = &'a dyn Fn(&Scene);

const LAST_BIT_OF_BASE_OFFSET: u64 = 7 * 8;
const A_BIT_OF_THE_EPOCH: u64 = 15 * 8;
const A_BIT_OF_THE_RECORD: u64 = 70 * 8;
/// For tests of damage that the journal would undo.
const NO_JOURNAL: (&str, &str) = ("log.journal.bytes", "0");

impl Scene {
    /// Flips a bit in one of the broker's batches of partition 0, which are all of one size.
    fn flip_bit(&self, broker: usize, (batch, of): (u64, u64), bit: u64) {
        let segment = self.file(broker, SEGMENT);
        let batch_bits = segment.size_bytes().unwrap() / of * 8;
        self.world.disk(broker).flip_bit(&segment.path(), batch * batch_bits + bit).unwrap();
    }

    async fn kill_all(&self) {
        for broker in 0..BROKERS {
            self.world.crash(broker, FakeDisk::after_kill).await;
        }
    }

    /// The offsets of the records that a consumer gets from the leader, or its first error.
    async fn consume(&self) -> Result<Vec<i64>, ErrorCode> {
        let leader = usize::try_from(self.placement().leader.0 - 1).ok();
        let partition =
            leader.and_then(|it| self.replica(it)).ok_or(ErrorCode::LEADER_NOT_AVAILABLE)?;
        let (mut offset, mut offsets) = (Offset::ZERO, Vec::new());
        loop {
            let (first_batch, isolation) = (FirstBatch::AnySize, Isolation::ReadUncommitted);
            let leader_epoch = LeaderEpoch::NONE;
            let spec =
                ReadSpec { offset, max_bytes: 1 << 20, first_batch, isolation, leader_epoch };
            let job = partition.read(spec, None).map_err(|error| error.code)?.job;
            let Some(located) = job.run().await.map_err(|error| error.code())? else {
                return Ok(offsets);
            };
            let bytes = located.range.read().await.unwrap();
            let batches =
                Batches::new(&bytes).map(Result::unwrap).filter(|it| it.header.record_count > 0);
            offsets.extend(batches.map(|batch| batch.header.base_offset.0));
            offset = located.next_offset;
        }
    }

    async fn accept_loss(&self) {
        let partitions = self.image().partitions().map(|(_, id, _)| id).take(1).collect();
        self.submit(1, Command::AcceptLoss { partitions }).await;
        self.until("a leader", |scene| scene.leader().is_some()).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_bit_that_flips_after_all_three_crash_is_repaired_wherever_it_is() {
    // The journal still has the batch, so only without it is another broker needed.
    for (broker, journal_bytes, repairs) in
        [(0, "0", 1), (1, "0", 1), (2, "0", 1), (0, "999999", 0), (1, "999999", 0)]
    {
        for bit in [LAST_BIT_OF_BASE_OFFSET + 3, A_BIT_OF_THE_EPOCH, A_BIT_OF_THE_RECORD] {
            let settings = [
                ("log.flush.offset.checkpoint.interval.ms", "3600000"),
                ("log.journal.bytes", journal_bytes),
            ];
            let mut scene = Scene::start_on(&[0, 1, 2], &[], &settings).await;
            scene.write(0, LogKind::Main, 20).await;
            scene.kill_all().await;
            scene.flip_bit(broker, (10, 20), bit);
            scene.world.heal().await;
            assert_eq!(scene.placement().repairs, repairs, "broker {broker}, bit {bit}");
            scene.assert_every_replica_has_every_record().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_old_copy_of_a_partition_or_a_whole_folder_makes_no_replica_truncate() {
    for folder in [FOLDER, "/data"] {
        for (broker, stops_cleanly) in (0..BROKERS).flat_map(|it| [(it, true), (it, false)]) {
            let mut scene = Scene::start(&[]).await;
            scene.write(0, LogKind::Main, 10).await;
            let old = scene.world.disk(broker).copy();
            scene.write(0, LogKind::Main, 10).await;
            for broker in (0..BROKERS).filter(|_| stops_cleanly) {
                scene.stop(broker).await;
            }
            scene.kill_all().await;
            restore(&scene.world.disk(broker), &old, folder.as_ref()).await;
            scene.assert_every_replica_has_every_record().await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_voter_on_an_old_copy_forms_no_quorum_with_one_that_was_behind() {
    let mut scene = Scene::start(&[]).await;
    scene.stop(0).await;
    let old = scene.world.disk(0).copy();
    scene.world.heal().await;
    let (third, restarted) = (scene.world.broker(2).unwrap(), scene.image().revision);
    third.replicas.await_revision(restarted, Duration::from_secs(10)).await.unwrap();
    scene.world.crash(2, FakeDisk::after_kill).await;
    scene
        .until("broker 3 leaves", |it| it.placement().isr.len() == 2 && it.leader().is_some())
        .await;
    scene.write(scene.leader().unwrap(), LogKind::Main, 10).await;
    scene.kill_all().await;
    restore(&scene.world.disk(0), &old, "/data".as_ref()).await;
    scene.world.boot(0).await;
    scene.world.boot(2).await;
    sleep(Duration::from_secs(60)).await;
    assert!(
        [0, 2].iter().all(|&broker| !scene.world.broker(broker).unwrap().controller.has_quorum())
    );
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn two_brokers_of_three_start_again_after_all_lost_power() {
    let mut scene = Scene::start(&[]).await;
    scene.write(0, LogKind::Main, 10).await;
    for broker in 0..BROKERS {
        scene.world.crash(broker, FakeDisk::after_power_loss).await;
    }
    scene.world.boot(1).await;
    scene.world.boot(2).await;
    let is_led = |scene: &Scene| {
        scene.image().revision > 0 && scene.leader().is_some() && scene.placement().isr.len() == 2
    };
    scene.until("a leader", is_led).await;
    sleep(Duration::from_secs(1)).await;
    scene.write(scene.leader().unwrap(), LogKind::Main, 1).await;
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn damaged_metadata_is_copied_from_the_other_voters() {
    for (file, is_removed) in
        [("log", false), ("log", true), ("snapshot", false), ("snapshot", true)]
    {
        let mut scene = Scene::start(&[]).await;
        for _ in 0..20 {
            scene.submit(0, Command::AllocateProducerIds).await;
        }
        scene.write(0, LogKind::Main, 5).await;
        let issued_ids = scene.image().next_producer_id;
        scene.kill_all().await;
        let (disk, path) = (scene.world.disk(1), format!("/data/metadata/{file}"));
        let last_line_bit = disk.shared().file(path.as_ref()).size_bytes().unwrap() * 8 - 30;
        match is_removed {
            true => disk.shared().remove_file(path.as_ref()).unwrap(),
            false => disk.flip_bit(path.as_ref(), last_line_bit).unwrap(),
        }
        scene.world.heal().await;
        let repaired = scene.world.broker(1).unwrap();
        assert_eq!(
            (repaired.scrubber.counts().repairs, repaired.replicas.image().next_producer_id),
            (1, issued_ids),
            "{file}"
        );
        scene.assert_every_replica_has_every_record().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_repaired_voter_counts_after_a_power_loss_with_another_gone() {
    for seed in 0..4 {
        // A snapshot would sync the folder in passing.
        let settings = [("metadata.snapshot.changes", "100000")];
        let world = World::start_with(seed, &[], &settings, Vec::new()).await;
        world.crash(1, FakeDisk::after_kill).await;
        world.disk(1).flip_bit("/data/metadata/log".as_ref(), 800).unwrap();
        world.heal().await;
        world.crash(1, FakeDisk::after_power_loss).await;
        world.crash(2, |_| FakeDisk::new(seed)).await;
        world.heal().await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_reader_gets_no_damaged_batch_and_goes_on_at_another_replica() {
    for bit in [LAST_BIT_OF_BASE_OFFSET - 16, A_BIT_OF_THE_EPOCH, A_BIT_OF_THE_RECORD] {
        let mut scene = Scene::start(&[]).await;
        scene.write(0, LogKind::Main, 20).await;
        scene.flip_bit(0, (10, 20), bit);
        assert_eq!(scene.consume().await, Err(ErrorCode::KAFKA_STORAGE_ERROR));
        sleep(Duration::from_secs(2)).await;
        assert_eq!(scene.consume().await, Ok((0..20).collect()));
        scene.assert_every_replica_has_every_record().await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_scrub_finds_damage_that_nobody_reads_and_the_damaged_copy_goes() {
    let mut scene = Scene::start(&[]).await;
    scene.write(0, LogKind::Main, 20).await;
    scene.flip_bit(2, (3, 20), A_BIT_OF_THE_RECORD);
    scene
        .until("the repair", |scene| scene.world.broker(2).unwrap().scrubber.counts().repairs == 1)
        .await;
    let entries = scene.world.disk(2).shared().list("/data".as_ref()).unwrap();
    assert!(entries.iter().all(|entry| !entry.name.ends_with("damaged")), "{entries:?}");
    scene.assert_every_replica_has_every_record().await;
}

#[tokio::test(start_paused = true)]
async fn a_sole_replica_stays_offline_until_its_loss_is_accepted_and_uses_no_offset_twice() {
    let cut_in_half = |scene: &Scene| {
        let segment = scene.file(0, SEGMENT);
        segment.truncate(segment.size_bytes().unwrap() / 2).unwrap();
    };
    let flip = |scene: &Scene| scene.flip_bit(0, (4, 10), A_BIT_OF_THE_RECORD);
    let remove =
        |scene: &Scene| scene.world.disk(0).shared().remove_folder(FOLDER.as_ref()).unwrap();
    let harms: [(Harm<'_>, &[i64]); 3] = [
        (&cut_in_half, &[0, 1, 2, 3, 4, 10]),
        (&flip, &[0, 1, 2, 3, 5, 6, 7, 8, 9, 10]),
        (&remove, &[10]),
    ];
    for ((harm, left), is_running) in harms.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut scene = Scene::start_on(&[0], &[], &[NO_JOURNAL]).await;
        scene.write(0, LogKind::Main, 10).await;
        if !is_running {
            scene.world.crash(0, FakeDisk::after_kill).await;
        }
        harm(&scene);
        for _ in 0..2 {
            scene.world.boot_all().await;
            sleep(Duration::from_secs(30)).await;
            let state = scene.placement();
            assert_eq!((state.leader, state.damage.len()), (NodeId::NONE, 1));
            scene.world.crash(0, FakeDisk::after_power_loss).await;
        }
        scene.world.boot_all().await;
        sleep(Duration::from_secs(5)).await;
        scene.accept_loss().await;
        scene.write(0, LogKind::Main, 1).await;
        sleep(Duration::from_secs(30)).await;
        assert_eq!(scene.consume().await.as_deref(), Ok(left));
    }
}

#[tokio::test(start_paused = true)]
async fn a_sole_replica_whose_file_is_put_back_goes_on_unasked() {
    let mut scene = Scene::start_on(&[0], &[], &[]).await;
    scene.write(0, LogKind::Main, 10).await;
    scene.flip_bit(0, (4, 10), A_BIT_OF_THE_RECORD);
    scene.until("it goes offline", |scene| !scene.placement().leader.is_set()).await;
    scene.stop(0).await;
    scene.flip_bit(0, (4, 10), A_BIT_OF_THE_RECORD);
    scene.world.heal().await;
    assert_eq!(scene.consume().await, Ok((0..10).collect()));
}

#[tokio::test(start_paused = true)]
async fn a_sole_replica_on_an_old_copy_of_its_folder_uses_no_offset_twice() {
    let mut scene = Scene::start_on(&[0], &[], &[]).await;
    let controller = scene.world.broker(0).unwrap().controller.controller_id();
    if controller == Some(id(0)) {
        scene.world.broker(0).unwrap().controlled_shutdown().await;
        scene.stop(0).await;
        scene.world.heal().await;
    }
    scene.write(0, LogKind::Main, 5).await;
    let old = scene.world.disk(0).copy();
    scene.write(0, LogKind::Main, 5).await;
    scene.world.broker(0).unwrap().controlled_shutdown().await;
    scene.stop(0).await;
    restore(&scene.world.disk(0), &old, "/data".as_ref()).await;
    scene.world.boot(0).await;
    sleep(Duration::from_secs(30)).await;
    assert!(scene.image().is_active(id(0)) && scene.placement().leader == NodeId::NONE);
}

#[tokio::test(start_paused = true)]
async fn a_sole_replica_on_a_new_disk_is_not_led_empty_unasked() {
    let mut scene = Scene::start_on(&[0], &[], &[]).await;
    scene.write(0, LogKind::Main, 10).await;
    scene.world.crash(0, |_| FakeDisk::new(7)).await;
    scene.world.boot(0).await;
    sleep(Duration::from_secs(30)).await;
    assert!(scene.image().is_active(id(0)) && scene.placement().leader == NodeId::NONE);
    scene.accept_loss().await;
    assert_eq!(scene.consume().await, Ok(Vec::new()));
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_just_after_a_topic_is_made_needs_nobody() {
    for replicas in [&[0][..], &[0, 1, 2]] {
        let scene = Scene::start_on(replicas, &[], &[]).await;
        for broker in 0..BROKERS {
            scene.world.crash(broker, FakeDisk::after_power_loss).await;
            scene.world.disk(broker).shared().remove_folder(FOLDER.as_ref()).unwrap();
        }
        scene.world.boot(0).await;
        scene.world.boot(1).await;
        scene
            .until("a leader", |scene| scene.image().revision > 0 && scene.leader().is_some())
            .await;
        assert_eq!(scene.placement().damage, []);
    }
}

/// The leader is alone in the ISR with `min.insync.replicas=1`, and comes back on an old copy that
/// nothing gives away, so it leads. The others have records that it lacks.
#[tokio::test(start_paused = true)]
async fn a_replica_keeps_committed_records_until_someone_accepts_their_loss() {
    let mut scene =
        Scene::start_on(&[0, 1, 2], &[("min.insync.replicas", "1")], &[NO_JOURNAL]).await;
    scene.write(0, LogKind::Main, 5).await;
    let old = scene.world.disk(0).copy();
    scene.write(0, LogKind::Main, 5).await;
    sleep(Duration::from_secs(2)).await;
    scene.block(0, "replica.fetch");
    sleep(Duration::from_secs(2)).await;
    drop(scene.send(0, LogKind::Main).await);
    scene.until("the ISR shrinks", |scene| scene.placement().isr == [id(0)]).await;
    scene.world.crash(0, FakeDisk::after_kill).await;
    for path in [FOLDER, "/data/recovery-points"] {
        restore(&scene.world.disk(0), &old, path.as_ref()).await;
    }
    // Asked for their logs, the others would show what it lacks.
    (1..BROKERS).for_each(|broker| scene.block(broker, "log-ends"));
    scene.world.boot(0).await;
    let end = |scene: &Scene, broker| scene.replica(broker).unwrap().status().bounds.log_end;
    let controller = scene.world.broker(1).unwrap();
    scene
        .until("it is back", |scene| scene.replica(0).is_some() && scene.image().is_active(id(0)))
        .await;
    let (image, state) = (scene.image(), scene.placement());
    let (partition, broker_epoch) =
        (image.partitions().next().unwrap().1, image.brokers[&id(0)].epoch);
    let partition_epoch = state.partition_epoch;
    let winner = tidegate_metadata::ElectedReplica {
        partition,
        partition_epoch,
        broker: id(0),
        broker_epoch,
        is_unclean: false,
    };
    let elect = Command::ElectBestLogs { winners: vec![winner] };
    controller.writer.submit(elect, Actor::internal(), Intent::Apply).await.unwrap();
    scene.unblock();

    sleep(Duration::from_secs(30)).await;
    assert_eq!([0, 1, 2].map(|broker| end(&scene, broker)), [5, 10, 10].map(Offset));
    assert_eq!(scene.placement().damage.len(), 2);
    scene.accept_loss().await;
    scene.world.heal().await;
    assert_eq!(scene.consume().await, Ok((0..10).collect()), "the best log leads");
}
