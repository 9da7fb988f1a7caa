//! Torn tails, damage, failed syncs and full disks.

use tidegate_protocol::records::OutboxPosition;
use tidegate_protocol::{LeaderEpoch, Offset};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    a_torn_tail_is_cut_off_and_kept,
    damage_before_the_checkpoint_is_reported_and_never_cut,
    lost_indexes_are_rebuilt,
    a_segment_after_a_hole_is_set_aside,
);

async fn a_torn_tail_is_cut_off_and_kept(place: Place) {
    let mut log = place.open(&LogConfig::default()).await;
    fill(&mut log, 5);
    checkpoint(&mut log).await.unwrap();
    fill(&mut log, 3);
    place.overwrite(&place.files(".log")[0], 6 * 73 + 70, b"!");

    let mut log = place.open(&LogConfig::default()).await;
    assert_eq!(log.recovery(), Recovery { unclean: true, replayed_bytes: 73, cut_bytes: 2 * 73 });
    assert_eq!(log.synced_offset(), Offset(6));
    assert_eq!(place.disk.read_file(&place.files(".cut")[0]).await.unwrap().unwrap()[70], b'!');
    fill(&mut log, 1);
    assert_holds(&log, 0..7).await;
}

async fn damage_before_the_checkpoint_is_reported_and_never_cut(place: Place) {
    let mut log = place.open(&small_segments(730)).await;
    fill(&mut log, 25);
    checkpoint(&mut log).await.unwrap();
    let second = &place.files(".log")[1];
    place.overwrite(second, 73 + 16, &[9]);
    let log = place.open(&small_segments(730)).await;
    let error =
        log.begin_read(everything_from(Offset(11))).unwrap().run().await.unwrap_err().to_string();
    assert!(
        error.contains("00000000000000000010.log\" is damaged at byte 73, offset 11"),
        "{error}"
    );

    place.overwrite(&place.files(".log")[0], 4 * 73 + 70, b"!");
    assert_eq!(locate(&log, everything_from(Offset(0))).await.unwrap().next_offset, Offset(4));
    let error =
        log.begin_read(everything_from(Offset(4))).unwrap().run().await.unwrap_err().to_string();
    assert!(error.contains("at byte 292, offset 4: the record batch states CRC"), "{error}");
    // The scan for offset 5 passes through the damaged batch.
    assert!(log.begin_read(everything_from(Offset(5))).unwrap().run().await.is_err());

    place.disk.file(second).truncate(100).unwrap();
    let reopen = async || {
        Log::open(place.disk.clone(), &place.folder, small_segments(730))
            .await
            .unwrap_err()
            .to_string()
    };
    assert!(reopen().await.contains("00000000000000000010.log\" is damaged at byte 100"));
    place.overwrite(&place.folder.join("checkpoint"), 20, b"!");
    assert!(reopen().await.contains("checkpoint\" fails its checksum"));
    assert_eq!((place.files(".log").len(), place.files(".cut").len()), (3, 0));
}

async fn lost_indexes_are_rebuilt(place: Place) {
    let mut log = place.open(&small_segments(7300)).await;
    fill(&mut log, 250);
    checkpoint(&mut log).await.unwrap();
    let indexes = place.files(".index");
    let read = async |number: usize| place.disk.read_file(&indexes[number]).await.unwrap();
    let before = [read(0).await, read(2).await];
    place.disk.remove_file(&indexes[0]).unwrap();
    place.overwrite(&indexes[2], 5, &[0x7f]);

    let mut log = place.open(&small_segments(7300)).await;
    assert_holds(&log, 0..250).await;
    checkpoint(&mut log).await.unwrap();
    assert_eq!([read(0).await, read(2).await], before);
}

async fn a_segment_after_a_hole_is_set_aside(place: Place) {
    let mut log = place.open(&small_segments(730)).await;
    fill(&mut log, 15);
    place.disk.file(&place.files(".log")[0]).truncate(8 * 73).unwrap();
    let log = place.open(&small_segments(730)).await;
    assert_eq!((log.end_offset(), log.recovery().cut_bytes), (Offset(8), 5 * 73));
}

