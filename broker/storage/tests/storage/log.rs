//! Appending and reading.

use std::io::Read;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use tidegate_protocol::records::*;
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset, Timestamp};
use tidegate_storage::*;

use crate::harness::*;

on_every_disk!(
    appending_many_at_once_stores_what_appending_each_does,
    reads_give_whole_batches_within_their_limits,
    a_range_can_be_copied_and_sent,
    lookups_by_time_look_inside_batches,
);

async fn reads_give_whole_batches_within_their_limits(place: Place) {
    let config = small_segments(60_000);
    let mut log = place.open(&config).await;
    let mut random = fastrand::Rng::with_seed(7);
    let mut headers = Vec::new();
    for _ in 0..900 {
        let longest = if random.bool() { 80 } else { 400 };
        let value = "v".repeat(random.usize(..longest));
        let bytes = batch(&vec![("k", Some(&*value)); random.usize(1..4)]);
        headers.push(BatchHeader {
            base_offset: append(&mut log, &bytes),
            ..BatchHeader::parse(&bytes).unwrap()
        });
    }
    for _ in ["as written", "reopened"] {
        for _ in 0..600 {
            let offset = Offset(random.i64(0..log.end_offset().0));
            let first_batch = if random.bool() { FirstBatch::MustFit } else { FirstBatch::AnySize };
            let request = ReadRequest {
                offset,
                max_bytes: random.usize(..1500),
                end_offset: offset + random.i64(0..30),
                first_batch,
            };
            let first = headers.iter().find(|header| header.last_offset() >= offset).unwrap();
            let first_passes = first.next_offset() <= request.end_offset
                && (first.size_bytes <= request.max_bytes || first_batch == FirstBatch::AnySize);
            let located = locate(&log, request).await;
            assert_eq!(located.is_some(), first_passes, "{request:?}");
            let Some(located) = located else { continue };
            let bytes = located.range.read().await.unwrap();
            let read: Vec<_> = Batches::new(&bytes).map(|batch| batch.unwrap().header).collect();
            assert_eq!(read[0].base_offset, first.base_offset);
            assert_eq!(read[read.len() - 1].next_offset(), located.next_offset);
            assert!(
                located.next_offset <= request.end_offset
                    && (bytes.len() <= request.max_bytes || read.len() == 1)
            );
        }
        checkpoint(&mut log).await.unwrap();
        log = place.open(&config).await;
    }
    assert!(locate(&log, everything_from(log.end_offset())).await.is_none());
    assert_eq!(
        log.begin_read(everything_from(log.end_offset() + 1)).unwrap_err().code(),
        ErrorCode::OFFSET_OUT_OF_RANGE
    );
}

async fn a_range_can_be_copied_and_sent(place: Place) {
    let mut log = place.open(&LogConfig::default()).await;
    fill(&mut log, 2);
    try_append(&mut log, &batch(&[("k", None)]), 9).unwrap();
    let range = locate(&log, everything_from(Offset(2))).await.unwrap().range;
    range.warm().await.unwrap();
    let mut copied = vec![1];
    range.copy_to(&mut copied).unwrap();
    let stored = Batch::parse(&copied[1..]).unwrap();
    assert_eq!(
        (stored.header.leader_epoch, rows_of(&stored)),
        (LeaderEpoch(9), vec![(2, "k".into(), None)])
    );

    let (sender, mut receiver) = UnixStream::pair().unwrap();
    assert_eq!(range.send_to(sender.as_fd(), 5).unwrap(), range.len - 5);
    drop(sender);
    let mut received = Vec::new();
    receiver.read_to_end(&mut received).unwrap();
    assert_eq!(received, copied[6..]);
}

async fn lookups_by_time_look_inside_batches(place: Place) {
    let mut log = place.open(&small_segments(12_000)).await;
    let mut random = fastrand::Rng::with_seed(3);
    let times: Vec<i64> = (0..900).map(|index| index * 2 + random.i64(0..60)).collect();
    for (index, times) in times.chunks(3).enumerate() {
        let mut builder = BatchBuilder::new(Compression::ALL[index % 5]);
        times.iter().for_each(|&time| builder.push(Timestamp(time), Some(b"k"), None, &[]));
        append(&mut log, &builder.finish());
    }
    for round in 0..60 {
        let start = log.advance_start_offset(Offset(round * 7), log.end_offset(), NOW).unwrap().0;
        let end = random.i64(start..=900);
        let in_range = || (start..end).map(|offset| (offset, times[offset as usize]));
        let target = random.i64(0..1900);
        for (query, time) in [
            (TimeQuery::AtOrAfter(Timestamp(target)), Some(target)),
            (TimeQuery::Max, in_range().map(|record| record.1).max()),
        ] {
            let found = log.begin_lookup(query, Offset(end)).unwrap().run().await.unwrap();
            let expected = in_range().find(|record| Some(record.1) >= time);
            assert_eq!(
                found.map(|found| (found.offset.0, found.timestamp.0)),
                expected,
                "{query:?} in {start}..{end}"
            );
        }
    }
}

