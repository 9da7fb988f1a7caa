//! Building a log's state from its folder.

use std::collections::BTreeSet;
use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, Offset};

use super::contents::Contents;
use super::listing::Listing;
use super::producers::Producers;
use super::redo::settle;
use super::replay::Replay;
use super::{LogConfig, LogContext, RecoveryPoint, names};
use crate::{Result, StorageError};

/// What recovery found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// The log had bytes after its last checkpoint. If a power loss took all such bytes, this is
    /// false, and only [`DataFolder::stopped_cleanly`](crate::DataFolder::stopped_cleanly) shows
    /// the crash.
    pub unclean: bool,
    pub replayed_bytes: u64,
    /// The invalid bytes after the checkpoint that were moved to `.cut` files.
    pub cut_bytes: u64,
}

/// The state in which recovery should leave the log. The default keeps every valid batch.
#[derive(Clone, Debug, Default)]
pub(super) struct Target {
    /// Batches that reach past this are dropped.
    pub end_limit: Option<Offset>,
    /// If set, recovery drops everything, and the log continues at `end_limit` with this state.
    pub restart: Option<(LeaderEpoch, Producers)>,
    /// A start offset that may not have reached the checkpoint.
    pub start_offset: Offset,
    /// Batches from here on are written again, since a failed sync may have marked them clean.
    pub rewrite_from: Option<Offset>,
    /// How far the log was synced. A log that ends before this point is damaged, not just torn.
    pub synced: RecoveryPoint,
}

#[derive(Debug)]
pub(super) struct Recovered {
    pub contents: Contents,
    pub recovery: Recovery,
    pub had_checkpoint: bool,
}

pub(super) async fn recover(
    context: Arc<LogContext>,
    config: LogConfig,
    mut target: Target,
) -> Result<Recovered> {
    let mut listing = settle(&context).await?;
    target.rewrite_from = target.rewrite_from.or(listing.sync_failed.then_some(Offset::ZERO));
    let checkpoint =
        if listing.has_checkpoint { Contents::read_checkpoint(&context).await? } else { None };
    let mut contents =
        checkpoint.unwrap_or_else(|| Contents::empty_at(listing.first_offset_without_checkpoint()));
    // Without its checkpoint, a log that starts above 0 would forget its producers and open
    // transactions.
    let needs_checkpoint = contents.end_offset > Offset::ZERO && listing.deleted_below.is_none();
    if needs_checkpoint && !listing.has_checkpoint && target.synced.end_offset > Offset::ZERO {
        let (path, problem) = (context.folder.join(names::CHECKPOINT), "is missing".into());
        return Err(StorageError::Corrupt { path, problem });
    }
    tidy_files(&context, &mut contents, &mut listing).await?;
    for summary in contents.segments.iter().map(|segment| &segment.summary) {
        let path = context.path(summary.base, names::LOG);
        summary.check_size(&path, listing.segments.get(&summary.base).copied())?;
    }

    if let Some(limit) = target.end_limit.filter(|&limit| limit < contents.end_offset) {
        // Rewind the checkpoint before truncating. Otherwise a crash could leave a checkpoint that
        // lists bytes which are gone.
        rewind(&context, &mut contents, limit).await?;
        write_checkpoint(&context, &contents).await?;
        remove_start_markers(&context).await?;
    }
    // Only a checkpoint records the gaps between segments, and an operator may have removed it.
    let has_unknown_gaps =
        config.cleanup_policy.compact && !listing.has_checkpoint && !listing.was_cutting;
    let replay = Replay {
        context: &context,
        config: &config,
        target: &target,
        recovery: Recovery::default(),
        is_past_synced: contents.end_offset >= target.synced.end_offset,
        is_cutting: listing.was_cutting,
        may_follow_gap: if has_unknown_gaps {
            listing.once_checkpointed()
        } else {
            BTreeSet::new()
        },
    };
    let mut recovery = replay.run(&mut contents, &listing.segments).await?;
    if listing.sync_failed {
        context.disk.remove_file(&context.folder.join(names::SYNC_FAILED))?;
    }

    if let (Some(offset), Some((epoch, producers))) = (target.end_limit, target.restart) {
        let dropped =
            std::mem::replace(&mut contents, Contents { producers, ..Contents::empty_at(offset) });
        contents.epochs.assign(epoch, offset + -1);
        write_checkpoint(&context, &contents).await?;
        dropped.segments.iter().try_for_each(|segment| context.remove(&*segment.file))?;
    }
    let start_offset = contents.start_offset.max(target.start_offset).min(contents.end_offset);
    recovery.unclean |= start_offset != contents.start_offset;
    contents.start_offset = start_offset;

    for (base, path) in &listing.companions {
        if contents.segments.binary_search_by_key(base, |segment| segment.summary.base).is_err() {
            context.disk.remove_file(path)?;
        }
    }
    Ok(Recovered { contents, recovery, had_checkpoint: listing.has_checkpoint })
}

