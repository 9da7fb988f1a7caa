//! The journal that all of a broker's logs share, so that one write makes many logs durable.
//!
//! Every entry states a fact: this segment has these bytes at this position. A fact stays true until
//! its log is recovered, which gives the log a new tag, or until a checkpoint has passed it. So the
//! order of entries does not matter, old ones do no harm, and files are overwritten without being
//! cleared. The journal is read only after a crash or a failed sync.

pub(crate) mod entry;
mod files;

use std::collections::BTreeMap;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use self::entry::Tag;
pub(crate) use self::files::Pin;
use self::files::{PinnedFile, Unpinned};
use crate::disk::parent_of;
use crate::error::optional;
use crate::{BlockFile, Blocks, Disk, Result};

const EXTENSION: &str = "journal";
/// With more files, the journal is freed in smaller steps.
const FEWEST_FILES: u64 = 16;
const SMALLEST_FILE_BYTES: u64 = 16 << 10;
/// Recovery holds one file in memory.
const LARGEST_FILE_BYTES: u64 = 32 << 20;
/// A larger write would be no more efficient, and its first members would wait longer.
const FULL_GROUP_BYTES: u64 = 2 << 20;
/// How long logs sync their own files after the journal has failed, or has found no space.
const PAUSE: Duration = Duration::from_secs(10);
const READ_BYTES: usize = 256 << 10;

#[derive(Debug)]
pub struct Journal {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    limit_bytes: AtomicU64,
    first_tag: Tag,
    tags_issued: AtomicU64,
    has_earlier_entries: bool,
    unpinned: Arc<Mutex<Unpinned>>,
    /// The pins of logs that were closed before they were flushed, by folder.
    bequeathed: Mutex<BTreeMap<PathBuf, Vec<Pin>>>,
    writer: tokio::sync::Mutex<Writer>,
    paused_until: Mutex<Option<Instant>>,
    /// The sequence of the file that is being written.
    sequence: AtomicU64,
    /// Logs should give up the files before this sequence.
    wanted_below: AtomicU64,
    written_bytes: AtomicU64,
    spare_buffer: Mutex<Blocks>,
    /// The memory in which logs gather batches for their next round.
    pub(crate) gathered_bytes: Arc<AtomicUsize>,
}

#[derive(Debug)]
struct Writer {
    current: Option<OpenFile>,
    next_number: u64,
}

#[derive(Debug)]
struct OpenFile {
    pin: Pin,
    file: Box<dyn BlockFile>,
    position: u64,
}

impl Journal {
    /// Also returns the files that an earlier run left. They are removed once nothing pins them. The
    /// journal takes no entries until [`Journal::set_limit`].
    pub(crate) fn open(disk: Arc<dyn Disk>, folder: PathBuf) -> Result<(Arc<Self>, Vec<Pin>)> {
        let entries = optional(disk.list(&folder))?.unwrap_or_default();
        let number_of = |name: &str| name.strip_suffix(EXTENSION)?.strip_suffix('.')?.parse().ok();
        let found: BTreeMap<u64, _> =
            entries.iter().filter_map(|it| Some((number_of(&it.name)?, &it.name))).collect();
        let unpinned = Arc::default();
        let earlier =
            found.values().map(|name| PinnedFile::pin(&unpinned, folder.join(name), 0)).collect();
        let next_number = found.last_key_value().map_or(0, |(number, _)| number.saturating_add(1));
        let journal = Self {
            disk,
            folder,
            limit_bytes: AtomicU64::new(0),
            first_tag: RandomState::new().hash_one(0),
            tags_issued: AtomicU64::new(0),
            has_earlier_entries: !found.is_empty(),
            unpinned,
            bequeathed: Mutex::default(),
            writer: tokio::sync::Mutex::new(Writer { current: None, next_number }),
            paused_until: Mutex::new(None),
            sequence: AtomicU64::new(0),
            wanted_below: AtomicU64::new(0),
            written_bytes: AtomicU64::new(0),
            spare_buffer: Mutex::default(),
            gathered_bytes: Arc::default(),
        };
        Ok((Arc::new(journal), earlier))
    }

