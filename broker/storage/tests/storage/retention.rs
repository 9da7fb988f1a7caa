//! Dropping the oldest segments.

use tidegate_protocol::records::*;
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, ProducerId};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    retention_drops_whole_segments_after_the_delay,
    a_raised_start_offset_survives_a_restart,
    retention_goes_on_past_a_segment_that_was_removed_by_hand,
    a_repeated_checkpoint_goes_on_past_a_segment_that_was_removed_by_hand,
);

async fn retention_goes_on_past_a_segment_that_was_removed_by_hand(place: Place) {
    let config = LogConfig { retention_bytes: Some(1460), ..small_segments(730) };
    let mut log = place.open(&config).await;
    fill(&mut log, 45);
    checkpoint(&mut log).await.unwrap();
    place.disk.remove_file(&place.folder.join("00000000000000000000.log")).unwrap();
    assert!(log.enforce_retention(Offset(45), NOW));
    checkpoint(&mut log).await.unwrap();
    assert_eq!([".deleted", ".log"].map(|extension| place.files(extension).len()), [1, 3]);
    fill(&mut log, 20);
    checkpoint(&mut log).await.unwrap();
    assert_holds(&place.open(&config).await, 20..65).await;
}

async fn a_repeated_checkpoint_goes_on_past_a_segment_that_was_removed_by_hand(place: Place) {
    let config = LogConfig { retention_bytes: Some(1460), ..small_segments(730) };
    let mut log = place.open(&config).await;
    fill(&mut log, 45);
    checkpoint(&mut log).await.unwrap();
    place.disk.remove_file(&place.folder.join("00000000000000000000.log")).unwrap();
    assert!(log.enforce_retention(Offset(45), NOW));
    drop(log.begin_checkpoint(log.end_offset()).unwrap().run().await);
    checkpoint(&mut log).await.unwrap();
    log.begin_purge(NOW.plus_ms(1 << 30)).unwrap().run().await.unwrap();
    assert!(place.files(".deleted").is_empty());
    assert_holds(&place.open(&config).await, 20..45).await;
}

async fn retention_drops_whole_segments_after_the_delay(place: Place) {
    // A batch has 73 bytes, so a segment holds ten.
    let config =
        LogConfig { retention_bytes: Some(1460), file_delete_delay_ms: 500, ..small_segments(730) };
    let mut log = place.open(&config).await;
    fill(&mut log, 45);
    let old_range = locate(&log, everything_from(Offset(0))).await.unwrap().range;
    assert!(log.enforce_retention(Offset(19), NOW));
    assert_eq!(log.start_offset(), Offset(10), "the high watermark holds retention back");
    log.enforce_retention(Offset(45), NOW);
    assert_eq!((log.start_offset(), log.size_bytes()), (Offset(20), 25 * 73));

    checkpoint(&mut log).await.unwrap();
    assert_eq!(
        [".deleted", ".log", ".index"].map(|extension| place.files(extension).len()),
        [2, 3, 3]
    );
    assert!(log.begin_purge(NOW.plus_ms(499)).is_none());
    log.begin_purge(NOW.plus_ms(500)).unwrap().run().await.unwrap();
    assert!(place.files(".deleted").is_empty());
    assert_eq!(Batches::new(&old_range.read().await.unwrap()).flatten().count(), 10);

    log.set_config(LogConfig { retention_ms: Some(1000), ..config.clone() });
    assert!(!log.enforce_retention(Offset(45), NOW.plus_ms(1000)));
    assert!(log.enforce_retention(Offset(45), NOW.plus_ms(1001)));
    checkpoint(&mut log).await.unwrap();
    let mut log = place.open(&config).await;
    assert_eq!(
        (log.start_offset(), log.size_bytes(), log.last_batch_epoch()),
        (Offset(45), 0, Some(LeaderEpoch(0)))
    );
    fill(&mut log, 1);
    assert_holds(&log, [45]).await;
}

async fn a_raised_start_offset_survives_a_restart(place: Place) {
    let mut log = place.open(&small_segments(730)).await;
    fill(&mut log, 30);
    assert_eq!(
        log.advance_start_offset(Offset(26), Offset(25), NOW).unwrap_err().code(),
        ErrorCode::OFFSET_OUT_OF_RANGE
    );
    assert_eq!(log.advance_start_offset(Offset(14), Offset(25), NOW).unwrap(), Offset(14));
    assert_eq!(log.advance_start_offset(Offset(3), Offset(25), NOW).unwrap(), Offset(14));
    let job = log.begin_checkpoint(Offset(25)).unwrap();
    log.finish_checkpoint(job.run().await).unwrap();

    let mut log = place.open(&small_segments(730)).await;
    assert_eq!(
        (log.recovery(), log.checkpointed_high_watermark(), log.segment_count()),
        (Recovery::default(), Offset(25), 2)
    );
    assert!(log.begin_read(everything_from(Offset(13))).is_err());
    assert!(log.begin_checkpoint(Offset(25)).is_none(), "an idle log costs no I/O");
    assert_holds(&log, 14..30).await;
}

#[tokio::test]
async fn releasing_all_that_a_checkpoint_has_seen_syncs_no_records() {
    let disk = FakeDisk::new(1);
    let place = Place::fake(&disk);
    let mut log =
        place.open(&LogConfig { retention_bytes: Some(1000), ..small_segments(730) }).await;
    disk.shared().sync_folder("/".as_ref()).await.unwrap();
    append(&mut log, &batch_with(idempotent(1, 0), Compression::None, NOW, &[("k", Some("0000"))]));
    checkpoint(&mut log).await.unwrap();
    fill(&mut log, 44);
    assert!(log.enforce_retention(Offset(45), NOW));
    release(&mut log).await.unwrap();
    assert_eq!((log.synced_offset(), place.files(".deleted").len()), (Offset(1), 3));
    assert_eq!(log.bytes_since_checkpoint(), 15 * 73);

    let recovered = Place::fake(&disk.after_kill()).open(log.config()).await;
    assert_holds(&recovered, 30..45).await;
    assert_eq!(recovered.producer(ProducerId(1)).unwrap().last_offset, Offset(0));

    let place = Place::fake(&disk.after_kill());
    place.disk.remove_file(&place.folder.join("checkpoint")).unwrap();
    assert_holds(&place.open(log.config()).await, 30..45).await;
}

#[tokio::test]
async fn releasing_segments_never_takes_a_checkpoint_back() {
    let place = Place::fake(&FakeDisk::new(1));
    let mut log =
        place.open(&LogConfig { retention_bytes: Some(1000), ..small_segments(730) }).await;
    fill(&mut log, 35);
    checkpoint(&mut log).await.unwrap();
    fill(&mut log, 10);
    assert!(log.enforce_retention(Offset(45), NOW));
    release(&mut log).await.unwrap();
    assert_eq!((log.synced_offset(), log.bytes_since_checkpoint()), (Offset(45), 0));
}
