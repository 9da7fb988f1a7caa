//! How costs change with ten times as much of one thing. Each side has a broker of its own.

mod clients;
mod console;
mod journal;
mod logs;
mod remote;

use anyhow::Result;
use tidegate_compat::Broker;

use crate::load::Target;
use crate::rounds::{Bench, launch, ms};

/// The scale of each side of a comparison.
const SCALES: [usize; 2] = [10, 1];
const RESTART: &str = "ms until it serves after kill -9";
/// A checkpoint would free the journal, and would add its cost to a long workload but not to a short one.
const NO_CHECKPOINTS: &str = "log.flush.offset.checkpoint.interval.ms=3600000";
const LOG_SIZE: &str = "10 and 1 GiB of log";

type Workload = fn(&mut Bench, &str) -> Result<()>;

pub fn run(bench: &mut Bench) -> Result<()> {
    bench.comparison = "Ten times / once";
    let workloads: [(&str, Workload); _] = [
        ("10,000 and 1,000 partitions", logs::partitions),
        ("10,000 and 1,000 replicas on each of three brokers", logs::replicated_partitions),
        ("10,000 and 1,000 synced partitions", journal::partitions),
        ("200 and 20 MB in the journal", journal::traffic),
        ("10,000 and 1,000 topics, created one by one", logs::topics),
        ("a routed record for each of 10,000 and 1,000 partitions", |bench, name| {
            logs::routed_records(bench, name, 10)
        }),
        // This many keep all their files open, under a limit of 20,000.
        ("a routed record for each of 4,000 and 400 partitions", |bench, name| {
            logs::routed_records(bench, name, 4)
        }),
        (LOG_SIZE, logs::size),
        ("compacting 10 and 1 million keys", logs::compaction),
        ("10,000 and 1,000 remote segments", remote::segments),
        ("5,000 and 500 connections", clients::connections),
        ("5,000 and 500 consumers that wait", clients::waiting_consumers),
        ("300 and 30 readers of a view", clients::view_readers),
        ("20,000 and 2,000 groups", clients::groups),
        ("10,000 and 1,000 members join a group", clients::members),
        ("100,000 and 10,000 producers", clients::producers),
        ("the console with 10,000 and 1,000 topics and groups", console::pages),
    ];
    for (name, workload) in workloads {
        let wants_a_read = logs::reads(name).any(|(row, _)| bench.wants(&row));
        if bench.wants(name) || name == LOG_SIZE && wants_a_read {
            workload(bench, name)?;
        }
    }
    Ok(())
}

/// A new broker that does not wait for its disk, with one topic.
fn start(
    bench: &Bench,
    settings: &[&str],
    partitions: i32,
    configs: &[(&str, &str)],
) -> Result<(Broker, Target)> {
    let mut broker = Broker::new(&[&["log.durability=write"], settings].concat());
    let topic = bench.create(&launch(bench, &mut broker)?.0, "grown", partitions, &[configs])?;
    Ok((broker, topic))
}

/// Kills and restarts the broker. Returns the milliseconds from the start of the new process to its
/// first answer.
fn crash(bench: &Bench, broker: &mut Broker, topic: &mut Target) -> Result<f64> {
    let (restarted, ready) = launch(bench, broker)?;
    topic.processes = restarted.processes;
    Ok(ms(ready))
}
