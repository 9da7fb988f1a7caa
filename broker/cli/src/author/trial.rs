//! `tidegate plugin test`: runs a module in the real host, with no broker.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tidegate_plugin_api::{Context, Engine, Environment, Kind, Limits, LogLevel, LogSink};
use tidegate_plugin_host::Host;

use super::verdicts::{Runner, Samples};
use super::{expect, read_module};
use crate::flags::{ClientFlags, LimitFlags};
use crate::kafka::reader::Reader;
use crate::kafka::record::JsonRecord;
use crate::kafka::{KafkaFlags, sample};
use crate::{input, output};

/// The samples are repeated for this long, so that the measured cost is not that of a cold start.
const MEASURE_FOR: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub struct Trial {
    /// A .wasm file, a project's folder, or the name of a bundled plugin
    #[arg(default_value = ".")]
    module: PathBuf,
    /// A parameter; KEY=@FILE reads the value from a file
    #[arg(long = "param", value_name = "KEY=VALUE", value_parser = input::param)]
    params: Vec<(String, String)>,
    /// Records as JSON Lines, or topic changes for a topic policy; - is stdin
    #[arg(long, short, visible_alias = "records", value_name = "FILE", default_value = "-")]
    input: PathBuf,
    /// Take the newest records of this live topic instead
    #[arg(long, conflicts_with = "input")]
    topic: Option<String>,
    /// How many records to take from --topic
    #[arg(long, value_name = "N", default_value_t = 1000, requires = "topic")]
    sample: u32,
    /// For a partitioner, the number of partitions [default: that of --topic]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    partitions: Option<u32>,
    /// The principal that the plugin sees
    #[arg(long, default_value = "User:ANONYMOUS")]
    principal: String,
    /// The claims that the plugin sees, as a JSON object
    #[arg(long, value_name = "JSON", value_parser = input::json_object)]
    claims: Option<std::sync::Arc<str>>,
    /// Fail unless the verdicts are those in this file, one to a line
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    #[command(flatten)]
    limits: LimitFlags,
    #[command(flatten)]
    kafka: KafkaFlags,
}

#[derive(Default)]
struct StderrLog {
    muted: AtomicBool,
}

impl LogSink for StderrLog {
    fn log(&self, level: LogLevel, message: &str) {
        if !self.muted.load(Ordering::Relaxed) {
            eprintln!("{}: {}", level.name(), output::escape(message));
        }
    }
}

impl Trial {
    pub async fn run(mut self, client: &ClientFlags) -> Result<()> {
        let host = Host::new(None);
        let bundled = host.bundled().iter().find(|it| Path::new(it.name) == self.module);
        let bytes = match bundled.filter(|_| !self.module.exists()) {
            Some(bundled) => Bytes::from_static(bundled.bytes),
            None => read_module(&self.module)?.into(),
        };
        let module = output::spin("Compiling", host.load(bytes)).await;
        let module = module.with_context(|| self.module.display().to_string())?;

        let (kind, log) = (module.kind(), Arc::<StderrLog>::default());
        let params = input::distinct("--param", self.params.clone())?;
        let plugin = module
            .configure(&params, self.limits.or(Limits::DEFAULT), Environment::new(log.clone()))
            .await;
        let plugin = plugin.map_err(|reason| anyhow!(reason))?;
        let is_partitioner = kind == Kind::Partitioner;
        ensure!(is_partitioner || self.partitions.is_none(), "--partitions is for a partitioner");
        let samples = match (self.topic.clone(), kind) {
            (Some(_), Kind::TopicPolicy) => bail!("a topic policy sees no records; use --input"),
            (Some(topic), _) => Samples::Records(self.sample_topic(&topic, client).await?),
            (None, Kind::TopicPolicy) => Samples::Changes(read_lines(&self.input)?),
            (None, _) => Samples::Records(read_lines(&self.input)?),
        };
        ensure!(!is_partitioner || self.partitions.is_some(), "a partitioner needs --partitions");

        let (topic, principal) = (self.topic.as_deref().unwrap_or("test"), &self.principal);
        let context = Context {
            topic,
            partition: 0,
            principal,
            client_id: "tidegate",
            claims: self.claims.as_ref(),
        };
        let partition_count = self.partitions.unwrap_or(1);
        let mut runner =
            Runner { plugin: &*plugin, kind, context, partition_count, spent: Duration::ZERO };
        let verdicts = runner.run(&samples).await;
        ensure!(!verdicts.is_empty(), "there are no samples to test with");
        let failures = verdicts.iter().filter(|verdict| verdict["verdict"] == "fail").count();

        let mut report = json!({"kind": kind, "verdicts": verdicts});
        if failures == 0 {
            log.muted.store(true, Ordering::Relaxed);
            report["ns_per_record"] = cost_ns(&mut runner, &samples).await.into();
        }
        if is_partitioner {
            add_skew(&mut report, &verdicts, partition_count);
        }
        client.output.print(&report, print_report);
        match &self.expect {
            Some(path) => expect::check(path, &verdicts),
            None if failures > 0 => bail!("the plugin failed on {failures} of the samples"),
            None => Ok(()),
        }
    }

