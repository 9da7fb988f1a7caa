//! openraft's log and vote, in one file of sealed lines.
//!
//! Each line is synced before the next is written, so only the last can be torn.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::io::{self, IoSlice};
use std::ops::RangeBounds;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use openraft::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{BasicNode, Entry, EntryPayload, LogId, LogState, Membership, RaftLogReader, Vote};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tidegate_protocol::NodeId;
use tidegate_storage::{Disk, File};

use super::{Member, Reserve, Types, damaged, failed, seal, unseal};
use crate::StartError;

#[derive(Serialize, Deserialize)]
enum Line {
    /// The first line: whose folder this is.
    Owner(NodeId),
    Vote(VoteOf<Types>),
    Entries(Vec<EntryOf<Types>>),
    /// Drops the entries from this index on.
    Truncate(u64),
    Purged(LogIdOf<Types>),
}

#[derive(Default)]
struct Contents {
    owner: NodeId,
    vote: Option<VoteOf<Types>>,
    entries: BTreeMap<u64, EntryOf<Types>>,
    purged: Option<LogIdOf<Types>>,
}

impl Contents {
    fn apply(&mut self, line: Line) {
        match line {
            Line::Owner(node) => self.owner = node,
            Line::Vote(vote) => self.vote = Some(vote),
            Line::Entries(entries) => {
                self.entries.extend(entries.into_iter().map(|e| (e.log_id.index, e)))
            }
            Line::Truncate(index) => drop(self.entries.split_off(&index)),
            Line::Purged(id) => {
                self.entries = self.entries.split_off(&(id.index + 1));
                self.purged = Some(id);
            }
        }
    }

    fn last_log_id(&self) -> Option<LogIdOf<Types>> {
        self.entries.values().next_back().map(|entry| entry.log_id).or(self.purged)
    }

    fn to_file(&self) -> Vec<u8> {
        let entries = Line::Entries(self.entries.values().cloned().collect());
        let lines = [
            Some(Line::Owner(self.owner)),
            self.vote.map(Line::Vote),
            self.purged.map(Line::Purged),
            Some(entries),
        ];
        lines.iter().flatten().flat_map(seal).collect()
    }
}

#[derive(Clone)]
pub(super) struct LogStore(Arc<Shared>);

struct Shared {
    disk: Arc<dyn Disk>,
    reserve: Arc<Reserve>,
    path: PathBuf,
    contents: Mutex<Contents>,
    /// The file, and where it ends.
    tail: tokio::sync::Mutex<(Arc<dyn File>, u64)>,
}

impl LogStore {
    pub async fn open(
        disk: Arc<dyn Disk>,
        reserve: Arc<Reserve>,
        folder: &Path,
        me: NodeId,
    ) -> Result<Self, StartError> {
        let path = folder.join("log");
        let bytes = disk.read_file(&path).await?.unwrap_or_default();
        let (mut contents, mut position) = (Contents { owner: me, ..Contents::default() }, 0);
        let mut last_line = 0;
        let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
        while let Some(line) = lines.next() {
            match unseal(line) {
                Some(json) => contents
                    .apply(serde_json::from_slice(json).map_err(|cause| damaged(&path, cause))?),
                None if position == 0 || lines.any(|later| unseal(later).is_some()) => {
                    return Err(damaged(
                        &path,
                        format!("the line at byte {position} fails its checksum"),
                    ));
                }
                None => {
                    tracing::warn!(path = %path.display(), position, "cutting off a torn metadata write");
                    let cut = folder.join("log.cut");
                    let saving = || disk.replace_file(&cut, &bytes[position..]);
                    reserve.despite_full_disk(saving).await.map_err(failed)?;
                    break;
                }
            }
            (last_line, position) = (position, position + line.len());
        }
        if contents.owner != me {
            let owner = contents.owner;
            return Err(StartError::Refused(format!(
                "the data folder belongs to broker {owner}; start with --node-id {owner}"
            )));
        }
        if bytes.is_empty() {
            let whole = contents.to_file();
            disk.replace_file(&path, &whole).await?;
            position = whole.len();
        } else {
            let file = disk.file(&path);
            if position < bytes.len() {
                file.truncate(position as u64)?;
            }
            // The last line may be in the page cache alone, and after a failed sync marked as clean.
            file.write_at(&mut [IoSlice::new(&bytes[last_line..position])], last_line as u64)?;
            file.sync().await?;
        }
        let tail = tokio::sync::Mutex::new((disk.file(&path), position as u64));
        Ok(Self(Arc::new(Shared { disk, reserve, path, contents: Mutex::new(contents), tail })))
    }

    /// Appends, in a term of its own, a membership of `me` alone.
    pub async fn make_sole_voter(&self, me: Member) -> Result<(), StartError> {
        let (vote, last) = {
            let contents = self.0.contents.lock();
            (contents.vote, contents.last_log_id())
        };
        let (vote, last) =
            vote.zip(last).ok_or_else(|| failed("there is no metadata to recover from"))?;
        let vote = Vote::new(vote.leader_id.term + 1, me);
        let nodes = BTreeMap::from([(me, BasicNode::default())]);
        let membership = Membership::new(vec![BTreeSet::from([me])], nodes).map_err(failed)?;
        let entry = Entry {
            log_id: LogId::new(vote.leader_id, last.index + 1),
            payload: EntryPayload::Membership(membership),
        };
        self.write(Line::Vote(vote)).await.map_err(failed)?;
        self.write(Line::Entries(vec![entry])).await.map_err(failed)
    }

    async fn write(&self, line: Line) -> io::Result<()> {
        let bytes = seal(&line);
        let mut tail = self.0.tail.lock().await;
        let (file, position) = (&tail.0, tail.1);
        let writing = || async {
            file.write_at(&mut [IoSlice::new(&bytes)], position)?;
            file.sync().await
        };
        self.0.reserve.despite_full_disk(writing).await?;
        tail.1 += bytes.len() as u64;
        self.0.contents.lock().apply(line);
        Ok(())
    }
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.0.contents.lock().entries.range(range).map(|(_, entry)| entry.clone()).collect())
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.0.contents.lock().vote)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let contents = self.0.contents.lock();
        Ok(LogState { last_purged_log_id: contents.purged, last_log_id: contents.last_log_id() })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        self.write(Line::Vote(*vote)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        self.write(Line::Entries(entries.into_iter().collect())).await?;
        flushed.io_completed(Ok(()));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.write(Line::Truncate(last.map_or(0, |id| id.index + 1))).await
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        let Shared { disk, reserve, path, contents, tail } = &*self.0;
        let mut tail = tail.lock().await;
        contents.lock().apply(Line::Purged(through));
        let whole = contents.lock().to_file();
        reserve.despite_full_disk(|| disk.replace_file(path, &whole)).await?;
        *tail = (disk.file(path), whole.len() as u64);
        Ok(())
    }
}
