//! Java's producer on a topic with rules, against one without.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tidegate_compat::{Broker, Process, in_checkout, wait_until};

use super::CONDITION;
use super::orders::Orders;
use super::timed::Timed;
use crate::against_kafka::server_jvm;
use crate::load::Target;
use crate::machine::cpu_seconds;
use crate::rounds::{Bench, Figures, RETAINED};

/// In rounds.
const WARM_UP: u32 = 8;
/// The records that begin each round, and are not timed.
const UNTIMED_RECORDS: usize = 100;

/// It starts when it is first needed.
#[derive(Default)]
pub struct JavaProducer(Option<Process>);

impl JavaProducer {
    /// Sends the values of a file, again and again. Returns how many it sent, and the figures.
    pub fn round(
        &mut self,
        target: &Target,
        file: &Path,
        length: Duration,
    ) -> Result<(usize, Figures)> {
        let cpu_before = cpu_seconds(target)?;
        let timed = self.send(target, file, length)?;
        let cpu_each = (cpu_seconds(target)? - cpu_before) * 1e9 / timed.records as f64;
        let figures = vec![
            ("thousand records per second", timed.thousands_per_second()),
            ("broker's CPU-ns per record", cpu_each),
        ];
        Ok((timed.records + UNTIMED_RECORDS, figures))
    }

    /// Starts the JVM on this topic, unless it runs already.
    pub fn warm_up(&mut self, target: &Target, file: &Path, length: Duration) -> Result<()> {
        if self.0.is_none() {
            let source = in_checkout("benches/rules/TimedProducer.java");
            self.0 = Some(Process::spawn(&mut server_jvm(&source.to_string_lossy())));
            for _ in 0..WARM_UP {
                self.send(target, file, length)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, target: &Target, file: &Path, length: Duration) -> Result<Timed> {
        let process = self.0.as_mut().context("the producer has not been warmed up")?;
        let (address, topic, millis) = (&target.addresses[0], &target.topic, length.as_millis());
        process.write(&format!("{address} {topic} {millis} {}\n", file.display()));
        let line = process.next_line();
        line.with_context(|| format!("the producer has ended: {}", process.log()))?.parse()
    }
}

/// Makes a topic with `valid-schema`, and with one `require` in this mode.
pub fn ruled_topic(
    bench: &Bench,
    broker: &Broker,
    tidegate: &Target,
    orders: &Orders,
    mode: &str,
) -> Result<Target> {
    let topic = orders.topic(mode);
    let target = bench.create(tidegate, &topic, 4, &[&RETAINED])?;
    orders.format.register(broker, &topic)?;
    broker.admin(&[
        &format!("plugin attach valid-schema --topic {topic}"),
        &format!("plugin attach require --topic {topic} --param expr={CONDITION} --mode {mode}"),
    ]);
    Ok(target)
}

pub fn compare(
    bench: &mut Bench,
    broker: &Broker,
    tidegate: &Target,
    orders: &Orders,
    java: &mut JavaProducer,
) -> Result<()> {
    bench.comparison = "With rules / without";
    for (title, mode, file) in [
        ("valid-schema and require", "enforce", &orders.file),
        ("1% diverted", "divert", &orders.file_with_bad_ones),
    ] {
        let workload = format!("Java producer, {title}, {orders}");
        if !bench.wants(&workload) {
            continue;
        }
        let plain =
            bench.create(tidegate, &orders.topic(&format!("no-{mode}")), 4, &[&RETAINED])?;
        let (sides, mut sent) = ([ruled_topic(bench, broker, tidegate, orders, mode)?, plain], 0);
        java.warm_up(&sides[1], file, bench.length)?;
        bench.compare_by(&workload, |bench, side| {
            let (records, figures) = java.round(&sides[side], file, bench.length)?;
            sent += if side == 0 { records } else { 0 };
            Ok(figures)
        })?;
        let expected = if mode == "divert" { sent / 100 } else { 0 };
        wait_until("each bad order to be a dead letter", || {
            dead_letters(broker, &sides[0].topic) == expected as u64
        });
        sides.iter().for_each(|it| broker.admin(&[&format!("topic delete {}", it.topic)]));
    }
    Ok(())
}

fn dead_letters(broker: &Broker, topic: &str) -> u64 {
    let groups = broker.cli(&format!("dead-letters list {topic} -o json")).json();
    groups.as_array().into_iter().flatten().filter_map(|group| group["count"].as_u64()).sum()
}