    async fn sample_topic(&mut self, topic: &str, client: &ClientFlags) -> Result<Vec<JsonRecord>> {
        let mut reader = Reader::open(topic, &self.kafka, client).await?;
        self.partitions.get_or_insert(reader.partition_count());
        sample::newest(&mut reader, self.sample).await
    }
}

fn read_lines<T: DeserializeOwned>(path: &Path) -> Result<Vec<T>> {
    let parse = |(number, line)| {
        serde_json::from_str(line).map_err(|error| {
            let reason = error.to_string().replace(" at line 1 column", " at column");
            anyhow!("{} line {number}: {reason}", path.display())
        })
    };
    input::numbered_lines(&input::read_text(path)?).map(parse).collect()
}

async fn cost_ns(runner: &mut Runner<'_>, samples: &Samples) -> u64 {
    runner.spent = Duration::ZERO;
    let mut count = 0;
    while runner.spent < MEASURE_FOR {
        count += runner.run(samples).await.len() as u64;
    }
    runner.spent.as_nanos() as u64 / count
}

/// Adds the skew, which is the fullest partition's record count divided by the average. 1 is
/// perfectly even.
fn add_skew(report: &mut Value, verdicts: &[Value], partition_count: u32) {
    let mut counts = vec![0_u32; partition_count as usize];
    for partition in verdicts.iter().filter_map(|verdict| verdict["partition"].as_u64()) {
        if let Some(count) = counts.get_mut(partition as usize) {
            *count += 1;
        }
    }
    let fullest = f64::from(counts.iter().copied().max().unwrap_or(0));
    report["skew"] = json!(fullest * f64::from(partition_count) / verdicts.len() as f64);
    report["records_per_partition"] = json!(counts);
}

fn print_report(report: &Value) {
    let mut rows = report["verdicts"].as_array().cloned().unwrap_or_default();
    for (number, row) in (1..).zip(&mut rows) {
        row["sample"] = json!(number);
    }
    let columns =
        ["sample", "verdict", "partition", "key", "value", "headers", "amendment", "reason"];
    let used: Vec<_> =
        columns.into_iter().filter(|name| rows.iter().any(|row| row.get(name).is_some())).collect();
    output::table(&rows.into(), &used.join(" "));
    if let Some(cost) = report.get("ns_per_record") {
        output::line(&format!("Cost: {cost} ns per record."));
    }
    if let Some(skew) = report["skew"].as_f64() {
        let counts = output::cell(report, "records_per_partition");
        output::line(&format!("Records per partition: {counts}. Skew: {skew:.2} (1.00 is even)."));
    }
}
