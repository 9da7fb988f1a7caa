//! The files in the folder `metadata`, and the reading of them at a start.
//!
//! Both hold lines of a CRC and JSON. Each line of the log is synced before the next is written, so
//! only the last can be torn.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{BrokerEpoch, FeatureLevel, Image, Record};
use tidegate_protocol::NodeId;
use tidegate_protocol::records::crc32c;
use tidegate_storage::{DataFolder, Disk, StorageError};

use super::wire::{Entry, LogId, Membership, Payload, SnapshotMeta, Vote};
use crate::error::StartError;

pub(super) const FOLDER: &str = "metadata";
pub(super) const LOG: &str = "log";
pub(super) const SNAPSHOT: &str = "snapshot";
/// An empty file that is there from the discovery of a loss until the log has caught up again.
pub(super) const RECOVERING: &str = "recovering";

pub(super) fn path_of(folder: &DataFolder, file: &str) -> PathBuf {
    folder.path().join(FOLDER).join(file)
}

#[derive(Serialize, Deserialize)]
pub(super) enum Line {
    /// The first line: whose folder this is.
    Owner(NodeId),
    Vote(Vote),
    Entries(Vec<Entry>),
    /// Drops the entries from this index on.
    Truncate(u64),
    Purged(LogId),
}

/// What the lines of the log add up to.
#[derive(Default)]
pub(super) struct Contents {
    pub owner: NodeId,
    pub vote: Option<Vote>,
    pub entries: BTreeMap<u64, Entry>,
    pub purged: Option<LogId>,
    /// For each broker, the last broker epoch in which it opened its logs.
    pub active_epochs: BTreeMap<NodeId, BrokerEpoch>,
    /// The highest feature level that an entry has named.
    feature_level: FeatureLevel,
}

impl Contents {
    pub fn owned_by(owner: NodeId) -> Self {
        Self { owner, ..Self::default() }
    }

