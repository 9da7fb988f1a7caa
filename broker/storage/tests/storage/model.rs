//! Seeded work on a log, with the power cut at every I/O step, against a list of what was written.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use tidegate_protocol::records::*;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId, Timestamp};
use tidegate_storage::*;

use crate::harness::*;

const LONG_RUN: usize = 90;

#[derive(Clone)]
struct Written {
    header: BatchHeader,
    rows: Vec<Row>,
    outcome: Option<TransactionOutcome>,
}

impl Written {
    fn of(batch: &Batch<'_>) -> Self {
        let outcome =
            Marker::parse(&batch.header, batch.payload()).unwrap().map(|marker| marker.outcome);
        Self { header: batch.header, rows: rows_of(batch), outcome }
    }
}

struct Model {
    random: Rng,
    history: Vec<Written>,
    epoch: i32,
    now: Timestamp,
    /// No crash may take the log's end below this.
    durable_end: Offset,
    durable_start: Offset,
    highest_start: Offset,
    /// Records below this are never truncated, like those below a high watermark.
    committed: Offset,
    /// Whether segments are usually released before a full checkpoint has included them.
    trims_eagerly: bool,
    has_checkpoint: bool,
    journal_bytes: u64,
    /// How many bytes each value gets on top of its own.
    padding: usize,
}

/// How the transaction of the batch at `index` ended. A batch outside any counts as committed.
fn outcome_of(batches: &[Written], index: usize) -> Option<TransactionOutcome> {
    let header = &batches[index].header;
    if !header.is_transactional() {
        return Some(TransactionOutcome::Commit);
    }
    batches[index..]
        .iter()
        .filter(|later| later.header.producer_id == header.producer_id)
        .find_map(|later| later.outcome)
}

