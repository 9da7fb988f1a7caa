//! Building a log's state from its folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use tidegate_protocol::{LeaderEpoch, Offset};

use super::contents::Contents;
use super::producers::Producers;
use super::replay::Replay;
use super::{Home, LogConfig, RecoveryPoint, names};
use crate::disk::TEMPORARY_SUFFIX;
use crate::error::optional;
use crate::{Result, StorageError};

/// What recovery found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// There were bytes after the last checkpoint. If a power loss took all of those, the log
    /// cannot tell; [`DataFolder::stopped_cleanly`](crate::DataFolder::stopped_cleanly) can.
    pub unclean: bool,
    pub replayed_bytes: u64,
    /// Unsound bytes after the checkpoint, which were moved to side files.
    pub cut_bytes: u64,
}

/// Where recovery is to leave the log. The default keeps all that is sound.
#[derive(Clone, Debug, Default)]
pub(super) struct Target {
    /// Batches that reach past this are dropped.
    pub end_limit: Option<Offset>,
    /// Drops everything, and goes on at `end_limit` with this state.
    pub restart: Option<(LeaderEpoch, Producers)>,
    /// A start offset that may not have reached the checkpoint.
    pub start_offset: Offset,
    /// Batches from here on are written again, since a failed sync may have marked them clean.
    pub rewrite_from: Option<Offset>,
    /// Falling short of this is damage, and not a torn write.
    pub synced: RecoveryPoint,
}

#[derive(Debug)]
pub(super) struct Recovered {
    pub contents: Contents,
    pub recovery: Recovery,
    pub had_checkpoint: bool,
}

/// The files of a log's folder, by kind.
#[derive(Default)]
pub(super) struct Listing {
    /// With their sizes.
    pub segments: BTreeMap<Offset, u64>,
    cleaned: BTreeMap<PathBuf, u64>,
    companions: Vec<(Offset, PathBuf)>,
    leftovers: Vec<PathBuf>,
    /// Segments below this were deleted while the disk was too full for a checkpoint.
    deleted_below: Option<Offset>,
    has_checkpoint: bool,
    was_cutting: bool,
    sync_failed: bool,
}

impl Listing {
    pub fn read(home: &Home) -> Result<Self> {
        let mut listing = Self::default();
        let Some(entries) = optional(home.disk.list(&home.folder))? else {
            return home.disk.create_folder(&home.folder).map(|()| listing);
        };
        for entry in entries {
            let path = home.folder.join(&entry.name);
            match names::parse(&entry.name) {
                Some((base, names::LOG)) => drop(listing.segments.insert(base, entry.size_bytes)),
                Some((_, names::CLEANED)) => drop(listing.cleaned.insert(path, entry.size_bytes)),
                Some((_, names::DELETED)) => listing.leftovers.push(path),
                Some((base, names::START)) => {
                    listing.deleted_below = listing.deleted_below.max(Some(base))
                }
                Some((base, extension)) if names::COMPANIONS.contains(&extension) => {
                    listing.companions.push((base, path))
                }
                _ if entry.name == names::CUTTING => listing.was_cutting = true,
                _ if entry.name == names::SYNC_FAILED => listing.sync_failed = true,
                _ if entry.name == names::CHECKPOINT => listing.has_checkpoint = true,
                _ if entry.name.strip_suffix(TEMPORARY_SUFFIX) == Some(names::CHECKPOINT) => {
                    listing.leftovers.push(path)
                }
                _ => {}
            }
        }
        Ok(listing)
    }

    /// The segments that some checkpoint has seen.
    fn once_checkpointed(&self) -> BTreeSet<Offset> {
        self.companions.iter().map(|companion| companion.0).collect()
    }

    /// A log starts at 0, and leaves it only through a checkpoint. But a folder of segments alone,
    /// whose checkpoint is gone, starts at its first. A lost first segment looks the same, and the
    /// batches after it keep their offsets either way.
    pub fn first_offset_without_checkpoint(&self) -> Offset {
        let first = self.segments.keys().next().copied();
        first.filter(|base| self.once_checkpointed().contains(base)).unwrap_or(Offset::ZERO)
    }
}

