//! The data folder: its lock, its format version, and a folder for each partition.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::{TopicId, TopicPartition, Uuid};

use crate::disk::parent_of;
use crate::error::optional;
use crate::{Disk, FolderLock, Result, StorageError};

/// The subfolder of a partition that holds its routing intake.
pub const INTAKE_FOLDER: &str = "intake";

const FORMAT_VERSION: u32 = 1;
const IDENTITY_FILE: &str = "tidegate.json";
const LOCK_FILE: &str = ".lock";
const CLEAN_STOP_FILE: &str = ".clean-stop";
/// The id is the name of an empty file, so that it takes no block and no sync of its own.
const TOPIC_ID_PREFIX: &str = "topic-id.";
/// No partition's folder ends like this, since those end in a digit.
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

/// A data folder that this process has locked.
#[derive(Debug)]
pub struct DataFolder {
    disk: Arc<dyn Disk>,
    path: PathBuf,
    id: Uuid,
    stopped_cleanly: bool,
    _lock: FolderLock,
}

impl DataFolder {
    /// Locks the folder, and sets it up if it is new. Until [`DataFolder::mark_clean_stop`], the
    /// next start counts this run as unclean.
    pub async fn open(disk: Arc<dyn Disk>, path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let missing = path
            .ancestors()
            .take_while(|folder| !folder.as_os_str().is_empty() && disk.list(folder).is_err())
            .count();
        disk.create_folder(&path)?;
        let lock = disk.lock(&path.join(LOCK_FILE))?;
        let lock = lock.ok_or_else(|| {
            StorageError::unusable(&path, "is in use by another Tidegate process")
        })?;
        let entries = disk.list(&path)?;

        let identity_path = path.join(IDENTITY_FILE);
        let stored = disk.read_file(&identity_path).await?;
        let id = match &stored {
            Some(json) => parse_identity(&identity_path, json)?,
            None if entries
                .iter()
                .any(|entry| entry.is_folder && parse_partition(&entry.name).is_some()) =>
            {
                return Err(StorageError::unusable(
                    &path,
                    format!(
                        "has partition folders but no {IDENTITY_FILE}, so it is not Tidegate's"
                    ),
                ));
            }
            None => {
                for created in path.ancestors().take(missing) {
                    disk.sync_folder(parent_of(created)).await?;
                }
                let identity = Identity {
                    format_version: FORMAT_VERSION,
                    folder_id: Uuid::from_random(fastrand::u128(..)),
                };
                let json =
                    serde_json::to_vec_pretty(&identity).expect("a number and an id are JSON");
                disk.replace_file(&identity_path, &json).await?;
                identity.folder_id
            }
        };

        for entry in
            entries.iter().filter(|entry| entry.is_folder && entry.name.ends_with(DELETED_SUFFIX))
        {
            disk.remove_folder(&path.join(&entry.name))?;
        }
        let was_marked = entries.iter().any(|entry| entry.name == CLEAN_STOP_FILE);
        if stored.is_some() {
            disk.remove_file(&path.join(CLEAN_STOP_FILE))?;
            disk.sync_folder(&path).await?;
        }
        let is_new = stored.is_none();
        Ok(Self { disk, path, id, stopped_cleanly: was_marked || is_new, _lock: lock })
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

    /// Whether the last run ended with [`DataFolder::mark_clean_stop`]. If not, writes that were
    /// never synced may be gone without a trace in their logs. A new folder counts as clean.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    /// Records that every log was synced and takes no more writes.
    pub async fn mark_clean_stop(&self) -> Result<()> {
        self.disk.create(&self.path.join(CLEAN_STOP_FILE))?;
        self.disk.sync_folder(&self.path).await
    }

    pub fn partition_path(&self, partition: &TopicPartition) -> PathBuf {
        self.path.join(partition.to_string())
    }

    /// The partitions that have a folder, each with its topic's id if the folder records one.
    pub async fn partitions(&self) -> Result<Vec<(TopicPartition, Option<TopicId>)>> {
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let list = async move {
            let folders = disk.list(&path)?.into_iter().filter(|entry| entry.is_folder);
            let partitions = folders
                .filter_map(|entry| Some((parse_partition(&entry.name)?, path.join(entry.name))));
            partitions
                .map(|(partition, folder)| Ok((partition, recorded_topic_id(&*disk, &folder)?)))
                .collect()
        };
        self.disk.offload(list).await
    }

    /// Returns the partition's folder, after creating it if need be. A folder left by an earlier
    /// topic of the same name is deleted first. The log's first sync makes a new folder durable.
    pub async fn prepare_partition(
        &self,
        partition: &TopicPartition,
        topic_id: TopicId,
    ) -> Result<PathBuf> {
        let (disk, folder) = (self.disk.clone(), self.partition_path(partition));
        let prepare = async move {
            match recorded_topic_id(&*disk, &folder)? {
                Some(recorded) if recorded == topic_id => return Ok(folder),
                Some(_) if !has_exactly(&*disk, &folder)? => {
                    let problem = "differs only in case from another topic's folder, \
                                   and this file system cannot tell the two apart";
                    return Err(StorageError::unusable(&folder, problem));
                }
                Some(recorded) => {
                    tracing::info!(?folder, topic_id = %recorded, "deleting the folder of a deleted topic");
                    delete_folder(&*disk, &folder).await?;
                }
                None => {}
            }
            disk.create_folder(&folder)?;
            disk.create(&folder.join(format!("{TOPIC_ID_PREFIX}{topic_id}")))?;
            Ok(folder)
        };
        self.disk.offload(prepare).await
    }

    /// Deletes the partition's folder, all at once as far as a crash can tell. Close its logs first.
    pub async fn delete_partition(&self, partition: &TopicPartition) -> Result<()> {
        let (disk, folder) = (self.disk.clone(), self.partition_path(partition));
        self.disk.offload(async move { delete_folder(&*disk, &folder).await }).await
    }
}

fn parse_identity(path: &Path, json: &[u8]) -> Result<Uuid> {
    let unreadable = |error| StorageError::unusable(path, format!("is not readable: {error}"));
    let Versioned { format_version } = serde_json::from_slice(json).map_err(unreadable)?;
    if format_version != FORMAT_VERSION {
        let problem = format!(
            "has format version {format_version}, and this release reads only {FORMAT_VERSION}"
        );
        return Err(StorageError::unusable(path, problem));
    }
    Ok(serde_json::from_slice::<Identity>(json).map_err(unreadable)?.folder_id)
}

fn parse_partition(name: &str) -> Option<TopicPartition> {
    let (topic, number) = name.rsplit_once('-')?;
    Some(TopicPartition::new(topic, number.parse().ok()?))
}

fn recorded_topic_id(disk: &dyn Disk, folder: &Path) -> Result<Option<TopicId>> {
    let entries = optional(disk.list(folder))?.unwrap_or_default();
    Ok(entries.iter().find_map(|entry| entry.name.strip_prefix(TOPIC_ID_PREFIX)?.parse().ok()))
}

fn has_exactly(disk: &dyn Disk, folder: &Path) -> Result<bool> {
    Ok(disk.list(parent_of(folder))?.iter().any(|entry| folder.ends_with(&entry.name)))
}

async fn delete_folder(disk: &dyn Disk, folder: &Path) -> Result<()> {
    // The new name is not built on the old, which may already be as long as a name can be.
    let doomed = folder.with_file_name(format!("{:016x}{DELETED_SUFFIX}", fastrand::u64(..)));
    if optional(disk.rename(folder, &doomed))?.is_some() {
        disk.sync_folder(parent_of(folder)).await?;
        disk.remove_folder(&doomed)?;
    }
    Ok(())
}
