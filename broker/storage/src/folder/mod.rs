//! The data folder: its lock, its format version, and a folder for each partition.

mod set_aside;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::records::crc32c;
use tidegate_protocol::{TopicId, TopicPartition, Uuid};

use crate::disk::{Entry, parent_of};
use crate::error::optional;
use crate::log::redo::redo_earlier_run;
use crate::recovery_points::Header;
use crate::{
    Disk, FolderLock, Journal, OUTBOX_FOLDER, RecoveryPoints, Result, StorageError, Store,
};

const FORMAT_VERSION: u32 = 2;
const IDENTITY_FILE: &str = "tidegate.json";
const CLUSTER_ID_FILE: &str = "cluster-id";
const RECOVERY_POINTS_FILE: &str = "recovery-points";
const JOURNAL_FOLDER: &str = "journal";
const LOCK_FILE: &str = ".lock";
const KAFKA_FILES: [&str; 3] = ["meta.properties", "bootstrap.checkpoint", "__cluster_metadata-0"];
const CLEAN_STOP_FILE: &str = ".clean-stop";
/// Starts the name of a [`Label`] file. The file is empty, so it needs no block and no sync of its
/// own.
const TOPIC_ID_PREFIX: &str = "topic-id.";
/// No partition folder can have this suffix, because their names end in a digit.
const DELETED_SUFFIX: &str = ".deleted";

#[derive(Deserialize)]
struct Versioned {
    format_version: u32,
}

#[derive(Serialize, Deserialize)]
struct Identity {
    format_version: u32,
    folder_id: Uuid,
}

/// Records which topic a partition folder belongs to. It includes the CRC of the folder's name, so
/// a copy of the folder under another name is recognised.
#[derive(Clone, Copy, PartialEq)]
struct Label {
    topic_id: TopicId,
    name_crc: u32,
}

impl Label {
    fn new(folder_name: &str, topic_id: TopicId) -> Self {
        Self { topic_id, name_crc: crc32c(folder_name.as_bytes()) }
    }

    fn parse(file_name: &str) -> Option<Self> {
        let (id, crc) = file_name.strip_prefix(TOPIC_ID_PREFIX)?.split_once('.')?;
        Some(Self { topic_id: id.parse().ok()?, name_crc: u32::from_str_radix(crc, 16).ok()? })
    }

    fn file_name(self) -> String {
        format!("{TOPIC_ID_PREFIX}{}.{:08x}", self.topic_id, self.name_crc)
    }
}

/// Refuses a folder that another program keeps logs in. It runs before anything is written there.
fn check_not_foreign(path: &Path, entries: &[Entry]) -> Result<()> {
    let has = |name: &str| entries.iter().any(|entry| entry.name == name);
    let is_ours = has(IDENTITY_FILE) || has(RECOVERY_POINTS_FILE);
    let fault = if KAFKA_FILES.into_iter().any(has) {
        "holds Apache Kafka's data, which was left as it is. Give Tidegate an empty folder with \
         --data-dir, and copy the topics with `tidegate mirror`"
            .into()
    } else if !is_ours
        && entries.iter().any(|it| it.is_folder && parse_partition(&it.name).is_some())
    {
        format!("has partition folders but no {IDENTITY_FILE}, so it is not Tidegate's")
    } else {
        return Ok(());
    };
    Err(StorageError::unusable(path, fault))
}

/// The run of a broker that last opened a folder's logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LastRun {
    pub broker_epoch: u64,
    /// The run stopped cleanly, and the recovery points record exactly where each log ended.
    pub is_exact: bool,
}

/// A data folder that this process has locked.
#[derive(Debug)]
pub struct DataFolder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    id: Uuid,
    cluster_id: Option<Uuid>,
    stopped_cleanly: bool,
    last_run: Option<LastRun>,
    was_first_format: bool,
    recovery_points: Arc<RecoveryPoints>,
    journal: Arc<Journal>,
    _lock: FolderLock,
}

impl DataFolder {
    /// Locks the folder, sets it up if it is new, and applies the journal to the logs. A folder in
    /// an older format keeps that format until [`DataFolder::write_identity`].
    pub async fn open(disk: Arc<dyn Disk>, path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let missing = path
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && disk.list(folder).is_err())
            .count();
        disk.create_folder(&path)?;
        check_not_foreign(&path, &disk.list(&path)?)?;
        let lock = disk.lock(&path.join(LOCK_FILE))?;
        let lock = lock.ok_or_else(|| {
            StorageError::unusable(&path, "is in use by another Tidegate process")
        })?;
        let entries = disk.list(&path)?;

