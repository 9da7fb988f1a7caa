//! More partitions in the journal, and more bytes.

use std::time::Duration;

use anyhow::Result;
use tidegate_compat::Broker;

use super::{NO_CHECKPOINTS, RESTART, SCALES, crash};
use crate::load::{Shape, Target};
use crate::machine::peak_resident_mib;
use crate::rounds::{Bench, CPU, Work, cost, launch};

const PEAK: &str = "peak resident MiB";
const SPREAD: Shape = Shape { batches_per_request: 100, ..Shape::of(1) };

fn start(bench: &Bench, partitions: i32) -> Result<(Broker, Target)> {
    let mut broker = Broker::new(&[NO_CHECKPOINTS]);
    let topic = bench.create(&launch(bench, &mut broker)?.0, "grown", partitions, &[])?;
    Ok((broker, topic))
}

fn write(bench: &Bench, topic: &Target, records: usize) -> Result<usize> {
    let requests = records / SPREAD.batches_per_request / SPREAD.connections;
    bench.runtime.block_on(topic.produce(SPREAD, Duration::MAX, requests))
}

pub fn partitions(bench: &mut Bench, name: &str) -> Result<()> {
    let mut sides = Vec::new();
    for scale in SCALES {
        let (broker, topic) = start(bench, scale as i32 * 1000)?;
        // A log's first sync makes its folder durable, and cannot use the journal.
        write(bench, &topic, scale * 1000 * SPREAD.connections)?;
        sides.push((broker, topic));
    }
    bench.compare(name, Work::Produce(SPREAD), [&sides[0].1, &sides[1].1])?;
    for (side, (broker, topic)) in sides.iter_mut().enumerate() {
        bench.record(name, PEAK, side, peak_resident_mib(topic)?);
        let ready = crash(bench, broker, topic)?;
        bench.record(name, RESTART, side, ready);
    }
    Ok(())
}

pub fn traffic(bench: &mut Bench, name: &str) -> Result<()> {
    bench.compare_by(name, |bench, side| {
        let (mut broker, mut topic) = start(bench, 128)?;
        let mut figures = cost(&topic, || write(bench, &topic, SCALES[side] * 20_000))?;
        figures.retain(|(measure, _)| *measure == CPU);
        let writing_mib = peak_resident_mib(&topic)?;
        let ready = crash(bench, &mut broker, &mut topic)?;
        let recovering = ("peak resident MiB in recovery", peak_resident_mib(&topic)?);
        Ok([figures, vec![(PEAK, writing_mib), (RESTART, ready), recovering]].concat())
    })
}
