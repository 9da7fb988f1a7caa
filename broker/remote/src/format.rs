//! What a partition's objects hold. Their serde form is a stored format.
//!
//! A segment is two objects with one stem: `STEM.batches` has the batches as the log had them, and
//! `STEM-SIZE-CRC.index` is a [`SegmentIndex`]. `STEM-SIZE-CRC.manifest` and `.page` are each a
//! [`Manifest`]. Those three are JSON, and their names let them be checked.

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_metadata::RemoteLog;
use tidegate_protocol::records::crc32c;
use tidegate_protocol::{LeaderEpoch, Offset, ProducerId, Timestamp};

pub(crate) const MANIFEST: &str = ".manifest";
pub(crate) const PAGE: &str = ".page";
pub(crate) const INDEX: &str = ".index";
pub(crate) const BATCHES: &str = ".batches";
const STEM_PARTS: usize = 3;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub start: Offset,
    /// In the order of their offsets.
    pub parts: Vec<Part>,
}

impl Manifest {
    /// Gives `log` the figures of this manifest, which has this name.
    pub fn sum_up(&self, name: String, log: RemoteLog) -> RemoteLog {
        let times = self.parts.iter().map(|it| it.max_timestamp);
        RemoteLog {
            manifest: Some(name),
            start: log.start.max(self.start),
            listed_start: self.start,
            end: self.parts.last().map_or(log.end.max(self.start), |it| it.end),
            size_bytes: self.parts.iter().map(|it| it.size_bytes).sum(),
            max_timestamp: times.max().unwrap_or(Timestamp::NONE),
            oldest: self.parts.first().map(|it| (it.size_bytes, it.latest_time)),
            ..log
        }
    }
}

/// A segment, or a page that lists a run of older segments.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Part {
    /// Of the index or the page.
    pub name: String,
    pub end: Offset,
    pub size_bytes: u64,
    pub max_timestamp: Timestamp,
    /// What retention measures its age from.
    pub latest_time: Timestamp,
}

impl Part {
    pub fn is_page(&self) -> bool {
        self.name.ends_with(PAGE)
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SegmentIndex {
    pub blocks: Vec<Block>,
    /// Those that overlap the segment: each with its first offset, and the offset of its marker.
    pub aborted: Vec<(ProducerId, Offset, Offset)>,
}

/// Whole batches, which are read and checked together.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Block {
    pub end: Offset,
    pub position: u64,
    pub size_bytes: u32,
    pub crc: u32,
    pub max_timestamp: Timestamp,
}

impl Block {
    pub fn end_position(&self) -> u64 {
        self.position + u64::from(self.size_bytes)
    }
}

/// A stem that no other object has had. Later leaders and versions sort last.
pub(crate) fn new_stem(epoch: LeaderEpoch, version: u64) -> String {
    format!("{:010}-{version:012}-{:016x}", epoch.0, fastrand::u64(..))
}

pub(crate) fn stem_of(name: &str) -> &str {
    name.match_indices(['-', '.']).nth(STEM_PARTS - 1).map_or(name, |(end, _)| &name[..end])
}

pub(crate) fn batches_of(index: &str) -> String {
    format!("{}{BATCHES}", stem_of(index))
}

/// The leader epoch in which the object was written, and the version that it was written for.
pub(crate) fn origin_of(name: &str) -> Option<(LeaderEpoch, u64)> {
    let mut parts = name.split('-');
    Some((LeaderEpoch(parts.next()?.parse().ok()?), parts.next()?.parse().ok()?))
}

pub(crate) fn size_of_named(name: &str) -> usize {
    name.split('-').nth(STEM_PARTS).and_then(|size| size.parse().ok()).unwrap_or(0)
}

fn name_for(stem: &str, ending: &str, bytes: &[u8]) -> String {
    format!("{stem}-{}-{:08x}{ending}", bytes.len(), crc32c(bytes))
}

/// Returns the name and the bytes.
pub(crate) fn encode(stem: &str, ending: &str, value: &impl Serialize) -> (String, Bytes) {
    let bytes = serde_json::to_vec(value).expect("these types have only string keys");
    (name_for(stem, ending, &bytes), bytes.into())
}

/// `None` unless the bytes are those that the name was made for.
pub(crate) fn decode<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> Option<T> {
    name.starts_with(&name_for(stem_of(name), ".", bytes))
        .then(|| serde_json::from_slice(bytes).ok())?
}
