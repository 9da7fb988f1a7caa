//! What lets a topic be restored from the store alone: `CLUSTER/TOPIC/topic.json`, and
//! `CLUSTER/schemas.json`. Unlike a partition's objects, these are replaced as they change.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tidegate_metadata::{Configs, Registry, RemoteLog};
use tidegate_protocol::records::crc32c;
use tidegate_protocol::{LeaderEpoch, Timestamp, TopicId, Uuid};

use crate::folder::Folder;
use crate::format::{Part, batches_of};
use crate::objects::{RemoteError, Result};
use crate::store::RemoteStore;

const TOPIC: &str = "topic.json";
const SCHEMAS: &str = "schemas.json";
const SCHEMAS_ASIDE: &str = "schemas-";
const CONCURRENT_COPIES: usize = 16;
const COPY_TRIES: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TopicDescription {
    pub name: String,
    pub partitions: i32,
    pub replication_factor: i32,
    pub configs: Configs,
}

#[derive(Clone, Debug)]
pub struct StoredTopic {
    pub cluster: Uuid,
    pub id: TopicId,
    pub description: TopicDescription,
}

#[derive(Serialize, Deserialize)]
struct Checked {
    crc: u32,
    json: String,
}

enum Found<T> {
    Whole(T),
    Damaged(RemoteError),
    Missing,
}

impl<T> Found<T> {
    fn whole(self) -> Option<T> {
        if let Self::Whole(value) = self { Some(value) } else { None }
    }
}

impl RemoteStore {
    async fn put_checked(&self, path: &str, value: &impl Serialize) -> Result<()> {
        let encoding = serde_json::to_string(value)
            .and_then(|json| serde_json::to_vec(&Checked { crc: crc32c(json.as_bytes()), json }));
        self.objects
            .put(path, vec![encoding.map_err(|error| RemoteError(error.to_string()))?.into()])
            .await
    }

    async fn get_checked<T: DeserializeOwned>(&self, folder: &str, name: &str) -> Result<Found<T>> {
        if !self.objects.list(folder).await?.0.iter().any(|it| it == name) {
            return Ok(Found::Missing);
        }
        let path = format!("{folder}/{name}");
        let checked = serde_json::from_slice::<Checked>(&self.objects.get(&path).await?).ok();
        let json = checked.filter(|it| it.crc == crc32c(it.json.as_bytes())).map(|it| it.json);
        let value = json.and_then(|json| serde_json::from_str(&json).ok());
        Ok(value.map_or_else(|| Found::Damaged(self.objects.damaged(&path)), Found::Whole))
    }

    /// `None` if it is missing or damaged.
    pub async fn description(
        &self,
        cluster: Uuid,
        id: TopicId,
    ) -> Result<Option<TopicDescription>> {
        self.get_checked(&format!("{cluster}/{id}"), TOPIC).await.map(Found::whole)
    }

    pub async fn describe_topic(
        &self,
        cluster: Uuid,
        id: TopicId,
        description: &TopicDescription,
    ) -> Result<()> {
        self.put_checked(&format!("{cluster}/{id}/{TOPIC}"), description).await
    }

    pub async fn put_schemas(&self, cluster: Uuid, registry: &Registry) -> Result<()> {
        self.put_checked(&format!("{cluster}/{SCHEMAS}"), registry).await
    }

    pub async fn schemas(&self, cluster: Uuid) -> Result<Registry> {
        match self.get_checked(&cluster.to_string(), SCHEMAS).await? {
            Found::Damaged(error) => Err(error),
            found => Ok(found.whole().unwrap_or_default()),
        }
    }

    /// `None` if they are missing or damaged.
    pub async fn schemas_if_whole(&self, cluster: Uuid) -> Result<Option<Registry>> {
        self.get_checked(&cluster.to_string(), SCHEMAS).await.map(Found::whole)
    }

    /// Stores them under a name that nothing overwrites, and returns it.
    pub async fn set_schemas_aside(&self, cluster: Uuid, registry: &Registry) -> Result<String> {
        let path = format!("{cluster}/{SCHEMAS_ASIDE}{}.json", Timestamp::now().0);
        self.put_checked(&path, registry).await.map(|()| path)
    }

