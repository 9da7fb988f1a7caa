//! This build beside another build of Tidegate, to see what a change has cost or gained.

use std::path::Path;

use anyhow::Result;
use tidegate_compat::Broker;
use tidegate_protocol::records::Compression;

use crate::against_kafka::{STORED_BATCH_RECORDS, STORED_RECORDS, UNSYNCED};
use crate::defaults::KeyedTopic;
use crate::load::{Shape, Target};
use crate::rounds::{Bench, RETAINED, RETENTION_CHECK, Work, launch};

pub fn run(bench: &mut Bench, other: &Path) -> Result<()> {
    bench.comparison = "This build / the baseline";
    let mut brokers = [(); 2].map(|()| Broker::new(&[RETENTION_CHECK]));
    brokers[1].binary = Some(other.canonicalize()?);
    let targets = [launch(bench, &mut brokers[0])?.0, launch(bench, &mut brokers[1])?.0];
    let topic = |name, partitions, configs: &[&[(&str, &str)]]| -> Result<[Target; 2]> {
        let [ours, theirs] =
            targets.each_ref().map(|it| bench.create(it, name, partitions, configs));
        Ok([ours?, theirs?])
    };
    let unsynced = topic("unsynced", 4, &[UNSYNCED[0], &RETAINED])?;
    let synced = topic("synced", 4, &[&RETAINED])?;
    let checked = topic("checked", 1, &[UNSYNCED[0], &RETAINED])?;
    let routed = topic("routed", 4, &[&RETAINED])?;
    let live = topic("live", 1, &[UNSYNCED[0], &RETAINED])?;
    let stored = topic("stored", 1, &[UNSYNCED[0]])?;
    for (broker, stored) in brokers.iter().zip(&stored) {
        bench.fill(stored, STORED_RECORDS, STORED_BATCH_RECORDS)?;
        broker.admin(&[
            "plugin attach key-hash --topic checked --mode check",
            "plugin attach round-robin --topic routed",
        ]);
    }

    let produce = |records| Work::Produce(Shape::of(records));
    let fetch = |max_bytes| Work::Fetch { max_bytes, readers: 1 };
    let workloads = [
        ("produce, 1 KiB requests", produce(1), &unsynced),
        ("produce, 16 KiB", produce(16), &unsynced),
        (
            "produce, lz4",
            Work::Produce(Shape { codec: Compression::Lz4, ..Shape::of(100) }),
            &unsynced,
        ),
        ("synced, 16 KiB", produce(16), &synced),
        ("check partitioner", produce(100), &checked),
        ("route partitioner", produce(100), &routed),
        ("fetch, 16 KiB", fetch(16 << 10), &stored),
        ("fetch, 1 MB", fetch(1 << 20), &stored),
        ("5,000 records a second", Work::Latency, &live),
    ];
    for (name, work, sides) in workloads {
        bench.compare(name, work, sides.each_ref())?;
    }
    for keyed in KeyedTopic::wanted(bench) {
        let sides = keyed.create_on_both(bench, &targets)?;
        for (name, work) in keyed.workloads() {
            bench.compare(&name, work, sides.each_ref())?;
        }
    }
    Ok(())
}
