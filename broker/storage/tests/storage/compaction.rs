//! What compaction keeps, and when it runs.

use tidegate_protocol::records::*;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    the_newest_value_stays_and_a_tombstone_stays_for_a_while,
    aborted_records_go_and_then_their_markers
);

/// A segment of this size holds one of these tests' batches.
const TINY_SEGMENT_BYTES: u64 = 130;

async fn the_newest_value_stays_and_a_tombstone_stays_for_a_while(place: Place) {
    let config = compacted(TINY_SEGMENT_BYTES);
    let mut log = place.open(&config).await;
    append(
        &mut log,
        &batch_with(
            BatchHeader::default(),
            Compression::Zstd,
            NOW,
            &[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))],
        ),
    );
    append(&mut log, &batch(&[("a", Some("2")), ("b", None)]));
    append(&mut log, &batch(&[("c", Some("active"))]));
    let old_range = locate(&log, everything_from(Offset(0))).await.unwrap().range;
    assert!(compact(&mut log, NOW).await.unwrap());
    checkpoint(&mut log).await.unwrap();
    assert_holds(&log, [2, 3, 4, 5]).await;
    assert_eq!(rows_of(&Batch::parse(&old_range.read().await.unwrap()).unwrap()).len(), 3);

    let mut log = place.open(&config).await;
    assert!(!compact(&mut log, NOW.plus_ms(99)).await.unwrap());
    assert!(compact(&mut log, NOW.plus_ms(100)).await.unwrap());
    assert_holds(&log, [2, 3, 5]).await;
    assert!(!compact(&mut log, NOW.plus_ms(999)).await.unwrap());
}

async fn aborted_records_go_and_then_their_markers(place: Place) {
    let mut log = place.open(&compacted(TINY_SEGMENT_BYTES)).await;
    for bytes in [
        transactional(1, 0, &[("a", Some("committed"))]),
        marker(1, TransactionOutcome::Commit),
        transactional(1, 1, &[("a", Some("aborted"))]),
        marker(1, TransactionOutcome::Abort),
        transactional(1, 2, &[("b", Some("committed"))]),
        marker(1, TransactionOutcome::Commit),
        transactional(2, 0, &[("a", Some("open"))]),
        batch(&[("b", Some("past the last stable offset"))]),
        batch(&[("c", Some("active"))]),
    ] {
        append(&mut log, &bytes);
    }
    compact(&mut log, NOW).await.unwrap();
    assert_holds(&log, [0, 1, 3, 4, 5, 6, 7, 8]).await;
    assert_eq!(log.aborted_transactions(Offset(0), Offset(9)).len(), 1);
    compact(&mut log, NOW.plus_ms(100)).await.unwrap();
    assert_holds(&log, [0, 1, 4, 5, 6, 7, 8]).await;
    assert_eq!(log.aborted_transactions(Offset(0), Offset(9)), []);
}

#[tokio::test]
async fn a_new_replica_learns_producers_and_routes_from_a_compacted_log() {
    let config = compacted(TINY_SEGMENT_BYTES);
    let mut log = Place::fake(&FakeDisk::new(1)).open(&config).await;
    let position = OutboxPosition { source: 1, leader_epoch: LeaderEpoch(0), offset: Offset(5) };
    append(&mut log, &batch_with(idempotent(1, 7), Compression::Gzip, NOW, &[("k", Some("old"))]));
    append(&mut log, &routed(position, &[("k", Some("old"))]));
    fill(&mut log, 3);
    compact(&mut log, NOW).await.unwrap();
    assert_holds(&log, [3, 4]).await;

    let mut replica = Place::fake(&FakeDisk::new(1)).open(&config).await;
    replica.append_replicated(&stored_bytes(&log).await, NOW).unwrap();
    assert_eq!(replica.producer(ProducerId(1)).unwrap().last_sequence(), Some(7));
    assert_eq!(replica.delivered_position(1), Some((position, Offset(1))));
}

#[tokio::test]
async fn a_read_says_whether_it_may_have_empty_batches() {
    let (place, config) = (Place::fake(&FakeDisk::new(1)), compacted(TINY_SEGMENT_BYTES));
    let mut log = place.open(&config).await;
    let may_have = async |log: &Log| {
        locate(log, everything_from(Offset(0))).await.unwrap().may_have_empty_batches
    };
    append(&mut log, &batch_with(idempotent(1, 7), Compression::None, NOW, &[("k", Some("old"))]));
    fill(&mut log, 3);
    assert!(!may_have(&log).await);
    compact(&mut log, NOW).await.unwrap();
    assert!(may_have(&log).await);
    checkpoint(&mut log).await.unwrap();
    assert!(may_have(&place.open(&config).await).await);
}

#[tokio::test]
async fn lag_and_dirty_ratio_decide_when_it_runs() {
    let config = LogConfig {
        min_compaction_lag_ms: 50,
        max_compaction_lag_ms: 500,
        min_cleanable_dirty_ratio: 0.6,
        ..compacted(146)
    };
    let mut log = Place::fake(&FakeDisk::new(1)).open(&config).await;
    (0..8).for_each(|key| _ = append(&mut log, &batch(&[(&key.to_string(), Some("0000"))])));
    fill(&mut log, 1);
    assert!(!compact(&mut log, NOW.plus_ms(49)).await.unwrap());
    assert!(compact(&mut log, NOW.plus_ms(50)).await.unwrap());
    fill(&mut log, 3);
    assert!(
        !compact(&mut log, NOW.plus_ms(500)).await.unwrap(),
        "a fifth of the closed segments is dirty"
    );
    assert!(compact(&mut log, NOW.plus_ms(501)).await.unwrap());
    fill(&mut log, 1);
    assert_holds(&log, (0..8).chain([11, 12])).await;
}

