//! A second record of how far each log was synced, kept apart from the logs.
//!
//! A log alone cannot tell a write that a crash tore from synced records that the disk lost. This
//! file can. It has a slot for each replica, which is written after each sync of the replica's log.
//! The file itself is synced only now and then, so after a power loss a slot may be too low. A slot
//! is never too high, because it is lowered durably before its log is truncated.

use std::collections::HashMap;
use std::io::IoSlice;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tidegate_protocol::{LeaderEpoch, Offset, TopicId, Uuid};

use crate::stored::{Stored, decode_checked, encode_checked, stored_struct};
use crate::{Disk, File, RecoveryPoint, Result};

/// A sector is a multiple of this size, so a device writes a slot whole or not at all.
const SLOT_BYTES: usize = 128;
/// The bytes of a slot that are left after its version and CRC.
const CONTENT_BYTES: usize = SLOT_BYTES - 8;
const HEADER_SLOT: usize = 0;
const METADATA_SLOT: usize = 1;
const FIRST_REPLICA_SLOT: usize = 2;

/// A topic's id and a partition's index.
pub type ReplicaKey = (TopicId, i32);

/// What a broker remembers of one of its replicas.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ReplicaPoints {
    /// How far the main log and the outbox were synced, in that order.
    pub synced: [RecoveryPoint; 2],
    /// For each of the two logs, the end of the records that were both synced and known to be
    /// committed.
    pub committed: [Offset; 2],
    /// The leader epoch of the main log's last record below `committed`.
    pub committed_epoch: LeaderEpoch,
    pub condition: Condition,
    /// How many offsets a salvage has emptied. This is reset by the election that follows the
    /// salvage.
    pub given_up: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Condition {
    #[default]
    Sound = 0,
    /// Some of the replica's records cannot be read, but its log ends where it should.
    Unreadable = 1,
    /// The replica's log ends too early.
    Incomplete = 2,
    /// The replica's damaged folder is set aside, and the leader's records are being copied.
    Recopying = 3,
}

/// The first slot of the file. It identifies the data folder, and records the last run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub folder_id: Uuid,
    pub cluster_id: Uuid,
    /// The broker epoch under which the logs were last opened.
    pub broker_epoch: u64,
    /// Set by a clean stop, to the number of replicas that it recorded.
    pub stopped_with: Option<u64>,
}

stored_struct! {
    ReplicaPoints { synced, committed, committed_epoch, condition, given_up }
    Header { folder_id, cluster_id, broker_epoch, stopped_with }
}

impl Stored for Condition {
    fn put(&self, out: &mut Vec<u8>) {
        (*self as u32).put(out);
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        let all = [Self::Sound, Self::Unreadable, Self::Incomplete, Self::Recopying];
        all.get(u32::take(input)? as usize).copied()
    }
}

#[derive(Debug, Default)]
struct Table {
    /// `None` if the file is missing or its header is damaged. Nothing is written then.
    header: Option<Header>,
    metadata_entries: u64,
    /// Each replica's slot number and points.
    replicas: HashMap<ReplicaKey, (usize, ReplicaPoints)>,
    free_slots: Vec<usize>,
    file: Option<Arc<dyn File>>,
}

impl Table {
    fn slot_count(&self) -> usize {
        FIRST_REPLICA_SLOT + self.replicas.len() + self.free_slots.len()
    }

    fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0; self.slot_count() * SLOT_BYTES];
        let header = self.header.map(|header| (HEADER_SLOT, encode(&header)));
        let metadata = (METADATA_SLOT, encode(&self.metadata_entries));
        let replicas =
            self.replicas.iter().map(|(&key, &(slot, points))| (slot, encode(&(key, points))));
        for (slot, encoded) in header.into_iter().chain([metadata]).chain(replicas) {
            bytes[slot * SLOT_BYTES..][..SLOT_BYTES].copy_from_slice(&encoded);
        }
        bytes
    }
}

fn encode(value: &impl Stored) -> Vec<u8> {
    encode_checked(|out| {
        let end = out.len() + CONTENT_BYTES;
        value.put(out);
        assert!(out.len() <= end, "the value fits a slot");
        out.resize(end, 0);
    })
}

fn decode<T: Stored>(slot: Option<&[u8]>) -> Option<T> {
    decode_checked(slot?, T::take).ok()
}

/// The file `recovery-points` of a data folder.
#[derive(Debug)]
pub struct RecoveryPoints {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    table: Mutex<Table>,
    has_unsynced: AtomicBool,
    /// Held during a sync or a rewrite, because Linux reports a write error to only one caller.
    syncing: tokio::sync::Mutex<()>,
}

impl RecoveryPoints {
    /// Reads the file without changing it. A slot that fails its checksum counts as free.
    pub(crate) async fn read(disk: Arc<dyn Disk>, path: PathBuf) -> Result<Self> {
        let bytes = disk.read_file(&path).await?.unwrap_or_default();
        let mut slots = bytes.chunks(SLOT_BYTES);
        let header: Option<Header> = decode(slots.next());
        let mut table = Table {
            header,
            metadata_entries: decode(slots.next()).unwrap_or(0),
            file: header.map(|_| disk.file(&path)),
            ..Table::default()
        };
        for (slot, bytes) in (FIRST_REPLICA_SLOT..).zip(slots) {
            let freed = match decode(Some(bytes)) {
                Some((key, points)) => table.replicas.insert(key, (slot, points)).map(|old| old.0),
                None => Some(slot),
            };
            table.free_slots.extend(freed);
        }
        if let Some(header) = &mut table.header {
            header.stopped_with.take_if(|count| *count != table.replicas.len() as u64);
        }

        Ok(Self {
            disk,
            path,
            table: Mutex::new(table),
            has_unsynced: AtomicBool::new(false),
            syncing: tokio::sync::Mutex::default(),
        })
    }

