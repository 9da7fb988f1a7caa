//! More partitions, more bytes and more keys.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidegate_compat::{Cluster, Server, Wire, batches, now_ms, wait_until};
use tidegate_protocol::Timestamp;
use tidegate_protocol::messages::create_topics::{CreatableTopic, CreateTopicsRequest};
use tidegate_protocol::records::{BatchBuilder, Compression};

use super::{NO_CHECKPOINTS, RESTART, SCALES, crash, start};
use crate::floor::idle_percent;
use crate::load::{Shape, Target};
use crate::machine::{cpu_seconds, on_broker_core, open_files, peak_resident_mib, resident_mib};
use crate::rounds::{Bench, RESIDENT, Work, cost};

/// Long enough for the broker to checkpoint the logs that were written, and to close their files.
const SETTLING: Duration = Duration::from_secs(100);
/// Long enough to include a round of checkpoints, which visits every partition.
const IDLE: Duration = Duration::from_secs(60);
/// How often heartbeats and Raft wake a broker of three.
const IDLE_WAKES_PER_SECOND: u32 = 27;

pub fn partitions(bench: &mut Bench, name: &str) -> Result<()> {
    let spread = Shape { batches_per_request: 100, ..Shape::of(1) };
    let mut sides = Vec::new();
    for scale in SCALES {
        let (broker, topic) = start(bench, &[], scale as i32 * 1000, &[])?;
        let each_once =
            topic.produce(Shape { connections: 1, ..spread }, Duration::MAX, scale * 10);
        bench.runtime.block_on(each_once)?;
        sides.push((broker, topic));
    }
    for (side, (_, topic)) in sides.iter().enumerate() {
        bench.record(name, "open files after a write to each", side, open_files(topic)?);
    }
    let before = [cpu_seconds(&sides[0].1)?, cpu_seconds(&sides[1].1)?];
    std::thread::sleep(SETTLING);
    for (side, (_, topic)) in sides.iter().enumerate() {
        let spent = cpu_seconds(topic)? - before[side];
        bench.record(name, "CPU seconds to checkpoint them all", side, spent);
    }
    record_idle(bench, name, [&sides[0].1, &sides[1].1])?;
    // Measure reads before the next writes, whose checkpoints would add to the cost of the reads.
    bench.compare_by(&format!("{name}, one read in a session of all"), |bench, side| {
        let topic = &sides[side].1;
        cost(topic, || bench.runtime.block_on(topic.fetch_in_session(bench.length)))
    })?;
    for (side, (broker, topic)) in sides.iter_mut().enumerate() {
        let ready = crash(bench, broker, topic)?;
        bench.record(name, RESTART, side, ready);
    }
    bench.compare(name, Work::Produce(spread), [&sides[0].1, &sides[1].1])
}

pub fn topics(bench: &mut Bench, name: &str) -> Result<()> {
    // ext4 is slow to create files after many were deleted, so the folders stay until the end.
    let mut stopped = Vec::new();
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (broker, first) = start(bench, &[], 1, &[])?;
        let (mut wire, cpu_before) = (broker.wire(), cpu_seconds(&first)?);
        for number in 0..scale * 1000 {
            let topics = vec![CreatableTopic {
                name: format!("shop.topic_{number}"),
                num_partitions: 1,
                replication_factor: 1,
                ..Default::default()
            }];
            let request = CreateTopicsRequest { topics, timeout_ms: 60_000, validate_only: false };
            let created = wire.call(&request).topics.remove(0);
            ensure!(created.error_code.is_ok(), "cannot create a topic: {created:?}");
        }
        bench.record(name, "CPU seconds", side, cpu_seconds(&first)? - cpu_before);
        stopped.push_mut(broker).kill();
    }
    Ok(())
}

/// Every partition is sent one record, in requests of 100, and routes it to another. The first
/// round also creates each partition's files.
pub fn routed_records(bench: &mut Bench, name: &str, requests: usize) -> Result<()> {
    let spread = Shape { batches_per_request: 100, connections: 1, ..Shape::of(1) };
    let mut stopped = Vec::new();
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (broker, topic) =
            start(bench, &[NO_CHECKPOINTS], (scale * requests * 100) as i32, &[])?;
        broker.admin(&["plugin attach round-robin --topic grown"]);
        let later = std::iter::repeat_n("CPU seconds for a later one", bench.rounds.least);
        for measure in std::iter::once("CPU seconds for the first").chain(later) {
            let cpu_before = cpu_seconds(&topic)?;
            bench.runtime.block_on(topic.produce(spread, Duration::MAX, scale * requests))?;
            bench.record(name, measure, side, cpu_seconds(&topic)? - cpu_before);
        }
        stopped.push_mut(broker).kill();
    }
    Ok(())
}

