//! Making appended batches durable.

use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_protocol::Offset;

use super::segment::Segment;
use super::{Generation, Home, Log, names};
use crate::disk::parent_of;
use crate::{File, OUTBOX_FOLDER, Result};

/// How far the log has been written, or synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Progress {
    /// Appended since the log was opened.
    pub bytes: u64,
    /// Since the log was opened. `None` before the first sync, when the folder itself may be new.
    pub segments_created: Option<u64>,
    pub end_offset: Offset,
    /// The segment that was last.
    pub last_base: Offset,
}

/// Syncs everything that was appended when it began. A checkpoint's leaves out expired segments.
#[derive(Debug)]
pub struct SyncJob {
    home: Arc<Home>,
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

    /// Goes on if the caller is dropped. Linux reports a write error once, so a later sync would
    /// otherwise vouch for the lost pages.
    pub(super) async fn run_to_its_end(self) -> SyncDone {
        let (home, generation) = (self.home.clone(), self.generation);
        tokio::spawn(self.run()).await.unwrap_or_else(|_| SyncDone {
            generation,
            outcome: Err(home.unavailable("the broker is stopping")),
        })
    }

    async fn sync(&self) -> Result<()> {
        let mut failed_in = self.home.syncing.lock().await;
        if *failed_in >= Some(self.generation) {
            return Err(self.home.unavailable("an earlier sync failed"));
        }
        for file in &self.files {
            file.sync().await.inspect_err(|_| {
                *failed_in = Some(self.generation);
                // It need not be durable, since a reboot drops the pages in doubt.
                let _ = self.home.disk.create(&self.home.folder.join(names::SYNC_FAILED));
            })?;
        }
        match self.from.segments_created {
            None => Box::pin(self.home.sync_folder_and_parents()).await,
            created if created < self.to.segments_created => {
                self.home.disk.sync_folder(&self.home.folder).await
            }
            _ => Ok(()),
        }
    }
}

impl Home {
    /// Makes the log's names durable, up to the partition's entry in the data folder.
    pub(super) async fn sync_folder_and_parents(&self) -> Result<()> {
        let depth = if self.folder.ends_with(OUTBOX_FOLDER) { 3 } else { 2 };
        let folders = std::iter::successors(Some(&*self.folder), |folder| Some(parent_of(folder)));
        let syncs: Vec<_> =
            folders.take(depth).map(|folder| self.disk.sync_folder(folder)).collect();
        futures_util::future::try_join_all(syncs).await.map(drop)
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

    /// [`Log::unsynced_bytes`], without those of segments that have expired and were let go.
    pub fn dirty_bytes(&self) -> u64 {
        self.written.bytes - self.synced.bytes.max(self.checkpointed.0)
    }

    /// `None` if everything is synced, or if the log is not writable.
    pub fn begin_sync(&self) -> Option<SyncJob> {
        // Until a checkpoint lets them go, recovery reaches later segments only through the discarded.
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
            home: self.home.clone(),
            generation: self.home.generation(),
            files: unsynced.map(|segment| segment.file.clone()).collect(),
            from: self.synced,
            to: self.written,
        })
    }

    /// Returns the synced offset. After a failure, the log takes no writes until it is repaired. A
    /// job that a truncation overtook changes nothing.
    pub fn finish_sync(&mut self, done: SyncDone) -> Result<Offset> {
        if done.generation == self.home.generation() {
            let reached = done.outcome.inspect_err(|error| self.fail(error))?;
            self.synced = self.synced.max(reached);
        }
        Ok(self.synced_offset())
    }
}
