//! Runs a workload on two sides alternately, and keeps each round's figure.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::try_join_all;
use serde::Serialize;
use tidegate_compat::{Broker, Server};
use tokio::runtime::Runtime;

use crate::load::{RECORD_BYTES, Shape, Target};
use crate::machine::{self, LOAD_CORE, cpu_seconds};

pub const CPU: &str = "CPU-s per GiB";
pub const THROUGHPUT: &str = "MiB per second";
pub const P99: &str = "p99 in ms";
pub const RESIDENT: &str = "resident MiB";

const AGAINST_ITSELF: &str = "Half of Kafka's rounds / the other half";
const STEADY_RATIO: f64 = 1.1;

/// What one round found, by measure.
pub type Figures = Vec<(&'static str, f64)>;

/// Retention keeps the logs short, so that the page cache reuses its memory.
pub const RETAINED: [(&str, &str); 3] =
    [("segment.bytes", "67108864"), ("retention.bytes", "67108864"), ("file.delete.delay.ms", "0")];
pub const RETENTION_CHECK: &str = "log.retention.check.interval.ms=500";

#[derive(Serialize)]
pub struct Row {
    /// What the two sides are.
    pub comparison: &'static str,
    pub workload: String,
    pub measure: &'static str,
    /// Each round's figure, for the subject and for what it is compared with.
    pub sides: [Vec<f64>; 2],
}

impl Row {
    /// Compares the second side with itself, which shows how far the row's ratio can be trusted. The
    /// halves take two rounds in turn, so that each has both orders of the sides.
    fn against_itself(&self) -> Self {
        let half =
            |first| self.sides[1].chunks(2).skip(first).step_by(2).flatten().copied().collect();
        let (comparison, workload) = (AGAINST_ITSELF, self.workload.clone());
        Self { comparison, workload, measure: self.measure, sides: [0, 1].map(half) }
    }

    fn is_steady(&self) -> bool {
        self.against_itself().ratio().is_none_or(|ratio| ratio.max(1.0 / ratio) <= STEADY_RATIO)
    }
}

/// How long a workload is measured.
#[derive(Clone, Copy, clap::Args)]
pub struct Rounds {
    #[arg(long = "rounds", default_value_t = 5)]
    pub least: usize,
    /// Go on up to this many rounds, until the second side is within 10% of itself
    #[arg(long = "max-rounds", value_name = "N", default_value_t = 0)]
    most: usize,
}

#[derive(Clone, Copy)]
pub enum Work {
    Produce(Shape),
    Fetch { max_bytes: i32, readers: usize },
    FetchAhead { max_bytes: i32, batch_records: usize },
    Latency,
}

pub struct Bench {
    pub runtime: Runtime,
    pub rows: Vec<Row>,
    pub comparison: &'static str,
    pub length: Duration,
    only: Vec<String>,
    pub rounds: Rounds,
    /// Whether to measure the bare servers too.
    pub has_floors: bool,
}

impl Bench {
    pub fn new(
        only: Vec<String>,
        rounds: Rounds,
        length: Duration,
        has_floors: bool,
    ) -> Result<Self> {
        machine::pin(*LOAD_CORE)?;
        Ok(Self {
            runtime: new_runtime()?,
            rows: Vec::new(),
            comparison: "",
            length,
            only,
            rounds,
            has_floors,
        })
    }

    pub fn wants(&self, workload: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|part| workload.contains(part))
    }

    pub fn create(
        &self,
        broker: &Target,
        topic: &str,
        partitions: i32,
        configs: &[&[(&str, &str)]],
    ) -> Result<Target> {
        self.runtime.block_on(broker.create(topic, partitions, &configs.concat()))
    }

    /// Writes `total` records to a topic of one partition, in batches of `records`.
    pub fn fill(&self, target: &Target, total: usize, records: usize) -> Result<()> {
        let shape = Shape { connections: 1, ..Shape::of(records) };
        self.runtime.block_on(target.produce(shape, Duration::MAX, total / records)).map(drop)
    }

    pub fn compare(&mut self, workload: &str, work: Work, sides: [&Target; 2]) -> Result<()> {
        self.compare_in_turns(workload, sides, |bench, side| {
            let run = |length| bench.run(work, sides[side], length);
            match work {
                Work::Produce(_) => bench.after_lead_in(run),
                Work::Fetch { .. } | Work::FetchAhead { .. } | Work::Latency => run(bench.length),
            }
        })
    }

    /// [`Self::compare_by`] for sides that both keep running. The one that waits is made to rest.
    pub fn compare_in_turns(
        &mut self,
        workload: &str,
        sides: [&Target; 2],
        mut round: impl FnMut(&Self, usize) -> Result<Figures>,
    ) -> Result<()> {
        self.compare_by(workload, |bench, side| match sides[0].processes == sides[1].processes {
            true => round(bench, side),
            false => machine::while_resting(sides[1 - side], || round(bench, side)),
        })
    }

    /// Runs a round that writes, after an unmeasured lead-in. A virtual machine may give its free
    /// memory back during the other side's round, and the first use of that memory then costs more
    /// than all the broker's work.
    pub fn after_lead_in(
        &self,
        mut run: impl FnMut(Duration) -> Result<Figures>,
    ) -> Result<Figures> {
        run(self.length / 2)?;
        run(self.length)
    }

    /// Warms up each workload, and then compares them. The second side is Kafka, whose workloads
    /// share `warm_up`. The first side gets a fifth of that time.
    pub fn compare_warm(
        &mut self,
        workloads: &[(&str, Work, &[Target])],
        warm_up: Duration,
    ) -> Result<()> {
        let wanted: Vec<_> = workloads.iter().filter(|(name, _, _)| self.wants(name)).collect();
        for (_, work, sides) in &wanted {
            self.run(*work, &sides[1], warm_up / wanted.len() as u32)?;
            self.run(*work, &sides[0], warm_up / wanted.len() as u32 / 5)?;
        }
        let mut wanted = wanted.into_iter();
        wanted.try_for_each(|(name, work, sides)| self.compare(name, *work, [&sides[0], &sides[1]]))
    }

    /// `round` gives the figures of one side. A first round of each side is not counted.
    pub fn compare_by(
        &mut self,
        workload: &str,
        mut round: impl FnMut(&Self, usize) -> Result<Figures>,
    ) -> Result<()> {
        if !self.wants(workload) {
            return Ok(());
        }
        for number in 0..=self.rounds.least.max(self.rounds.most) {
            for side in [number % 2, 1 - number % 2] {
                // Pages that the other side left dirty must not be written during this round.
                rustix::fs::sync();
                let figures = round(self, side)?;
                if number > 0 {
                    self.record_all(workload, side, figures);
                }
            }
            let has_even_halves = number >= self.rounds.least && number % 4 == 0;
            if has_even_halves && self.rows_of(workload).all(Row::is_steady) {
                break;
            }
        }
        self.rows_of(workload).for_each(|row| eprint!("{}", row.line()));
        Ok(())
    }

    fn rows_of(&self, workload: &str) -> impl Iterator<Item = &Row> {
        (self.rows.iter())
            .filter(move |row| (row.comparison, &*row.workload) == (self.comparison, workload))
    }

    /// For a comparison whose second side is Kafka.
    pub fn compare_kafka_with_itself(&mut self) {
        let rows = self.rows.iter().filter(|row| row.comparison == self.comparison);
        let halved: Vec<_> =
            rows.filter(|row| row.sides[1].len() > 2).map(Row::against_itself).collect();
        self.rows.extend(halved);
    }

    pub fn record_all(&mut self, workload: &str, side: usize, figures: Figures) {
        figures.into_iter().for_each(|(measure, one)| self.record(workload, measure, side, one));
    }

    pub fn record(&mut self, workload: &str, measure: &'static str, side: usize, figure: f64) {
        let (comparison, rows) = (self.comparison, &mut self.rows);
        let index = rows.iter().position(|row| {
            (row.comparison, &*row.workload, row.measure) == (comparison, workload, measure)
        });
        let index = index.unwrap_or_else(|| {
            rows.push(Row {
                comparison,
                workload: workload.into(),
                measure,
                sides: Default::default(),
            });
            rows.len() - 1
        });
        rows[index].sides[side].push(figure);
    }

    /// The time from send to delivery at a steady rate, without the broker's CPU.
    pub fn p99(&self, live: &Target) -> Result<Figures> {
        Ok(vec![(P99, ms(self.runtime.block_on(live.latency_p99(self.length))?.1))])
    }

    pub fn run(&self, work: Work, target: &Target, length: Duration) -> Result<Figures> {
        let runtime = &self.runtime;
        match work {
            Work::Produce(shape) => {
                cost(target, || runtime.block_on(target.produce(shape, length, usize::MAX)))
            }
            Work::Fetch { max_bytes, readers } => cost(target, || {
                let reading = (0..readers).map(|_| target.fetch(max_bytes, length, |_| {}));
                Ok(runtime.block_on(try_join_all(reading))?.iter().map(|read| read.0).sum())
            }),
            Work::FetchAhead { max_bytes, batch_records } => cost(target, || {
                runtime.block_on(target.fetch_ahead(max_bytes, batch_records as i64, length))
            }),
            Work::Latency => {
                let mut p99 = Duration::ZERO;
                let mut figures = cost(target, || {
                    let records;
                    (records, p99) = runtime.block_on(target.latency_p99(length))?;
                    Ok(records * RECORD_BYTES)
                })?;
                figures.retain(|(measure, _)| *measure == CPU);
                Ok([figures, vec![(P99, ms(p99))]].concat())
            }
        }
    }
}