/// Each of three brokers has a replica of every partition.
pub fn replicated_partitions(bench: &mut Bench, name: &str) -> Result<()> {
    let mut sides = Vec::new();
    for scale in SCALES {
        let mut cluster = Cluster::new(3, &[]);
        on_broker_core(|| cluster.restart())?;
        let members = cluster.iter_mut().map(|it| (it.bootstrap(), it.process().id()));
        let topic = bench.create(&Target::of(members), "grown", scale as i32 * 1000, &[])?;
        sides.push((cluster, topic));
    }
    // The brokers settle meanwhile.
    let floor = idle_percent(IDLE_WAKES_PER_SECOND, SETTLING)?;
    bench.record(name, "idle % of a core for a bare server that wakes as often", 1, floor);
    record_idle(bench, name, [&sides[0].1, &sides[1].1])
}

/// The figures are for one broker.
fn record_idle(bench: &mut Bench, name: &str, sides: [&Target; 2]) -> Result<()> {
    let before = [cpu_seconds(sides[0])?, cpu_seconds(sides[1])?];
    std::thread::sleep(IDLE);
    for (side, topic) in sides.into_iter().enumerate() {
        let brokers = topic.processes.len() as f64;
        let idle = (cpu_seconds(topic)? - before[side]) / IDLE.as_secs_f64() * 100.0;
        bench.record(name, "idle % of a core", side, idle / brokers);
        bench.record(name, RESIDENT, side, resident_mib(topic)? / brokers);
    }
    Ok(())
}

/// The names of the read workloads of [`size`], each with the number of positions that it reads at.
pub fn reads(name: &str) -> impl Iterator<Item = (String, i64)> {
    let reaches = [("at 1,000 places", 1000), ("anywhere", i64::MAX)].into_iter();
    reaches.map(move |(reach, places)| (format!("{name}, read {reach}"), places))
}

/// Measures fetches of single batches, and a restart after a checkpoint. Fetches at 1,000 positions
/// stay in the page cache whatever the size of the log, so they show the broker's own cost.
pub fn size(bench: &mut Bench, name: &str) -> Result<()> {
    const BATCH_RECORDS: usize = 16;
    let mut sides = Vec::new();
    for scale in SCALES {
        let (broker, topic) =
            start(bench, &["log.flush.offset.checkpoint.interval.ms=2000"], 1, &[])?;
        bench.fill(&topic, scale << 20, BATCH_RECORDS)?;
        sides.push((broker, topic));
    }
    for (row, places) in reads(name) {
        bench.compare_by(&row, |bench, side| {
            let topic = &sides[side].1;
            let seeking = topic.seek(BATCH_RECORDS as i64, places, bench.length);
            cost(topic, || bench.runtime.block_on(seeking))
        })?;
    }
    for (side, (broker, topic)) in sides.iter_mut().enumerate() {
        let figures =
            vec![(RESIDENT, resident_mib(topic)?), (RESTART, crash(bench, broker, topic)?)];
        bench.record_all(name, side, figures);
    }
    Ok(())
}

/// Each key is written twice, and the time runs until every first copy is gone.
pub fn compaction(bench: &mut Bench, name: &str) -> Result<()> {
    const SEGMENT_MB: u64 = 16;
    for (side, scale) in SCALES.into_iter().enumerate() {
        let (broker, topic) = start(
            bench,
            &["log.cleaner.backoff.ms=20"],
            1,
            &[("segment.bytes", &format!("{SEGMENT_MB}000000"))],
        )?;
        let (keys, mut wire) = (scale as u64 * 1_000_000, broker.wire());
        for first in (0..keys * 2).step_by(10_000) {
            append(&mut wire, (first..first + 10_000).map(|number| number % keys), &[7; 16])?;
        }
        // The last segment is never compacted, so the keys must lie before it.
        (0..SEGMENT_MB).try_for_each(|_| append(&mut wire, [keys], &[7; 1_000_000]))?;
        let (cpu_before, started) = (cpu_seconds(&topic)?, Instant::now());
        broker.admin(&["topic alter grown --config cleanup.policy=compact --config min.cleanable.dirty.ratio=0.01"]);
        wire.partition_max_bytes = 1;
        wait_until("the first copies to go", || {
            batches(&wire.fetch("grown", 0, 0))[0].0.base_offset.0 >= keys as i64
        });
        let figures = vec![
            ("seconds", started.elapsed().as_secs_f64()),
            ("CPU seconds", cpu_seconds(&topic)? - cpu_before),
            ("peak resident MiB", peak_resident_mib(&topic)?),
        ];
        bench.record_all(name, side, figures);
    }
    Ok(())
}

fn append(wire: &mut Wire, keys: impl IntoIterator<Item = u64>, value: &[u8]) -> Result<()> {
    let (mut builder, now) = (BatchBuilder::new(Compression::None), Timestamp(now_ms()));
    keys.into_iter().for_each(|key| builder.push(now, Some(&key.to_be_bytes()), Some(value), &[]));
    let reply = wire.produce("grown", 0, &builder.finish().into());
    ensure!(reply.error_code.is_ok(), "produce failed: {reply:?}");
    Ok(())
}
