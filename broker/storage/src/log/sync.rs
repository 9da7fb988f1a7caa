//! Making appended batches durable.
//!
//! A batch is *synced* once it survives a power loss, in its segment or in the journal. It is
//! *flushed* once its segment alone is enough.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;
use tidegate_protocol::Offset;

use super::journaled::TagFile;
use super::segment::Segment;
use super::{Generation, Log, LogContext};
use crate::journal::Pin;
use crate::journal::entry::Place;
use crate::{File, Result};

/// With more than this to sync, a log syncs its own files, and writes nothing twice.
pub(super) const MAX_JOURNALED_SYNC_BYTES: u64 = 256 << 10;
/// The limit for a burst of smaller batches, if that sync would be spent mostly on bytes that the
/// journal has already. The burst would otherwise stall the log for a whole flush.
const MAX_JOURNALED_BURST_BYTES: u64 = 512 << 10;
/// A log is flushed once it has this much in the journal. Otherwise its next large batch would wait
/// for all of that.
const MAX_UNFLUSHED_BYTES: u64 = 8 << 20;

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
    pub last_size_bytes: u64,
}

impl Progress {
    /// The positions in `segment` that lie past this point. The segment must not be an earlier one.
    fn rest_of(&self, segment: &Segment) -> Range<u64> {
        let start = if segment.summary.base == self.last_base { self.last_size_bytes } else { 0 };
        start..segment.summary.size_bytes
    }
}

/// A segment's file, and the positions in it that are not flushed.
type Unflushed = (Arc<dyn File>, Range<u64>);

/// Unsynced bytes of one segment.
#[derive(Debug)]
pub(super) struct Piece {
    pub file: Arc<dyn File>,
    pub place: Place,
}

/// Syncs everything that was appended before the job began. Run it, or add it to a
/// [`SyncRound`](super::SyncRound). The sync of a checkpoint skips expired segments.
#[derive(Debug)]
pub struct SyncJob {
    context: Arc<LogContext>,
    generation: Generation,
    files: SmallVec<[Unflushed; 2]>,
    /// What the journal must copy. Empty if the job has to sync the files.
    pieces: SmallVec<[Piece; 1]>,
    /// Set while the log's tag is not durable.
    new_tag_file: Option<Arc<TagFile>>,
    /// Whether nobody waits for the job, so that it should give way to other syncs.
    is_background: bool,
    from: Progress,
    to: Progress,
}

/// For [`Log::finish_sync`].
#[derive(Debug)]
#[must_use]
pub struct SyncDone {
    generation: Generation,
    outcome: Result<Progress>,
    /// The journal's file that has the bytes, if the segments were not synced.
    pin: Option<Pin>,
}

impl SyncDone {
    pub(super) fn is_ok(&self) -> bool {
        self.outcome.is_ok()
    }
}

impl SyncJob {
    pub async fn run(self) -> SyncDone {
        let outcome = self.sync().await.map(|()| self.to);
        SyncDone { generation: self.generation, outcome, pin: None }
    }

    pub(super) fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    pub(super) fn done_in(self, pin: &Pin) -> SyncDone {
        SyncDone { generation: self.generation, outcome: Ok(self.to), pin: Some(pin.clone()) }
    }

    /// Runs the sync in its own task, which continues if the caller is dropped. Linux reports a
    /// write error only once, so if nobody saw it, a later sync would succeed despite the lost
    /// pages.
    pub(super) async fn run_detached(self) -> SyncDone {
        let (context, generation) = (self.context.clone(), self.generation);
        tokio::spawn(self.run()).await.unwrap_or_else(|_| SyncDone {
            generation,
            outcome: Err(context.unavailable("the broker is stopping")),
            pin: None,
        })
    }