    /// Sets the most that the journal's files take. With less than 256 KiB, it is not used.
    pub fn set_limit(&self, limit_bytes: u64) {
        let is_usable = limit_bytes >= FEWEST_FILES * SMALLEST_FILE_BYTES;
        self.limit_bytes.store(if is_usable { limit_bytes } else { 0 }, Relaxed);
    }

    pub fn written_bytes(&self) -> u64 {
        self.written_bytes.load(Relaxed)
    }

    /// The size of the files that cannot be overwritten yet.
    pub fn used_bytes(&self) -> u64 {
        self.unpinned.lock().pinned_count as u64 * self.file_bytes()
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.limit_bytes.load(Relaxed) > 0
    }

    pub(crate) fn takes_entries(&self) -> bool {
        self.is_enabled() && self.paused_until.lock().is_none_or(|until| until <= Instant::now())
    }

    fn file_bytes(&self) -> u64 {
        (self.limit_bytes.load(Relaxed) / FEWEST_FILES).min(LARGEST_FILE_BYTES)
    }

    /// A group of this size takes no more members.
    pub(crate) fn full_group_bytes(&self) -> u64 {
        (self.file_bytes() / 4).min(FULL_GROUP_BYTES)
    }

    pub(crate) fn new_tag(&self) -> Tag {
        self.first_tag.wrapping_add(self.tags_issued.fetch_add(1, Relaxed))
    }

    pub(crate) fn may_have_entries_of(&self, tag: Tag) -> bool {
        self.has_earlier_entries
            || tag.wrapping_sub(self.first_tag) < self.tags_issued.load(Relaxed)
    }

    pub(crate) fn empty_group(&self) -> Blocks {
        let mut group = std::mem::take(&mut *self.spare_buffer.lock());
        group.clear();
        group
    }

    pub(crate) fn keep_buffer(&self, group: Blocks) {
        *self.spare_buffer.lock() = group;
    }

    /// Makes a group of entries durable. `None` if the journal cannot, in which case the group's logs
    /// must sync their own files.
    pub(crate) async fn write(&self, mut group: Blocks) -> Option<Pin> {
        group.seal();
        let (group, writer) = (Arc::new(group), &mut *self.writer.lock().await);
        let outcome = self.write_to(writer, group.clone()).await;
        self.keep_buffer(Arc::into_inner(group).unwrap_or_default());
        outcome.unwrap_or_else(|error| {
            tracing::warn!("each log syncs its own files for {PAUSE:?}: {error}");
            self.pause();
            None
        })
    }

    async fn write_to(&self, writer: &mut Writer, group: Arc<Blocks>) -> Result<Option<Pin>> {
        let length = group.contents().len() as u64;
        // The file is put back only after a write that succeeded.
        let with_room =
            writer.current.take().filter(|it| it.position + length <= self.file_bytes());
        let Some(mut open) = (match with_room {
            None => self.open_next(writer).await?,
            found => found,
        }) else {
            return Ok(None);
        };
        open.file.write(group, open.position).await?;
        open.position += length;
        self.written_bytes.fetch_add(length, Relaxed);
        Ok(Some(writer.current.insert(open).pin.clone()))
    }

