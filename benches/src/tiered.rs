//! Reads from tiered storage, beside plain downloads from the same S3 server.
//!
//! A real store has cores and disks of its own. So this one keeps its objects in memory, and gives
//! way to the clients whose latency is measured. What is left of the machine's own effect on them
//! shows beside a download that passes no broker, with the broker's core otherwise free or busy.

use std::path::Path;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::TryStreamExt;
use object_store::aws::AmazonS3Builder;
use object_store::{ObjectStore, ObjectStoreExt};
use tidegate_compat::{Broker, Bucket, Direction, relay, wait_until};

use crate::against_kafka::STORED_BATCH_RECORDS;
use crate::load::Target;
use crate::machine::{BROKER_CORE, beside, in_background, in_foreground, peak_resident_mib, pin};
use crate::rounds::{Bench, RETAINED, cost, launch, new_runtime, throughput};

/// Four times the cache, so that no round finds anything there.
const RECORDS: usize = 1_024_000;
const ADDED_DELAY: Duration = Duration::from_millis(50);
const FETCH_BYTES: i32 = 1 << 20;

const BESIDE_READER: &str = "Beside a remote reader / alone";
const BESIDE_DOWNLOAD: &str = "Beside a download that passes no broker / alone";
const BESIDE_BUSY_CORES: &str = "Beside that download and an idle loop / alone";

/// Every record leaves the disk at once.
pub const OFFLOADED: [(&str, &str); 3] =
    [("remote.storage.enable", "true"), ("local.retention.ms", "1"), ("file.delete.delay.ms", "0")];
pub const OFFLOAD_CHECK: &str = "log.retention.check.interval.ms=100";

pub fn run(bench: &mut Bench) -> Result<()> {
    let bucket = in_background(|| Ok(Bucket::start_in(Path::new("/dev/shm"))))?;
    let near = bucket.port.to_string();
    let far = in_background(|| {
        Ok(relay(near.clone(), |direction| {
            if direction == Direction::ToServer {
                sleep(ADDED_DELAY);
            }
        }))
    })?;
    let (mut broker, mut topics) = start(bench, &bucket.settings())?;
    for (store, address) in [("S3 on loopback", &near), ("50 ms added to each call", &far)] {
        broker.set(&format!("remote.storage.endpoint=http://{address}"));
        let processes = launch(bench, &mut broker)?.0.processes;
        topics.iter_mut().for_each(|topic| topic.processes = processes.clone());
        let ([stored, live], workload) = (&topics, format!("remote reads, {store}"));
        bench.runtime.block_on(stored.await_leaders())?;
        bench.comparison = "A reader from the start / a plain download";
        bench.compare_by(&workload, |_, side| match side {
            0 => cost(stored, || read(stored)),
            _ => download(address).map(|(bytes, time)| throughput(bytes, time)),
        })?;
        if bench.wants(&workload) {
            bench.record(&workload, "peak resident MiB", 0, peak_resident_mib(stored)?);
        }
        compare_latency(bench, BESIDE_READER, store, live, || read(stored))?;
        if bench.has_floors {
            compare_latency(bench, BESIDE_DOWNLOAD, store, live, || Ok(download(address)?.0))?;
            let with_loop = || beside(spin_on_broker_core, || Ok(download(address)?.0));
            compare_latency(bench, BESIDE_BUSY_CORES, store, live, with_loop)?;
        }
    }
    drop((broker, bucket));

    if !bench.wants("5,000 live records a second, a folder") {
        return Ok(());
    }
    let folder = tempfile::tempdir()?;
    let url = format!("remote.storage.url=file://{}", folder.path().display());
    let (_broker, [stored, live]) = start(bench, &[url])?;
    compare_latency(bench, BESIDE_READER, "a folder", &live, || read(&stored))
}

/// A broker with a topic whose records are all in the store, and an ordinary one.
fn start(bench: &Bench, store: &[String]) -> Result<(Broker, [Target; 2])> {
    let mut broker = Broker::new(&[OFFLOAD_CHECK]);
    store.iter().for_each(|setting| broker.set(setting));
    let (target, _) = launch(bench, &mut broker)?;
    let stored = bench.create(&target, "stored", 1, &[&OFFLOADED])?;
    bench.fill(&stored, RECORDS, STORED_BATCH_RECORDS)?;
    wait_until("the records to leave the disk", || {
        file_bytes(&broker.data_dir().join("stored-0")) < 1 << 20
    });
    Ok((broker, [stored, bench.create(&target, "live", 1, &[&RETAINED])?]))
}

/// `other` returns the bytes that it has read.
fn compare_latency(
    bench: &mut Bench,
    comparison: &'static str,
    store: &str,
    live: &Target,
    other: impl Fn() -> Result<usize> + Sync,
) -> Result<()> {
    bench.comparison = comparison;
    bench.compare_by(&format!("5,000 live records a second, {store}"), |bench, side| match side {
        0 => {
            let (started, read_bytes) = (Instant::now(), AtomicUsize::new(0));
            let reading = || other().map(|bytes| _ = read_bytes.fetch_add(bytes, Relaxed));
            let p99 = beside(reading, || in_foreground(|| bench.p99(live)))?;
            Ok([p99, throughput(read_bytes.into_inner(), started.elapsed())].concat())
        }
        _ => in_foreground(|| bench.p99(live)),
    })
}

/// A host may pause a virtual machine whose cores are all busy, whatever they are busy with.
fn spin_on_broker_core() -> Result<()> {
    pin(*BROKER_CORE)?;
    let started = Instant::now();
    while started.elapsed() < Duration::from_millis(10) {}
    Ok(())
}

/// The size of the files in a folder and below it.
pub fn file_bytes(folder: &Path) -> u64 {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let sizes = entries.filter_map(|entry| match entry.metadata().ok()? {
        about if about.is_dir() => Some(file_bytes(&entry.path())),
        about => Some(about.len()),
    });
    sizes.sum()
}

fn read(stored: &Target) -> Result<usize> {
    new_runtime()?.block_on(stored.fetch_all(FETCH_BYTES))
}

/// Gets the segments one after another, each in one call, and keeps nothing. Returns their bytes, and
/// the time that they took.
fn download(address: &str) -> Result<(usize, Duration)> {
    let store = AmazonS3Builder::new()
        .with_endpoint(format!("http://{address}"))
        .with_allow_http(true)
        .with_bucket_name(Bucket::NAME)
        .with_access_key_id(Bucket::KEYS[0])
        .with_secret_access_key(Bucket::KEYS[1])
        .build()?;
    new_runtime()?.block_on(async {
        let objects: Vec<_> = store.list(None).try_collect().await?;
        let (started, mut bytes) = (Instant::now(), 0);
        for segment in objects.iter().filter(|it| it.location.extension() == Some("batches")) {
            let mut parts = store.get(&segment.location).await?.into_stream();
            while let Some(part) = parts.try_next().await? {
                bytes += part.len();
            }
        }
        Ok((bytes, started.elapsed()))
    })
}