    /// The names of the objects that [`Self::set_schemas_aside`] has written.
    pub async fn schemas_set_aside(&self, cluster: Uuid) -> Result<Vec<String>> {
        let names = self.objects.list(&cluster.to_string()).await?.0.into_iter();
        Ok(names.filter(|name| name.starts_with(SCHEMAS_ASIDE)).collect())
    }

    /// Those of every cluster that uses the store. One whose description is damaged is left out.
    pub async fn topics(&self) -> Result<Vec<StoredTopic>> {
        let ids_in = async |folder: String| {
            Ok(Vec::from_iter(
                self.objects.list(&folder).await?.1.iter().filter_map(|it| it.parse::<Uuid>().ok()),
            ))
        };
        let mut all = Vec::new();
        for cluster in ids_in(String::new()).await? {
            let describing =
                stream::iter(ids_in(cluster.to_string()).await?).map(|id| async move {
                    let description = self.description(cluster, id).await?;
                    Ok(description.map(|description| StoredTopic { cluster, id, description }))
                });
            let described: Vec<_> = describing.buffered(CONCURRENT_COPIES).try_collect().await?;
            all.extend(described.into_iter().flatten());
        }
        Ok(all)
    }

    pub async fn delete_topic(self: &Arc<Self>, cluster: Uuid, topic: TopicId) -> Result<()> {
        let folder = format!("{cluster}/{topic}");
        let (names, partitions) = self.objects.list(&folder).await?;
        self.objects.delete(&folder, names).await?;
        for partition in partitions.iter().map(|index| format!("{folder}/{index}")) {
            self.objects.delete(&partition, self.objects.list(&partition).await?.0).await?;
        }
        self.objects.tidy(&folder, true).await;
        Ok(())
    }
}

impl Folder {
    /// Copies the newest log in `source` to here, within the store. Returns it with a leader epoch
    /// that none of its batches or objects has.
    pub async fn copy_from(&self, source: &Folder) -> Result<(LeaderEpoch, Option<RemoteLog>)> {
        // A source that is still in use replaces its manifest, and drops its oldest segments.
        let mut copied = HashSet::new();
        for _ in 1..COPY_TRIES {
            if let Ok(done) = self.copy_newest(source, &mut copied).await {
                return Ok(done);
            }
        }
        self.copy_newest(source, &mut copied).await
    }

    /// Skips the objects in `copied`. The new topic's leader sweeps up those that it does not use.
    async fn copy_newest(
        &self,
        source: &Folder,
        copied: &mut HashSet<String>,
    ) -> Result<(LeaderEpoch, Option<RemoteLog>)> {
        let Some((epoch, mut log)) = source.newest_log().await? else {
            return Ok((LeaderEpoch(0), None));
        };
        let (pages, mut segments): (Vec<_>, Vec<_>) =
            source.all_parts(&log).await?.into_iter().partition(Part::is_page);
        segments.sort_by_key(|segment| segment.end);
        let stored: HashSet<_> =
            self.store.objects.list(&source.path).await?.0.into_iter().collect();
        // In a store that is full, retention deletes segments before it can write a manifest.
        let gone = segments.iter().take_while(|it| !stored.contains(&batches_of(&it.name))).count();
        log.start = segments.drain(..gone).map(|it| it.end).fold(log.start, Ord::max);
        let mut names = Vec::from_iter(log.manifest.clone());
        names.extend(pages.into_iter().map(|page| page.name));
        names.extend(segments.into_iter().flat_map(|it| [batches_of(&it.name), it.name]));
        names.retain(|name| !copied.contains(name));
        let copying = stream::iter(names).map(|name| async move {
            let [from, to] = [source, self].map(|folder| format!("{}/{name}", folder.path));
            self.store.objects.copy(from, to).await.map(|()| name)
        });
        let mut copying = copying.buffer_unordered(CONCURRENT_COPIES);
        while let Some(name) = copying.try_next().await? {
            copied.insert(name);
        }
        Ok((LeaderEpoch(epoch.0.saturating_add(1)), Some(log)))
    }
}
