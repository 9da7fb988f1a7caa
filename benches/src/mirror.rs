//! A mirror beside MirrorMaker 2, each copying a backlog from Apache Kafka into Tidegate.
//!
//! The source has the load's core. The target has the other, which MirrorMaker shares with it as the
//! mirror does. The clock starts at the first tenth of the copy, so it leaves out MirrorMaker's start.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tidegate_compat::{Broker, Kafka, Process, Server, mirror_maker_single_replicas};
use tidegate_protocol::Timestamp;
use tidegate_protocol::messages::ListOffsetsRequest;
use tidegate_protocol::messages::list_offsets::{ListOffsetsPartition, ListOffsetsTopic};

use crate::against_kafka::{jvm_of, server_jvm};
use crate::load::{Shape, Target};
use crate::machine::{cpu_seconds, on_broker_core, peak_resident_mib};
use crate::rounds::{Bench, CPU, Figures, THROUGHPUT, launch, ms};

const PARTITIONS: i32 = 4;
const BATCH_RECORDS: usize = 16;
const RECORDS: usize = 2_048_000;
const COPY_LIMIT: Duration = Duration::from_secs(600);
const POLL: Duration = Duration::from_millis(20);
const PEAK: &str = "peak resident MiB";

pub fn run(bench: &mut Bench) -> Result<()> {
    let [mut kafka] = Kafka::format(&[], &[]);
    kafka.launch(server_jvm("kafka.Kafka"));
    kafka.wait_until_listening();
    let source = Target::of([(kafka.bootstrap(), kafka.process().id())]);
    for (topic, records) in [("backlog", RECORDS), ("tenth", RECORDS / 10)] {
        let (target, shape) =
            (bench.create(&source, topic, PARTITIONS, &[])?, Shape::of(BATCH_RECORDS));
        let requests = records / BATCH_RECORDS / shape.connections;
        bench.runtime.block_on(target.produce(shape, Duration::MAX, requests))?;
    }
    bench.comparison = "Mirror / MirrorMaker 2";
    bench.compare_by("copy 2 GB", |bench, side| match side {
        0 => with_mirror(bench, &kafka, "backlog", RECORDS),
        _ => with_mirror_maker(bench, &kafka),
    })?;
    bench.comparison = "Lag of 2 GB / Lag of 0.2 GB";
    bench.compare_by("a mirror's memory", |bench, side| {
        let (topic, records) = [("backlog", RECORDS), ("tenth", RECORDS / 10)][side];
        let mut figures = with_mirror(bench, &kafka, topic, records)?;
        figures.retain(|(measure, _)| *measure == PEAK);
        Ok(figures)
    })?;
    bench.comparison = "Stop, promote, start / Promote alone";
    (0..bench.rounds.least).try_for_each(|round| cut_over(bench, &kafka, &source, round))
}

fn start_mirror(bench: &Bench, kafka: &Kafka, topic: &str) -> Result<(Broker, Target, Process)> {
    let mut broker = Broker::new(&[]);
    let (target, _) = launch(bench, &mut broker)?;
    let line = format!("mirror create old --from {} --topic-pattern {topic}", kafka.bootstrap());
    let creating = Process::spawn(&mut broker.cli_command(&line));
    Ok((broker, target, creating))
}

fn with_mirror(bench: &Bench, kafka: &Kafka, topic: &str, records: usize) -> Result<Figures> {
    let (broker, target, _creating) = start_mirror(bench, kafka, topic)?;
    measure(&broker, &target, topic, records)
}

fn with_mirror_maker(bench: &Bench, kafka: &Kafka) -> Result<Figures> {
    let mut broker = Broker::new(&[]);
    let (mut target, _) = launch(bench, &mut broker)?;
    let properties = format!(
        "clusters=from,to
         from.bootstrap.servers={}
         to.bootstrap.servers={}
         from->to.enabled=true
         from->to.topics=backlog
         replication.policy.class=org.apache.kafka.connect.mirror.IdentityReplicationPolicy
         emit.heartbeats.enabled=false
         to->from.emit.heartbeats.enabled=false
         sync.topic.acls.enabled=false
         {}",
        kafka.bootstrap(),
        broker.bootstrap(),
        mirror_maker_single_replicas(),
    );
    broker.write_file("mirror.properties", properties);
    let mut jvm = jvm_of("mirror", "org.apache.kafka.connect.mirror.MirrorMaker");
    let mirror_maker =
        on_broker_core(|| Process::spawn(jvm.arg(broker.folder().join("mirror.properties"))))?;

    // Only its own process counts, although the broker does more for it than for a mirror.
    target.processes = vec![mirror_maker.id()];
    measure(&broker, &target, "backlog", RECORDS)
}

fn measure(broker: &Broker, copier: &Target, topic: &str, records: usize) -> Result<Figures> {
    let partitions = (0..PARTITIONS).map(|partition_index| ListOffsetsPartition {
        partition_index,
        timestamp: Timestamp(-1),
        ..Default::default()
    });
    let topics = vec![ListOffsetsTopic { name: topic.into(), partitions: partitions.collect() }];
    let (request, mut wire, began) =
        (ListOffsetsRequest { topics, ..Default::default() }, broker.wire(), Instant::now());
    let mut reach = |goal: usize| loop {
        let copied: i64 =
            wire.call(&request).topics[0].partitions.iter().map(|it| it.offset.0.max(0)).sum();
        if copied as usize >= goal {
            return Ok((copied as f64, Instant::now(), cpu_seconds(copier)?));
        }
        ensure!(began.elapsed() < COPY_LIMIT, "only {copied} records were copied");
        sleep(POLL);
    };
    let (from, to) = (reach(records / 10)?, reach(records)?);
    let mib = (to.0 - from.0) * Shape::of(1).value_bytes as f64 / f64::from(1 << 20);
    Ok(vec![
        (THROUGHPUT, mib / (to.1 - from.1).as_secs_f64()),
        (CPU, (to.2 - from.2) / mib * 1024.0),
        (PEAK, peak_resident_mib(copier)?),
    ])
}

/// The time from a busy producer's last write at the source to its first one here.
fn cut_over(bench: &mut Bench, kafka: &Kafka, source: &Target, round: usize) -> Result<()> {
    let (topic, shape) = (format!("live-{round}"), Shape { connections: 1, ..Shape::of(1) });
    let live = bench.create(source, &topic, PARTITIONS, &[])?;
    let (broker, target, mut creating) = start_mirror(bench, kafka, &topic)?;
    creating.finish().succeeds();
    bench.runtime.block_on(live.produce(shape, bench.length, usize::MAX))?;
    let stopped = Instant::now();
    broker.admin(&["mirror promote old"]);
    let promoted = stopped.elapsed();
    let moved = Target { topic, partitions: PARTITIONS, ..target };
    bench.runtime.block_on(moved.produce(shape, Duration::MAX, 1))?;
    for (side, time) in [stopped.elapsed(), promoted].into_iter().enumerate() {
        bench.record("a cut-over", "ms", side, ms(time));
    }
    Ok(())
}
