//! Tidegate beside Apache Kafka, at equal durability.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use tidegate_client::TlsProperties;
use tidegate_compat::{Authority, Broker, Kafka, Port, Server, installed};
use tidegate_protocol::Offset;
use tidegate_protocol::records::{Batch, Compression};

use crate::floor::BareServer;
use crate::load::{IN_FLIGHT, Shape, Target};
use crate::machine::{evict, on_broker_core, resident_mib};
use crate::perf_tools;
use crate::rounds::{
    Bench, Figures, RESIDENT, RETAINED, RETENTION_CHECK, Work, cost, launch, ms, new_runtime,
};

pub const STORED_RECORDS: usize = 256_000;
pub const STORED_BATCH_RECORDS: usize = 16;
const SMALL_FETCH: (&str, Work) =
    ("fetch, 16 KiB", Work::Fetch { max_bytes: 16 << 10, readers: 1 });
const LARGE_FETCH: (&str, Work) = ("fetch, 1 MB", Work::Fetch { max_bytes: 1 << 20, readers: 1 });
const SMALL_FETCH_AHEAD: (&str, Work) = (
    "fetch, 16 KiB, 5 in flight",
    Work::FetchAhead { max_bytes: 16 << 10, batch_records: STORED_BATCH_RECORDS },
);

/// The topic configs for each durability: Tidegate's first, then Kafka's.
pub const UNSYNCED: [&[(&str, &str)]; 2] = [&[("durability", "write")], &[]];
pub const SYNCED: [&[(&str, &str)]; 2] = [&[], &[("flush.messages", "1")]];

/// A JVM with the flags of `kafka-server-start`. They override the flags that make the tests' JVMs
/// start quickly.
pub fn server_jvm(class: &str) -> Command {
    jvm_of("java", class)
}

/// `jars` is the name of an installed class path.
pub fn jvm_of(jars: &'static str, class: &str) -> Command {
    let mut java = Command::new("java");
    java.arg(format!("@{}", installed(jars).display()));
    java.args(["-XX:-UseSerialGC", "-XX:+UseG1GC", "-XX:TieredStopAtLevel=4", "-Xms1g", "-Xmx1g"]);
    java.args([
        "-XX:MaxGCPauseMillis=20",
        "-XX:InitiatingHeapOccupancyPercent=35",
        "-XX:MaxInlineLevel=15",
        class,
    ]);
    java
}

pub fn run(bench: &mut Bench, warm_up: Duration) -> Result<()> {
    bench.comparison = "Tidegate / Apache Kafka";
    let authority = Authority::generate();
    let keystore = format!("ssl.keystore.location={}", authority.issue("broker").display());
    let secure_ports = [Port::reserve(), Port::reserve()];
    let mut broker = Broker::new(&[RETENTION_CHECK, &keystore]);
    broker.set(&format!("listeners=PLAINTEXT://{},SSL://{}", broker.kafka, secure_ports[0]));
    let (tidegate, ready) = launch(bench, &mut broker)?;
    let settings = [
        RETENTION_CHECK,
        "log.initial.task.delay.ms=1000",
        &keystore,
        "ssl.keystore.type=PEM",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,CONTROLLER:PLAINTEXT",
    ];
    let [mut kafka] = Kafka::format(&[&format!("SSL://{}", secure_ports[1])], &settings);
    let jvm = server_jvm("kafka.Kafka");
    let started = Instant::now();
    on_broker_core(|| kafka.launch(jvm))?;
    let brokers = [tidegate, Target::of([(kafka.bootstrap(), kafka.process().id())])];
    kafka.wait_until_listening();
    bench.runtime.block_on(brokers[1].connect())?;
    for (side, ready) in [ready, started.elapsed()].into_iter().enumerate() {
        bench.record("first start", "ms until it answers", side, ms(ready));
    }
    record_memory(bench, "idle", &brokers)?;

    let both = |bench: &Bench,
                name: &str,
                partitions,
                own: [&[(&str, &str)]; 2],
                shared: &[(&str, &str)]|
     -> Result<[Target; 2]> {
        let create =
            |side: usize| bench.create(&brokers[side], name, partitions, &[own[side], shared]);
        Ok([create(0)?, create(1)?])
    };
    let (unsynced, synced) = (
        both(bench, "unsynced", 4, UNSYNCED, &RETAINED)?,
        both(bench, "synced", 4, SYNCED, &RETAINED)?,
    );
    let (live, live_synced) = (
        both(bench, "live", 1, UNSYNCED, &RETAINED)?,
        both(bench, "live-synced", 1, SYNCED, &RETAINED)?,
    );
    let stored = both(bench, "stored", 1, UNSYNCED, &[])?;
    stored
        .iter()
        .try_for_each(|target| bench.fill(target, STORED_RECORDS, STORED_BATCH_RECORDS))?;
    let over_tls = |plain: &[Target; 2]| {
        [0, 1].map(|side| {
            let mut target =
                Target { addresses: vec![secure_ports[side].to_string()], ..plain[side].clone() };
            target.client.tls = Some(TlsProperties::default().trusting(&authority.certificate()));
            target
        })
    };
    let (secure, secure_stored) = (over_tls(&unsynced), over_tls(&stored));

    let produce = |records| Work::Produce(Shape::of(records));
    let fetch = |max_bytes, readers| Work::Fetch { max_bytes, readers };
    let compressed = |codec| Work::Produce(Shape { codec, ..Shape::of(100) });
    let workloads = [
        ("produce, 1 KiB requests", produce(1), &unsynced),
        ("produce, 16 KiB", produce(16), &unsynced),
        ("produce, 1 MB", produce(1000), &unsynced),
        ("synced, 16 KiB", produce(16), &synced),
        ("synced, 1 MB", produce(1000), &synced),
        (SMALL_FETCH.0, SMALL_FETCH.1, &stored),
        (SMALL_FETCH_AHEAD.0, SMALL_FETCH_AHEAD.1, &stored),
        ("fetch, 16 KiB, 8 consumers", fetch(16 << 10, 8), &stored),
        (LARGE_FETCH.0, LARGE_FETCH.1, &stored),
        ("5,000 records a second", Work::Latency, &live),
        ("5,000 records a second, synced", Work::Latency, &live_synced),
        (
            "produce, 100-byte records",
            Work::Produce(Shape { value_bytes: 100, ..Shape::of(150) }),
            &unsynced,
        ),
        ("produce, lz4", compressed(Compression::Lz4), &unsynced),
        ("produce, zstd", compressed(Compression::Zstd), &unsynced),
        (
            "produce, 100 producers",
            Work::Produce(Shape { connections: 100, ..Shape::of(16) }),
            &unsynced,
        ),
        ("TLS produce, 100 KB", produce(100), &secure),
        ("TLS fetch, 1 MB", fetch(1 << 20, 1), &secure_stored),
    ];
    bench.compare_warm(&workloads.map(|(name, work, sides)| (name, work, &sides[..])), warm_up)?;
    if bench.has_floors {
        compare_floor(bench, &broker.folder().join("bare"), &unsynced[1], &stored[1])?;
    }
    bench.compare_in_turns("kafka-producer-perf-test", brokers.each_ref(), |_, side| {
        cost(&unsynced[side], || perf_tools::produce(&unsynced[side], STORED_RECORDS))
    })?;
    bench.compare_in_turns("kafka-consumer-perf-test", brokers.each_ref(), |_, side| {
        cost(&stored[side], || Ok(perf_tools::consume(&stored[side], STORED_RECORDS)?.0))
    })?;
    let folders = [broker.data_dir(), kafka.data_dir()].map(|data| data.join("stored-0"));
    let cold = "a cold reader beside 5,000 records a second";
    bench.compare_in_turns(cold, brokers.each_ref(), |bench, side| {
        read_cold(bench, &stored[side], &folders[side], &live[side])
    })?;
    if bench.wants("produce, 1,000 partitions") {
        let wide = both(bench, "wide", 1000, UNSYNCED, &[])?;
        bench.compare(
            "produce, 1,000 partitions",
            Work::Produce(Shape { batches_per_request: 100, ..Shape::of(1) }),
            wide.each_ref(),
        )?;
    }
    bench.compare_kafka_with_itself();
    record_memory(bench, "after the whole run", &brokers)
}

