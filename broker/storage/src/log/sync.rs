//! Making appended batches durable.

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_protocol::Offset;

use super::segment::Segment;
use super::{Generation, Log, LogContext, names};
use crate::{File, Result};

/// How far the log has been written, or synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Progress {
    /// The bytes appended since the log was opened.
    pub bytes: u64,
    /// The segments created since the log was opened. For the synced progress this is `None` before
    /// the first sync, when the folder itself may not be durable.
    pub segments_created: Option<u64>,
    pub end_offset: Offset,
    /// The base offset of the last segment.
    pub last_base: Offset,
}

/// Syncs everything that was appended before the job began. The sync of a checkpoint skips expired
/// segments.
#[derive(Debug)]
pub struct SyncJob {
    context: Arc<LogContext>,
    generation: Generation,
    files: SmallVec<[Arc<dyn File>; 2]>,
    from: Progress,
    to: Progress,
}

/// For [`Log::finish_sync`].
#[derive(Debug)]
#[must_use]
pub struct SyncDone {
    generation: Generation,
    outcome: Result<Progress>,
}

impl SyncDone {
    pub(super) fn is_ok(&self) -> bool {
        self.outcome.is_ok()
    }
}

impl SyncJob {
    pub async fn run(self) -> SyncDone {
        SyncDone { generation: self.generation, outcome: self.sync().await.map(|()| self.to) }
    }

    /// Runs the sync in its own task, which continues if the caller is dropped. Linux reports a
    /// write error only once, so if nobody saw it, a later sync would succeed despite the lost
    /// pages.
    pub(super) async fn run_detached(self) -> SyncDone {
        let (context, generation) = (self.context.clone(), self.generation);
        tokio::spawn(self.run()).await.unwrap_or_else(|_| SyncDone {
            generation,
            outcome: Err(context.unavailable("the broker is stopping")),
        })
    }

    async fn sync(&self) -> Result<()> {
        let mut failed_in = self.context.syncing.lock().await;
        if *failed_in >= Some(self.generation) {
            return Err(self.context.unavailable("an earlier sync failed"));
        }
        for file in &self.files {
            file.sync().await.inspect_err(|_| {
                *failed_in = Some(self.generation);
                // This file need not be durable, because a reboot also drops the doubtful pages.
                let _ = self.context.disk.create(&self.context.folder.join(names::SYNC_FAILED));
            })?;
        }
        match self.from.segments_created {
            None => Box::pin(self.context.sync_folder_and_parents()).await,
            created if created < self.to.segments_created => {
                self.context.disk.sync_folder(&self.context.folder).await
            }
            _ => Ok(()),
        }
    }
}

impl Log {
    /// Everything below this survives a power loss.
    pub fn synced_offset(&self) -> Offset {
        self.synced.end_offset
    }

    pub fn unsynced_bytes(&self) -> u64 {
        self.written.bytes - self.synced.bytes
    }

    /// [`Log::unsynced_bytes`], without the bytes of expired segments that a checkpoint has
    /// released.
    pub fn dirty_bytes(&self) -> u64 {
        self.written.bytes - self.synced.bytes.max(self.checkpointed.bytes)
    }

    /// `None` if everything is synced, or if the log is not writable.
    pub fn begin_sync(&self) -> Option<SyncJob> {
        // Sync expired segments too. Until the next checkpoint, recovery still replays them.
        self.begin_sync_from(Offset::ZERO)
    }

    /// Leaves out the segments before `first_base`.
    pub(super) fn begin_sync_from(&self, first_base: Offset) -> Option<SyncJob> {
        if !self.is_sound() || self.unsynced_bytes() == 0 {
            return None;
        }
        let from = self.synced.last_base.max(first_base);
        let is_unsynced = |segment: &&Segment| segment.summary.base >= from;
        let discarded =
            self.discarded.iter().map(|discarded| &discarded.segment).filter(is_unsynced);
        let unsynced = self.contents.segments.iter().rev().take_while(is_unsynced).chain(discarded);
        Some(SyncJob {
            context: self.context.clone(),
            generation: self.context.generation(),
            files: unsynced.map(|segment| segment.file.clone()).collect(),
            from: self.synced,
            to: self.written,
        })
    }

    /// Returns the synced offset. After a failure, the log refuses writes until it is repaired. A
    /// job that began before a truncation changes nothing.
    pub fn finish_sync(&mut self, done: SyncDone) -> Result<Offset> {
        if done.generation == self.context.generation() {
            let reached = done.outcome.inspect_err(|error| self.fail(error))?;
            self.synced = self.synced.max(reached);
            self.assert_offsets();
        }
        Ok(self.synced_offset())
    }
}