    pub fn apply(&mut self, line: Line) {
        match line {
            Line::Owner(node) => self.owner = node,
            Line::Vote(vote) => self.vote = Some(vote),
            Line::Entries(entries) => entries.into_iter().for_each(|entry| self.add(entry)),
            Line::Truncate(index) => drop(self.entries.split_off(&index)),
            Line::Purged(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    fn add(&mut self, entry: Entry) {
        if let Payload::Normal(change) = &entry.payload {
            for record in &change.records {
                match record {
                    Record::Broker(broker) => {
                        let known = self.active_epochs.entry(broker.id()).or_default();
                        *known = broker.active_epoch.max(*known);
                    }
                    Record::FeatureLevel(level) => self.feature_level = *level,
                    _ => {}
                }
            }
        }
        self.entries.insert(entry.log_id.index, entry);
    }

    pub fn last_log_id(&self) -> Option<LogId> {
        self.entries.values().next_back().map(|entry| entry.log_id).or(self.purged)
    }

    /// Includes the entries that were purged.
    pub fn entry_count(&self) -> u64 {
        self.last_log_id().map_or(0, |id| id.index + 1)
    }

    pub fn to_file(&self) -> Vec<u8> {
        let entries = Line::Entries(self.entries.values().cloned().collect());
        let lines = [
            Some(Line::Owner(self.owner)),
            self.vote.map(Line::Vote),
            self.purged.map(Line::Purged),
            Some(entries),
        ];
        lines.iter().flatten().flat_map(to_line).collect()
    }
}

/// What a broker finds at its start.
#[derive(Default)]
pub(super) struct Stored {
    /// What the lines say, up to the first damaged one.
    pub contents: Contents,
    pub log_bytes: Vec<u8>,
    /// Where the last sound line starts and ends.
    pub last_line: std::ops::Range<usize>,
    pub snapshot: Option<(SnapshotMeta, Arc<Image>)>,
    pub snapshot_bytes: u64,
    pub is_recovering: bool,
    /// Why something that was synced is gone. A torn last write does not count.
    pub damage: Option<String>,
}

impl Stored {
    /// Changes nothing. It refuses the files of another broker, or of a newer release.
    pub async fn read(
        folder: &DataFolder,
        me: NodeId,
        supported: FeatureLevel,
    ) -> Result<Self, StartError> {
        let (log, snapshot) = (path_of(folder, LOG), path_of(folder, SNAPSHOT));
        let mut stored = Self { contents: Contents::owned_by(me), ..Self::default() };
        stored.is_recovering =
            folder.disk().read_file(&path_of(folder, RECOVERING)).await?.is_some();
        let bytes = stored.read_unless_damaged(folder, &log).await?.unwrap_or_default();
        stored.read_lines(&log, bytes)?;
        if let Some(bytes) = stored.read_unless_damaged(folder, &snapshot).await? {
            stored.snapshot_bytes = bytes.len() as u64;
            match checked_json(&bytes) {
                Some(json) => stored.snapshot = Some(parse(&snapshot, json)?),
                None => stored.note_damage(&snapshot, "fails its checksum"),
            }
        }

        let Contents { owner, feature_level, purged, .. } = stored.contents;
        if owner != me {
            return Err(StartError::Refused(format!(
                "the data folder belongs to broker {owner}; start with --node-id {owner}"
            )));
        }
        let level =
            stored.snapshot.iter().map(|it| it.1.feature_level).fold(feature_level, Ord::max);
        if level > supported {
            return Err(StartError::Refused(format!(
                "the data folder is at feature level {level}, and this release supports only \
                 {supported}; start a newer release"
            )));
        }
        if stored.snapshot_end() < purged {
            stored.note_damage(&snapshot, "is missing, or older than the log");
        }
        let (count, synced) =
            (stored.contents.entry_count(), folder.recovery_points().metadata_entries());
        if count < synced {
            stored.note_damage(&log, format!("has {count} entries, and {synced} were synced"));
        } else if count == 0 && folder.cluster_id().is_some() && !stored.is_recovering {
            stored.note_damage(&log, "is missing or empty");
        }
        Ok(stored)
    }

    async fn read_unless_damaged(
        &mut self,
        folder: &DataFolder,
        path: &Path,
    ) -> Result<Option<Vec<u8>>, StorageError> {
        match folder.disk().read_file(path).await {
            Err(error) if error.is_damage() => {
                self.damage.get_or_insert(error.to_string());
                Ok(None)
            }
            outcome => outcome,
        }
    }

    fn read_lines(&mut self, path: &Path, bytes: Vec<u8>) -> Result<(), StartError> {
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        while let Some(line) = lines.next() {
            let position = self.last_line.end;
            let Some(json) = checked_json(line) else {
                if position == 0 || lines.any(|later| checked_json(later).is_some()) {
                    self.note_damage(path, format!("fails its checksum at byte {position}"));
                }
                break;
            };
            self.contents.apply(parse(path, json)?);
            self.last_line = position..position + line.len();
        }
        self.log_bytes = bytes;
        Ok(())
    }

    fn note_damage(&mut self, path: &Path, problem: impl std::fmt::Display) {
        self.damage.get_or_insert(format!("{} {problem}", path.display()));
    }

    pub fn snapshot_end(&self) -> Option<LogId> {
        self.snapshot.as_ref()?.0.last_log_id
    }

    /// The newest membership, committed or not.
    pub fn membership(&self) -> Membership {
        let in_log = self.contents.entries.values().rev().find_map(|entry| match &entry.payload {
            Payload::Membership(membership) if Some(entry.log_id) > self.snapshot_end() => {
                Some(membership)
            }
            _ => None,
        });
        let in_snapshot = self.snapshot.as_ref().map(|(meta, _)| &meta.last_membership.membership);
        in_log.or(in_snapshot).cloned().unwrap_or_default()
    }
}

/// The file's bytes, or none if it is gone or cannot be read for good.
pub(super) async fn read_what_is_left(
    disk: &Arc<dyn Disk>,
    path: &Path,
) -> Result<Vec<u8>, StorageError> {
    match disk.read_file(path).await {
        Err(error) if error.is_damage() => Ok(Vec::new()),
        outcome => outcome.map(Option::unwrap_or_default),
    }
}

/// The line has passed its checksum, so if it does not parse, a newer release wrote it.
fn parse<T: DeserializeOwned>(path: &Path, json: &[u8]) -> Result<T, StartError> {
    serde_json::from_slice(json).map_err(|cause| {
        let path = path.display();
        StartError::Refused(format!("{path} was written by a newer release; start that: {cause}"))
    })
}

/// Encodes a line as a CRC in hexadecimal, a space and JSON.
pub(super) fn to_line(value: &impl Serialize) -> Vec<u8> {
    let json = serde_json::to_vec(value).expect("metadata has a JSON form");
    [format!("{:08x} ", crc32c(&json)).as_bytes(), &json, b"\n"].concat()
}

/// The JSON of a line that [`to_line`] made, if it is whole.
pub(super) fn checked_json(line: &[u8]) -> Option<&[u8]> {
    let (crc, json) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
    let crc = u32::from_str_radix(str::from_utf8(crc).ok()?.trim_end(), 16).ok()?;
    (crc == crc32c(json)).then_some(json)
}
