//! The part of recovery that reads what was written after the checkpoint.

use std::collections::{BTreeMap, BTreeSet};
use std::io::IoSlice;
use std::path::Path;
use std::sync::Arc;

use tidegate_protocol::records::{BatchHeader, Marker};
use tidegate_protocol::{Offset, Timestamp};

use super::contents::Contents;
use super::recovery::{Recovery, Target};
use super::reuse::OwnBatches;
use super::scan::{LONG_READ_BYTES, Scanner};
use super::segment::{Segment, encode_snapshot};
use super::{LogConfig, LogContext, names};
use crate::{File, Result, StorageError};

pub(super) struct Replay<'a> {
    pub context: &'a Arc<LogContext>,
    pub config: &'a LogConfig,
    pub target: &'a Target,
    pub recovery: Recovery,
    /// Whether the log has reached the target's recovery point. Until then, nothing may be cut.
    pub is_past_synced: bool,
    /// Whether the file [`names::CUTTING`] exists.
    pub is_cutting: bool,
    /// The segments that may start after a gap which compaction left.
    pub may_follow_gap: BTreeSet<Offset>,
}

impl Replay<'_> {
    /// Adds the valid batches in `files` to `contents`, removes whatever follows them, and syncs.
    /// `files` has each segment's base offset and file size.
    pub async fn run(
        mut self,
        contents: &mut Contents,
        files: &BTreeMap<Offset, u64>,
    ) -> Result<Recovery> {
        let checkpointed_end = contents.end_offset;
        if let Some(last) = contents.segments.last() {
            last.with_index(self.context, self.config.index_interval_bytes, |_| ()).await?;
            let file_bytes = files[&last.summary.base];
            if file_bytes > last.summary.size_bytes || self.is_cutting {
                self.replay_last(contents, files).await?;
            }
        }
        for (&base, &file_bytes) in files.range(checkpointed_end..) {
            self.recovery.unclean = true;
            let path = self.context.path(base, names::LOG);
            let is_past_limit = self.target.end_limit.is_some_and(|limit| base >= limit);
            if self.may_follow_gap.contains(&base) && self.recovery.cut_bytes == 0 && !is_past_limit
            {
                contents.end_offset = contents.end_offset.max(base);
            }
            if base == contents.end_offset {
                let snapshot = encode_snapshot(&contents.producers);
                contents.segments.push(Segment::new(
                    self.context.disk.file(&path),
                    base,
                    snapshot,
                    Timestamp::NONE,
                ));
                self.replay_last(contents, files).await?;
                if contents.segments.pop_if(|last| last.summary.size_bytes == 0).is_some() {
                    self.begin_cutting()?;
                    self.context.disk.remove_file(&path)?;
                }
            } else if file_bytes == 0 || is_past_limit {
                self.begin_cutting()?;
                self.context.disk.remove_file(&path)?;
            } else {
                self.check_synced(contents, format!("the next segment starts at offset {base}"))?;
                let side =
                    names::tagged_path(&self.context.folder, base, fastrand::u64(..), names::CUT);
                tracing::warn!(segment = ?path, kept_in = ?side, end = %contents.end_offset, "cutting off a segment that does not continue the log");
                self.begin_cutting()?;
                self.context.disk.rename(&path, &side)?;
                self.recovery.cut_bytes += file_bytes;
            }
        }
        self.check_synced(contents, "its files end there")?;
        if self.recovery.unclean || self.is_cutting {
            self.context.sync_folder_and_parents().await?;
        }
        if self.is_cutting {
            self.context.disk.remove_file(&self.context.folder.join(names::CUTTING))?;
        }
        Ok(self.recovery)
    }

    /// Fails if ending the log here would lose synced records. `reason` says why it would end here.
    fn check_synced(&self, contents: &Contents, reason: impl ToString) -> Result<()> {
        let (synced, folder) = (&self.target.synced, self.context.folder.clone());
        if !self.is_past_synced && contents.end_offset < synced.end_offset {
            let (from, until) = (contents.end_offset, synced.end_offset);
            return Err(StorageError::Lost { folder, from, until, reason: reason.to_string() });
        }
        if !self.is_past_synced || !synced.agrees_with(contents) {
            let problem = format!(
                "has other offsets or leader epochs than were synced, below offset {}",
                synced.end_offset
            );
            return Err(StorageError::Corrupt { path: folder, problem });
        }
        Ok(())
    }

    fn begin_cutting(&mut self) -> Result<()> {
        if !std::mem::replace(&mut self.is_cutting, true) {
            self.context.disk.create(&self.context.folder.join(names::CUTTING))?;
        }
        Ok(())
    }

    async fn replay_last(
        &mut self,
        contents: &mut Contents,
        files: &BTreeMap<Offset, u64>,
    ) -> Result<()> {
        self.recovery.unclean = true;
        let last = contents.segments.last().expect("there is a segment to replay");
        let (file, base) = (last.file.clone(), last.summary.base);
        let (file_bytes, next_base) =
            (files[&base], files.range(base + 1..).next().map(|it| *it.0));
        let mut scanner = Scanner::new(file.clone(), last.end(), file_bytes, LONG_READ_BYTES);
        match self.replay_batches(contents, &mut scanner, &*file, next_base).await {
            Err(damage @ StorageError::Damaged { .. }) => {
                self.check_synced(contents, &damage)?;
                let side =
                    names::tagged_path(&self.context.folder, base, fastrand::u64(..), names::CUT);
                tracing::warn!(%damage, kept_in = ?side, "cutting off a torn tail");
                let copied = self.copy_tail(&*file, scanner.at.position..file_bytes, &side).await;
                // Remove a partial copy. Recovery is retried, and each attempt would leave another
                // file.
                copied.inspect_err(|_| drop(self.context.disk.remove_file(&side)))?;
            }
            outcome => outcome?,
        }
        // A reused file has old bytes after its last batch, and the log goes on in the next.
        let is_continued = self.config.reuses_files && next_base == Some(contents.end_offset);
        if scanner.at.position < file_bytes && !is_continued {
            self.check_synced(contents, "what follows is not a batch of this log")?;
        }
        // A file with no valid batch is removed later rather than emptied here, because a reader
        // may still hold it.
        if (1..file_bytes).contains(&scanner.at.position) {
            self.begin_cutting()?;
            file.truncate(scanner.at.position)?;
        }
        file.sync().await
    }

    async fn replay_batches(
        &mut self,
        contents: &mut Contents,
        scanner: &mut Scanner,
        file: &dyn File,
        next_base: Option<Offset>,
    ) -> Result<()> {
        let end_limit = self.target.end_limit.unwrap_or(Offset::MAX);
        let own = match self.config.reuses_files {
            true => Some(OwnBatches::of(file).await?),
            false => None,
        };
        while let Some(header) = match &own {
            Some(own) => own.header(scanner).await?,
            None => scanner.header().await?,
        } {
            scanner.load(&header).await?;
            self.check_offset_and_epoch(contents, scanner, &header, next_base).await?;
            if header.next_offset() > end_limit {
                break;
            }
            let batch = scanner.batch();
            let marker =
                Marker::parse(&header, batch.payload()).map_err(|error| scanner.damage(error))?;
            if self.target.rewrite_from.is_some_and(|from| header.last_offset() >= from) {
                file.write_at(&mut [IoSlice::new(batch.bytes())], scanner.at.position)?;
            }
            contents.observe(&header, marker, self.config.index_interval_bytes, Timestamp::NONE);
            self.is_past_synced |= contents.end_offset == self.target.synced.end_offset;
            self.recovery.replayed_bytes += header.size_bytes as u64;
            scanner.skip(&header);
        }
        Ok(())
    }

    /// Checks the base offset and the leader epoch, which a batch's CRC leaves out. Damage to
    /// either could make a short log win an election.
    async fn check_offset_and_epoch(
        &self,
        contents: &Contents,
        scanner: &mut Scanner,
        header: &BatchHeader,
        next_base: Option<Offset>,
    ) -> Result<()> {
        let synced = &self.target.synced;
        let last_epoch = contents.epochs.at(contents.end_offset + -1);
        // A torn write cannot make an epoch go back. The first release could, after the recovery of
        // a lost quorum, so a log with no recovery point is not checked.
        if synced.is_known() && Some(header.leader_epoch) < last_epoch {
            let problem =
                format!("has a leader epoch that goes back at offset {}", header.base_offset);
            return Err(StorageError::Corrupt { path: self.context.folder.clone(), problem });
        }
        // A gap may be real, because a follower copies the gaps of a compacted log. Accept it only
        // if what follows the batch confirms its offset.
        if header.base_offset > scanner.at.offset && header.next_offset() != synced.end_offset {
            let is_confirmed = match scanner.next_base_offset(header).await?.or(next_base) {
                Some(next_base) => header.next_offset() <= next_base,
                None => self.config.cleanup_policy.compact && !synced.is_known(),
            };
            if !is_confirmed && self.target.end_limit.is_none() {
                return Err(
                    scanner.damage(format!("the batch there claims offset {}", header.base_offset))
                );
            }
        }
        Ok(())
    }

    async fn copy_tail(
        &mut self,
        file: &dyn File,
        tail: std::ops::Range<u64>,
        side: &Path,
    ) -> Result<()> {
        let side = self.context.disk.create(side)?;
        for position in tail.clone().step_by(LONG_READ_BYTES) {
            let bytes =
                file.read_at(position, LONG_READ_BYTES.min((tail.end - position) as usize)).await?;
            side.write_at(&mut [IoSlice::new(&bytes)], position - tail.start)?;
        }
        self.recovery.cut_bytes += tail.end - tail.start;
        side.sync().await?;
        self.context.disk.sync_folder(&self.context.folder).await
    }
}
