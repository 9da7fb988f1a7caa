//! Partition folders that the broker no longer uses, and must not simply delete.

use std::path::PathBuf;

use tidegate_protocol::{Offset, TopicId, TopicPartition};

use super::{DataFolder, delete_folder};
use crate::error::optional;
use crate::log::names;
use crate::{Disk, ReplicaKey, Result};

/// The most of a partition's name that leaves room for a suffix in a folder's name.
const MAX_NAME_BYTES: usize = 200;

impl DataFolder {
    /// Moves a damaged replica's folder out of the way, if it is there, and says where to. Close its
    /// logs first.
    pub async fn set_damaged_aside(
        &self,
        partition: &TopicPartition,
        topic_id: TopicId,
    ) -> Result<Option<PathBuf>> {
        let key = (topic_id, partition.partition);
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let count = self.disk.offload(async move { Ok(damaged_copies(&*disk, path, key)?.len()) });
        self.move_partition(partition, self.path.join(damaged_name(key, count.await?))).await
    }

    /// Frees the damaged copies' segments whose records the replica has again, which are those below
    /// `copied_until`. That keeps a repair from needing twice the replica's space.
    pub async fn trim_damaged(&self, key: ReplicaKey, copied_until: Offset) -> Result<()> {
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let trimming = async move {
            for copy in damaged_copies(&*disk, path, key)? {
                let entries = disk.list(&copy)?;
                let segments = entries.iter().filter_map(|entry| match names::parse(&entry.name) {
                    Some((base, names::LOG)) => Some((base, &entry.name)),
                    _ => None,
                });
                for ((_, name), (next_base, _)) in segments.clone().zip(segments.skip(1)) {
                    if next_base <= copied_until {
                        disk.remove_file(&copy.join(name))?;
                    }
                }
            }
            Ok(())
        };
        self.disk.offload(trimming).await
    }

    /// Deletes the damaged copies of a replica that is whole again, or is no longer this broker's.
    pub async fn delete_damaged(&self, key: ReplicaKey) -> Result<()> {
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let deleting = async move {
            // The last goes first, so that a crash leaves no hole in their numbers.
            for copy in damaged_copies(&*disk, path, key)?.iter().rev() {
                delete_folder(&*disk, copy).await?;
            }
            Ok(())
        };
        self.disk.offload(deleting).await
    }

    /// Keeps, under another name, the folder of a partition that the metadata does not know, and
    /// says which. The broker never removes it.
    pub async fn set_unknown_aside(
        &self,
        partition: &TopicPartition,
        topic_id: TopicId,
    ) -> Result<Option<PathBuf>> {
        let (topic, index) = (&partition.topic, partition.partition);
        let topic = &topic[..topic.floor_char_boundary(MAX_NAME_BYTES)];
        let name = format!("{topic}-{index}.{topic_id}.{:08x}.unknown", fastrand::u32(..));
        self.move_partition(partition, self.path.join(name)).await
    }

    async fn move_partition(
        &self,
        partition: &TopicPartition,
        to: PathBuf,
    ) -> Result<Option<PathBuf>> {
        let moved = optional(self.disk.rename(&self.partition_path(partition), &to))?;
        self.disk.sync_folder(&self.path).await?;
        Ok(moved.map(|()| to))
    }
}

/// A replica may be damaged again before it is whole, so its copies are numbered.
fn damaged_name((topic_id, index): ReplicaKey, number: usize) -> String {
    format!("{topic_id}-{index}.{number}.damaged")
}

fn damaged_copies(disk: &dyn Disk, data: PathBuf, key: ReplicaKey) -> Result<Vec<PathBuf>> {
    let mut copies = Vec::new();
    loop {
        let path = data.join(damaged_name(key, copies.len()));
        if optional(disk.list(&path))?.is_none() {
            return Ok(copies);
        }
        copies.push(path);
    }
}
