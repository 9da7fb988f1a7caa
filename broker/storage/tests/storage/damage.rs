//! Damage to synced records: finding it, and going on without them.

use std::ops::Range;

use tidegate_protocol::records::{Batches, TransactionOutcome};
use tidegate_protocol::{Offset, Timestamp};
use tidegate_storage::*;

use crate::harness::*;

type Harm<'a> = &'a dyn Fn(&Place);

/// The size of each batch that `fill` writes.
const BATCH_BYTES: u64 = 73;

async fn open_at(disk: &FakeDisk, config: &LogConfig, point: RecoveryPoint) -> Result<Log> {
    Log::open_at(disk.shared(), Place::fake(disk).folder, config.clone(), point).await
}

/// Reads the whole log, as a consumer would.
async fn read_all(log: &Log) -> Result<Vec<u8>> {
    let (mut offset, mut bytes) = (log.start_offset(), Vec::new());
    while let Some(located) = log.begin_read(everything_from(offset))?.run().await? {
        bytes.extend(located.range.read().await?);
        offset = located.next_offset;
    }
    Ok(bytes)
}

/// Flips each bit of the log's segments in turn. A start or a read must notice.
async fn assert_no_flip_goes_unnoticed(disk: &FakeDisk, config: &LogConfig, point: RecoveryPoint) {
    for segment in Place::fake(disk).files(".log") {
        for bit in 0..disk.shared().file(&segment).size_bytes().unwrap() * 8 {
            let copy = disk.copy();
            copy.flip_bit(&segment, bit).unwrap();
            let outcome = async { read_all(&open_at(&copy, config, point).await?).await }.await;
            assert!(outcome.is_err_and(|error| error.is_damage()), "{segment:?}, bit {bit}");
            assert_eq!(Place::fake(&copy).files(".cut").len(), 0);
        }
    }
}

#[tokio::test]
async fn no_flipped_bit_in_synced_records_passes_for_a_torn_tail_or_is_served() {
    for has_checkpoint in [false, true] {
        let (disk, config) = (FakeDisk::new(1), small_segments(3 * BATCH_BYTES));
        let mut log = Place::fake(&disk).open(&config).await;
        for epoch in [2, 2, 3, 3, 6] {
            try_append(&mut log, &batch(&[("k", Some("v"))]), epoch).unwrap();
        }
        if has_checkpoint { checkpoint(&mut log).await } else { sync(&mut log).await }.unwrap();
        assert_no_flip_goes_unnoticed(&disk, &config, log.recovery_point()).await;
    }
}

#[tokio::test]
async fn no_flipped_bit_moves_a_compacted_batch_within_its_gap() {
    let (disk, config) =
        (FakeDisk::new(1), LogConfig { index_interval_bytes: 100, ..compacted(1 << 20) });
    let mut log = Place::fake(&disk).open(&config).await;
    for number in 0..50 {
        let key = if number % 10 == 4 { number.to_string() } else { "same".into() };
        append(&mut log, &batch(&[(&key, Some("v"))]));
    }
    log.set_config(LogConfig { max_compaction_lag_ms: 1, ..config.clone() });
    assert!(compact(&mut log, Timestamp(i64::MAX / 2)).await.unwrap());
    checkpoint(&mut log).await.unwrap();
    assert_eq!(offsets(&log).await, [4, 14, 24, 34, 44, 49]);
    assert_no_flip_goes_unnoticed(&disk, &config, log.recovery_point()).await;
}

#[tokio::test]
async fn an_append_does_not_hide_that_the_file_was_cut() {
    let place = Place::real(IoBackend::Threads);
    let mut log = place.open(&LogConfig::default()).await;
    fill(&mut log, 5);
    place.disk.file(&place.files(".log")[0]).truncate(2 * BATCH_BYTES).unwrap();
    fill(&mut log, 1);
    assert!(read_all(&log).await.is_err_and(|error| error.is_damage()));
}

#[tokio::test]
async fn a_torn_write_after_the_recovery_point_is_still_cut_off() {
    let (disk, config) = (FakeDisk::new(1), LogConfig::default());
    let (place, mut log) = (Place::fake(&disk), Place::fake(&disk).open(&config).await);
    fill(&mut log, 5);
    sync(&mut log).await.unwrap();
    fill(&mut log, 2);
    place.overwrite(&place.files(".log")[0], 5 * BATCH_BYTES + 70, b"!");
    let reopened = open_at(&disk.after_kill(), &config, log.recovery_point()).await.unwrap();
    assert_eq!(
        (reopened.end_offset(), reopened.recovery().cut_bytes),
        (Offset(5), 2 * BATCH_BYTES)
    );
}

