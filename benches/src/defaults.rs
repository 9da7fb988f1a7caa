//! Each broker as it comes, on traffic with keys. Tidegate syncs before it answers, and Kafka does
//! not.

use std::time::Duration;

use anyhow::Result;
use tidegate_compat::{Broker, Cluster, IO_BACKENDS, Kafka, Server, wait_until};

use crate::against_kafka::server_jvm;
use crate::floor::{Method, SyncedServer};
use crate::load::{IN_FLIGHT, Shape, Target};
use crate::machine::{on_broker_core, peak_resident_mib, resident_file_mib, resident_mib};
use crate::rounds::{Bench, CPU, RETENTION_CHECK, Work, launch};

pub const COMPARISON: &str = "Tidegate's defaults / Apache Kafka's";
const RETAINED: [(&str, &str); 3] =
    [("segment.bytes", "16777216"), ("retention.bytes", "16777216"), ("file.delete.delay.ms", "0")];
const KAFKA_SETTINGS: [&str; 2] = [RETENTION_CHECK, "log.initial.task.delay.ms=1000"];
const TOPICS: [KeyedTopic; 4] = [
    KeyedTopic { title: "1 partition", partitions: 1, batch_records: 16 },
    KeyedTopic { title: "16 partitions", partitions: 16, batch_records: 4 },
    WIDE_TOPIC,
    KeyedTopic { title: "1,000 partitions", partitions: 1000, batch_records: 1 },
];
const WIDE_TOPIC: KeyedTopic =
    KeyedTopic { title: "128 partitions", partitions: 128, batch_records: 1 };
const ALL: &str = "all of the above";
const UNLOADED: &str = "the topics, before any record";
const REPLICATED: &str = "three brokers, 128 partitions";
const BACKENDS: &str = "backends, 128 partitions";

/// A topic to which each request writes a batch for every partition.
pub struct KeyedTopic {
    title: &'static str,
    partitions: i32,
    batch_records: usize,
}

impl KeyedTopic {
    pub fn wanted(bench: &Bench) -> Vec<Self> {
        let is_wanted = |topic: &Self| topic.workloads().iter().any(|row| bench.wants(&row.0));
        TOPICS.into_iter().filter(is_wanted).collect()
    }

    pub fn workloads(&self) -> [(String, Work); 2] {
        let full_speed = Work::Produce(Shape::keyed(self.batch_records));
        [
            (format!("full speed, {}", self.title), full_speed),
            (format!("steady, {}", self.title), Work::Latency),
        ]
    }

    pub fn create_on_both(&self, bench: &Bench, brokers: &[Target; 2]) -> Result<[Target; 2]> {
        let name = format!("keyed-{}", self.partitions);
        let [first, second] =
            brokers.each_ref().map(|it| bench.create(it, &name, self.partitions, &[&RETAINED]));
        Ok([first?, second?])
    }
}

pub fn run(bench: &mut Bench, warm_up: Duration) -> Result<()> {
    bench.comparison = COMPARISON;
    compare_one_broker(bench, warm_up)?;
    if bench.wants(REPLICATED) {
        compare_three_brokers(bench, warm_up)?;
    }
    bench.compare_kafka_with_itself();
    if bench.wants(BACKENDS) {
        compare_backends(bench)?;
    }
    Ok(())
}

fn compare_one_broker(bench: &mut Bench, warm_up: Duration) -> Result<()> {
    let wanted = KeyedTopic::wanted(bench);
    if wanted.is_empty() {
        return Ok(());
    }
    let (mut tidegate, [mut kafka]) =
        (Broker::new(&[RETENTION_CHECK]), Kafka::format(&[], &KAFKA_SETTINGS));
    on_broker_core(|| kafka.launch(server_jvm("kafka.Kafka")))?;
    let brokers = [
        launch(bench, &mut tidegate)?.0,
        answering(bench, [(kafka.bootstrap(), kafka.process().id())]),
    ];
    let mut topics = Vec::new();
    for topic in wanted {
        topics.push((topic.workloads(), topic.create_on_both(bench, &brokers)?));
    }
    let mut workloads = Vec::new();
    for (rows, sides) in &topics {
        workloads.extend(rows.iter().map(|(name, work)| (&**name, *work, &sides[..])));
    }
    let unloaded_mib = resident_mib(&brokers[0])?;
    bench.record(UNLOADED, "MiB of that which maps files", 0, resident_file_mib(&brokers[0])?);
    bench.compare_warm(&workloads, warm_up)?;
    for (side, broker) in brokers.iter().enumerate() {
        bench.record(ALL, "peak resident MiB", side, peak_resident_mib(broker)?);
    }
    for (side, mib) in [unloaded_mib, peak_resident_mib(&brokers[1])?].into_iter().enumerate() {
        bench.record(UNLOADED, "resident MiB, against Kafka's peak", side, mib);
    }
    if bench.has_floors {
        for (name, work, sides) in workloads {
            compare_floor(bench, name, work, &sides[1])?;
        }
    }
    bench.comparison = COMPARISON;
    Ok(())
}