pub fn new_runtime() -> Result<Runtime> {
    Ok(tokio::runtime::Builder::new_current_thread().enable_all().build()?)
}

pub fn ms(time: Duration) -> f64 {
    time.as_secs_f64() * 1000.0
}

/// The brokers' CPU and the throughput of `work`, which returns the bytes that it moved.
pub fn cost(target: &Target, work: impl FnOnce() -> Result<usize>) -> Result<Figures> {
    let (cpu_before, started) = (cpu_seconds(target)?, Instant::now());
    let (bytes, time) = (work()?, started.elapsed());
    // Wait until the broker is idle. The flushes and deletions that the round left behind then
    // count for this broker, and do not disturb the other's round.
    let mut cpu = cpu_seconds(target)?;
    for _ in 0..20 {
        std::thread::sleep(Duration::from_millis(100));
        let before = std::mem::replace(&mut cpu, cpu_seconds(target)?);
        if cpu - before < 0.025 {
            break;
        }
    }
    Ok(per_gib(cpu - cpu_before, bytes, time))
}

pub fn per_gib(cpu_seconds: f64, bytes: usize, time: Duration) -> Figures {
    let mib = bytes as f64 / f64::from(1 << 20);
    [vec![(CPU, cpu_seconds / mib * 1024.0)], throughput(bytes, time)].concat()
}

pub fn throughput(bytes: usize, time: Duration) -> Figures {
    vec![(THROUGHPUT, bytes as f64 / f64::from(1 << 20) / time.as_secs_f64())]
}

/// Starts the broker on its core, and returns the time until it answered a Kafka request.
pub fn launch(bench: &Bench, broker: &mut Broker) -> Result<(Target, Duration)> {
    broker.kill();
    let started = Instant::now();
    machine::on_broker_core(|| broker.launch())?;
    let target = Target::of([(broker.bootstrap(), broker.process().id())]);
    while let Err(error) = bench.runtime.block_on(target.connect()) {
        anyhow::ensure!(started.elapsed() < tidegate_compat::PATIENCE, error);
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok((target, started.elapsed()))
}