#[tokio::test]
async fn a_wrong_offset_past_the_recovery_point_does_not_make_the_log_longer() {
    for flipped in 5..8 {
        let (disk, config) = (FakeDisk::new(1), LogConfig::default());
        let mut log = Place::fake(&disk).open(&config).await;
        fill(&mut log, 5);
        sync(&mut log).await.unwrap();
        let stale = log.recovery_point();
        fill(&mut log, 3);
        disk.flip_bit(&Place::fake(&disk).files(".log")[0], (flipped * BATCH_BYTES + 2) * 8)
            .unwrap();
        let reopened = open_at(&disk.after_kill(), &config, stale).await.unwrap();
        assert_eq!(reopened.end_offset(), Offset(flipped as i64));
    }
}

#[tokio::test]
async fn a_crash_before_a_compactions_checkpoint_leaves_the_old_segment_sound() {
    let config = LogConfig { max_compaction_lag_ms: 1, ..compacted(1 << 20) };
    for steps in 0.. {
        let disk = FakeDisk::new(1);
        let mut log = Place::fake(&disk).open(&config).await;
        for round in 0..2 {
            (0..5).for_each(|_| _ = append(&mut log, &batch(&[("k", Some("v"))])));
            sync(&mut log).await.unwrap();
            assert!(compact(&mut log, Timestamp(i64::MAX / 2)).await.unwrap());
            if round == 1 {
                disk.cut_power_after(steps);
            }
            let _ = checkpoint(&mut log).await;
        }
        let is_over = !disk.is_off();
        read_all(&open_at(&disk.after_kill(), &config, log.recovery_point()).await.unwrap())
            .await
            .unwrap();
        if is_over {
            return;
        }
    }
}

#[tokio::test]
async fn what_this_run_wrote_is_checked_only_when_it_comes_from_the_device() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&LogConfig::default()).await;
    fill(&mut log, 10);
    locate(&log, everything_from(Offset(0))).await.unwrap();
    assert_eq!(disk.bytes_read(), 0);
    disk.flip_bit(&Place::fake(&disk).files(".log")[0], (4 * BATCH_BYTES + 5) * 8).unwrap();
    for _ in 0..2 {
        assert_eq!(locate(&log, everything_from(Offset(0))).await.unwrap().next_offset, Offset(4));
    }
}

/// Writes three segments of ten records, damages them and salvages them. Returns the lost offsets
/// and the remaining ones.
async fn salvage_after(harm: impl FnOnce(&Place)) -> (Vec<Range<i64>>, Vec<i64>) {
    let (disk, config) = (FakeDisk::new(1), small_segments(10 * BATCH_BYTES));
    let config = LogConfig { index_interval_bytes: 2 * BATCH_BYTES, ..config };
    let mut log = Place::fake(&disk).open(&config).await;
    fill(&mut log, 25);
    checkpoint(&mut log).await.unwrap();
    fill(&mut log, 5);
    sync(&mut log).await.unwrap();
    let disk = disk.after_kill();
    harm(&Place::fake(&disk));
    for file in Place::fake(&disk).files("") {
        disk.shared().file(&file).sync().await.unwrap();
    }
    for folder in Place::fake(&disk).folder.ancestors() {
        disk.shared().sync_folder(folder).await.unwrap();
    }
    let salvage = async |disk: &FakeDisk| {
        Log::salvage(disk.shared(), Place::fake(disk).folder, config.clone(), Offset(30)).await
    };
    let open =
        async |disk: &FakeDisk| open_at(disk, &config, RecoveryPoint::default()).await.unwrap();

    let whole_run = disk.copy();
    let lost = salvage(&whole_run).await.unwrap();
    let log = open(&whole_run).await;
    let (bytes, left) = (read_all(&log).await.unwrap(), offsets(&log).await);
    let ends = Batches::new(&bytes).map(|batch| batch.unwrap().header);
    let end = ends.fold(Offset(0), |end, header| {
        assert_eq!(header.base_offset, end, "the offsets have no gap");
        header.next_offset()
    });
    assert_eq!((end, log.end_offset()), (Offset(30), Offset(30)));
    for steps in 0..whole_run.steps() {
        let interrupted = disk.copy();
        interrupted.cut_power_after(steps);
        let _ = salvage(&interrupted).await;
        let rebooted = interrupted.after_power_loss();
        salvage(&rebooted).await.unwrap();
        assert_eq!(offsets(&open(&rebooted).await).await, left, "after {steps} steps");
    }
    (lost.into_iter().map(|range| range.start.0..range.end.0).collect(), left)
}

