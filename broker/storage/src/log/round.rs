//! Syncs many logs with one write to the journal.

use std::sync::Arc;

use tidegate_protocol::records::Batches;

use super::sync::Piece;
use super::{SyncDone, SyncJob};
use crate::journal::entry;
use crate::{Blocks, Journal, Result};

/// The syncs that share one write. `T` is what the caller needs to finish each.
#[derive(Debug)]
pub struct SyncRound<T> {
    journal: Arc<Journal>,
    is_open: bool,
    group: Blocks,
    members: Vec<(T, SyncJob)>,
}

impl<T> SyncRound<T> {
    pub fn new(journal: Arc<Journal>) -> Self {
        let (is_open, group) = (journal.takes_entries(), journal.empty_group());
        Self { journal, is_open, group, members: Vec::new() }
    }

    pub fn is_full(&self) -> bool {
        self.is_open && self.group.contents().len() as u64 >= self.journal.full_group_bytes()
    }

    /// Returns the job if it must be run on its own.
    #[must_use]
    pub fn add(&mut self, owner: T, job: SyncJob) -> Option<(T, SyncJob)> {
        let (pieces, out) = (job.pieces(), self.group.end());
        let length: u64 = pieces.iter().map(|piece| u64::from(piece.place.length)).sum();
        let start = out.len();
        if !self.is_open
            || !(1..=self.journal.full_group_bytes()).contains(&length)
            || pieces.iter().any(|piece| copy(piece, out).is_err())
        {
            out.truncate(start);
            return Some((owner, job));
        }
        self.members.push((owner, job));
        None
    }

    /// If the journal cannot take the round, this returns the jobs, to be run on their own.
    pub async fn run(self) -> Result<Vec<(T, SyncDone)>, Vec<(T, SyncJob)>> {
        if self.members.is_empty() {
            self.journal.keep_buffer(self.group);
            return Ok(Vec::new());
        }
        let Some(pin) = self.journal.write(self.group).await else { return Err(self.members) };
        Ok(self.members.into_iter().map(|(owner, job)| (owner, job.done_in(&pin))).collect())
    }
}

fn copy(Piece { file, place }: &Piece, out: &mut Vec<u8>) -> Result<()> {
    entry::encode(out, *place, |out| {
        let start = out.len();
        let read_bytes = file.copy_with_gathered(out, place.position, place.length as usize)?;
        // The journal must not take what the segment refuses, or a full disk could not be replayed.
        file.write_gathered()?;
        // The kernel may have failed to write these pages and dropped them. Only a sync of the file
        // would report that.
        Ok(Batches::new(&out[start..][..read_bytes]).try_for_each(|batch| batch?.verify_crc())?)
    })
}
