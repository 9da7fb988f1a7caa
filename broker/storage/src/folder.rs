//! The data folder: its lock, its format version, and a folder for each partition.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tidegate_protocol::records::crc32c;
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
/// A partition's label is the name of an empty file, so that it takes no block and no sync of its own.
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

/// Says whose folder this is. The CRC of the folder's name tells it from a copy under another name.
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
    /// Locks the folder, and sets it up if it is new.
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

        let was_marked = entries.iter().any(|entry| entry.name == CLEAN_STOP_FILE);
        if stored.is_some() {
            for entry in entries.iter().filter(|entry| entry.is_folder && is_doomed(&entry.name)) {
                disk.remove_folder(&path.join(&entry.name))?;
            }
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

    /// Whether the last use ended with [`DataFolder::mark_clean_stop`]. If not, writes that were
    /// never synced may be gone without a trace in their logs. A new folder counts as clean.
    pub fn stopped_cleanly(&self) -> bool {
        self.stopped_cleanly
    }

    /// Call it before any log is opened. A start that ends sooner leaves the last stop as it was.
    pub async fn mark_in_use(&self) -> Result<()> {
        self.disk.remove_file(&self.path.join(CLEAN_STOP_FILE))?;
        self.disk.sync_folder(&self.path).await
    }

    /// Records that every log was synced and takes no more writes.
    pub async fn mark_clean_stop(&self) -> Result<()> {
        self.disk.create(&self.path.join(CLEAN_STOP_FILE))?;
        self.disk.sync_folder(&self.path).await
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

    /// Returns the partition's folder, after creating it if need be. A folder left by an earlier
    /// topic of the same name is deleted first. The log's first sync makes a new folder durable.
    pub async fn prepare_partition(
        &self,
        partition: &TopicPartition,
        topic_id: TopicId,
    ) -> Result<PathBuf> {
        let (disk, folder) = (self.disk.clone(), self.partition_path(partition));
        let label = Label::new(&partition.to_string(), topic_id);
        let prepare = async move {
            match read_label(&*disk, &folder)? {
                Some(found) if found == label => return Ok(folder),
                Some(_) if !has_exactly(&*disk, &folder)? => {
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
                }
                None => {}
            }
            disk.create_folder(&folder)?;
            disk.create(&folder.join(label.file_name()))?;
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

fn read_label(disk: &dyn Disk, folder: &Path) -> Result<Option<Label>> {
    let entries = optional(disk.list(folder))?.unwrap_or_default();
    Ok(entries.iter().find_map(|entry| Label::parse(&entry.name)))
}

fn has_exactly(disk: &dyn Disk, folder: &Path) -> Result<bool> {
    Ok(disk.list(parent_of(folder))?.iter().any(|entry| folder.ends_with(&entry.name)))
}

/// Whether [`delete_folder`] chose this name.
fn is_doomed(name: &str) -> bool {
    name.strip_suffix(DELETED_SUFFIX)
        .is_some_and(|tag| tag.len() == 16 && tag.bytes().all(|byte| byte.is_ascii_hexdigit()))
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