#[tokio::test]
async fn sequential_and_tailing_readers_locate_without_reading() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&LogConfig::default()).await;
    let bytes = batch(&[("k", Some(&"v".repeat(950)))]);
    (0..1000).for_each(|_| _ = append(&mut log, &bytes));
    let mut offset = Offset::ZERO;
    while let Some(located) = locate(
        &log,
        ReadRequest { max_bytes: 16 << 10, end_offset: Offset(997), ..everything_from(offset) },
    )
    .await
    {
        offset = located.next_offset;
    }
    assert_eq!(offset, Offset(997));
    assert_eq!(
        locate(&log, ReadRequest { end_offset: Offset(999), ..everything_from(offset) })
            .await
            .unwrap()
            .range
            .len,
        2 * bytes.len()
    );
    assert_eq!(disk.bytes_read(), 0);
}

#[tokio::test]
async fn batches_over_the_limit_are_located_without_reading() {
    let disk = FakeDisk::new(1);
    let mut log = Place::fake(&disk).open(&LogConfig::default()).await;
    let bytes = batch(&[("k", Some(&"v".repeat(5000)))]);
    (0..400).for_each(|_| _ = append(&mut log, &bytes));
    for offset in (0..399).map(Offset) {
        let request = ReadRequest { max_bytes: 1000, ..everything_from(offset) };
        let located = locate(&log, request).await.unwrap();
        assert_eq!((located.range.len, located.next_offset), (bytes.len(), offset + 1));
        let strict = ReadRequest { first_batch: FirstBatch::MustFit, ..request };
        assert!(locate(&log, strict).await.is_none());
    }
    assert_eq!(disk.bytes_read(), 0);
}

async fn appending_many_at_once_stores_what_appending_each_does(place: Place) {
    let config = small_segments(700_000);
    let mut together = place.open(&config).await;
    let apart = Place::fake(&FakeDisk::new(2));
    let mut single = apart.open(&config).await;
    // Enough batches to need more than one system call and more than one segment.
    let batches = Vec::from_iter((0..2000).map(|it| batch(&[("k", Some(&"v".repeat(it % 900)))])));
    batches.iter().for_each(|bytes| _ = append(&mut single, bytes));
    let parsed = batches.iter().map(|bytes| Batch::parse(bytes).unwrap());
    together.append_all(parsed.map(|it| (it.header, it.payload())), LeaderEpoch(0), NOW).unwrap();
    assert!(stored_bytes(&together).await == stored_bytes(&single).await);
    assert_eq!((place.files(".log").len(), apart.files(".log").len()), (2, 2));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn cold_ranges_are_noticed_and_warmed() {
    for backend in [IoBackend::Uring, IoBackend::Threads] {
        let place = Place::real(backend);
        let mut log = place.open(&LogConfig::default()).await;
        append(&mut log, &batch(&[("k", Some(&"v".repeat(3 << 20)))]));
        checkpoint(&mut log).await.unwrap();
        let path = &place.files(".log")[0];
        let fresh_handle = || FileRange {
            file: place.disk.file(path),
            position: 0,
            len: log.size_bytes() as usize,
        };
        let is_cached = || fresh_handle().file.is_probably_cached(0, log.size_bytes() as usize);
        let evict = || {
            rustix::fs::fadvise(
                std::fs::File::open(path).unwrap(),
                0,
                None,
                rustix::fs::Advice::DontNeed,
            )
            .unwrap()
        };
        evict();
        assert!(!is_cached());
        fresh_handle().warm().await.unwrap();
        assert!(is_cached());
        let in_use = fresh_handle().file;
        assert!(in_use.is_probably_cached(0, 9000) && in_use.is_cached_now(0, 9000));
        evict();
        assert!(!in_use.is_cached_now(0, 9000));
        let (short, is_short_cached) =
            (|| fresh_handle().slice(0, 9000), |it: FileRange| it.file.is_probably_cached(0, 9000));
        assert!(!is_short_cached(short()));
        short().warm().await.unwrap();
        assert!(is_short_cached(short()));
        let beyond_the_end = FileRange { len: 8 << 20, ..fresh_handle() }.warm().await.unwrap_err();
        assert!(beyond_the_end.to_string().contains("end of file"), "{beyond_the_end}");
        evict();
        Batch::parse(&fresh_handle().read().await.unwrap()).unwrap().verify_crc().unwrap();
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn an_idle_log_holds_no_descriptor() {
    let place = Place::real(IoBackend::Threads);
    let descriptors = || {
        let targets = std::fs::read_dir("/proc/self/fd")
            .unwrap()
            .flatten()
            .flat_map(|entry| std::fs::read_link(entry.path()));
        targets.filter(|target| target.starts_with(place.folder.canonicalize().unwrap())).count()
    };
    let mut log = place.open(&small_segments(730)).await;
    fill(&mut log, 15);
    assert_eq!(descriptors(), 2);
    tokio::time::sleep(std::time::Duration::from_secs(30)).await;
    assert_eq!(descriptors(), 0);
    fill(&mut log, 1);
    assert_holds(&log, 0..16).await;
}
