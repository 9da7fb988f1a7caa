//! Share groups beside Apache Kafka's, with 1, 10 and 100 consumers of one partition.

use std::time::Duration;

use anyhow::Result;
use tidegate_compat::{Broker, Kafka, Server};

use crate::against_kafka::{STORED_BATCH_RECORDS, STORED_RECORDS, server_jvm};
use crate::defaults::answering;
use crate::load::{QueueMember, RECORD_BYTES, Target};
use crate::machine::on_broker_core;
use crate::rounds::{Bench, CPU, Figures, P99, RETAINED, RETENTION_CHECK, cost, launch, ms};

const CONSUMERS: [usize; 3] = [1, 10, 100];
const RATE: &str = "records per CPU-second";

pub fn run(bench: &mut Bench, warm_up: Duration) -> Result<()> {
    // Without this, each of Kafka's members waits for the next assignment as it joins.
    let settings = [RETENTION_CHECK, "group.share.assignment.interval.ms=0"];
    let [mut kafka] = Kafka::format(&[], &settings);
    on_broker_core(|| kafka.launch(server_jvm("kafka.Kafka")))?;
    let theirs =
        Topics::create(bench, &answering(bench, [(kafka.bootstrap(), kafka.process().id())]))?;
    let started = std::time::Instant::now();
    while started.elapsed() < warm_up {
        theirs.drain(bench, 10)?;
        theirs.follow(bench, 10)?;
    }
    for (comparison, durability) in [
        ("Tidegate / Apache Kafka", "log.durability=write"),
        (crate::defaults::COMPARISON, "log.durability=sync"),
    ] {
        bench.comparison = comparison;
        let mut broker = Broker::new(&[RETENTION_CHECK, durability]);
        let ours = Topics::create(bench, &launch(bench, &mut broker)?.0)?;
        let sides = [&ours, &theirs];
        for consumers in CONSUMERS {
            bench.compare_in_turns(
                &format!("queue with a backlog, {consumers} sharing"),
                sides.map(|it| &it.stored),
                |bench, side| sides[side].drain(bench, consumers),
            )?;
            bench.compare_in_turns(
                &format!("queue at 5,000 records a second, {consumers} sharing"),
                sides.map(|it| &it.stored),
                |bench, side| sides[side].follow(bench, consumers),
            )?;
        }
    }
    Ok(())
}

struct Topics {
    stored: Target,
    live: Target,
}

impl Topics {
    fn create(bench: &Bench, broker: &Target) -> Result<Self> {
        let stored = bench.create(broker, "stored", 1, &[])?;
        bench.fill(&stored, STORED_RECORDS, STORED_BATCH_RECORDS)?;
        Ok(Self { stored, live: bench.create(broker, "live", 1, &[&RETAINED])? })
    }

    /// A new group works through the stored records.
    fn drain(&self, bench: &Bench, consumers: usize) -> Result<Figures> {
        let members = bench.runtime.block_on(self.stored.join_queue(consumers, "earliest"))?;
        rate(&self.stored, || {
            bench.runtime.block_on(QueueMember::work(members, STORED_RECORDS, |_| {}))?;
            Ok(STORED_RECORDS)
        })
    }

    /// A new group takes records as they are written. The broker's CPU includes the writes.
    fn follow(&self, bench: &Bench, consumers: usize) -> Result<Figures> {
        let members = bench.runtime.block_on(self.live.join_queue(consumers, "latest"))?;
        let mut p99 = Duration::ZERO;
        let mut figures = rate(&self.live, || {
            let records;
            (records, p99) = bench.runtime.block_on(self.live.queue_p99(members, bench.length))?;
            Ok(records)
        })?;
        figures.push((P99, ms(p99)));
        Ok(figures)
    }
}

/// `work` returns how many records it handled.
fn rate(target: &Target, work: impl FnOnce() -> Result<usize>) -> Result<Figures> {
    let figures = cost(target, || Ok(work()? * RECORD_BYTES))?.into_iter();
    let records_per_gib = f64::from(1 << 30) / RECORD_BYTES as f64;
    Ok(figures
        .filter(|it| it.0 == CPU)
        .map(|(_, seconds)| (RATE, records_per_gib / seconds))
        .collect())
}
