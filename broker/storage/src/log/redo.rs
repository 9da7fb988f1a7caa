//! Copies the journal's entries back into segments. This comes before any other part of recovery,
//! which then needs to know nothing of the journal.

use std::collections::{BTreeMap, HashMap};
use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;

use futures_util::StreamExt;
use tidegate_protocol::Offset;

use super::contents::Contents;
use super::listing::Listing;
use super::{LogContext, Store, names};
use crate::journal::Pin;
use crate::journal::entry::{self, Place};
use crate::{File, Journal, Result};

const PARALLEL_LOGS: usize = 16;

/// One log's share of a redo.
struct Redo {
    context: Arc<LogContext>,
    listing: Listing,
    /// Entries that end at or below this are out of date.
    floor: Offset,
    has_read_checkpoint: bool,
    /// A segment that has lost checkpointed bytes. Writing past its end would hide that.
    shortened: Option<Offset>,
    segments: BTreeMap<Offset, Arc<dyn File>>,
    outcome: Result<()>,
}

impl Redo {
    fn new(context: Arc<LogContext>, listing: Listing) -> Self {
        let floors = listing.journal_tags.iter().map(|&(floor, _)| floor);
        let floor = floors.chain(listing.deleted_below).max().unwrap_or(Offset::ZERO);
        Self {
            context,
            listing,
            floor,
            has_read_checkpoint: false,
            shortened: None,
            segments: BTreeMap::new(),
            outcome: Ok(()),
        }
    }

    async fn apply(&mut self, place: Place, bytes: &[u8]) -> Result<()> {
        if place.end_offset > self.floor && !std::mem::replace(&mut self.has_read_checkpoint, true)
        {
            self.read_checkpoint().await?;
        }
        let base = place.segment_base;
        if place.end_offset <= self.floor || self.shortened == Some(base) {
            return Ok(());
        }
        if !self.segments.contains_key(&base) {
            let (disk, path) = (&self.context.disk, self.context.path(base, names::LOG));
            let exists = self.listing.segments.contains_key(&base);
            self.segments.insert(base, if exists { disk.file(&path) } else { disk.create(&path)? });
        }
        self.segments[&base].write_at(&mut [IoSlice::new(bytes)], place.position)
    }

    async fn read_checkpoint(&mut self) -> Result<()> {
        let checkpoint = match Contents::read_checkpoint(&self.context).await {
            // Recovery reports this, and a salvage can still use the entries.
            Err(error) if error.is_damage() => None,
            outcome => outcome?,
        };
        if let Some(contents) = checkpoint {
            self.floor = self.floor.max(contents.end_offset);
            let last = contents.segments.last().map(|segment| segment.summary);
            self.shortened = last
                .filter(|last| self.listing.segments.get(&last.base) < Some(&last.size_bytes))
                .map(|last| last.base);
        }
        Ok(())
    }

    async fn finish(self) -> Result<()> {
        self.outcome?;
        for file in self.segments.values() {
            file.sync().await.inspect_err(|_| self.context.mark_failed_sync())?;
        }
        if !self.segments.is_empty() {
            self.context.disk.sync_folder(&self.context.folder).await?;
        }
        Ok(())
    }
}

/// Reads each file once, whatever the number of logs.
async fn apply_files(journal: &Journal, pins: &[Pin], logs: &mut [Redo]) -> Result<()> {
    let by_tag: HashMap<_, _> = (logs.iter().enumerate())
        .flat_map(|(index, log)| log.listing.journal_tags.iter().map(move |it| (it.1, index)))
        .collect();
    let mut contents = Vec::new();
    for pin in pins {
        journal.read(pin, &mut contents).await?;
        let entries: Vec<_> = entry::find_all(&contents, |tag| by_tag.contains_key(&tag)).collect();
        for (place, bytes) in entries {
            let log = &mut logs[by_tag[&place.tag]];
            if log.outcome.is_ok() {
                log.outcome = log.apply(place, bytes).await;
            }
        }
    }
    Ok(())
}

/// Applies the files that an earlier run left to the logs in `folders`. A log for which that fails
/// keeps the files, and tries again when it is opened.
pub(crate) async fn redo_earlier_run(
    store: &Store,
    pins: &[Pin],
    folders: Vec<PathBuf>,
) -> Result<()> {
    let Some(journal) = &store.journal else { return Ok(()) };
    let keep_for = |context: &LogContext, error| {
        tracing::warn!(folder = ?context.folder, "cannot apply the journal yet: {error}");
        journal.bequeath(&context.folder, pins.iter().cloned());
    };
    let mut logs = Vec::new();
    for context in folders.into_iter().map(|folder| LogContext::new(store.clone(), folder)) {
        match Listing::of_existing(&context) {
            Ok(listing) => logs.extend(listing.map(|listing| Redo::new(context, listing))),
            Err(error) => keep_for(&context, error),
        }
    }
    apply_files(journal, pins, &mut logs).await?;
    let finishing =
        futures_util::stream::iter(logs).for_each_concurrent(PARALLEL_LOGS, |log| async {
            let context = log.context.clone();
            log.finish().await.unwrap_or_else(|error| keep_for(&context, error));
        });
    finishing.await;
    Ok(())
}

/// Makes the log independent of the journal, and lists its folder. Afterwards its segments may be
/// truncated or replaced.
pub(super) async fn settle(context: &Arc<LogContext>) -> Result<Listing> {
    let LogContext { disk, folder, journal, .. } = &**context;
    let mut listing = Listing::read(context)?;
    let Some(journal) = journal else { return Ok(listing) };
    let pins = journal.bequeathed_to(folder);
    if !pins.is_empty() {
        let mut log = [Redo::new(context.clone(), listing)];
        apply_files(journal, &pins, &mut log).await?;
        let [log] = log;
        log.finish().await?;
        journal.release(folder);
        listing = Listing::read(context)?;
    }
    for &(floor, tag) in &listing.journal_tags {
        let path = names::tagged_path(folder, floor, tag, names::JOURNAL);
        if journal.may_have_entries_of(tag) {
            // If the process were killed between a removal and its sync, the next one would not
            // know that a power loss can bring the tag back. A name with no tag tells it.
            disk.rename(&path, &folder.join(names::UNTAGGING))?;
            listing.was_untagging = true;
        } else {
            disk.remove_file(&path)?;
        }
    }
    if listing.was_untagging {
        disk.sync_folder(folder).await?;
        disk.remove_file(&folder.join(names::UNTAGGING))?;
    }
    Ok(listing)
}

/// [`settle`], for a closed log whose folder is about to be moved.
pub(crate) async fn settle_closed(store: Store, folder: PathBuf) -> Result<()> {
    let context = LogContext::new(store, folder);
    let disk = context.disk.clone();
    disk.offload(async move { settle(&context).await.map(drop) }).await
}
