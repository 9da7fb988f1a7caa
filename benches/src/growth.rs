//! How costs change with ten times the partitions and the connections.

use std::time::Duration;

use anyhow::Result;
use futures_util::future::try_join_all;
use tidegate_compat::Broker;

use crate::load::Shape;
use crate::machine::{cpu_seconds, open_files, resident_mib};
use crate::rounds::{Bench, RETAINED, RETENTION_CHECK, Work, launch};

const IDLE: Duration = Duration::from_secs(10);
const UNSYNCED: &str = "log.durability=write";

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.comparison = "Ten times / once";
    if bench.wants("10,000 and 1,000 partitions") {
        partitions(bench, "10,000 and 1,000 partitions")?;
    }
    if bench.wants("5,000 and 500 idle connections") {
        connections(bench, "5,000 and 500 idle connections")?;
    }
    Ok(())
}

fn partitions(bench: &mut Bench, name: &str) -> Result<()> {
    let (mut brokers, mut sides) =
        ([Broker::new(&[UNSYNCED]), Broker::new(&[UNSYNCED])], Vec::new());
    for (broker, count) in brokers.iter_mut().zip([10_000, 1000]) {
        let topic = bench.create(&launch(bench, broker)?.0, "wide", count, &[])?;
        let each_once = Shape { connections: 1, batches_per_request: 100, ..Shape::of(1) };
        bench.runtime.block_on(topic.produce(each_once, Duration::MAX, count as usize / 100))?;
        sides.push(topic);
    }
    let before = [cpu_seconds(sides[0].process)?, cpu_seconds(sides[1].process)?];
    std::thread::sleep(IDLE);
    for (side, topic) in sides.iter().enumerate() {
        bench.record(
            name,
            "idle % of a core",
            side,
            (cpu_seconds(topic.process)? - before[side]) / IDLE.as_secs_f64() * 100.0,
        );
        bench.record(name, "resident MiB", side, resident_mib(topic.process)?);
        bench.record(name, "open files", side, open_files(topic.process)?);
    }
    for (side, broker) in brokers.iter_mut().enumerate() {
        let (restarted, ready) = launch(bench, broker)?;
        sides[side].process = restarted.process;
        bench.record(name, "ms until it answers after kill -9", side, ready.as_secs_f64() * 1000.0);
    }
    bench.compare(
        name,
        Work::Produce(Shape { batches_per_request: 100, ..Shape::of(1) }),
        [&sides[0], &sides[1]],
    )
}

fn connections(bench: &mut Bench, name: &str) -> Result<()> {
    let mut brokers = [(); 2].map(|()| Broker::new(&[UNSYNCED, RETENTION_CHECK]));
    let (mut sides, mut idle) = (Vec::new(), Vec::new());
    for (side, count) in [5000, 500].into_iter().enumerate() {
        let topic = bench.create(&launch(bench, &mut brokers[side])?.0, "busy", 4, &[&RETAINED])?;
        for _ in 0..count / 100 {
            idle.push(bench.runtime.block_on(try_join_all((0..100).map(|_| topic.connect())))?);
        }
        bench.record(name, "resident MiB", side, resident_mib(topic.process)?);
        sides.push(topic);
    }
    bench.compare(name, Work::Produce(Shape::of(16)), [&sides[0], &sides[1]])
}