        let identity_path = path.join(IDENTITY_FILE);
        let stored = disk.read_file(&identity_path).await?;
        let format = stored.as_ref().map(|json| check_format(&identity_path, json)).transpose()?;
        let recovery_points =
            RecoveryPoints::read(disk.clone(), path.join(RECOVERY_POINTS_FILE)).await?;
        // Prefer the header's ids to those in the text files, because the header has a checksum.
        let header = recovery_points.header();
        let id = match (header, &stored) {
            (Some(header), _) => header.folder_id,
            (None, Some(json)) => {
                let identity = serde_json::from_slice::<Identity>(json);
                let unreadable = |error| format!("is not readable: {error}");
                identity
                    .map_err(|it| StorageError::unusable(&identity_path, unreadable(it)))?
                    .folder_id
            }
            (None, None) => {
                for created in path.ancestors().take(missing) {
                    disk.sync_folder(parent_of(created)).await?;
                }
                let id = Uuid::from_random(fastrand::u128(..));
                disk.replace_file(&identity_path, &identity_json(id)).await?;
                id
            }
        };

        let cluster_id = match header {
            Some(header) => Some(header.cluster_id),
            None => read_cluster_id(&disk, &path.join(CLUSTER_ID_FILE)).await?,
        };
        let is_new = stored.is_none() && header.is_none();
        let was_marked = entries.iter().any(|entry| entry.name == CLEAN_STOP_FILE);
        if !is_new {
            for entry in
                entries.iter().filter(|entry| entry.is_folder && is_deleted_name(&entry.name))
            {
                disk.remove_folder(&path.join(&entry.name))?;
            }
            disk.sync_folder(&path).await?;
        }
        let (journal, earlier_files) = Journal::open(disk.clone(), path.join(JOURNAL_FOLDER))?;
        let folder = Self {
            disk,
            path,
            id,
            cluster_id,
            stopped_cleanly: was_marked || is_new,
            last_run: header.map(|header| LastRun {
                broker_epoch: header.broker_epoch,
                is_exact: was_marked && header.stopped_with.is_some(),
            }),
            was_first_format: format == Some(Some(1)),
            recovery_points: Arc::new(recovery_points),
            journal,
            _lock: lock,
        };
        if !earlier_files.is_empty() {
            let partitions = entries.iter().filter(|entry| {
                // A copy of a partition's folder has the same tags, and must not take its entries.
                let is_copy = |label: Label| label != Label::new(&entry.name, label.topic_id);
                let label = || read_label(&*folder.disk, &folder.path.join(&entry.name));
                entry.is_folder
                    && parse_partition(&entry.name).is_some()
                    && !label().is_ok_and(|label| label.is_some_and(is_copy))
            });
            let logs = partitions.flat_map(|entry| log_folders(folder.path.join(&entry.name)));
            redo_earlier_run(&folder.store(), &earlier_files, logs.collect()).await?;
        }
        Ok(folder)
    }

    pub fn journal(&self) -> &Arc<Journal> {
        &self.journal
    }

    /// What to open this folder's logs with.
    pub fn store(&self) -> Store {
        Store { disk: self.disk.clone(), journal: Some(self.journal.clone()) }
    }

    pub fn disk(&self) -> &Arc<dyn Disk> {
        &self.disk
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Chosen at random when the folder is set up, so a broker that lost its disk has a new one.
    pub fn id(&self) -> Uuid {
        self.id
    }

    /// Whether the last run ended with [`DataFolder::mark_clean_stop`]. If it did not, unsynced
    /// writes may be gone, and the logs would not show it. A new folder counts as clean.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    /// The cluster that the folder belonged to when it was opened.
    pub fn cluster_id(&self) -> Option<Uuid> {
        self.cluster_id
    }

    /// The cluster that it belongs to now. A new folder has none until [`DataFolder::mark_in_use`].
    pub fn current_cluster_id(&self) -> Option<Uuid> {
        self.recovery_points.header().map(|header| header.cluster_id)
    }

    /// The last run before this folder was opened. `None` if the folder has no record of one, in
    /// which case it has no recovery points either.
    pub fn last_run(&self) -> Option<LastRun> {
        self.last_run
    }

    /// The broker epoch of [`DataFolder::last_run`]. It is 0 for a folder in the first format,
    /// which did not record epochs.
    pub fn last_epoch(&self) -> Option<u64> {
        self.last_run.map(|run| run.broker_epoch).or(self.was_first_format.then_some(0))
    }

    pub fn recovery_points(&self) -> &Arc<RecoveryPoints> {
        &self.recovery_points
    }

    /// Brings the folder to this release's format, after which older releases refuse it.
    pub async fn write_identity(&self) -> Result<()> {
        self.put_file(IDENTITY_FILE, &identity_json(self.id)).await
    }

    /// Records that a new run has begun. Call this before opening any log. If start-up fails before
    /// this call, the record of the last stop is unchanged.
    pub async fn mark_in_use(&self, cluster_id: Uuid, broker_epoch: u64) -> Result<()> {
        self.put_file(CLUSTER_ID_FILE, format!("{cluster_id}\n").as_bytes()).await?;
        self.disk.remove_file(&self.path.join(CLEAN_STOP_FILE))?;
        let header = Header { folder_id: self.id, cluster_id, broker_epoch, stopped_with: None };
        self.recovery_points.replace(header).await
    }

    /// Records that every log was synced and takes no more writes.
    pub async fn mark_clean_stop(&self) -> Result<()> {
        self.journal.close().await?;
        if let Some(header) = self.recovery_points.header() {
            let stopped_with = Some(self.recovery_points.replicas().len() as u64);
            match self.recovery_points.replace(Header { stopped_with, ..header }).await {
                // Carry on. The next start just has less proof that the logs are complete.
                Err(StorageError::Full { .. }) => {}
                outcome => outcome?,
            }
        }
        self.disk.create(&self.path.join(CLEAN_STOP_FILE))?;
        self.disk.sync_folder(&self.path).await
    }

    /// Rewrites the identity, cluster id and recovery point files from memory, if they were lost or
    /// damaged since [`DataFolder::mark_in_use`].
    pub async fn rewrite_damaged_files(&self) -> Result<()> {
        let Some(header) = self.recovery_points.header() else { return Ok(()) };
        self.disk.create_folder(&self.path)?;
        self.write_identity().await?;
        if !self.recovery_points.is_intact_on_disk().await? {
            tracing::warn!(folder = ?self.path, "writing {RECOVERY_POINTS_FILE} again, as it is not whole");
            self.mark_in_use(header.cluster_id, header.broker_epoch).await?;
        }
        self.put_file(CLUSTER_ID_FILE, format!("{}\n", header.cluster_id).as_bytes()).await
    }

    /// Writes the file, unless it already has these contents.
    async fn put_file(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        if self.disk.read_file(&path).await?.as_deref() == Some(contents) {
            return Ok(());
        }
        self.disk.replace_file(&path, contents).await
    }

    pub fn partition_path(&self, partition: &TopicPartition) -> PathBuf {
        self.path.join(partition.to_string())
    }

    /// The partitions whose folders [`DataFolder::prepare_partition`] made, with their topics' ids.
    /// Copies under other names and folders that cannot be read are left out.
    pub async fn partitions(&self) -> Result<Vec<(TopicPartition, TopicId)>> {
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let list = async move {
            let folders = disk.list(&path)?.into_iter().filter(|entry| entry.is_folder);
            let own = folders.filter_map(|entry| {
                let partition = parse_partition(&entry.name)?;
                let label = read_label(&*disk, &path.join(&entry.name)).ok()??;
                (label == Label::new(&entry.name, label.topic_id))
                    .then_some((partition, label.topic_id))
            });
            Ok(own.collect())
        };
        self.disk.offload(list).await
    }

    /// Whether the folder that [`DataFolder::prepare_partition`] made is there.
    pub async fn holds(&self, partition: &TopicPartition, topic_id: TopicId) -> Result<bool> {
        let (disk, folder) = (self.disk.clone(), self.partition_path(partition));
        let label = Label::new(&partition.to_string(), topic_id);
        self.disk.offload(async move { Ok(read_label(&*disk, &folder)? == Some(label)) }).await
    }

    /// Returns the partition's folder, creating it if needed. A folder left by an earlier topic of
    /// the same name is deleted first. A new folder becomes durable with the log's first sync.
    pub async fn prepare_partition(
        &self,
        partition: &TopicPartition,
        topic_id: TopicId,
    ) -> Result<PathBuf> {
        let (disk, folder) = (self.disk.clone(), self.partition_path(partition));
        let label = Label::new(&partition.to_string(), topic_id);
        let journal = self.journal.clone();
        let prepare = async move {
            match read_label(&*disk, &folder)? {
                Some(found) if found == label => return Ok(folder),
                Some(_) if !has_exact_name(&*disk, &folder)? => {
                    let problem = "differs only in case from another topic's folder, \
                                   and this file system cannot tell the two apart";
                    return Err(StorageError::unusable(&folder, problem));
                }
                Some(found) if found.name_crc != label.name_crc => {
                    let problem = "is a copy of another partition's folder; move it away";
                    return Err(StorageError::unusable(&folder, problem));
                }
                Some(found) => {
                    tracing::info!(?folder, topic_id = %found.topic_id, "deleting the folder of a deleted topic");
                    delete_folder(&*disk, &folder).await?;
                    log_folders(folder.clone()).iter().for_each(|log| journal.release(log));
                }
                None => {}
            }
            disk.create_folder(&folder)?;
            disk.create(&folder.join(label.file_name()))?;
            Ok(folder)
        };
        self.disk.offload(prepare).await
    }

    /// Deletes the partition's folder. A crash leaves it either complete or gone. Close its logs
    /// first.
    pub async fn delete_partition(&self, partition: &TopicPartition) -> Result<()> {
        let (disk, folder) = (self.disk.clone(), self.partition_path(partition));
        let logs = log_folders(folder.clone());
        self.disk.offload(async move { delete_folder(&*disk, &folder).await }).await?;
        logs.iter().for_each(|log| self.journal.release(log));
        Ok(())
    }
}