    async fn sync(&self) -> Result<()> {
        let mut failed_in = self.context.syncing.lock().await;
        if *failed_in >= Some(self.generation) {
            return Err(self.context.unavailable("an earlier sync failed"));
        }
        for (file, unflushed) in &self.files {
            let syncing = async {
                if self.is_background {
                    file.write_back(unflushed.clone()).await?;
                }
                file.sync().await
            };
            syncing.await.inspect_err(|_| {
                *failed_in = Some(self.generation);
                self.context.mark_failed_sync();
            })?;
        }
        let is_current = self.context.generation() == self.generation;
        let tag_file = self.new_tag_file.as_ref().filter(|file| is_current && file.create());
        match self.from.segments_created {
            None => Box::pin(self.context.sync_folder_and_parents()).await?,
            created if created < self.to.segments_created || tag_file.is_some() => {
                self.context.disk.sync_folder(&self.context.folder).await?
            }
            _ => {}
        }
        tag_file.inspect(|file| file.mark_durable());
        Ok(())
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

    /// The bytes that need the journal no longer, because they are flushed or have been deleted.
    fn settled_bytes(&self) -> u64 {
        self.flushed.bytes.max(self.checkpointed.bytes)
    }

    /// The bytes that are synced in the journal alone.
    fn journaled_bytes(&self) -> u64 {
        self.synced.bytes.saturating_sub(self.settled_bytes())
    }

    /// `None` if everything is synced, or if the log is not writable.
    pub fn begin_sync(&self) -> Option<SyncJob> {
        // Sync expired segments too. Until the next checkpoint, recovery still replays them.
        let job = (self.unsynced_bytes() > 0).then(|| self.begin_flush_from(Offset::ZERO))??;
        Some(SyncJob {
            pieces: self.unsynced_pieces().unwrap_or_default(),
            is_background: false,
            ..job
        })
    }

    /// Whether the log should stop relying on the journal for what it has there.
    pub fn wants_flush(&self) -> bool {
        self.journaled.as_ref().is_some_and(|journaled| {
            self.journaled_bytes() > MAX_UNFLUSHED_BYTES || journaled.holds_wanted_file()
        })
    }

    /// Begins a sync of the segments themselves, which may run beside other syncs. `None` if there
    /// is nothing to flush, or if the log is not writable.
    pub fn begin_flush(&self) -> Option<SyncJob> {
        self.begin_flush_from(Offset::ZERO)
    }

    /// Leaves out the segments before `first_base`.
    pub(super) fn begin_flush_from(&self, first_base: Offset) -> Option<SyncJob> {
        if !self.is_sound() || self.written.bytes == self.flushed.bytes {
            return None;
        }
        let unflushed = self.segments_since(self.flushed.last_base.max(first_base));
        let tag_file = self.journaled.as_ref().map(|journaled| &journaled.tag_file);
        Some(SyncJob {
            context: self.context.clone(),
            generation: self.context.generation(),
            files: unflushed.map(|it| (it.file.clone(), self.flushed.rest_of(it))).collect(),
            pieces: SmallVec::new(),
            new_tag_file: tag_file.filter(|file| !file.is_durable()).cloned(),
            is_background: true,
            from: self.flushed,
            to: self.written,
        })
    }

    /// The segments from `base` on, with the discarded ones.
    pub(super) fn segments_since(&self, base: Offset) -> impl Iterator<Item = &Segment> {
        let is_later = move |segment: &&Segment| segment.summary.base >= base;
        let discarded = self.discarded.iter().map(|discarded| &discarded.segment).filter(is_later);
        self.contents.segments.iter().rev().take_while(is_later).chain(discarded)
    }

    /// `None` if the journal cannot stand in for a sync of the segments.
    fn unsynced_pieces(&self) -> Option<SmallVec<[Piece; 1]>> {
        let tag_file = &self.journaled.as_ref()?.tag_file;
        let max_bytes =
            self.journaled_bytes().clamp(MAX_JOURNALED_SYNC_BYTES, MAX_JOURNALED_BURST_BYTES);
        let has_large_batch = self.last_large_end_bytes > self.synced.bytes;
        if !tag_file.is_durable() || has_large_batch || self.unsynced_bytes() > max_bytes {
            return None;
        }
        let mut pieces = SmallVec::<[Piece; 1]>::new();
        let later = self.contents.segments.iter().rev();
        for segment in later.take_while(|it| it.summary.base >= self.synced.last_base) {
            let (summary, unsynced) = (&segment.summary, self.synced.rest_of(segment));
            if summary.cleaned_tag.is_none() && !unsynced.is_empty() {
                let place = Place {
                    tag: tag_file.tag,
                    segment_base: summary.base,
                    position: unsynced.start,
                    length: (unsynced.end - unsynced.start) as u32,
                    end_offset: summary.end_offset,
                };
                pieces.push(Piece { file: segment.file.clone(), place });
            }
        }
        let is_at_hand = |Piece { file, place }: &Piece| {
            file.is_probably_cached(place.position, place.length as usize)
        };
        // Bytes are missing if retention or compaction has taken their segment.
        let found_bytes: u64 = pieces.iter().map(|piece| u64::from(piece.place.length)).sum();
        (found_bytes == self.unsynced_bytes() && pieces.iter().all(is_at_hand)).then_some(pieces)
    }

    /// Returns the synced offset. After a failure, the log refuses writes until it is repaired. A
    /// job that began before a truncation changes nothing.
    pub fn finish_sync(&mut self, done: SyncDone) -> Result<Offset> {
        if done.generation == self.context.generation() {
            let reached = done.outcome.inspect_err(|error| self.fail(error))?;
            match (done.pin, &mut self.journaled) {
                (Some(pin), Some(journaled)) => journaled.hold(pin, reached.bytes),
                (Some(_), None) => unreachable!("a log keeps its tag for a whole generation"),
                (None, _) => self.flushed = self.flushed.max(reached),
            }
            self.synced = self.synced.max(reached);
            self.release_journal();
            self.assert_offsets();
        }
        Ok(self.synced_offset())
    }

    pub(super) fn release_journal(&mut self) {
        let settled_bytes = self.settled_bytes();
        self.journaled.iter_mut().for_each(|journaled| journaled.release(settled_bytes));
    }
}
