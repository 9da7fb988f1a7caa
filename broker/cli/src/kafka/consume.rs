//! `tidegate consume`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::builder::NonEmptyStringValueParser;
use tidegate_proto::read_records_request::Start;
use tidegate_proto::{ReadRecordsRequest, RecordSearch};

use super::reader::{End, Positions, Reader};
use super::record::{Content, JsonRecord, bytes};
use super::schemas::Decoder;
use super::search::search;
use super::{KafkaFlags, group};
use crate::admin::Admin;
use crate::input;
use crate::output::{self, Output};

/// How often to look for new partitions.
const REFRESH_EVERY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Consume {
    /// A topic or a view
    topic: String,
    /// Start at the oldest record, where the group has no commit
    #[arg(long, group = "start")]
    from_beginning: bool,
    /// Start at this offset in each partition, or the nearest that exists
    #[arg(long, value_name = "N", group = "start", conflicts_with = "group")]
    #[arg(value_parser = clap::value_parser!(i64).range(0..))]
    from_offset: Option<i64>,
    /// Start at the first record at or after this time: RFC 3339 (UTC if it has no zone), or Unix milliseconds
    #[arg(long, value_name = "TIME", group = "start", conflicts_with = "group")]
    #[arg(value_parser = input::time)]
    from_datetime: Option<i64>,
    /// Print only the records with this key; the broker at --admin searches
    #[arg(long, conflicts_with = "group", value_parser = NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Print only the records for which this CEL expression is true; the broker at --admin searches
    #[arg(long = "where", value_name = "EXPR", conflicts_with = "group")]
    #[arg(value_parser = NonEmptyStringValueParser::new())]
    expression: Option<String>,
    /// Start from this group's offsets and commit to it; it must have no running members
    #[arg(long)]
    group: Option<String>,
    /// Stop after this many records
    #[arg(long, value_name = "N")]
    count: Option<usize>,
    /// Stop once the records that were there at the start are read
    #[arg(long)]
    until_end: bool,
    /// Read only this partition
    #[arg(long, value_name = "N")]
    partition: Option<i32>,
    /// Do not turn values that name a schema into JSON
    #[arg(long)]
    raw: bool,
    #[command(flatten)]
    kafka: KafkaFlags,
    #[command(flatten)]
    admin: Admin,
}

impl Consume {
    pub async fn run(self) -> Result<()> {
        if self.key.is_some() || self.expression.is_some() {
            return self.search().await;
        }
        let mut reader = Reader::open(&self.topic, &self.kafka, &self.admin.client).await?;
        let ends = reader.offsets(End::Latest, self.partition).await?;
        reader.positions = match self.start() {
            Some(start) => reader.offsets_from(start, &ends).await?,
            None => ends.clone(),
        };
        if let Some(name) = &self.group {
            let lookup =
                reader.topic.retry(async |topic| group::committed(topic, name, &ends).await);
            let committed = lookup.await.with_context(|| format!("cannot use the group {name}"))?;
            reader.positions.extend(committed);
        }

        let mut remaining = self.count.unwrap_or(usize::MAX);
        let mut committed = Positions::new();
        let reads_new_partitions = self.partition.is_none() && !self.until_end;
        let mut decoder = Decoder::default();
        let mut refreshed = Instant::now();
        loop {
            // Commit only what has been printed. A record may then be printed twice, but is never
            // missed.
            if let Some(name) = self.group.as_ref().filter(|_| committed != reader.positions) {
                committed.clone_from(&reader.positions);
                let commit =
                    reader.topic.retry(async |it| group::commit(it, name, &committed).await);
                commit.await.with_context(|| format!("cannot commit to the group {name}"))?;
            }
            if remaining == 0 || (self.until_end && reader.has_reached(&ends)) {
                return Ok(());
            }
            if reads_new_partitions && refreshed.elapsed() >= REFRESH_EVERY {
                reader.add_new_partitions().await?;
                refreshed = Instant::now();
            }
            let mut records = reader.poll(remaining).await?;
            remaining -= records.len();
            // The JSON output is exact, because `plugin test` reads it back.
            if !self.raw && self.admin.output() == Output::Table {
                for record in &mut records {
                    if let Some(json) = decoder.decode(&self.admin, record).await {
                        record.value = Some(Content(json.into()));
                    }
                }
            }
            self.print(&records);
        }
    }

    /// `None` is the end.
    fn start(&self) -> Option<Start> {
        let offset = self.from_offset.or(self.from_beginning.then_some(0));
        offset.map(Start::Offset).or(self.from_datetime.map(Start::TimeUnixMs))
    }

    async fn search(&self) -> Result<()> {
        let (key, expression) = (self.key.clone(), self.expression.clone());
        let (key, expression) = (key.unwrap_or_default(), expression.unwrap_or_default());
        let request = ReadRecordsRequest {
            topic: self.topic.clone(),
            partition: self.partition.map(i32::cast_unsigned),
            start: Some(self.start().unwrap_or(Start::Offset(i64::MAX))),
            follow: !self.until_end,
            search: Some(RecordSearch { key, expression, ..Default::default() }),
            whole: true,
            raw: self.raw || self.admin.output() == Output::Json,
            ..Default::default()
        };
        let count = self.count.unwrap_or(usize::MAX);
        search(&self.admin, request, count, |records| self.print(records)).await
    }

    fn print(&self, records: &[JsonRecord]) {
        let is_terminal = std::io::stdout().is_terminal();
        let line = |record: &JsonRecord| {
            let value = bytes(&record.value).unwrap_or(b"null");
            match self.admin.client.output {
                Output::Json => output::json_line(record).into_bytes(),
                Output::Table if is_terminal => {
                    format!("{}\n", output::escape(&String::from_utf8_lossy(value))).into_bytes()
                }
                Output::Table => [value, b"\n"].concat(),
            }
        };
        output::stream(&records.iter().map(line).collect::<Vec<_>>().concat());
    }
}