/// The folders of a partition's two logs.
fn log_folders(partition: PathBuf) -> [PathBuf; 2] {
    [partition.join(OUTBOX_FOLDER), partition]
}

fn identity_json(folder_id: Uuid) -> Vec<u8> {
    let identity = Identity { format_version: FORMAT_VERSION, folder_id };
    serde_json::to_vec_pretty(&identity).expect("a number and an id are JSON")
}

/// Refuses a folder from a newer release. Returns the format version, if it can be read.
fn check_format(path: &Path, json: &[u8]) -> Result<Option<u32>> {
    match serde_json::from_slice(json) {
        Ok(Versioned { format_version }) if format_version > FORMAT_VERSION => {
            let problem = format!(
                "has format version {format_version}, and this release reads only up to \
                 {FORMAT_VERSION}; start a newer release"
            );
            Err(StorageError::unusable(path, problem))
        }
        readable => Ok(readable.ok().map(|it| it.format_version)),
    }
}

async fn read_cluster_id(disk: &Arc<dyn Disk>, path: &Path) -> Result<Option<Uuid>> {
    let Some(text) = disk.read_file(path).await? else { return Ok(None) };
    let id = String::from_utf8_lossy(&text).trim().parse();
    id.map(Some).map_err(|fault| StorageError::unusable(path, format!("is not readable: {fault}")))
}

