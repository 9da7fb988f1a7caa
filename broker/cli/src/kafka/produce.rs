//! `tidegate produce`: an idempotent producer with one batch in flight.

use std::collections::{BTreeMap, HashMap};
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use bytes::Bytes;
use serde_json::json;
use tidegate_protocol::messages::init_producer_id::InitProducerIdRequest;
use tidegate_protocol::messages::produce::{
    PartitionProduceData, ProduceRequest, TopicProduceData,
};
use tidegate_protocol::records::{
    BatchBuilder, BatchHeader, Compression, Header, partition_of_key, sequence_after,
};
use tidegate_protocol::wire::RecordSet;
use tidegate_protocol::{ErrorCode, Timestamp};

use super::{KafkaFlags, MissingTopic, RETRY_FOR, TopicClient, check, schemas};
use crate::admin::Admin;
use crate::error::explain;
use crate::input;
use crate::output::{counted, escape};

/// Small enough for any usual `max.message.bytes`.
const BATCH_BYTES: usize = 64 << 10;
const MAX_LINE_BYTES: u64 = 64 << 20;
/// A shorter outage, such as a change of leader, is not worth a warning.
const WARN_AFTER: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Produce {
    topic: String,
    /// The key of every record, which picks the partition as Java's client does
    #[arg(long)]
    key: Option<String>,
    /// Take each line's key from before the first SEP, and its value from after it
    #[arg(long, value_name = "SEP", conflicts_with = "key")]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// A header of every record
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = input::pair)]
    headers: Vec<(String, String)>,
    /// Send to this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Read each line as JSON, and encode it with this subject's latest schema
    #[arg(long)]
    subject: Option<String>,
    #[command(flatten)]
    kafka: KafkaFlags,
    #[command(flatten)]
    admin: Admin,
}

impl Produce {
    pub async fn run(self) -> Result<()> {
        let schema = match &self.subject {
            Some(subject) => Some(schemas::latest(&self.admin, subject).await?),
            None => None,
        };
        let mut topic =
            TopicClient::open(&self.topic, MissingTopic::Create, &self.kafka, &self.admin.client)
                .await?;
        let producer = topic.retry(new_producer).await.context("cannot get a producer id")?;
        let headers = self.headers.iter();
        let headers: Vec<_> = headers
            .map(|(name, value)| Header { key: name.as_bytes(), value: Some(value.as_bytes()) })
            .collect();

        let mut stdin = BufReader::with_capacity(BATCH_BYTES, std::io::stdin());
        let mut sequences = HashMap::new();
        let (mut sent, mut number, mut turn) = (0, 0, std::process::id().cast_signed());
        loop {
            turn = turn.wrapping_add(1);
            let count = topic.leaders.len().max(1) as i32;
            // Each partition's batch, and the numbers of its lines.
            let (mut batches, mut size_bytes) = (BTreeMap::new(), 0);
            while let Some(line) = read_line(&mut stdin)? {
                number += 1;
                let stopped = |why| anyhow!("stopped after {sent} records: line {number}: {why}");
                let (key, value) = self.split(&line).map_err(stopped)?;
                let encoded = schema.as_ref().map(|(id, schema)| schema.encode(*id, value));
                let encoded = encoded.transpose().map_err(stopped)?;
                let chosen = key.map_or(turn.rem_euclid(count), |key| partition_of_key(key, count));
                let partition = self.partition.unwrap_or(chosen);
                let (batch, lines) = batches.entry(partition).or_insert_with(|| {
                    let base_sequence = sequences.get(&partition).copied().unwrap_or(0);
                    let header = BatchHeader { base_sequence, ..producer };
                    (BatchBuilder::with_header(header, Compression::None), Vec::new())
                });
                let before = batch.plain_size_bytes();
                batch.push(Timestamp::now(), key, encoded.as_deref().or(Some(value)), &headers);
                size_bytes += batch.plain_size_bytes() - before;
                lines.push(number);
                // Send the batches when no whole line is buffered, because waiting for more would
                // hold back what was already typed.
                if !stdin.buffer().contains(&b'\n') || size_bytes >= BATCH_BYTES {
                    break;
                }
            }
            if batches.is_empty() {
                break;
            }
            for (partition, (batch, lines)) in batches {
                let batch = Bytes::from(batch.finish());
                let sending = topic.retry_observed(
                    async |topic| send(topic, partition, &batch, &lines).await,
                    warn_once(lines[0]),
                );
                sending.await.with_context(|| format!("stopped after {sent} records"))?;
                let sequence = sequences.entry(partition).or_insert(0);
                *sequence = sequence_after(*sequence, lines.len() as i32);
                sent += lines.len();
            }
        }
        let sentence = format!("Wrote {} to {}.", counted(sent, "record"), self.topic);
        self.admin.client.output.done(&json!({"topic": self.topic, "records": sent}), &sentence);
        Ok(())
    }

