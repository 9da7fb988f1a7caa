//! Measures Tidegate beside Apache Kafka, and beside itself with and without plugins and tracing.
//!
//! The broker runs on one core and the load on another. The two sides of a comparison alternate,
//! round by round, so that a change in the machine's speed affects both.

mod against_kafka;
mod baseline;
mod defaults;
mod floor;
mod growth;
mod load;
mod machine;
mod mirror;
mod moves;
mod perf_tools;
mod plugins;
mod queues;
mod replicated;
mod report;
mod rounds;
mod rules;
mod searches;
mod soak;
mod tiered;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};

use crate::rounds::{Bench, Rounds};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    Defaults,
    Kafka,
    Cluster,
    Plugins,
    Rules,
    Queues,
    Growth,
    Mirror,
    Tiered,
    Moves,
    Searches,
    Soak,
    Baseline,
}

/// Measures Tidegate beside Apache Kafka, and writes JSON, a table and a plot
#[derive(Parser)]
struct Options {
    #[arg(default_values = [
        "defaults", "kafka", "cluster", "plugins", "rules", "queues", "growth", "mirror", "tiered",
        "moves", "searches",
    ])]
    suites: Vec<Suite>,
    /// Run only the workloads whose name contains this. It can be repeated
    #[arg(long)]
    only: Vec<String>,
    #[command(flatten)]
    rounds: Rounds,
    /// Leave out the bare servers and the other rows that show how low a figure can go
    #[arg(long)]
    no_floors: bool,
    /// The length of a round
    #[arg(long, default_value_t = 2.0)]
    seconds: f64,
    /// How long Kafka's JVM is warmed up. Tidegate gets a fifth of it
    #[arg(long, default_value_t = 70.0)]
    warm_up_seconds: f64,
    #[arg(long, default_value_t = 60)]
    soak_minutes: u64,
    /// Another `tidegate` binary, for the suite `baseline`
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    #[arg(long, default_value = "target/bench")]
    out: PathBuf,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let length = Duration::from_secs_f64(options.seconds);
    let mut bench = Bench::new(options.only, options.rounds, length, !options.no_floors)?;
    let warm_up = Duration::from_secs_f64(options.warm_up_seconds);
    for suite in options.suites {
        match suite {
            Suite::Defaults => defaults::run(&mut bench, warm_up)?,
            Suite::Kafka => against_kafka::run(&mut bench, warm_up)?,
            Suite::Cluster => replicated::run(&mut bench, warm_up)?,
            Suite::Soak => soak::run(&mut bench, options.soak_minutes)?,
            Suite::Baseline => {
                let other =
                    options.baseline.as_ref().context("this suite needs --baseline FILE")?;
                baseline::run(&mut bench, other)?
            }
            Suite::Plugins => plugins::run(&mut bench)?,
            Suite::Rules => rules::run(&mut bench)?,
            Suite::Queues => queues::run(&mut bench, warm_up)?,
            Suite::Growth => growth::run(&mut bench)?,
            Suite::Mirror => mirror::run(&mut bench)?,
            Suite::Tiered => tiered::run(&mut bench)?,
            Suite::Moves => moves::run(&mut bench)?,
            Suite::Searches => searches::run(&mut bench)?,
        }
        // Write after each suite, so that the figures survive a later suite's failure.
        report::write(&bench.rows, &options.out)?;
    }
    // Some rows, such as the time to start, are recorded whatever was asked for.
    ensure!(
        bench.rows.iter().any(|row| bench.wants(&row.workload)),
        "nothing was measured: no workload of these suites matches --only"
    );
    let tables = report::tables(&bench.rows);
    println!("{tables}\nThese figures are in {}.", options.out.display());
    Ok(())
}
