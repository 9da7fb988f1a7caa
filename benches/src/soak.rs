//! A long, light run through every path, to show whether memory or descriptors leak.

use std::time::{Duration, Instant};

use anyhow::Result;
use tidegate_compat::Broker;

use crate::load::Shape;
use crate::machine::{open_files, resident_mib};
use crate::rounds::{Bench, RESIDENT, RETENTION_CHECK, launch};

const STEP: Duration = Duration::from_secs(2);

/// Each step uses new connections and new producers. Every fifteenth step also creates and deletes
/// a topic.
pub fn run(bench: &mut Bench, minutes: u64) -> Result<()> {
    bench.comparison = "Last quarter / second quarter";
    let mut broker = Broker::new(&[
        RETENTION_CHECK,
        "log.segment.bytes=8388608",
        "log.retention.bytes=16777216",
        "log.segment.delete.delay.ms=1000",
        "producer.id.expiration.ms=60000",
    ]);
    let tidegate = launch(bench, &mut broker)?.0;
    let topic =
        |bench: &Bench, name: &str, partitions| bench.create(&tidegate, name, partitions, &[]);
    let (plain, routed, live) =
        (topic(bench, "plain", 4)?, topic(bench, "routed", 4)?, topic(bench, "live", 1)?);
    let compacted = bench.create(&tidegate, "compacted", 1, &[&[("cleanup.policy", "compact")]])?;
    broker.admin(&[
        "plugin attach round-robin --topic routed",
        "view create eu --topic plain --plugin header-filter --param name=region --param equals=eu",
    ]);
    let (name, started) = (format!("a soak of {minutes} minutes"), Instant::now());
    let length = Duration::from_secs(minutes * 60);
    for step in (0..).take_while(|_| started.elapsed() < length) {
        for (target, requests) in [(&plain, 10), (&routed, 3), (&compacted, 1)] {
            bench.runtime.block_on(target.produce(Shape::of(100), Duration::MAX, requests))?;
        }
        bench.runtime.block_on(live.latency_p99(STEP / 20))?;
        if step % 15 == 0 {
            bench.fill(&topic(bench, "brief", 1)?, 1000, 100)?;
            broker.admin(&[
                "topic delete brief",
                "consume eu --group soak --from-beginning --until-end",
            ]);
        }
        let quarter = started.elapsed().as_secs() * 4 / length.as_secs();
        if let Some(side) = [3, 1].iter().position(|&wanted| wanted == quarter) {
            bench.record(&name, RESIDENT, side, resident_mib(&tidegate)?);
            bench.record(&name, "open files", side, open_files(&tidegate)?);
        }
        std::thread::sleep((STEP * (step + 1)).saturating_sub(started.elapsed()));
    }
    Ok(())
}
