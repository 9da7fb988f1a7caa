//! The names of the files in a log's folder.

use std::path::{Path, PathBuf};

use tidegate_protocol::Offset;

/// The subfolder of a partition that holds its outbox.
pub const OUTBOX_FOLDER: &str = "intake";

pub(super) const CHECKPOINT: &str = "checkpoint";

/// An empty file that exists while a recovery's truncations are not yet durable. Without it, the
/// recovery after a kill would find nothing to sync, and a later power loss could undo them.
pub(super) const CUTTING: &str = "cutting";

/// An empty file that exists from a failed sync until its batches have been written again. Linux
/// marks their pages clean, so after a kill the next process would otherwise trust them.
pub(super) const SYNC_FAILED: &str = "sync-failed";

/// An empty file that exists until the removal of a [`JOURNAL`] file is durable.
pub(super) const UNTAGGING: &str = "untagging";

pub(crate) const LOG: &str = "log";
pub(super) const INDEX: &str = "index";
pub(super) const TIME_INDEX: &str = "timeindex";
/// The producers as they were at the start of the segment.
pub(super) const SNAPSHOT: &str = "snapshot";
/// Checksums of the gaps between batches, if there are any.
pub(super) const GAPS: &str = "gaps";
pub(super) const COMPANIONS: [&str; 4] = [INDEX, TIME_INDEX, SNAPSHOT, GAPS];
/// An empty file, which records that everything below its offset was deleted on purpose.
pub(super) const START: &str = "start";
/// An empty file, whose tag names the log in the journal.
pub(super) const JOURNAL: &str = "journal";

/// A compacted segment that has not taken its final name.
pub(super) const CLEANED: &str = "cleaned";
/// A segment that is waiting for `file.delete.delay.ms` to pass.
pub(super) const DELETED: &str = "deleted";
/// Bytes that recovery cut off.
pub(super) const CUT: &str = "cut";

pub(super) fn path(folder: &Path, base: Offset, extension: &str) -> PathBuf {
    folder.join(format!("{:020}.{extension}", base.0))
}

/// A path with a tag in it, for the kinds of file of which one base offset can have several.
pub(super) fn tagged_path(folder: &Path, base: Offset, tag: u64, extension: &str) -> PathBuf {
    path(folder, base, &format!("{tag:016x}.{extension}"))
}

/// The base offset and the last extension.
pub(crate) fn parse(name: &str) -> Option<(Offset, &str)> {
    let (digits, rest) = name.split_once('.').filter(|(digits, _)| digits.len() == 20)?;
    Some((Offset(digits.parse().ok()?), rest.rsplit('.').next()?))
}

/// The tag in a name from [`tagged_path`].
pub(super) fn parse_tag(name: &str) -> Option<u64> {
    u64::from_str_radix(name.split('.').nth(1)?, 16).ok()
}