fn parse_partition(name: &str) -> Option<TopicPartition> {
    let (topic, number) = name.rsplit_once('-')?;
    Some(TopicPartition::new(topic, number.parse().ok()?))
}

fn read_label(disk: &dyn Disk, folder: &Path) -> Result<Option<Label>> {
    let entries = optional(disk.list(folder))?.unwrap_or_default();
    Ok(entries.iter().find_map(|entry| Label::parse(&entry.name)))
}

fn has_exact_name(disk: &dyn Disk, folder: &Path) -> Result<bool> {
    Ok(disk.list(parent_of(folder))?.iter().any(|entry| folder.ends_with(&entry.name)))
}

/// Whether this is a name that [`delete_folder`] gives to a folder before removing it.
fn is_deleted_name(name: &str) -> bool {
    name.strip_suffix(DELETED_SUFFIX)
        .is_some_and(|tag| tag.len() == 16 && tag.bytes().all(|byte| byte.is_ascii_hexdigit()))
}

async fn delete_folder(disk: &dyn Disk, folder: &Path) -> Result<()> {
    // The new name does not include the old one, which may already have the maximum length.
    let renamed = folder.with_file_name(format!("{:016x}{DELETED_SUFFIX}", fastrand::u64(..)));
    if optional(disk.rename(folder, &renamed))?.is_some() {
        disk.sync_folder(parent_of(folder)).await?;
        disk.remove_folder(&renamed)?;
    }
    Ok(())
}