fn skip_deleted(contents: &mut Contents, base: Offset) {
    if contents.end_offset < base {
        // Forget the producers, because the markers of their open transactions may have been
        // deleted.
        contents.producers = Producers {
            deliveries: std::mem::take(&mut contents.producers.deliveries),
            ..Producers::default()
        };
        contents.end_offset = base;
    }
    contents.drop_first(contents.segments.partition_point(|segment| segment.summary.base < base));
}

/// Finishes the renames and removals that the checkpoint implies.
pub(super) async fn tidy_files(
    context: &LogContext,
    contents: &mut Contents,
    listing: &mut Listing,
) -> Result<()> {
    if let Some(base) = listing.deleted_below {
        skip_deleted(contents, base);
    }
    let is_listed = |base: &Offset| {
        contents.segments.binary_search_by_key(base, |segment| segment.summary.base).is_ok()
    };
    let replaced = listing.segments.extract_if(..contents.end_offset, |base, _| !is_listed(base));
    listing.leftovers.extend(replaced.map(|(base, _)| context.path(base, names::LOG)));
    let is_tidy = listing.leftovers.is_empty() && listing.cleaned.is_empty();
    if !is_tidy {
        // Sync first, because a killed process may have left the checkpoint's rename unsynced.
        context.disk.sync_folder(&context.folder).await?;
    }

    for summary in contents.segments.iter().map(|segment| &segment.summary) {
        let path = context.path(summary.base, names::LOG);
        let cleaned = summary
            .cleaned_tag
            .map(|tag| names::tagged_path(&context.folder, summary.base, tag, names::CLEANED));
        if let Some((cleaned, size_bytes)) =
            cleaned.and_then(|cleaned| listing.cleaned.remove_entry(&cleaned))
        {
            context.disk.rename(&cleaned, &path)?;
            listing.segments.insert(summary.base, size_bytes);
        }
    }
    listing
        .leftovers
        .iter()
        .chain(listing.cleaned.keys())
        .try_for_each(|path| context.disk.remove_file(path))?;
    if is_tidy { Ok(()) } else { context.disk.sync_folder(&context.folder).await }
}

/// Takes the state back to the start of the segment that holds `limit`.
async fn rewind(context: &LogContext, contents: &mut Contents, limit: Offset) -> Result<()> {
    let Some(kept) =
        contents.segments.partition_point(|segment| segment.summary.base <= limit).checked_sub(1)
    else {
        *contents = Contents::empty_at(limit);
        return Ok(());
    };
    let end = contents.base_of(kept);
    contents.producers = contents.segments[kept].producers_at_start(context).await?;
    contents.segments.truncate(kept);
    contents.end_offset = end;
    contents.start_offset = contents.start_offset.min(limit);
    contents.high_watermark = contents.high_watermark.min(limit);
    contents.clean_offset = contents.clean_offset.min(end);
    contents.aborted.retain(|transaction| transaction.marker_offset < end);
    contents.epochs.truncate(end);
    Ok(())
}

async fn write_checkpoint(context: &LogContext, contents: &Contents) -> Result<()> {
    Contents::write_checkpoint(context, &contents.segments, &contents.encode_state()).await?;
    context.sync_folder_and_parents().await
}

/// Removes the `.start` files. One that a crash left behind would undo a truncation to a lower
/// offset.
async fn remove_start_markers(context: &LogContext) -> Result<()> {
    for entry in context.disk.list(&context.folder)? {
        if matches!(names::parse(&entry.name), Some((_, names::START))) {
            context.disk.remove_file(&context.folder.join(entry.name))?;
            context.disk.sync_folder(&context.folder).await?;
        }
    }
    Ok(())
}