#[tokio::test]
async fn recovery_reads_only_what_came_after_the_checkpoint() {
    let disk = FakeDisk::new(1);
    let config = LogConfig { segment_bytes: 50_000, ..LogConfig::default() };
    let mut log = Place::fake(&disk).open(&config).await;
    fill(&mut log, 3000);
    checkpoint(&mut log).await.unwrap();
    fill(&mut log, 10);
    let disk = disk.after_kill();
    assert_eq!(Place::fake(&disk).open(&config).await.end_offset(), Offset(3010));
    assert!(disk.bytes_read() < 2000, "{}", disk.bytes_read());
}

#[tokio::test]
async fn a_failed_sync_blocks_writes_until_a_repair_has_written_the_tail_again() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&LogConfig::default()).await;
    assert!(log.begin_repair().is_none());
    disk.shared().sync_folder("/".as_ref()).await.unwrap();
    fill(&mut log, 3);
    sync(&mut log).await.unwrap();
    fill(&mut log, 2);
    disk.fail_syncs(1);
    let (first, second) = (log.begin_sync().unwrap(), log.begin_sync().unwrap());
    let (first, second) = tokio::join!(first.run(), second.run());
    assert!(log.finish_sync(second).is_err() && log.finish_sync(first).is_err());
    assert_eq!(log.synced_offset(), Offset(3));
    assert!(
        try_append(&mut log, &batch(&[("k", None)]), 0)
            .unwrap_err()
            .to_string()
            .contains("takes no writes")
    );
    assert_holds(&log, 0..5).await;

    let job = log.begin_repair().unwrap();
    log.finish_repair(job.run().await).unwrap();
    assert_eq!(log.synced_offset(), Offset(5));
    log.check_writable().unwrap();
    assert_holds(&Place::fake(&disk.after_power_loss()).open(&LogConfig::default()).await, 0..5)
        .await;
}

#[tokio::test]
async fn a_start_after_a_failed_sync_and_a_kill_writes_the_tail_again() {
    let (disk, config) = (FakeDisk::new(1), LogConfig::default());
    let mut log = Place::fake(&disk).open(&config).await;
    disk.shared().sync_folder("/".as_ref()).await.unwrap();
    fill(&mut log, 3);
    disk.fail_syncs(1);
    assert!(sync(&mut log).await.is_err());

    let disk = disk.after_kill();
    assert_eq!(Place::fake(&disk).open(&config).await.synced_offset(), Offset(3));
    assert_holds(&Place::fake(&disk.after_power_loss()).open(&config).await, 0..3).await;
}

#[tokio::test]
async fn a_checkpoint_that_skips_expired_segments_syncs_nothing_unless_it_is_written() {
    let config = LogConfig { retention_bytes: Some(1000), ..small_segments(730) };
    let mut failures = 0;
    for power_steps in 0.. {
        let disk = FakeDisk::new(power_steps);
        let mut log = Place::fake(&disk).open(&config).await;
        disk.shared().sync_folder("/".as_ref()).await.unwrap();
        fill(&mut log, 45);
        assert!(log.enforce_retention(Offset(45), NOW));
        disk.cut_power_after(power_steps);
        let outcome = checkpoint(&mut log).await;
        let recovered = Place::fake(&disk.after_power_loss()).open(&config).await;
        assert!(recovered.end_offset() >= log.synced_offset(), "after {power_steps} steps");
        if outcome.is_ok() {
            assert_holds(&recovered, 30..45).await;
            break;
        }
        failures += 1;
    }
    assert!(failures > 5);
}