/// Shows how near to a goal any server that syncs can get.
fn compare_floor(bench: &mut Bench, workload: &str, work: Work, kafka: &Target) -> Result<()> {
    let partitions = kafka.partitions as usize;
    let methods: &[_] = match (work, partitions) {
        (Work::Produce(_), 1) => &[Method::Segments, Method::Journal],
        (Work::Produce(_), _) | (_, 1) => &[Method::Journal],
        _ => &[],
    };
    for &method in methods {
        bench.comparison = match method {
            Method::Segments => "A bare server that syncs its segments / Apache Kafka",
            Method::Journal => "A bare server with a journal / Apache Kafka",
        };
        let mut bare = SyncedServer::new(method, partitions)?;
        bench.compare_in_turns(workload, [&Target::of([]), kafka], |bench, side| {
            let mut figures = bench.after_lead_in(|length| match (side, work) {
                (0, Work::Produce(shape)) => {
                    let request_bytes = partitions * shape.records * shape.value_bytes;
                    bare.produce(request_bytes, shape.connections * IN_FLIGHT, length)
                }
                (0, _) => bare.latency(length),
                _ => bench.run(work, kafka, length),
            })?;
            figures.retain(|(measure, _)| *measure != CPU);
            Ok(figures)
        })?;
    }
    Ok(())
}

fn compare_three_brokers(bench: &mut Bench, warm_up: Duration) -> Result<()> {
    let mut tidegate = Cluster::new(3, &[RETENTION_CHECK]);
    let mut kafka = Kafka::format::<3>(&[], &KAFKA_SETTINGS);
    on_broker_core(|| {
        tidegate.iter_mut().for_each(|broker| broker.launch());
        kafka.iter_mut().for_each(|broker| broker.launch(server_jvm("kafka.Kafka")));
    })?;
    let brokers = [
        answering(bench, tidegate.iter_mut().map(|it| (it.bootstrap(), it.process().id()))),
        answering(bench, kafka.iter_mut().map(|it| (it.bootstrap(), it.process().id()))),
    ];
    let sides = WIDE_TOPIC.create_on_both(bench, &brokers)?;
    // Each of the four producers has a connection to each broker.
    let work = Work::Produce(Shape { connections: 12, ..Shape::keyed(1) });
    bench.compare_warm(&[(REPLICATED, work, &sides)], warm_up)
}

/// Each broker's backend is set explicitly, because `auto` falls back to threads where io_uring is
/// forbidden.
fn compare_backends(bench: &mut Bench) -> Result<()> {
    bench.comparison = "io_uring / threads";
    let [mut ring, mut threads] = IO_BACKENDS.map(|it| Broker::new(&[RETENTION_CHECK, it]));
    let brokers = [launch(bench, &mut ring)?.0, launch(bench, &mut threads)?.0];
    let sides = WIDE_TOPIC.create_on_both(bench, &brokers)?;
    let full_speed = Work::Produce(Shape::keyed(1));
    bench.compare(&format!("{BACKENDS}, full speed"), full_speed, sides.each_ref())?;
    bench.compare(&format!("{BACKENDS}, steady"), Work::Latency, sides.each_ref())
}

pub fn answering(bench: &Bench, brokers: impl IntoIterator<Item = (String, u32)>) -> Target {
    let brokers = Target::of(brokers);
    for address in &brokers.addresses {
        let one = Target::of([(address.clone(), 0)]);
        wait_until("a broker to answer", || bench.runtime.block_on(one.connect()).is_ok());
    }
    brokers
}