    /// A line's key and value.
    fn split<'a>(&'a self, line: &'a [u8]) -> Result<(Option<&'a [u8]>, &'a [u8]), String> {
        let Some(separator) = &self.key_separator else {
            return Ok((self.key.as_deref().map(str::as_bytes), line));
        };
        let found = line.windows(separator.len()).position(|it| it == separator.as_bytes());
        let at = found.ok_or_else(|| format!("it has no {separator:?} after its key"))?;
        Ok((Some(&line[..at]), &line[at + separator.len()..]))
    }
}

/// Names the cause on stderr, once, when a batch has been retried for [`WARN_AFTER`].
fn warn_once(first_line: usize) -> impl FnMut(&anyhow::Error, Duration) {
    let mut has_warned = false;
    move |error, elapsed| {
        if elapsed >= WARN_AFTER && !has_warned {
            has_warned = true;
            eprintln!(
                "warning: still retrying from line {first_line}: {}",
                escape(&explain(error))
            );
        }
    }
}

fn read_line(stdin: &mut impl BufRead) -> Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    let length = stdin.take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
    if length as u64 == MAX_LINE_BYTES {
        bail!("a line is longer than {} MiB", MAX_LINE_BYTES >> 20);
    }
    if line.pop_if(|byte| *byte == b'\n').is_some() {
        line.pop_if(|byte| *byte == b'\r');
    }
    Ok((length > 0).then_some(line))
}

/// A batch header with a fresh producer id.
async fn new_producer(topic: &mut TopicClient) -> Result<BatchHeader> {
    let reply = topic.call_any(&InitProducerIdRequest::default()).await?;
    check(reply.error_code, None)?;
    let (producer_id, producer_epoch) = (reply.producer_id, reply.producer_epoch);
    Ok(BatchHeader { producer_id, producer_epoch, ..BatchHeader::default() })
}

async fn send(topic: &mut TopicClient, index: i32, batch: &Bytes, lines: &[usize]) -> Result<()> {
    let partition_data =
        vec![PartitionProduceData { index, records: RecordSet::Inline(batch.clone()) }];
    let request = ProduceRequest {
        acks: -1,
        timeout_ms: RETRY_FOR.as_millis() as i32,
        topic_data: vec![TopicProduceData {
            name: topic.name.clone(),
            topic_id: topic.id,
            partition_data,
        }],
        ..Default::default()
    };
    let leader = topic.leader(index)?;
    let reply = topic.call(&leader, &request).await?;
    topic.brokers.throttle(&leader, reply.throttle_time_ms);
    let reply = reply.responses.iter().flat_map(|topic| &topic.partition_responses).next();
    let reply = reply.context("the broker's reply leaves out the partition")?;
    match reply.record_errors.first() {
        Some(record) if reply.error_code != ErrorCode::NONE => Err(anyhow!(
            "line {} was refused, and its batch with it: {}",
            lines.get(record.batch_index as usize).unwrap_or(&lines[0]),
            record.batch_index_error_message.as_deref().unwrap_or("no reason was given")
        )),
        _ => Ok(check(reply.error_code, reply.error_message.as_deref())?),
    }
}