#[tokio::test]
async fn a_crash_while_freeing_a_full_disk_keeps_an_outbox_position_from_an_expired_segment() {
    let config = LogConfig { retention_bytes: Some(1000), ..small_segments(730) };
    let position = OutboxPosition { source: 1, leader_epoch: LeaderEpoch(0), offset: Offset(7) };
    for power_steps in 0.. {
        let disk = FakeDisk::new(power_steps);
        let mut log = Place::fake(&disk).open(&config).await;
        disk.shared().sync_folder("/".as_ref()).await.unwrap();
        disk.set_capacity(Some(45 * 73 + 30));
        fill(&mut log, 25);
        append(&mut log, &routed(position, &[("k", Some("0025"))]));
        fill(&mut log, 19);
        sync(&mut log).await.unwrap();
        assert!(log.enforce_retention(Offset(45), NOW));
        disk.cut_power_after(power_steps);
        let outcome = checkpoint(&mut log).await;
        assert!(
            outcome.is_ok() || disk.is_off(),
            "the segments before the outbox position free space"
        );
        let log = Place::fake(&disk.after_power_loss()).open(&config).await;
        assert_eq!(
            log.delivered_position(1),
            Some((position, Offset(25))),
            "after {power_steps} steps"
        );
        if outcome.is_ok() {
            break;
        }
    }
}

/// Fills the disk, and lets retention free space.
async fn fill_up_and_recover(disk: &FakeDisk, config: &LogConfig, power_steps: u64) -> Result<Log> {
    let mut log = Place::fake(disk).open(config).await;
    disk.shared().sync_folder("/".as_ref()).await?;
    disk.set_capacity(Some(45 * 73 + 30));
    fill(&mut log, 45);
    for _ in 0..2 {
        let refusal = try_append(&mut log, &batch(&[("k", Some("full"))]), 0).unwrap_err();
        assert!(refusal.to_string().starts_with("the disk is full"), "{refusal}");
    }
    sync(&mut log).await?;
    assert!(log.enforce_retention(Offset(45), NOW));
    disk.cut_power_after(power_steps);
    checkpoint(&mut log).await.map(|()| log)
}

#[tokio::test]
async fn a_full_disk_refuses_writes_until_retention_frees_space() {
    let config = LogConfig { retention_bytes: Some(1000), ..small_segments(730) };
    for power_steps in 0.. {
        let disk = FakeDisk::new(power_steps);
        if let Ok(mut log) = fill_up_and_recover(&disk, &config, power_steps).await {
            disk.cut_power_after(100);
            fill(&mut log, 1);
            return assert_holds(&log, 30..46).await;
        }
        assert!(disk.is_off());
        let log = Place::fake(&disk.after_power_loss()).open(&config).await;
        assert!(log.start_offset() <= Offset(30));
        assert_holds(&log, log.start_offset().0..45).await;
    }
}

#[tokio::test]
async fn a_torn_tail_that_finds_no_space_leaves_no_side_file() {
    let (disk, config) = (FakeDisk::new(1), LogConfig::default());
    let place = Place::fake(&disk);
    fill(&mut place.open(&config).await, 5);
    place.overwrite(&place.files(".log")[0], 73 + 70, b"!");
    disk.set_capacity(Some(disk.used_bytes() + 100));
    let refusal = Log::open(disk.shared(), FOLDER, config.clone()).await.unwrap_err();
    assert!(matches!(refusal, StorageError::Full { .. }), "{refusal}");
    assert_eq!(place.files(".cut").len(), 0);
    disk.set_capacity(None);
    assert_eq!(place.open(&config).await.recovery().cut_bytes, 4 * 73);
}

#[tokio::test(start_paused = true)]
async fn a_checkpoint_that_is_given_up_still_notes_that_its_sync_failed() {
    let (disk, latency) = (FakeDisk::new(1), std::time::Duration::from_secs(2));
    let place = Place::fake(&disk);
    let mut log = place.open(&LogConfig::default()).await;
    fill(&mut log, 3);
    disk.set_sync_latency(latency);
    disk.fail_syncs(1);
    assert!(tokio::time::timeout(latency / 2, checkpoint(&mut log)).await.is_err());
    tokio::time::sleep(latency).await;
    assert_eq!(place.files("sync-failed").len(), 1);
    let refusal = checkpoint(&mut log).await.unwrap_err().to_string();
    assert!(refusal.contains("an earlier sync failed"), "{refusal}");
}
