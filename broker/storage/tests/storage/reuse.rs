//! A log that writes over the files of its discarded segments.

use tidegate_protocol::records::*;
use tidegate_protocol::{LeaderEpoch, Offset, Timestamp};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    old_bytes_after_the_last_batch_are_neither_records_nor_damage,
    a_file_that_is_being_read_is_not_reused,
);

/// Each segment holds ten of `fill`'s batches.
fn reusing() -> LogConfig {
    LogConfig { reuses_files: true, ..small_segments(730) }
}

async fn discard_all(log: &mut Log) {
    log.advance_start_offset(log.end_offset(), log.end_offset(), NOW).unwrap();
    log.enforce_retention(log.end_offset(), NOW);
    release(log).await.unwrap();
}

#[tokio::test]
async fn the_last_segment_outlasts_the_start_offset_and_takes_further_batches() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&reusing()).await;
    fill(&mut log, 13);
    log.advance_start_offset(Offset(13), Offset(13), NOW).unwrap();
    checkpoint(&mut log).await.unwrap();
    let reopened = Place::fake(&disk.copy().after_kill()).open(&reusing()).await;
    assert_eq!([reopened.start_offset(), reopened.end_offset()], [Offset(13); 2]);
    fill(&mut log, 2);
    assert_eq!((log.segment_count(), log.first_segment_offset()), (1, Offset(10)));
    assert_holds(&Place::fake(&disk.after_kill()).open(&reusing()).await, 13..15).await;
}

async fn old_bytes_after_the_last_batch_are_neither_records_nor_damage(place: Place) {
    let mut log = place.open(&reusing()).await;
    fill(&mut log, 10);
    discard_all(&mut log).await;
    fill(&mut log, 3);
    let sizes = place.files(".log").into_iter().map(|path| place.disk.file(&path).size_bytes());
    assert_eq!(Vec::from_iter(sizes.map(Result::unwrap)), [730]);
    assert_eq!(place.files(".deleted").len(), 0);
    log.close().await;

    let log = place.open(&reusing()).await;
    assert_holds(&log, 10..13).await;
    assert_eq!((log.recovery().cut_bytes, place.files(".cut").len()), (0, 0));
}

async fn a_file_that_is_being_read_is_not_reused(place: Place) {
    let mut log = place.open(&reusing()).await;
    fill(&mut log, 10);
    let range = locate(&log, everything_from(Offset::ZERO)).await.unwrap().range;
    let before = range.read().await.unwrap();
    discard_all(&mut log).await;
    fill(&mut log, 3);
    assert_eq!((range.read().await.unwrap(), place.files(".deleted").len()), (before, 1));
}

/// Plants a forged batch for offset 3 in an old record's value, just where the new batches will
/// end. Returns where the log ends after a crash. The forger's guess at the secret is off by
/// `error`.
async fn end_after_planting(error: i64) -> Offset {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&reusing()).await;
    fill(&mut log, 1);
    let secret = Batch::parse(&stored_bytes(&log).await).unwrap().header.base_timestamp;
    let (guess, base_offset) = (Timestamp(secret.0.wrapping_add(3 + error)), Offset(3));
    let header = BatchHeader { base_offset, leader_epoch: LeaderEpoch(0), ..Default::default() };
    let planted = batch_with(header, Compression::None, guess, &[("k", Some("forged"))]);
    let mut carrier = BatchBuilder::new(Compression::None);
    carrier.push(NOW, Some(b"pad!"), Some(&planted), &[]);
    let carrier = carrier.finish();
    assert_eq!(carrier[73..][..planted.len()], planted);
    append(&mut log, &carrier);
    discard_all(&mut log).await;

    let mut twice_as_long = BatchBuilder::new(Compression::None);
    twice_as_long.push(NOW, None, Some(&[0; 76]), &[]);
    let twice_as_long = twice_as_long.finish();
    assert_eq!(twice_as_long.len(), 2 * 73);
    append(&mut log, &twice_as_long);
    Place::fake(&disk.after_kill()).open(&reusing()).await.end_offset()
}

#[tokio::test]
async fn a_client_cannot_plant_a_batch_without_knowing_the_secret() {
    assert_eq!(end_after_planting(1).await, Offset(3));
    assert_eq!(end_after_planting(0).await, Offset(4), "the secret is what stops it");
}

#[tokio::test]
async fn a_torn_write_does_not_give_an_old_batch_a_new_offset() {
    let disk = FakeDisk::new(1);
    let place = Place::fake(&disk);
    let mut log = place.open(&reusing()).await;
    fill(&mut log, 10);
    discard_all(&mut log).await;
    fill(&mut log, 3);
    place.overwrite(&place.files(".log")[0], 3 * 73, &13_i64.to_be_bytes());
    assert_holds(&Place::fake(&disk.after_kill()).open(&reusing()).await, 10..13).await;
}

#[tokio::test]
async fn a_new_leaders_secret_starts_a_segment() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&reusing()).await;
    let replicated = [500, 500, 900, 900].into_iter().zip(0..).flat_map(|(secret, offset)| {
        let header = BatchHeader { base_offset: Offset(offset), ..Default::default() };
        batch_with(header, Compression::None, Timestamp(secret + offset), &[("k", None)])
    });
    log.append_replicated(&Vec::from_iter(replicated), NOW).unwrap();
    assert_eq!(log.segment_count(), 2);
    assert_holds(&Place::fake(&disk.after_kill()).open(&reusing()).await, 0..4).await;
}

#[tokio::test]
async fn old_bytes_at_the_end_of_a_closed_segment_are_no_loss() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&reusing()).await;
    fill(&mut log, 10);
    discard_all(&mut log).await;
    fill(&mut log, 3);
    append(&mut log, &batch(&[("k", Some(&"v".repeat(600)))]));
    sync(&mut log).await.unwrap();
    assert_eq!(log.segment_count(), 2);
    let (disk, folder) = (disk.after_kill().shared(), log.folder().to_owned());
    let reopened = Log::open_at(disk, folder, reusing(), log.recovery_point()).await.unwrap();
    assert_eq!(reopened.end_offset(), Offset(14));
}

#[tokio::test]
async fn a_last_batch_with_a_flipped_bit_in_its_leader_epoch_is_not_recovered() {
    for bit in 0..31 {
        let disk = FakeDisk::new(1);
        let place = Place::fake(&disk);
        let mut log = place.open(&reusing()).await;
        fill(&mut log, 1);
        log.close().await;
        disk.flip_bit(&place.files(".log")[0], (15 - bit / 8) * 8 + bit % 8).unwrap();
        assert_eq!(place.open(&reusing()).await.end_offset(), Offset(0), "bit {bit}");
    }
}