    /// `None` if every file is needed, or the disk is nearly full.
    async fn open_next(&self, writer: &mut Writer) -> Result<Option<OpenFile>> {
        let limit_bytes = self.limit_bytes.load(Relaxed);
        // The last free blocks go to the segments, which must have them in any case.
        if self.disk.free_bytes(parent_of(&self.folder))? < limit_bytes {
            self.pause();
            return Ok(None);
        }
        let spare = self.unpinned.lock().spare.pop();
        if spare.is_none() && self.used_bytes() + self.file_bytes() > limit_bytes {
            return Ok(None);
        }
        let is_new = spare.is_none();
        let path = spare.unwrap_or_else(|| {
            writer.next_number += 1;
            self.folder.join(format!("{:010}.{EXTENSION}", writer.next_number - 1))
        });
        let preparing = async {
            if is_new {
                self.disk.create_folder(&self.folder)?;
                self.disk.create(&path)?;
                self.disk.sync_folder(&self.folder).await?;
                self.disk.sync_folder(parent_of(&self.folder)).await?;
            }
            self.disk.block_file(&path)
        };
        let file =
            preparing.await.inspect_err(|_| self.unpinned.lock().unwanted.push(path.clone()))?;
        let pin = PinnedFile::pin(&self.unpinned, path, self.sequence.fetch_add(1, Relaxed) + 1);
        Ok(Some(OpenFile { pin, file, position: 0 }))
    }

    fn pause(&self) {
        *self.paused_until.lock() = Some(Instant::now() + PAUSE);
    }

    /// Whether [`Journal::begin_trim`] would ask for files.
    pub fn is_crowded(&self) -> bool {
        let used_bytes = self.used_bytes();
        used_bytes > 0 && (used_bytes > self.limit_bytes.load(Relaxed) / 2 || !self.takes_entries())
    }

    /// If the journal is crowded, makes every log that pins an older file want a flush.
    pub fn begin_trim(&self) {
        if self.is_crowded() {
            let is_written = self.takes_entries();
            self.wanted_below.store(self.sequence.load(Relaxed) + u64::from(!is_written), Relaxed);
        }
    }

    pub(crate) fn wants_back(&self, pin: &Pin) -> bool {
        pin.sequence < self.wanted_below.load(Relaxed)
    }

    /// Removes the files that will not be written again. While the journal is paused, that is every
    /// file which nothing pins.
    pub async fn remove_unused_files(&self) -> Result<()> {
        let keeps_spares = self.takes_entries();
        let paths = {
            let Unpinned { spare, unwanted, .. } = &mut *self.unpinned.lock();
            unwanted.extend(spare.extract_if(.., |_| !keeps_spares));
            std::mem::take(unwanted)
        };
        if paths.is_empty() {
            return Ok(());
        }
        let (disk, folder) = (self.disk.clone(), self.folder.clone());
        let removing = async move {
            paths.iter().try_for_each(|path| disk.remove_file(path))?;
            optional(disk.sync_folder(&folder).await).map(drop)
        };
        self.disk.offload(removing).await
    }

    /// Takes no more entries, and removes every file that nothing pins.
    pub(crate) async fn close(&self) -> Result<()> {
        self.set_limit(0);
        self.writer.lock().await.current = None;
        self.remove_unused_files().await
    }

    /// Keeps the files for the next recovery of the log in `folder`.
    pub(crate) fn bequeath(&self, folder: &Path, pins: impl IntoIterator<Item = Pin>) {
        self.bequeathed.lock().entry(folder.to_owned()).or_default().extend(pins);
    }

    pub(crate) fn bequeathed_to(&self, folder: &Path) -> Vec<Pin> {
        self.bequeathed.lock().get(folder).cloned().unwrap_or_default()
    }

    /// Notes that the log in `folder` needs none of its entries any more.
    pub(crate) fn release(&self, folder: &Path) {
        self.bequeathed.lock().remove(folder);
    }

    /// Reads a file into `out`, without the parts that the device has lost. If a log needed those,
    /// it falls short of its recovery point.
    pub(crate) async fn read(&self, pin: &Pin, out: &mut Vec<u8>) -> Result<()> {
        let file = self.disk.file(&pin.path);
        let size_bytes = optional(file.size_bytes())?.unwrap_or(0);
        out.clear();
        for position in (0..size_bytes).step_by(READ_BYTES) {
            match file.read_at(position, READ_BYTES.min((size_bytes - position) as usize)).await {
                Err(error) if error.is_damage() => tracing::warn!("skipping a part: {error}"),
                part => out.extend(part?),
            }
        }
        Ok(())
    }
}