#[tokio::test]
async fn salvage_gives_up_only_what_cannot_be_read() {
    let segment = |place: &Place, number: usize| place.files(".log")[number].clone();
    let spoil = |number, position| {
        move |place: &Place| place.overwrite(&segment(place, number), position, b"\x7f")
    };
    let harms: [(Harm<'_>, Range<i64>); 8] = [
        (&spoil(0, 3 * BATCH_BYTES + 70), 3..4),
        (&spoil(1, 3 * BATCH_BYTES + 5), 13..14),
        // After a damaged length, salvage resumes at the next index entry.
        (&spoil(1, 4 * BATCH_BYTES + 9), 14..16),
        (&spoil(1, 4 * BATCH_BYTES + 13), 0..0),
        (&|place| place.disk.remove_file(&segment(place, 0)).unwrap(), 0..10),
        (&|place| place.disk.remove_file(&segment(place, 2)).unwrap(), 20..30),
        (&|place| place.disk.file(&segment(place, 1)).truncate(200).unwrap(), 12..20),
        (&|place| place.overwrite(&place.folder.join("checkpoint"), 20, b"!"), 0..0),
    ];
    for (harm, lost) in harms {
        let left = (0..30).filter(|offset| !lost.contains(offset)).collect();
        assert_eq!(
            salvage_after(harm).await,
            (Vec::from_iter(Some(lost).filter(|it| !it.is_empty())), left)
        );
    }
}

#[tokio::test]
async fn aborted_transactions_are_refused_for_a_read_that_retention_has_overtaken() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&small_segments(160)).await;
    append(&mut log, &transactional(1, 0, &[("k", Some("aborted"))]));
    append(&mut log, &marker(1, TransactionOutcome::Abort));
    fill(&mut log, 3);
    let aborted =
        |log: &Log, version| log.aborted_as_of(version, Offset(0), Offset(1)).map(|it| it.len());
    let version = log.aborts_version();
    assert_eq!(aborted(&log, version), Some(1));
    log.advance_start_offset(Offset(4), log.end_offset(), Timestamp(0)).unwrap();
    assert_eq!(aborted(&log, version), None);
}

#[tokio::test]
async fn records_expire_while_a_compaction_runs() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&compacted(150)).await;
    for number in 0..10 {
        append(&mut log, &batch(&[(&number.to_string(), Some("v"))]));
    }
    let (end, now) = (log.end_offset(), Timestamp(0));
    let compaction = log.begin_compaction(end, now).unwrap();
    let cleanup_policy = CleanupPolicy { delete: true, compact: true };
    log.set_config(LogConfig { cleanup_policy, retention_bytes: Some(200), ..compacted(150) });
    log.enforce_retention(end, now);
    assert_eq!(log.start_offset(), Offset(6));
    log.finish_compaction(compaction.run().await).unwrap();
    assert_eq!((log.first_segment_offset(), offsets(&log).await), (Offset(6), vec![6, 7, 8, 9]));
}

#[tokio::test]
async fn a_salvaged_log_opens_again_after_its_last_segment_had_no_valid_batch() {
    let disk = FakeDisk::new(1);
    let config = small_segments(730);
    let place = Place::fake(&disk);
    let mut log = place.open(&config).await;
    fill(&mut log, 10);
    checkpoint(&mut log).await.unwrap();
    fill(&mut log, 1);
    log.close().await;
    place.overwrite(&place.files(".log")[1], 70, b"!");
    Log::salvage(disk.shared(), place.folder.clone(), config.clone(), Offset(10)).await.unwrap();
    let mut log = place.open(&config).await;
    assert_eq!((log.segment_count(), place.files(".cut").len()), (1, 1));
    append(&mut log, &batch(&[("k", Some(&"v".repeat(800)))]));
    log.advance_start_offset(Offset(10), Offset(11), NOW).unwrap();
    checkpoint(&mut log).await.unwrap();
    assert_eq!(place.open(&config).await.end_offset(), Offset(11));
}
