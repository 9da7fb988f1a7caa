//! `tidegate consume`.

use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::reader::{End, Positions, Reader};
use super::record::{Content, JsonRecord, bytes};
use super::schemas::Decoder;
use super::{KafkaFlags, group};
use crate::admin::Admin;
use crate::output::{self, Output};

/// How often to look for new partitions.
const REFRESH_EVERY: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Consume {
    /// A topic or a view
    topic: String,
    /// Start at the oldest record, where the group has no commit
    #[arg(long)]
    from_beginning: bool,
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
        let mut reader = Reader::open(&self.topic, &self.kafka, &self.admin.client).await?;
        let ends = reader.offsets(End::Latest, self.partition).await?;
        reader.positions = match self.from_beginning {
            true => reader.offsets(End::Earliest, self.partition).await?,
            false => ends.clone(),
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