    pub(crate) fn header(&self) -> Option<Header> {
        self.table.lock().header
    }

    pub fn replicas(&self) -> Vec<ReplicaKey> {
        self.table.lock().replicas.keys().copied().collect()
    }

    pub fn replica(&self, key: ReplicaKey) -> ReplicaPoints {
        self.table.lock().replicas.get(&key).map(|entry| entry.1).unwrap_or_default()
    }

    /// Records a replica's progress. The write survives a kill at once, and survives a power loss
    /// after [`Self::sync`].
    pub fn raise_replica(&self, key: ReplicaKey, points: ReplicaPoints) {
        let (slot, file) = self.place(key, points);
        self.write_lazily(file, slot, &encode(&(key, points)));
    }

    /// Records, durably, that the replica is about to hold less than it did.
    pub async fn lower_replica(&self, key: ReplicaKey, points: ReplicaPoints) -> Result<()> {
        let _syncing = self.syncing.lock().await;
        let (slot, file) = self.place(key, points);
        self.write_durably(file, slot, &encode(&(key, points))).await
    }

    /// Frees the slot of a replica that has left this broker.
    pub fn forget_replica(&self, key: ReplicaKey) {
        // Hold the lock during the write. Otherwise it could erase the data of the slot's next
        // owner.
        let table = &mut *self.table.lock();
        if let Some((slot, _)) = table.replicas.remove(&key) {
            table.free_slots.push(slot);
            self.write_lazily(table.file.clone(), slot, &[0; SLOT_BYTES]);
        }
    }

    fn place(&self, key: ReplicaKey, points: ReplicaPoints) -> (usize, Option<Arc<dyn File>>) {
        let mut table = self.table.lock();
        let known = table.replicas.get(&key).map(|entry| entry.0);
        let slot = known.or_else(|| table.free_slots.pop()).unwrap_or_else(|| table.slot_count());
        table.replicas.insert(key, (slot, points));
        (slot, table.file.clone())
    }

    /// How many entries the metadata log is known to have synced.
    pub fn metadata_entries(&self) -> u64 {
        self.table.lock().metadata_entries
    }

    /// Like [`Self::raise_replica`], for the metadata log.
    pub fn raise_metadata(&self, entries: u64) {
        self.write_lazily(self.place_metadata(entries), METADATA_SLOT, &encode(&entries));
    }

    /// Like [`Self::lower_replica`], for the metadata log.
    pub async fn lower_metadata(&self, entries: u64) -> Result<()> {
        let _syncing = self.syncing.lock().await;
        self.write_durably(self.place_metadata(entries), METADATA_SLOT, &encode(&entries)).await
    }

    fn place_metadata(&self, entries: u64) -> Option<Arc<dyn File>> {
        let mut table = self.table.lock();
        table.metadata_entries = entries;
        table.file.clone()
    }

    /// Writes a slot without a sync. A failure is ignored, because it only leaves the slot too low.
    fn write_lazily(&self, file: Option<Arc<dyn File>>, slot: usize, bytes: &[u8]) {
        if file.is_some_and(|file| write_slot(&*file, slot, bytes).is_ok()) {
            self.has_unsynced.store(true, Relaxed);
        }
    }

    /// The caller holds `syncing`.
    async fn write_durably(
        &self,
        file: Option<Arc<dyn File>>,
        slot: usize,
        bytes: &[u8],
    ) -> Result<()> {
        match file {
            Some(file) if write_slot(&*file, slot, bytes).is_ok() && file.sync().await.is_ok() => {
                Ok(())
            }
            _ => self.rewrite().await,
        }
    }

    /// Makes what was raised durable.
    pub async fn sync(&self) -> Result<()> {
        let _syncing = self.syncing.lock().await;
        let file = self.table.lock().file.clone();
        match file.filter(|_| self.has_unsynced.swap(false, Relaxed)) {
            Some(file) if file.sync().await.is_err() => self.rewrite().await,
            _ => Ok(()),
        }
    }

    /// Sets the header, and rewrites the whole file from memory.
    pub(crate) async fn replace(&self, header: Header) -> Result<()> {
        let _syncing = self.syncing.lock().await;
        self.table.lock().header = Some(header);
        self.rewrite().await
    }

    /// Whether the file on disk has the current header and a slot for every replica.
    pub(crate) async fn is_intact_on_disk(&self) -> Result<bool> {
        let stored = Self::read(self.disk.clone(), self.path.clone()).await?.table.into_inner();
        let table = self.table.lock();
        Ok(stored.header == table.header
            && table.replicas.keys().all(|key| stored.replicas.contains_key(key)))
    }

    /// The caller holds `syncing`.
    async fn rewrite(&self) -> Result<()> {
        let bytes = {
            let mut table = self.table.lock();
            table.file.take().inspect(|file| file.detach());
            table.to_bytes()
        };
        let outcome = self.disk.replace_file(&self.path, &bytes).await;
        // Slots that changed during the rewrite had no file to go to, so write them now.
        let table = &mut *self.table.lock();
        let (file, newest) = (self.disk.file(&self.path), table.to_bytes());
        if outcome.is_err() || newest != bytes {
            self.write_lazily(Some(file.clone()), HEADER_SLOT, &newest);
        }
        table.file = Some(file);
        outcome
    }
}

fn write_slot(file: &dyn File, slot: usize, bytes: &[u8]) -> Result<()> {
    file.write_at(&mut [IoSlice::new(bytes)], (slot * SLOT_BYTES) as u64)
}
