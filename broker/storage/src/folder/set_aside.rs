//! Partition folders that the broker no longer uses, but keeps under another name.

use std::path::PathBuf;

use tidegate_protocol::{Offset, TopicId, TopicPartition};

use super::{DataFolder, delete_folder, log_folders};
use crate::error::optional;
use crate::log::names;
use crate::log::redo::settle_closed;
use crate::{Disk, ReplicaKey, Result};

/// A topic's name is cut to this length, so that a suffix still fits in the folder's name.
const MAX_NAME_BYTES: usize = 200;

impl DataFolder {
    /// Renames a damaged replica's folder, and returns the new path. Returns `None` if there is no
    /// folder. Close its logs first.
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

    /// Deletes the segments of the damaged copies that lie below `copied_until`. The replica has
    /// fetched those records again, and keeping both would make a repair need twice the space.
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

    /// Deletes the damaged copies of a replica that is repaired, or that has left this broker.
    pub async fn delete_damaged(&self, key: ReplicaKey) -> Result<()> {
        let (disk, path) = (self.disk.clone(), self.path.clone());
        let deleting = async move {
            // Delete the newest copy first, so that a crash leaves no gap in the numbering.
            for copy in damaged_copies(&*disk, path, key)?.iter().rev() {
                delete_folder(&*disk, copy).await?;
            }
            Ok(())
        };
        self.disk.offload(deleting).await
    }

    /// Renames the folder of a partition that is not in the metadata, and returns the new path. The
    /// broker never removes the renamed folder.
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
        let logs = log_folders(self.partition_path(partition));
        for log in logs.iter().filter(|log| self.disk.list(log).is_ok()) {
            // The folder may be too damaged for this, and must make way all the same.
            if let Err(error) = settle_closed(self.store(), log.clone()).await {
                tracing::warn!(folder = ?log, "its newest records may not be durable: {error}");
            }
        }
        let moved = optional(self.disk.rename(&self.partition_path(partition), &to))?;
        self.disk.sync_folder(&self.path).await?;
        logs.iter().for_each(|log| self.journal.release(log));
        Ok(moved.map(|()| to))
    }
}

/// The copies are numbered, because a replica may be damaged again before its repair ends.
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
