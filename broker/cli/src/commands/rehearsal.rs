//! The part of `--dry-run` that runs a rule over a topic's newest records.

use anyhow::Result;
use serde_json::{Value, json};
use tidegate_proto::TryRuleRequest;
use tidegate_proto::try_rule_request::{Header, Sample};

use crate::admin::Admin;
use crate::error::explain;
use crate::kafka::reader::Reader;
use crate::kafka::record::JsonRecord;
use crate::kafka::{KafkaFlags, sample};
use crate::output;

const RECORDS: u32 = 1000;
/// It leaves room for the parameters within the admin API's limit on a message.
const MAX_SAMPLE_BYTES: usize = 2 << 20;

/// Returns a row for each verdict on each topic. The records are read as the user, and a topic
/// that cannot be read gets only a warning, because the rule itself has passed its checks.
pub async fn rehearse(
    admin: &Admin,
    kafka: &KafkaFlags,
    rule: TryRuleRequest,
    topics: &[String],
) -> Value {
    let mut rows = Vec::new();
    for topic in topics {
        match try_on(admin, kafka, TryRuleRequest { topic: topic.clone(), ..rule.clone() }).await {
            Ok(found) => rows.extend(found),
            Err(error) => {
                output::warn(&format!("the rule was not tried on {topic}: {}", explain(&error)))
            }
        }
    }
    rows.into()
}

async fn try_on(
    admin: &Admin,
    kafka: &KafkaFlags,
    mut request: TryRuleRequest,
) -> Result<Vec<Value>> {
    let (topic, mut size_bytes) = (request.topic.clone(), 0);
    let mut reader = Reader::open(&topic, kafka, &admin.client).await?;
    let mut samples =
        Vec::from_iter(sample::newest(&mut reader, RECORDS).await?.into_iter().map(to_sample));
    // If not all fit, the oldest are left out.
    samples.sort_by_key(|it| (it.timestamp_unix_ms, it.offset));
    for sample in samples.into_iter().rev() {
        let headers =
            sample.headers.iter().map(|it| it.name.len() + it.value.as_ref().map_or(0, Vec::len));
        let own_bytes =
            sample.key.iter().chain(&sample.value).map(Vec::len).chain(headers).sum::<usize>();
        if size_bytes + own_bytes <= MAX_SAMPLE_BYTES {
            size_bytes += own_bytes;
            request.samples.push(sample);
        }
    }
    request.samples.sort_by_key(|it| (it.partition, it.offset));
    let outcomes = admin.plugins().await?.try_rule(request).await?.into_inner().outcomes;
    let row = |outcome| {
        let mut row = output::to_value(outcome);
        row["topic"] = json!(topic);
        row
    };
    Ok(outcomes.iter().map(row).collect())
}

fn to_sample(
    JsonRecord { partition, offset, timestamp, key, value, headers }: JsonRecord,
) -> Sample {
    let headers =
        headers.0.into_iter().map(|(name, value)| Header { name, value: value.map(|it| it.0) });
    let (key, value) = (key.map(|it| it.0), value.map(|it| it.0));
    Sample {
        partition,
        offset,
        timestamp_unix_ms: timestamp,
        key,
        value,
        headers: headers.collect(),
    }
}

/// Prints what [`rehearse`] returned.
pub fn print(rows: &Value) {
    output::section("On the newest records", rows, "topic verdict records");
    let mut examples = Vec::new();
    for row in rows.as_array().into_iter().flatten().filter(|row| row["verdict"] != "passed") {
        for mut example in row["examples"].as_array().cloned().unwrap_or_default() {
            (example["topic"], example["verdict"]) = (row["topic"].clone(), row["verdict"].clone());
            examples.push(example);
        }
    }
    output::section("Examples", &examples.into(), "topic partition offset verdict detail");
}
