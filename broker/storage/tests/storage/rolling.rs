//! When a segment rolls.

use std::collections::BTreeSet;

use tidegate_protocol::LeaderEpoch;
use tidegate_protocol::records::*;
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(segments_roll_by_size_and_age);

async fn segments_roll_by_size_and_age(place: Place) {
    let mut log = place.open(&LogConfig { segment_ms: 100, ..small_segments(730) }).await;
    assert!(place.files("").is_empty(), "an empty log has no files");
    fill(&mut log, 11);
    let bytes = batch(&[("k", None)]);
    let late = Batch::parse(&bytes).unwrap();
    for delay_ms in [100, 101] {
        log.append(&late.header, late.payload(), LeaderEpoch(0), NOW.plus_ms(delay_ms)).unwrap();
    }
    assert_eq!(
        place.files(".log"),
        [0, 10, 12].map(|base| place.folder.join(format!("{base:020}.log")))
    );
    append(&mut log, &batch(&[("k", Some(&"v".repeat(730)))]));
    fill(&mut log, 1);
    assert_eq!(log.segment_count(), 5, "an oversized batch has a segment to itself");
}

/// Appends a record every 10 ms, and gives the distinct record counts of the closed segments.
async fn segment_lengths(config: LogConfig) -> BTreeSet<i64> {
    let place = Place::fake(&FakeDisk::new(1));
    let mut log = place.open(&config).await;
    for step in 0..1000 {
        let now = NOW.plus_ms(step * 10);
        let bytes = batch_with(BatchHeader::default(), Compression::None, now, &[("k", None)]);
        let batch = Batch::parse(&bytes).unwrap();
        log.append(&batch.header, batch.payload(), LeaderEpoch(0), now).unwrap();
    }
    let files = place.files(".log");
    let names = files.iter().map(|path| path.file_stem().unwrap().to_str().unwrap());
    let mut bases: Vec<i64> = names.map(|name| name.parse().unwrap()).collect();
    bases.sort();
    bases.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[tokio::test]
async fn a_full_index_rolls_its_segment() {
    // Each batch but a segment's first gets an entry of 8 bytes.
    let dense = LogConfig { index_interval_bytes: 1, ..LogConfig::default() };
    assert_eq!(segment_lengths(dense.clone()).await, [].into());
    assert_eq!(segment_lengths(LogConfig { segment_index_bytes: 80, ..dense }).await, [11].into());
}

#[tokio::test]
async fn jitter_shortens_each_segment_by_its_own_amount() {
    let steady = LogConfig { segment_ms: 1000, ..LogConfig::default() };
    assert_eq!(segment_lengths(steady.clone()).await, [101].into());
    let lengths = segment_lengths(LogConfig { segment_jitter_ms: 500, ..steady }).await;
    assert!(lengths.len() > 1 && lengths.iter().all(|it| (51..=101).contains(it)), "{lengths:?}");
}
