//! Puts samples through a plugin, and describes each verdict as JSON.

use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tidegate_plugin_api::{
    Batch, Context, Failure, Kind, Plugin, TopicChange, TopicVerdict, Verdict,
};
use tidegate_protocol::records::{BatchBuilder, BatchHeader, Compression};
use tidegate_protocol::{Offset, Timestamp};

use crate::kafka::record::{Content, Headers, JsonRecord, bytes};

const BATCH_RECORDS: usize = 100;

pub enum Samples {
    Records(Vec<JsonRecord>),
    Changes(Vec<TopicChange>),
}

pub struct Runner<'a> {
    pub plugin: &'a dyn Plugin,
    pub kind: Kind,
    pub context: Context<'a>,
    pub partition_count: u32,
    /// The time spent in the plugin's calls, not counting the time to build their input.
    pub spent: Duration,
}

impl Runner<'_> {
    /// One object per sample, with at least `verdict`.
    pub async fn run(&mut self, samples: &Samples) -> Vec<Value> {
        let mut verdicts = Vec::new();
        match samples {
            Samples::Changes(changes) => {
                for change in changes {
                    verdicts.push(self.review(change).await.unwrap_or_else(failed));
                }
            }
            Samples::Records(records) => {
                let partitions = records.chunk_by(|a, b| a.partition == b.partition);
                for batch in partitions.flat_map(|records| records.chunks(BATCH_RECORDS)) {
                    self.run_batch(batch, &mut verdicts).await;
                }
            }
        }
        verdicts
    }

    /// A batch that fails is run again record by record, to show which record is the cause.
    async fn run_batch(&mut self, records: &[JsonRecord], verdicts: &mut Vec<Value>) {
        match self.call(records, verdicts.len()).await {
            Ok(all) => verdicts.extend(all),
            Err(failure) if records.len() == 1 => verdicts.push(failed(failure)),
            Err(_) => {
                for one in records.chunks(1) {
                    Box::pin(self.run_batch(one, verdicts)).await;
                }
            }
        }
    }

    async fn timed<T>(&mut self, call: impl Future<Output = T>) -> T {
        let started = Instant::now();
        let answer = call.await;
        self.spent += started.elapsed();
        answer
    }

    async fn review(&mut self, change: &TopicChange) -> Result<Value, Failure> {
        Ok(match self.timed(self.plugin.review_topic(change)).await? {
            TopicVerdict::Allow => json!({"verdict": "allow"}),
            TopicVerdict::Amend(amendment) => json!({"verdict": "amend", "amendment": amendment}),
            TopicVerdict::Deny(reason) => json!({"verdict": "deny", "reason": reason}),
        })
    }

    async fn call(
        &mut self,
        records: &[JsonRecord],
        position: usize,
    ) -> Result<Vec<Value>, Failure> {
        let (header, encoded) = encode(records);
        let plain = &encoded[BatchHeader::SIZE..];
        let (plugin, batch) = (self.plugin, Batch::produced(&header, plain));
        let context = Context { partition: records[0].partition, ..self.context };
        Ok(match self.kind {
            Kind::Filter => {
                let verdicts = self.timed(plugin.filter(context, Batch::stored(&header, plain)));
                verdicts.await?.into_iter().map(filtered).collect()
            }
            Kind::Partitioner => {
                let call = plugin.partition(context, batch, self.partition_count, position as u64);
                let placed = |chosen: Option<i32>| match chosen {
                    Some(partition) => json!({"verdict": "route", "partition": partition}),
                    None => json!({"verdict": "stay", "partition": context.partition}),
                };
                self.timed(call).await?.into_iter().map(placed).collect()
            }
            Kind::RecordPolicy | Kind::TopicPolicy => {
                let mut verdicts = vec![json!({"verdict": "accept"}); records.len()];
                for bad in self.timed(plugin.check_records(context, batch)).await? {
                    verdicts[bad.index as usize] =
                        json!({"verdict": "reject", "reason": bad.reason});
                }
                verdicts
            }
        })
    }
}

fn encode(records: &[JsonRecord]) -> (BatchHeader, Vec<u8>) {
    let header = BatchHeader { base_offset: Offset(records[0].offset), ..BatchHeader::default() };
    let mut builder = BatchBuilder::with_header(header, Compression::None);
    for record in records {
        let (key, value) = (bytes(&record.key), bytes(&record.value));
        builder.push(Timestamp(record.timestamp), key, value, &record.headers.borrowed());
    }
    let encoded = builder.finish();
    (BatchHeader::parse(&encoded).expect("the builder writes a whole header"), encoded)
}

fn filtered(verdict: Verdict) -> Value {
    match verdict {
        Verdict::Keep => json!({"verdict": "keep"}),
        Verdict::Drop => json!({"verdict": "drop"}),
        Verdict::Unreadable(reason) => json!({"verdict": "drop", "reason": reason}),
        Verdict::Replace(with) => {
            let mut verdict = json!({"verdict": "replace", "value": with.value.map(Content)});
            if let Some(key) = with.key {
                verdict["key"] = json!(Content(key));
            }
            if let Some(headers) = with.headers {
                let pairs = headers.into_iter().map(|it| (it.name, it.value.map(Content)));
                verdict["headers"] = json!(Headers(pairs.collect()));
            }
            verdict
        }
    }
}

fn failed(failure: Failure) -> Value {
    json!({"verdict": "fail", "reason": format!("the plugin {failure}")})
}
