//! Truncating, restarting and healing a log that is in use. Each is a recovery with a target.

use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, Offset};

use super::producers::Producers;
use super::recovery::{Recovered, Target, recover};
use super::{Generation, Health, Home, Log, LogConfig, RecoveryPoint};
use crate::Result;
use crate::stored::{Stored, unseal};

/// Rebuilds the log from its files. From its beginning to its finish, the log refuses reads and writes.
#[derive(Debug)]
#[must_use]
pub struct RepairJob {
    home: Arc<Home>,
    generation: Generation,
    config: LogConfig,
    target: Target,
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
        let Self { home, generation, config, target } = self;
        let disk = home.disk.clone();
        let repair = async move {
            let mut last_checkpoint = home.files.lock().await;
            home.check_generation(generation)?;
            *last_checkpoint = 0;
            // A sync that is still running could swallow a write error that this repair must see.
            let failed_in = home.syncing.lock().await;
            let rewrite_from =
                target.rewrite_from.filter(|_| failed_in.is_some() || target.end_limit.is_none());
            recover(home.clone(), config, Target { rewrite_from, ..target }).await
        };
        RepairDone { generation, outcome: disk.offload(repair).await }
    }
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

    /// Drops everything, and goes on at `offset` with what [`Log::state_at_start`] gave on the leader.
    pub fn begin_reset(&mut self, offset: Offset, state: &[u8]) -> Result<RepairJob> {
        if matches!(self.health, Health::Closed) {
            self.check_readable()?;
        }
        let restart = unseal(state, <(LeaderEpoch, Producers)>::take).map_err(|problem| {
            self.home.unavailable(format!("the leader's producer state {problem}"))
        })?;
        Ok(self.begin(|target| {
            (target.end_limit, target.restart) = (Some(offset.max(Offset::ZERO)), Some(restart))
        }))
    }

    fn begin(&mut self, aim: impl FnOnce(&mut Target)) -> RepairJob {
        let mut target = match &self.health {
            Health::Repairing { target, .. } => target.clone(),
            _ => Target {
                start_offset: self.start_offset(),
                rewrite_from: Some(self.synced_offset()),
                synced: self.recovery_point(),
                ..Target::default()
            },
        };
        aim(&mut target);
        if target.end_limit.is_some() {
            target.synced = RecoveryPoint::default();
        }
        self.health = Health::Repairing { target: target.clone(), failure: None };
        let generation = self.next_generation();
        RepairJob { home: self.home.clone(), generation, config: self.config.clone(), target }
    }

    /// On success the log is writable, and all of it is synced.
    pub fn finish_repair(&mut self, done: RepairDone) -> Result<()> {
        self.home.check_generation(done.generation)?;
        let recovered = done.outcome.inspect_err(|error| {
            if let Health::Repairing { failure, .. } = &mut self.health {
                *failure = Some(format!("its repair failed: {error}"));
            }
        })?;
        *self = Self::from_recovered(self.home.clone(), self.config.clone(), recovered);
        // Bytes that a reader was promised are never written over.
        self.must_roll = true;
        Ok(())
    }
}
