//! Java's producer on a topic with rules, against one without.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use tidegate_compat::{Broker, Process, installed, wait_until};

use super::CONDITION;
use super::orders::{Format, Orders};
use super::timed::Timed;
use crate::load::Target;
use crate::machine::cpu_seconds;
use crate::rounds::{Bench, Figures, RETAINED};

/// In rounds.
const WARM_UP: u32 = 8;
/// The records that begin each round, and are not timed.
const UNTIMED_RECORDS: usize = 100;

/// What the producer sends, again and again.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub file: &'a Path,
    /// With a format, the producer holds objects, and serializes one for each record.
    pub serialized_as: Option<Format>,
}

/// It starts when it is first needed.
#[derive(Default)]
pub struct JavaProducer {
    process: Option<Process>,
    warm_formats: BTreeSet<Option<&'static str>>,
}

impl JavaProducer {
    /// Returns how many records it sent, and the figures.
    pub fn round(
        &mut self,
        target: &Target,
        values: Values,
        length: Duration,
    ) -> Result<(usize, Figures)> {
        let cpu_before = cpu_seconds(target)?;
        let timed = self.send(target, values, length)?;
        let cpu_each = (cpu_seconds(target)? - cpu_before) * 1e9 / timed.records as f64;
        let figures = vec![
            ("thousand records per second", timed.thousands_per_second()),
            ("broker's CPU-ns per record", cpu_each),
        ];
        Ok((timed.records + UNTIMED_RECORDS, figures))
    }

    /// Writes to this topic for a while, unless the JVM has already sent values in this way.
    pub fn warm_up(&mut self, target: &Target, values: Values, length: Duration) -> Result<()> {
        if self.warm_formats.insert(values.serialized_as.map(|it| it.name)) {
            for _ in 0..WARM_UP {
                self.send(target, values, length)?;
            }
        }
        Ok(())
    }

    fn send(&mut self, target: &Target, values: Values, length: Duration) -> Result<Timed> {
        let start = || Process::spawn(&mut application_jvm());
        let process = self.process.get_or_insert_with(start);
        let (address, topic, millis) = (&target.addresses[0], &target.topic, length.as_millis());
        let format =
            values.serialized_as.map(|it| format!("\t{}\t{}", it.name, it.path().display()));
        let (file, format) = (values.file.display(), format.unwrap_or_default());
        process.write(&format!("{address}\t{topic}\t{millis}\t{file}{format}\n"));
        let line = process.next_line();
        line.with_context(|| format!("the producer has ended: {}", process.log()))?.parse()
    }
}

/// It has the collector that a JVM picks on two cores or more, with that collector's defaults.
fn application_jvm() -> Command {
    let mut java = Command::new("java");
    java.arg(format!("@{}", installed("java-rules").display()));
    java.args(["-XX:+UseG1GC", "-Xms1g", "-Xmx1g", "TimedProducer"]);
    java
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
    let rules = [
        ("valid-schema and require", "enforce", &orders.file),
        ("1% diverted", "divert", &orders.file_with_bad_ones),
    ];
    let producers = [("Java producer", Some(orders.format)), ("Java producer of bytes", None)];
    let pairs = producers.into_iter().flat_map(|producer| rules.map(|rule| (producer, rule)));
    for ((producer, serialized_as), (title, mode, file)) in pairs {
        let workload = format!("{producer}, {title}, {orders}");
        if !bench.wants(&workload) {
            continue;
        }
        let (values, mut sent) = (Values { file, serialized_as }, 0);
        let plain =
            bench.create(tidegate, &orders.topic(&format!("no-{mode}")), 4, &[&RETAINED])?;
        let sides = [ruled_topic(bench, broker, tidegate, orders, mode)?, plain];
        java.warm_up(&sides[1], values, bench.length)?;
        bench.compare_by(&workload, |bench, side| {
            bench.after_lead_in(|length| {
                let (records, figures) = java.round(&sides[side], values, length)?;
                sent += if side == 0 { records } else { 0 };
                Ok(figures)
            })
        })?;
        let expected = if mode == "divert" { sent / 100 } else { 0 };
        wait_until("each bad order to be a dead letter", || {
            dead_letters(broker, &sides[0].topic) == expected as u64
        });
        sides.iter().for_each(|it| broker.admin(&[&format!("topic delete {}", it.topic)]));
        if mode == "divert" {
            broker.admin(&[&format!("topic delete {}-dead-letters", sides[0].topic)]);
        }
    }
    Ok(())
}

fn dead_letters(broker: &Broker, topic: &str) -> u64 {
    let groups = broker.cli(&format!("dead-letters list {topic} -o json")).json();
    groups.as_array().into_iter().flatten().filter_map(|group| group["count"].as_u64()).sum()
}