/// A map of 400 bytes holds 20 keys, and one pass covers 1,600 records.
#[tokio::test]
async fn keys_that_outgrow_the_map_take_one_pass_unless_the_records_are_too_many() {
    for (records_per_round, expected_passes) in [(300, 1), (2000, 2)] {
        let (disk, mut random) = (FakeDisk::new(1), fastrand::Rng::with_seed(7));
        let config = LogConfig {
            dedupe_buffer_bytes: 400,
            min_cleanable_dirty_ratio: 0.0,
            ..compacted(7400)
        };
        let mut log = Place::fake(&disk).open(&config).await;
        let mut newest = std::collections::BTreeMap::new();
        // The later rounds have a clean part, with keys that the dirty part may lack.
        for _ in 0..3 {
            let end = log.end_offset() + records_per_round;
            while log.end_offset() < end {
                // Some batches have more keys than the map.
                let keys = Vec::from_iter((0..random.u8(1..30)).map(|_| random.u8(..).to_string()));
                newest.extend(keys.iter().cloned().zip(log.end_offset().0..));
                let rows = Vec::from_iter(keys.iter().map(|key| (&**key, Some("0000"))));
                append(&mut log, &batch(&rows));
            }
            newest.insert("filler".into(), log.end_offset().0 + 1);
            let filler = "0".repeat(7300);
            (0..2).for_each(|_| _ = append(&mut log, &batch(&[("filler", Some(&filler))])));
            let mut passes = 0;
            while compact(&mut log, NOW).await.unwrap() {
                passes += 1;
            }
            assert_eq!(passes, expected_passes);
            let mut kept = Vec::from_iter(newest.values().copied());
            // The last filler is in the open segment, so the one before it stays too.
            kept.push(log.end_offset().0 - 2);
            kept.sort_unstable();
            assert_holds(&log, kept).await;
            checkpoint(&mut log).await.unwrap();
            let files = disk.shared().list(log.folder()).unwrap();
            assert!(files.iter().all(|file| !file.name.ends_with(".cleaned")), "{files:?}");
        }
    }
}

#[tokio::test]
async fn retention_drops_compacted_records_only_under_compact_and_delete() {
    for (delete, left) in [(false, vec![1, 2, 3]), (true, vec![])] {
        let config = LogConfig {
            cleanup_policy: CleanupPolicy { delete, compact: true },
            retention_ms: Some(1000),
            ..compacted(TINY_SEGMENT_BYTES)
        };
        let mut log = Place::fake(&FakeDisk::new(1)).open(&config).await;
        for key in ["a", "a", "b", "active"] {
            append(&mut log, &batch(&[(key, Some("value"))]));
        }
        assert!(compact(&mut log, NOW).await.unwrap());
        checkpoint(&mut log).await.unwrap();
        log.enforce_retention(Offset(4), NOW.plus_ms(1000));
        assert_holds(&log, [1, 2, 3]).await;
        log.enforce_retention(Offset(4), NOW.plus_ms(1001));
        assert_holds(&log, left).await;
    }
}

/// Segments of ten batches, of which compaction drops the last of each.
fn fill_to_leave_gaps(log: &mut Log) {
    for offset in 0..35 {
        let key = if offset % 10 == 9 { 34 } else { offset };
        append(log, &batch(&[(&format!("{key:04}"), Some("v"))]));
    }
    append(log, &batch(&[("last", Some(&"v".repeat(400)))]));
}

#[tokio::test]
async fn a_compacted_log_is_whole_without_its_checkpoint() {
    let (disk, config) = (FakeDisk::new(1), compacted(730));
    let mut log = Place::fake(&disk).open(&config).await;
    fill_to_leave_gaps(&mut log);
    assert!(compact(&mut log, NOW).await.unwrap());
    checkpoint(&mut log).await.unwrap();
    let without_checkpoint = || {
        let place = Place::fake(&disk.after_kill());
        place.disk.remove_file(&place.folder.join("checkpoint")).unwrap();
        place
    };
    let kept = |end| (0..end).filter(|offset| offset % 10 != 9);
    assert_holds(&without_checkpoint().open(&config).await, kept(36)).await;

    let damaged = without_checkpoint();
    damaged.overwrite(&damaged.files(".log")[1], 2 * 73 + 70, b"!");
    assert_holds(&damaged.open(&config).await, kept(12)).await;
}

#[tokio::test]
async fn a_compaction_that_finds_no_space_gives_it_back_and_pauses() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&compacted(730)).await;
    fill_to_leave_gaps(&mut log);
    let used_bytes = disk.used_bytes();
    disk.set_capacity(Some(used_bytes + 1000));
    assert!(matches!(compact(&mut log, NOW).await, Err(StorageError::Full { .. })));
    assert_eq!(disk.used_bytes(), used_bytes);
    disk.set_capacity(None);
    assert!(!compact(&mut log, NOW.plus_ms(3_599_999)).await.unwrap());
    assert!(compact(&mut log, NOW.plus_ms(3_600_000)).await.unwrap());
}