pub(super) async fn recover(
    home: Arc<Home>,
    config: LogConfig,
    mut target: Target,
) -> Result<Recovered> {
    let mut listing = Listing::read(&home)?;
    target.rewrite_from = target.rewrite_from.or(listing.sync_failed.then_some(Offset::ZERO));
    let checkpoint =
        if listing.has_checkpoint { Contents::read_checkpoint(&home).await? } else { None };
    let mut contents =
        checkpoint.unwrap_or_else(|| Contents::empty_at(listing.first_offset_without_checkpoint()));
    // Without it, a log that starts above 0 would forget its producers and open transactions.
    let needs_checkpoint = contents.end_offset > Offset::ZERO && listing.deleted_below.is_none();
    if needs_checkpoint && !listing.has_checkpoint && target.synced.end_offset > Offset::ZERO {
        let (path, problem) = (home.folder.join(names::CHECKPOINT), "is missing".into());
        return Err(StorageError::Corrupt { path, problem });
    }
    tidy_files(&home, &mut contents, &mut listing).await?;
    for summary in contents.segments.iter().map(|segment| &segment.summary) {
        let path = home.path(summary.base, names::LOG);
        summary.check_size(&path, listing.segments.get(&summary.base).copied())?;
    }

    if let Some(limit) = target.end_limit.filter(|&limit| limit < contents.end_offset) {
        // The checkpoint steps back first, or a crash would leave it vouching for bytes that are gone.
        rewind(&home, &mut contents, limit).await?;
        write_checkpoint(&home, &contents).await?;
        remove_start_markers(&home).await?;
    }
    // Only a checkpoint records the gaps between segments, and it may have been removed by hand.
    let has_unknown_gaps =
        config.cleanup_policy.compact && !listing.has_checkpoint && !listing.was_cutting;
    let replay = Replay {
        home: &home,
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
        home.disk.remove_file(&home.folder.join(names::SYNC_FAILED))?;
    }

    if let (Some(offset), Some((epoch, producers))) = (target.end_limit, target.restart) {
        let dropped =
            std::mem::replace(&mut contents, Contents { producers, ..Contents::empty_at(offset) });
        contents.epochs.assign(epoch, offset + -1);
        write_checkpoint(&home, &contents).await?;
        dropped.segments.iter().try_for_each(|segment| home.remove(&*segment.file))?;
    }
    let start_offset = contents.start_offset.max(target.start_offset).min(contents.end_offset);
    recovery.unclean |= start_offset != contents.start_offset;
    contents.start_offset = start_offset;

    for (base, path) in &listing.companions {
        if contents.segments.binary_search_by_key(base, |segment| segment.summary.base).is_err() {
            home.disk.remove_file(path)?;
        }
    }
    Ok(Recovered { contents, recovery, had_checkpoint: listing.has_checkpoint })
}

fn skip_deleted(contents: &mut Contents, base: Offset) {
    if contents.end_offset < base {
        // The markers of its open transactions may be among what was deleted.
        contents.producers = Producers {
            marks: std::mem::take(&mut contents.producers.marks),
            ..Producers::default()
        };
        contents.end_offset = base;
    }
    contents.drop_first(contents.segments.partition_point(|segment| segment.summary.base < base));
}

/// Finishes the renames and removals that the checkpoint implies.
pub(super) async fn tidy_files(
    home: &Home,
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
    listing.leftovers.extend(replaced.map(|(base, _)| home.path(base, names::LOG)));
    let is_tidy = listing.leftovers.is_empty() && listing.cleaned.is_empty();
    if !is_tidy {
        // A process that was killed may have left the checkpoint's own name unsynced.
        home.disk.sync_folder(&home.folder).await?;
    }

    for summary in contents.segments.iter().map(|segment| &segment.summary) {
        let path = home.path(summary.base, names::LOG);
        let cleaned = summary
            .cleaned_tag
            .map(|tag| names::tagged_path(&home.folder, summary.base, tag, names::CLEANED));
        if let Some((cleaned, size_bytes)) =
            cleaned.and_then(|cleaned| listing.cleaned.remove_entry(&cleaned))
        {
            home.disk.rename(&cleaned, &path)?;
            listing.segments.insert(summary.base, size_bytes);
        }
    }
    listing
        .leftovers
        .iter()
        .chain(listing.cleaned.keys())
        .try_for_each(|path| home.disk.remove_file(path))?;
    if is_tidy { Ok(()) } else { home.disk.sync_folder(&home.folder).await }
}

/// Takes the state back to the start of the segment that holds `limit`.
async fn rewind(home: &Home, contents: &mut Contents, limit: Offset) -> Result<()> {
    let Some(kept) =
        contents.segments.partition_point(|segment| segment.summary.base <= limit).checked_sub(1)
    else {
        *contents = Contents::empty_at(limit);
        return Ok(());
    };
    let end = contents.base_of(kept);
    contents.producers = contents.segments[kept].producers_at_start(home).await?;
    contents.segments.truncate(kept);
    contents.end_offset = end;
    contents.start_offset = contents.start_offset.min(limit);
    contents.high_watermark = contents.high_watermark.min(limit);
    contents.clean_offset = contents.clean_offset.min(end);
    contents.aborted.retain(|transaction| transaction.marker_offset < end);
    contents.epochs.truncate(end);
    Ok(())
}

async fn write_checkpoint(home: &Home, contents: &Contents) -> Result<()> {
    Contents::write_checkpoint(home, &contents.segments, &contents.encode_state()).await?;
    home.sync_folder_and_parents().await
}

/// A marker left by a crash would undo a truncation to below it.
async fn remove_start_markers(home: &Home) -> Result<()> {
    for entry in home.disk.list(&home.folder)? {
        if matches!(names::parse(&entry.name), Some((_, names::START))) {
            home.disk.remove_file(&home.folder.join(entry.name))?;
            home.disk.sync_folder(&home.folder).await?;
        }
    }
    Ok(())
}
