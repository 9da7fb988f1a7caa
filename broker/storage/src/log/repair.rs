//! Truncating, resetting and repairing a log that is in use. Each is a recovery with a [`Target`].

use std::path::PathBuf;
use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, Offset};

use super::journaled::Journaled;
use super::producers::Producers;
use super::recovery::{Recovered, Target, recover};
use super::{Generation, Health, Log, LogConfig, LogContext, RecoveryPoint};
use crate::Result;
use crate::stored::{Stored, decode_checked};

/// Rebuilds the log from its files. The log refuses reads and writes until the job is finished.
#[derive(Debug)]
#[must_use]
pub struct RepairJob {
    context: Arc<LogContext>,
    generation: Generation,
    config: LogConfig,
    target: Target,
    /// The segments whose newest bytes may be durable only in the journal.
    unflushed: Vec<PathBuf>,
}

/// For [`Log::finish_repair`].
#[derive(Debug)]
#[must_use]
pub struct RepairDone {
    generation: Generation,
    outcome: Result<Recovered>,
}

impl RepairJob {
    pub async fn run(self) -> RepairDone {
        let Self { context, generation, config, target, unflushed } = self;
        let disk = context.disk.clone();
        let repair = async move {
            let mut last_checkpoint = context.files.lock().await;
            context.check_generation(generation)?;
            *last_checkpoint = 0;
            // Wait for any running sync, which could consume a write error that this repair must
            // see.
            let mut failed_in = context.syncing.lock().await;
            if failed_in.is_none() && leave_journal(&context, &unflushed).await.is_err() {
                *failed_in = Some(generation - 1);
                context.mark_failed_sync();
            }
            let rewrite_from =
                target.rewrite_from.filter(|_| failed_in.is_some() || target.end_limit.is_none());
            recover(context.clone(), config, Target { rewrite_from, ..target }).await
        };
        RepairDone { generation, outcome: disk.offload(repair).await }
    }
}

/// Syncs the segments, which is far cheaper than finding their bytes in the journal.
async fn leave_journal(context: &LogContext, unflushed: &[PathBuf]) -> Result<()> {
    if let Some(journal) = context.journal.as_ref().filter(|_| !unflushed.is_empty()) {
        for path in unflushed {
            context.disk.file(path).sync().await?;
        }
        context.disk.sync_folder(&context.folder).await?;
        journal.release(&context.folder);
    }
    Ok(())
}

impl Log {
    /// Whether a write, a sync or a repair failed, so that [`Log::begin_repair`] has work.
    pub fn needs_repair(&self) -> bool {
        matches!(self.health, Health::Failed(_) | Health::Repairing { failure: Some(_), .. })
    }

    /// Recovers from a failed write or sync, or tries a failed truncation again. Batches that were
    /// never synced are kept if they can still be read, so compare the end offset afterwards.
    pub fn begin_repair(&mut self) -> Option<RepairJob> {
        self.needs_repair().then(|| self.begin(|_| {}))
    }

    /// Drops every batch that reaches past `offset`. `None` if there is none, or the log is closed.
    pub fn begin_truncate(&mut self, offset: Offset) -> Option<RepairJob> {
        let has_work = match self.health {
            Health::Sound | Health::Failed(_) => offset < self.end_offset(),
            Health::Repairing { .. } => true,
            Health::Closed => false,
        };
        let offset = offset.max(Offset::ZERO);
        has_work.then(|| {
            self.begin(|target| {
                if target.end_limit.is_none_or(|limit| offset < limit) {
                    (target.end_limit, target.restart) = (Some(offset), None);
                }
            })
        })
    }

    /// Drops everything, and continues at `offset`. `state` comes from [`Log::state_at_start`] on
    /// the leader.
    pub fn begin_reset(&mut self, offset: Offset, state: &[u8]) -> Result<RepairJob> {
        if matches!(self.health, Health::Closed) {
            self.check_readable()?;
        }
        let (epoch, producers) =
            decode_checked(state, <(LeaderEpoch, Producers)>::take).map_err(|problem| {
                self.context.unavailable(format!("the leader's producer state {problem}"))
            })?;
        // Appends assert this of the producer table, so a peer's table must be checked first.
        if !producers.entries.values().all(|entry| entry.is_valid_at(offset)) {
            return Err(self.context.unavailable("the leader's producer state is not consistent"));
        }
        Ok(self.begin(|target| {
            (target.end_limit, target.restart) =
                (Some(offset.max(Offset::ZERO)), Some((epoch, producers)))
        }))
    }

    fn begin(&mut self, adjust: impl FnOnce(&mut Target)) -> RepairJob {
        let mut target = match &self.health {
            Health::Repairing { target, .. } => target.clone(),
            _ => Target {
                start_offset: self.start_offset(),
                rewrite_from: Some(self.flushed.end_offset),
                synced: self.recovery_point(),
                ..Target::default()
            },
        };
        adjust(&mut target);
        if target.end_limit.is_some() {
            target.synced = RecoveryPoint::default();
        }
        self.health = Health::Repairing { target: target.clone(), failure: None };
        let has_pins = self.journaled.as_ref().is_some_and(Journaled::has_pins);
        let unflushed = self.segments_since(self.flushed.last_base).filter(|_| has_pins);
        let unflushed = unflushed.map(|segment| segment.file.path()).collect();
        let (context, config) = (self.context.clone(), self.config.clone());
        RepairJob { generation: self.next_generation(), context, config, target, unflushed }
    }

    /// On success the log is writable, and all of it is synced.
    pub fn finish_repair(&mut self, done: RepairDone) -> Result<()> {
        self.context.check_generation(done.generation)?;
        let recovered = done.outcome.inspect_err(|error| {
            if let Health::Repairing { failure, .. } = &mut self.health {
                *failure = Some(format!("its repair failed: {error}"));
            }
        })?;
        *self = Self::from_recovered(self.context.clone(), self.config.clone(), recovered);
        // Start a new segment, because a reader may still hold a range of the truncated bytes.
        self.must_roll = true;
        Ok(())
    }
}