fn table(batches: &[Written], is_visible: impl Fn(usize) -> bool) -> BTreeMap<String, String> {
    let visible = batches
        .iter()
        .enumerate()
        .filter(|(index, batch)| batch.outcome.is_none() && is_visible(*index));
    let newest: BTreeMap<_, _> =
        visible.flat_map(|(_, batch)| batch.rows.clone()).map(|row| (row.1, row.2)).collect();
    newest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

impl Model {
    fn new(seed: u64, config: &LogConfig, journal_bytes: u64) -> Self {
        let (random, zero) = (Rng::with_seed(seed), Offset::ZERO);
        Self {
            random,
            history: Vec::new(),
            epoch: 0,
            now: NOW,
            durable_end: zero,
            durable_start: zero,
            highest_start: zero,
            committed: zero,
            has_checkpoint: false,
            journal_bytes,
            padding: 0,
            trims_eagerly: config.retention_bytes.is_some_and(|kept| kept < config.segment_bytes),
        }
    }

    fn append(&mut self, log: &mut Log) -> Result<()> {
        let (random, offset) = (&mut self.random, log.end_offset());
        let value = format!("{offset}/{}{}", random.u16(..), " ".repeat(self.padding));
        let pair =
            |_| (["a", "b", "c", "d"][random.usize(..4)], (random.u8(..5) > 0).then_some(&*value));
        let pairs: Vec<_> = (0..1 + offset.0 % 3).map(pair).collect();
        let producer = random.i64(1..3);
        let bytes = match random.u8(..9) {
            0 | 1 => transactional(producer, offset.0 as i32, &pairs),
            2 | 3 => marker(producer, TransactionOutcome::Commit),
            4 => marker(producer, TransactionOutcome::Abort),
            5 => routed(OutboxPosition { source: 0, leader_epoch: LeaderEpoch(0), offset }, &pairs),
            6 => batch_with(idempotent(3, offset.0 as i32), Compression::Snappy, NOW, &pairs),
            _ => batch(&pairs),
        };
        let append = if offset.0 % 4 == 0 { try_append } else { append_for_sync };
        append(log, &bytes, self.epoch)?;
        let mut batch = Batch::parse(&bytes).unwrap();
        (batch.header.base_offset, batch.header.leader_epoch) = (offset, LeaderEpoch(self.epoch));
        self.history.push(Written::of(&batch));
        Ok(())
    }

    fn commit_all(&mut self, log: &Log) -> Offset {
        self.committed = log.end_offset();
        self.committed
    }

    async fn step(&mut self, log: &mut Log, journal: &Arc<Journal>) -> Result<()> {
        self.now = self.now.plus_ms(20);
        match self.random.u8(..22) {
            // Before its first checkpoint, a log cannot tell a lost segment from an expired one.
            _ if self.trims_eagerly && !self.has_checkpoint => {
                self.append(log)?;
                checkpoint(log).await?;
                self.has_checkpoint = true;
            }
            0 | 2 | 8..=10 if self.trims_eagerly => {
                log.enforce_retention(self.commit_all(log), self.now);
                self.highest_start = self.highest_start.max(log.start_offset());
                let (job, start) = (log.begin_release(self.committed), log.first_segment_offset());
                self.append(log)?;
                if let Some(job) = job {
                    log.finish_checkpoint(job.run().await)?;
                    self.durable_start = self.durable_start.max(start);
                }
            }
            0 | 1 => sync(log).await?,
            2 | 3 => {
                // Appends go on while the job runs.
                let (job, start) = (log.begin_checkpoint(self.committed), log.start_offset());
                self.append(log)?;
                if let Some(job) = job {
                    log.finish_checkpoint(job.run().await)?;
                    self.durable_start = start;
                }
            }
            4 | 5 if log.config().cleanup_policy.compact => {
                let job = log.begin_compaction(self.commit_all(log), self.now);
                self.append(log)?;
                if let Some(job) = job {
                    log.finish_compaction(job.run().await)?;
                }
            }
            4 => _ = log.enforce_retention(self.commit_all(log), self.now),
            5 => {
                _ = log.advance_start_offset(
                    Offset(self.random.i64(0..=log.end_offset().0)),
                    self.commit_all(log),
                    self.now,
                )?
            }
            6 => {
                if let Some(job) = log.begin_purge(self.now) {
                    job.run().await?;
                }
            }
            7 => {
                let offset = Offset(self.random.i64(self.committed.0..=log.end_offset().0));
                let kept =
                    self.history.partition_point(|batch| batch.header.next_offset() <= offset);
                let end = self.history[..kept]
                    .last()
                    .map_or(Offset::ZERO, |batch| batch.header.next_offset());
                self.durable_end = self.durable_end.min(end);
                truncate(log, offset).await?;
                self.history.truncate(kept);
                assert_eq!(log.end_offset(), end);
                self.epoch += 1;
            }
            11 if self.journal_bytes > 0 => {
                let job = log.begin_flush();
                self.append(log)?;
                sync_in_round(journal, std::slice::from_mut(log)).await?;
                self.durable_end = log.synced_offset();
                if let Some(job) = job {
                    log.finish_sync(job.run().await)?;
                }
            }
            12..=18 if self.journal_bytes > 0 => {
                self.append(log)?;
                sync_in_round(journal, std::slice::from_mut(log)).await?;
            }
            19 if self.journal_bytes > 0 => journal.remove_unused_files().await?,
            _ => self.append(log)?,
        }
        self.durable_end = log.synced_offset();
        self.highest_start = self.highest_start.max(log.start_offset());
        Ok(())
    }

    /// Compares the log with the model. The model then drops the unsynced records that the log has
    /// lost.
    async fn check(&mut self, log: &mut Log) {
        let (start, end) = (log.start_offset(), log.end_offset());
        assert!(
            end >= self.durable_end,
            "synced records up to {} are lost from {end}",
            self.durable_end
        );
        assert!(self.durable_start <= start && start <= self.highest_start, "start offset {start}");
        self.history.retain(|batch| batch.header.base_offset < end);
        (self.committed, self.durable_end) = (self.committed.min(end), log.synced_offset());
        let history = &self.history;
        assert_eq!(history.last().map_or(Offset::ZERO, |batch| batch.header.next_offset()), end);
        assert_eq!(log.last_batch_epoch(), history.last().map(|batch| batch.header.leader_epoch));

        let stored: Vec<_> = Batches::new(&stored_bytes(log).await)
            .map(|batch| Written::of(&batch.unwrap()))
            .collect();
        let rows = |batches: &[Written]| {
            Vec::from_iter(
                batches.iter().flat_map(|batch| batch.rows.clone()).filter(|row| row.0 >= start.0),
            )
        };
        let open = (0..history.len()).find(|&index| outcome_of(history, index).is_none());
        let stable = open.map_or(end, |index| history[index].header.base_offset.max(start));
        assert_eq!(log.last_stable_offset(end), stable);
        let aborted = log.aborted_transactions(start, end);
        let is_aborted = |header: &BatchHeader| {
            let covers = |aborted: &AbortedTransaction| {
                (aborted.first_offset..=aborted.marker_offset).contains(&header.base_offset)
            };
            aborted
                .iter()
                .any(|aborted| aborted.producer_id == header.producer_id && covers(aborted))
        };
        for batch in stored
            .iter()
            .filter(|batch| batch.outcome.is_none() && batch.header.base_offset >= start)
        {
            let index = history
                .iter()
                .position(|written| written.header.base_offset == batch.header.base_offset)
                .unwrap();
            assert_eq!(
                is_aborted(&batch.header),
                outcome_of(history, index) == Some(TransactionOutcome::Abort)
            );
        }
        if log.config().cleanup_policy.compact {
            let written = rows(history);
            assert!(rows(&stored).iter().all(|row| written.contains(row)));
            let committed = |batches: &[Written]| {
                table(batches, |index| {
                    batches[index].header.base_offset < stable
                        && outcome_of(batches, index) == Some(TransactionOutcome::Commit)
                })
            };
            assert_eq!(committed(&stored), committed(history));
        } else {
            assert_eq!(rows(&stored), rows(history));
        }

        for id in (1..=3).map(ProducerId) {
            let data = history
                .iter()
                .filter(|batch| batch.header.producer_id == id && batch.outcome.is_none());
            let remembered = log.producer(id).into_iter().flat_map(|entry| &entry.batches);
            assert!(
                remembered
                    .rev()
                    .map(|batch| batch.first_offset)
                    .eq(data.rev().take(5).map(|batch| batch.header.base_offset))
            );
        }
        assert_eq!(
            log.delivered_position(0).map(|position| position.0),
            history.iter().rev().find_map(|batch| OutboxPosition::of(&batch.header))
        );
    }

    /// Journals enough for the last round to be taken as a burst, or stops when the power fails.
    async fn write_bursts(&mut self, disk: &FakeDisk, config: &LogConfig) -> Result<()> {
        let folder = DataFolder::open(disk.shared(), "/data").await?;
        folder.journal().set_limit(self.journal_bytes);
        let mut log = Log::open(folder.store(), FOLDER, config.clone()).await?;
        self.append(&mut log)?;
        sync(&mut log).await?;
        for kib in [200, 200, 300] {
            while log.unsynced_bytes() < kib << 10 {
                self.append(&mut log)?;
            }
            let alone = sync_in_round(folder.journal(), std::slice::from_mut(&mut log)).await?;
            assert!(alone == 0 || disk.is_off(), "the journal takes {kib} KiB");
            self.durable_end = log.synced_offset();
        }
        Ok(())
    }

    /// Opens the log and works until done, or until the power fails.
    async fn live(&mut self, disk: &FakeDisk, config: &LogConfig, steps: usize) {
        let work = async {
            let folder = DataFolder::open(disk.shared(), "/data").await?;
            folder.journal().set_limit(self.journal_bytes);
            let mut log = Log::open(folder.store(), FOLDER, config.clone()).await?;
            self.check(&mut log).await;
            for _ in 0..steps {
                self.step(&mut log, folder.journal()).await?;
            }
            let has_used_journal = folder.journal().written_bytes() > 0;
            assert!(
                steps < LONG_RUN || has_used_journal == (self.journal_bytes > 0) || disk.is_off()
            );
            if !disk.is_off() {
                self.check(&mut log).await;
            }
            Ok::<(), StorageError>(())
        };
        if let Err(error) = work.await {
            assert!(disk.is_off(), "{error}");
        }
    }
}

async fn cut_power_at_every_step(config: LogConfig) {
    let more_seeds = std::env::var("TIDEGATE_TEST_SEEDS").map_or(0, |count| count.parse().unwrap());
    // Seeds 7 and 8 kill the process between a truncation and its sync.
    for (seed, journal_bytes) in (6..9 + more_seeds).flat_map(|seed| [(seed, 0), (seed, 256 << 10)])
    {
        for cut_at in 0.. {
            println!(
                "seed {seed}, a journal of {journal_bytes} bytes, power cut after step {cut_at}"
            );
            let mut model = Model::new(seed, &config, journal_bytes);
            let disk = FakeDisk::new(seed << 32 | cut_at);
            drop(DataFolder::open(disk.shared(), "/data").await.unwrap());
            disk.cut_power_after(cut_at);
            model.live(&disk, &config, LONG_RUN).await;
            let was_cut = disk.is_off();

            // The next run is short, and may lose power during its own recovery.
            let disk = if cut_at % 3 == 0 { disk.after_kill() } else { disk.after_power_loss() };
            disk.cut_power_after(cut_at % 31);
            model.live(&disk, &config, 15).await;
            model.live(&disk.after_power_loss(), &config, 5).await;
            if !was_cut {
                assert!(cut_at > 60, "the workload does I/O");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_bursts_in_the_journal() {
    let config = small_segments(256 << 10);
    for cut_at in 0.. {
        let mut model = Model { padding: 10_000, ..Model::new(1, &config, 32 << 20) };
        let disk = FakeDisk::new(cut_at);
        drop(DataFolder::open(disk.shared(), "/data").await.unwrap());
        disk.cut_power_after(cut_at);
        let outcome = model.write_bursts(&disk, &config).await;
        let was_cut = disk.is_off();
        assert!(outcome.is_ok() || was_cut, "{outcome:?}");
        model.padding = 0;
        model.live(&disk.after_power_loss(), &config, 5).await;
        if !was_cut {
            return assert!(cut_at > 20, "the workload does I/O");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_retention() {
    cut_power_at_every_step(LogConfig {
        retention_bytes: Some(900),
        file_delete_delay_ms: 50,
        ..small_segments(400)
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn with_short_retention() {
    cut_power_at_every_step(short_retention()).await;
}

#[tokio::test(start_paused = true)]
async fn with_reused_files() {
    cut_power_at_every_step(LogConfig { reuses_files: true, ..short_retention() }).await;
}

fn short_retention() -> LogConfig {
    LogConfig { retention_bytes: Some(100), file_delete_delay_ms: 500, ..small_segments(400) }
}

#[tokio::test(start_paused = true)]
async fn with_compaction() {
    let config = LogConfig {
        file_delete_delay_ms: 50,
        dedupe_buffer_bytes: 128,
        max_compaction_lag_ms: 900,
        ..compacted(400)
    };
    cut_power_at_every_step(config).await;
}
