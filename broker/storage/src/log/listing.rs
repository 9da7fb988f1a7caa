//! What is in a log's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use tidegate_protocol::Offset;

use super::{LogContext, names};
use crate::Result;
use crate::disk::TEMPORARY_SUFFIX;
use crate::error::optional;
use crate::journal::entry::Tag;

/// The files of a log's folder, by kind.
#[derive(Default)]
pub(super) struct Listing {
    /// Each segment's base offset and file size.
    pub segments: BTreeMap<Offset, u64>,
    pub cleaned: BTreeMap<PathBuf, u64>,
    pub companions: Vec<(Offset, PathBuf)>,
    pub leftovers: Vec<PathBuf>,
    /// Segments below this were deleted while the disk was too full for a checkpoint.
    pub deleted_below: Option<Offset>,
    /// The floor and the tag of each [`names::JOURNAL`] file.
    pub journal_tags: Vec<(Offset, Tag)>,
    pub was_untagging: bool,
    pub has_checkpoint: bool,
    pub was_cutting: bool,
    pub sync_failed: bool,
}

impl Listing {
    /// Creates the folder if there is none.
    pub fn read(context: &LogContext) -> Result<Self> {
        let create = || context.disk.create_folder(&context.folder).map(|()| Self::default());
        Self::of_existing(context)?.map_or_else(create, Ok)
    }

    pub fn of_existing(context: &LogContext) -> Result<Option<Self>> {
        let Some(entries) = optional(context.disk.list(&context.folder))? else { return Ok(None) };
        let mut listing = Self::default();
        for entry in entries {
            let path = context.folder.join(&entry.name);
            match names::parse(&entry.name) {
                Some((base, names::LOG)) => drop(listing.segments.insert(base, entry.size_bytes)),
                Some((_, names::CLEANED)) => drop(listing.cleaned.insert(path, entry.size_bytes)),
                Some((_, names::DELETED)) => listing.leftovers.push(path),
                Some((base, names::START)) => {
                    listing.deleted_below = listing.deleted_below.max(Some(base))
                }
                Some((floor, names::JOURNAL)) => listing
                    .journal_tags
                    .extend(names::parse_tag(&entry.name).map(|tag| (floor, tag))),
                Some((base, extension)) if names::COMPANIONS.contains(&extension) => {
                    listing.companions.push((base, path))
                }
                _ if entry.name == names::UNTAGGING => listing.was_untagging = true,
                _ if entry.name == names::CUTTING => listing.was_cutting = true,
                _ if entry.name == names::SYNC_FAILED => listing.sync_failed = true,
                _ if entry.name == names::CHECKPOINT => listing.has_checkpoint = true,
                _ if entry.name.strip_suffix(TEMPORARY_SUFFIX) == Some(names::CHECKPOINT) => {
                    listing.leftovers.push(path)
                }
                _ => {}
            }
        }
        Ok(Some(listing))
    }

    /// The base offsets of the segments that have an index or a snapshot, which only a checkpoint
    /// writes.
    pub fn once_checkpointed(&self) -> BTreeSet<Offset> {
        self.companions.iter().map(|companion| companion.0).collect()
    }

    /// Where a log that has no checkpoint starts.
    ///
    /// That is normally offset 0, because the start moves only through a checkpoint. But if the
    /// first segment was once checkpointed, then the checkpoint has been removed, and the log
    /// starts at that segment. A lost first segment looks the same, and the later batches keep
    /// their offsets either way.
    pub fn first_offset_without_checkpoint(&self) -> Offset {
        let first = self.segments.keys().next().copied();
        first.filter(|base| self.once_checkpointed().contains(base)).unwrap_or(Offset::ZERO)
    }
}
