//! Raft's log and vote, in one file.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::ops::RangeBounds;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;
use tidegate_metadata::BrokerEpoch;
use tidegate_protocol::NodeId;
use tidegate_storage::{DataFolder, Disk, File, RecoveryPoints};

use super::rejoin::LogPosition;
use super::stored::{
    Contents, LOG, Line, Stored, checked_json, path_of, read_what_is_left, to_line,
};
use super::{Reserve, Types, failed};
use crate::error::StartError;

/// The file, and where it ends.
type Tail = (Arc<dyn File>, u64);

#[derive(Clone)]
pub(super) struct LogStore(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    points: Arc<RecoveryPoints>,
    reserve: Arc<Reserve>,
    path: PathBuf,
    contents: Mutex<Contents>,
    tail: tokio::sync::Mutex<Tail>,
    /// Readable while a write holds `tail` and waits for space.
    size_bytes: AtomicU64,
}

impl LogStore {
    /// `stored` must have no damage.
    pub async fn open(
        folder: &DataFolder,
        reserve: Arc<Reserve>,
        Stored { contents, log_bytes, last_line, .. }: Stored,
    ) -> Result<Self, StartError> {
        let (disk, path) = (folder.disk().clone(), path_of(folder, LOG));
        let mut end = last_line.end;
        if log_bytes.is_empty() {
            let whole = contents.to_file();
            reserve.despite_full_disk(|| disk.replace_file(&path, &whole)).await.map_err(failed)?;
            end = whole.len();
        } else {
            let file = disk.file(&path);
            if end < log_bytes.len() {
                tracing::warn!(path = %path.display(), position = end, "cutting off a torn metadata write");
                let cut = path.with_extension("cut");
                let saving = || disk.replace_file(&cut, &log_bytes[end..]);
                reserve.despite_full_disk(saving).await.map_err(failed)?;
                file.truncate(end as u64)?;
            }
            // The last line may be in the page cache alone, and after a failed sync marked as clean.
            let position = last_line.start as u64;
            file.write_at(&mut [IoSlice::new(&log_bytes[last_line])], position)?;
            file.sync().await?;
        }
        let tail = tokio::sync::Mutex::new((disk.file(&path), end as u64));
        let (points, contents) = (folder.recovery_points().clone(), Mutex::new(contents));
        let size_bytes = AtomicU64::new(end as u64);
        Ok(Self(Arc::new(Shared { disk, points, reserve, path, contents, tail, size_bytes })))
    }

    pub fn position(&self) -> LogPosition {
        let contents = self.0.contents.lock();
        LogPosition {
            voted: contents.vote.map(|vote| vote.leader_id),
            last: contents.last_log_id(),
        }
    }

    pub fn size_bytes(&self) -> u64 {
        self.0.size_bytes.load(Relaxed)
    }

    pub fn active_epochs(&self) -> BTreeMap<NodeId, BrokerEpoch> {
        self.0.contents.lock().active_epochs.clone()
    }

    /// Writes the file again from memory if it is not what was written. Returns whether it was damaged.
    pub async fn rewrite_if_damaged(&self) -> io::Result<bool> {
        let mut tail = self.0.tail.lock().await;
        let bytes = read_what_is_left(&self.0.disk, &self.0.path).await?;
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        if bytes.len() as u64 == tail.1 && lines.all(|line| checked_json(line).is_some()) {
            return Ok(false);
        }
        self.rewrite(&mut tail).await.map(|()| true)
    }

    async fn write(&self, line: Line) -> io::Result<()> {
        let bytes = to_line(&line);
        let mut tail = self.0.tail.lock().await;
        if tail.0.size_bytes().map_or_else(|error| error.is_damage(), |size| size < tail.1) {
            self.rewrite(&mut tail).await?;
        }
        let (file, position) = (&tail.0, tail.1);
        let writing = || async {
            file.write_at(&mut [IoSlice::new(&bytes)], position)?;
            file.sync().await
        };
        self.0.reserve.despite_full_disk(writing).await?;
        tail.1 += bytes.len() as u64;
        self.0.size_bytes.store(tail.1, Relaxed);
        let mut contents = self.0.contents.lock();
        contents.apply(line);
        self.0.points.raise_metadata(contents.entry_count());
        Ok(())
    }

    async fn rewrite(&self, tail: &mut Tail) -> io::Result<()> {
        let Shared { disk, reserve, path, contents, .. } = &*self.0;
        let whole = contents.lock().to_file();
        // If this fails, either file may have the name. No file is this long, so the next
        // write rewrites the file first.
        *tail = (disk.file(path), u64::MAX);
        path.parent().map(|folder| disk.create_folder(folder)).transpose()?;
        reserve.despite_full_disk(|| disk.replace_file(path, &whole)).await?;
        *tail = (disk.file(path), whole.len() as u64);
        self.0.size_bytes.store(tail.1, Relaxed);
        Ok(())
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.0.contents.lock().entries.range(range).map(|(_, it)| it.clone().into()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.contents.lock().vote.map(Into::into))
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.0.contents.lock();
        Ok(LogState {
            last_purged_log_id: contents.purged.map(Into::into),
            last_log_id: contents.last_log_id().map(Into::into),
        })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Line::Vote((*vote).into())).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        self.write(Line::Entries(entries.into_iter().map(Into::into).collect())).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        let kept = last.map_or(0, |id| id.index + 1);
        let lowered = kept.min(self.0.points.metadata_entries());
        self.0.reserve.despite_full_disk(|| self.0.points.lower_metadata(lowered)).await?;
        self.write(Line::Truncate(kept)).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        let mut tail = self.0.tail.lock().await;
        self.0.contents.lock().apply(Line::Purged(through.into()));
        self.rewrite(&mut tail).await
    }
}
