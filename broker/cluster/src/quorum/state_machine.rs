//! Replays committed changes into the image, and keeps its snapshot.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{Stream, TryStreamExt};
use openraft::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::storage::{EntryResponder, RaftStateMachine, Snapshot};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use tidegate_metadata::Image;
use tidegate_storage::{DataFolder, Disk};
use tokio::sync::{Mutex, watch};

use super::log_store::LogStore;
use super::reserve::wait_for_space;
use super::stored::{SNAPSHOT, checked_json, path_of, read_what_is_left, to_line};
use super::wire::{LogId, SnapshotMeta};
use super::{Reserve, Types};

/// A snapshot of up to this size is cheap enough to take whenever one is due.
const SMALL_SNAPSHOT_BYTES: u64 = 1 << 20;

type Meta = SnapshotMetaOf<Types>;
pub(super) type ImageSnapshot = SnapshotOf<Types, Arc<Image>>;

pub(crate) struct StateMachine {
    applied: Meta,
    image: watch::Sender<Arc<Image>>,
    pub(super) store: Arc<SnapshotStore>,
    reserve: Arc<Reserve>,
    log: LogStore,
}

pub(super) struct SnapshotStore {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    current: Mutex<Option<ImageSnapshot>>,
    size_bytes: AtomicU64,
}

impl StateMachine {
    pub(super) fn new(
        folder: &DataFolder,
        reserve: Arc<Reserve>,
        log: LogStore,
        (stored, size_bytes): (Option<(SnapshotMeta, Arc<Image>)>, u64),
    ) -> (Self, watch::Receiver<Arc<Image>>) {
        let (disk, path) = (folder.disk().clone(), path_of(folder, SNAPSHOT));
        let stored = stored.map(|(meta, image)| (Meta::from(meta), image));
        let current =
            Mutex::new(stored.clone().map(|(meta, snapshot)| Snapshot { meta, snapshot }));
        let (applied, image) = stored.unwrap_or_default();
        let (image, receiver) = watch::channel(image);
        let store = Arc::new(SnapshotStore { disk, path, current, size_bytes: size_bytes.into() });
        (Self { applied, image, store, reserve, log }, receiver)
    }
}

fn to_file(snapshot: &ImageSnapshot) -> Vec<u8> {
    to_line(&(SnapshotMeta::from(&snapshot.meta), &snapshot.snapshot))
}

/// A large schema registry takes long enough to encode that it would hold up this thread's tasks.
async fn encode(snapshot: &ImageSnapshot) -> io::Result<Vec<u8>> {
    const LARGE_REGISTRY_BYTES: usize = 1 << 20;
    if snapshot.snapshot.registry.bytes < LARGE_REGISTRY_BYTES {
        return Ok(to_file(snapshot));
    }
    let snapshot = snapshot.clone();
    Ok(tokio::task::spawn_blocking(move || to_file(&snapshot)).await?)
}

impl SnapshotStore {
    /// Writes the file again from memory if it is missing or damaged. Returns whether it was.
    pub async fn rewrite_if_damaged(&self, reserve: &Reserve) -> io::Result<bool> {
        let current = self.current.lock().await;
        let Some(current) = &*current else { return Ok(false) };
        let stored = read_what_is_left(&self.disk, &self.path).await?;
        // The position comes first in the line, and tells an old copy from this one.
        let position = serde_json::to_vec(&current.meta.last_log_id.map(LogId::from))?;
        let start = [br#"[{"last_log_id":"#, &position[..]].concat();
        if checked_json(&stored).is_some_and(|json| json.starts_with(&start)) {
            return Ok(false);
        }
        let bytes = encode(current).await?;
        reserve
            .despite_full_disk(|| self.disk.replace_file(&self.path, &bytes))
            .await
            .map(|()| true)
    }

    /// A snapshot that was being built may finish after a newer one was installed.
    async fn save(&self, new: &ImageSnapshot, reserve: Option<&Reserve>) -> io::Result<()> {
        let mut current = self.current.lock().await;
        if current.as_ref().is_none_or(|old| old.meta.last_log_id < new.meta.last_log_id) {
            let bytes = encode(new).await?;
            let saving = || self.disk.replace_file(&self.path, &bytes);
            match reserve {
                Some(reserve) => reserve.despite_full_disk(saving).await?,
                None => wait_for_space(saving).await?,
            }
            *current = Some(new.clone());
            self.size_bytes.store(bytes.len() as u64, Relaxed);
        }
        Ok(())
    }
}

pub(crate) struct Builder(ImageSnapshot, Arc<SnapshotStore>);

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = Arc<Image>;

    async fn build_snapshot(&mut self) -> io::Result<ImageSnapshot> {
        // This leaves the reserve to the log, since changes can go on without a snapshot.
        self.1.save(&self.0, None).await?;
        Ok(self.0.clone())
    }
}

impl RaftStateMachine<Types> for StateMachine {
    type SnapshotData = Arc<Image>;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied.last_log_id, self.applied.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            let took_effect = match entry.payload {
                EntryPayload::Normal(change) => {
                    self.image.send_if_modified(|image| Arc::make_mut(image).apply(change))
                }
                EntryPayload::Membership(membership) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), membership);
                    true
                }
                EntryPayload::Blank => true,
            };
            if let Some(responder) = responder {
                responder.send(took_effect);
            }
        }
        Ok(())
    }

    /// A large snapshot waits until the log is half its size. Otherwise each change would cost more as
    /// the metadata grows.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        let excess_bytes = self.store.size_bytes.load(Relaxed).saturating_sub(SMALL_SNAPSHOT_BYTES);
        if !force && self.log.size_bytes() < excess_bytes / 2 {
            return None;
        }
        Some(self.get_snapshot_builder().await)
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        let snapshot =
            Snapshot { meta: self.applied.clone(), snapshot: self.image.borrow().clone() };
        Builder(snapshot, self.store.clone())
    }

    async fn install_snapshot(&mut self, meta: &Meta, image: Arc<Image>) -> io::Result<()> {
        let new = Snapshot { meta: meta.clone(), snapshot: image.clone() };
        self.store.save(&new, Some(&self.reserve)).await?;
        self.applied = meta.clone();
        self.image.send_replace(image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<ImageSnapshot>> {
        Ok(self.store.current.lock().await.clone())
    }
}
