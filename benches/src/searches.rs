//! What searches cost producers. The console and `consume --where` search in the same way.

use std::time::Duration;

use anyhow::{Result, ensure};
use tidegate_compat::{Broker, Process};

use crate::load::Shape;
use crate::machine::in_background;
use crate::rounds::{Bench, RETAINED, RETENTION_CHECK, THROUGHPUT, Work, launch};

/// As many as a broker runs at once.
const SEARCHES: usize = 8;
const RECORDS: usize = 10_000_000;
const BATCH_RECORDS: usize = 500;

pub fn run(bench: &mut Bench) -> Result<()> {
    let mut broker = Broker::new(&[RETENTION_CHECK]);
    let (target, _) = launch(bench, &mut broker)?;
    let (stored, live) =
        (bench.create(&target, "stored", 1, &[])?, bench.create(&target, "live", 1, &[&RETAINED])?);
    // Small records, so that no search reaches the end within a round.
    let shape = Shape { connections: 1, value_bytes: 20, ..Shape::of(BATCH_RECORDS) };
    bench.runtime.block_on(stored.produce(shape, Duration::MAX, RECORDS / BATCH_RECORDS))?;
    let line = "consume stored --from-beginning --until-end --where timestamp==timestamp(0)";
    bench.comparison = "Beside 8 searches / alone";
    bench.compare_by("a producer", |bench, side| {
        let start = |_| in_background(|| Ok(Process::spawn(&mut broker.cli_command(line))));
        let mut searches: Vec<_> = (0..[SEARCHES, 0][side]).map(start).collect::<Result<_>>()?;
        let produce = |length| bench.run(Work::Produce(Shape::of(16)), &live, length);
        let mut figures = bench.p99(&live)?;
        figures.extend(bench.after_lead_in(produce)?.into_iter().filter(|it| it.0 == THROUGHPUT));
        for search in &mut searches {
            ensure!(search.exit_status().is_none(), "a search ended: {}", search.log());
        }
        Ok(figures)
    })
}
