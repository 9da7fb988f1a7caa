//! Kafka's own load tools. They exit with 0 whatever they achieved, so their counts are checked.

use anyhow::{Context, Result, ensure};
use tidegate_compat::Run;

use crate::against_kafka::server_jvm;
use crate::load::Target;

const RECORD_BYTES: usize = 1000;

/// `kafka-producer-perf-test`. Returns the bytes of the values.
pub fn produce(target: &Target, records: usize) -> Result<usize> {
    let arguments = ["--record-size", &RECORD_BYTES.to_string(), "--throughput", "-1"];
    let summary = run("ProducerPerformance", target, records, &arguments);
    ensure!(summary.starts_with(&format!("{records} records sent")), "sends failed: {summary}");
    Ok(records * RECORD_BYTES)
}

/// `kafka-consumer-perf-test`. Returns the bytes of the values, and the milliseconds after it had
/// joined its group.
pub fn consume(target: &Target, records: usize) -> Result<(usize, f64)> {
    let summary = run("ConsumerPerformance", target, records, &[]);
    let column = |place| {
        let figure = summary.split(", ").nth(place).and_then(|text| text.parse::<f64>().ok());
        figure.with_context(|| format!("unreadable summary: {summary}"))
    };
    ensure!(column(4)? == records as f64, "expected {records} records: {summary}");
    Ok((records * RECORD_BYTES, column(7)?))
}

/// Returns the last line of the tool's report.
fn run(class: &str, target: &Target, records: usize, arguments: &[&str]) -> String {
    let mut tool = server_jvm(&format!("org.apache.kafka.tools.{class}"));
    tool.args(["--bootstrap-server", &target.addresses[0], "--topic", &target.topic]);
    tool.args(["--num-records", &records.to_string()]).args(arguments);
    tool.run().succeeds().lines().last().unwrap_or_default().to_owned()
}