fn compare_floor(
    bench: &mut Bench,
    folder: &Path,
    written: &Target,
    stored: &Target,
) -> Result<()> {
    let outer = std::mem::replace(&mut bench.comparison, "A bare server / Apache Kafka");
    let mut bare = BareServer::new(folder)?;
    for (name, records) in [("produce, 16 KiB", 16), ("produce, 1 MB", 1000)] {
        let shape = Shape::of(records);
        bench.compare_in_turns(name, [&Target::of([]), written], |bench, side| {
            bench.after_lead_in(|length| match side {
                0 => bare.produce(records * shape.value_bytes, length),
                _ => bench.run(Work::Produce(shape), written, length),
            })
        })?;
    }
    for (name, work) in [SMALL_FETCH, SMALL_FETCH_AHEAD, LARGE_FETCH] {
        let (max_bytes, in_flight) = match work {
            Work::Fetch { max_bytes, .. } => (max_bytes, 1),
            Work::FetchAhead { max_bytes, .. } => (max_bytes, IN_FLIGHT),
            Work::Produce(_) | Work::Latency => unreachable!("these are fetches"),
        };
        bench.compare_in_turns(name, [&Target::of([]), stored], |bench, side| match side {
            0 => bare.fetch(max_bytes as usize, in_flight, bench.length),
            _ => bench.run(work, stored, bench.length),
        })?;
    }
    bench.comparison = outer;
    Ok(std::fs::remove_dir_all(folder)?)
}

fn record_memory(bench: &mut Bench, when: &str, brokers: &[Target; 2]) -> Result<()> {
    for (side, broker) in brokers.iter().enumerate() {
        bench.record(when, RESIDENT, side, resident_mib(broker)?);
    }
    Ok(())
}

/// Measures latency beside a reader of uncached records. The reader has its own thread, and evicts
/// the log from the page cache each time that it starts over.
fn read_cold(bench: &Bench, stored: &Target, folder: &Path, live: &Target) -> Result<Figures> {
    let length = bench.length;
    let start_cold = |batch: Batch<'_>| {
        if batch.header.base_offset == Offset::ZERO {
            evict(folder).expect("the segments can be opened");
        }
    };
    std::thread::scope(|scope| {
        let reading = || Ok(new_runtime()?.block_on(stored.fetch(1 << 20, length, start_cold))?.0);
        let reader = scope.spawn(move || cost(stored, reading));
        let latency = bench.p99(live)?;
        Ok([reader.join().expect("the reader does not panic")?, latency].concat())
    })
}
