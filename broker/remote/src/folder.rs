//! The objects of one partition, under `CLUSTER/TOPIC/PARTITION`. A cluster writes and deletes only
//! under its own id, so two can share a bucket.

use std::collections::HashSet;
use std::sync::Arc;

use tidegate_metadata::{PartitionId, RemoteLog};
use tidegate_protocol::{LeaderEpoch, Uuid};

use crate::format::{MANIFEST, Manifest, Part, origin_of, stem_of};
use crate::objects::{RemoteError, Result};
use crate::store::RemoteStore;

#[derive(Clone)]
pub struct Folder {
    pub(crate) store: Arc<RemoteStore>,
    pub(crate) path: Arc<str>,
}

impl Folder {
    pub fn new(store: &Arc<RemoteStore>, cluster: Uuid, id: PartitionId) -> Self {
        Self { store: store.clone(), path: format!("{cluster}/{}/{}", id.topic, id.index).into() }
    }

    pub(crate) async fn manifest_of(&self, log: &RemoteLog) -> Result<Arc<Manifest>> {
        match &log.manifest {
            Some(name) => self.store.manifest(&self.path, name).await,
            None => Ok(Arc::default()),
        }
    }

    /// Every page and segment of the log.
    pub(crate) async fn all_parts(&self, log: &RemoteLog) -> Result<Vec<Part>> {
        let mut parts = self.manifest_of(log).await?.parts.clone();
        for page in Vec::from_iter(parts.iter().filter(|it| it.is_page()).cloned()) {
            parts.extend(self.store.manifest(&self.path, &page.name).await?.parts.clone());
        }
        Ok(parts)
    }

    /// The newest log that the store has, whatever the metadata says, with the leader epoch that
    /// wrote it. It trusts no local copy of its records.
    pub async fn newest_log(&self) -> Result<Option<(LeaderEpoch, RemoteLog)>> {
        let mut names = self.store.objects.list(&self.path).await?.0;
        names.retain(|name| name.ends_with(MANIFEST));
        let Some((epoch, version)) = names.iter().filter_map(|it| origin_of(it)).max() else {
            return Ok(None);
        };
        // A version that failed was written again, and the last try has got furthest.
        let mut logs = Vec::new();
        for name in names.into_iter().filter(|it| origin_of(it) == Some((epoch, version))) {
            let manifest = self.store.manifest(&self.path, &name).await?;
            logs.push(manifest.sum_up(name, RemoteLog { version, ..Default::default() }));
        }
        let ends = logs.iter().map(|it| it.end);
        let start = logs.iter().map(|it| it.start).max().unwrap_or_default();
        let stand_ins_end = ends.max().unwrap_or_default();
        let newest = logs.into_iter().max_by_key(|it| (it.end, it.start));
        Ok(newest.map(|log| (epoch, RemoteLog { start, stand_ins_end, ..log })))
    }

    /// The names of all objects. It fails if the store has moved on from `log`, because they may then
    /// be the only copy of their records, or belong to the cluster that this one is a copy of.
    pub async fn own_objects(&self, log: &RemoteLog) -> Result<Vec<String>> {
        self.store.objects.tidy(&self.path, false).await;
        let names = self.store.objects.list(&self.path).await?.0;
        let is_later = |name: &String| origin_of(name).is_some_and(|it| it.1 > log.version + 1);
        if names.iter().any(is_later) || log.manifest.iter().any(|it| !names.contains(it)) {
            return Err(RemoteError(format!(
                "{} is not as this cluster left it, as after a restore from a backup; get its \
                 records with `tidegate remote restore TOPIC --as NEW`",
                self.path
            )));
        }
        Ok(names)
    }

    /// Those of `names` from this leader epoch or earlier that the log does not use. They may be deleted
    /// only once the log has got a newer version, because a change that failed may still take effect.
    pub async fn orphans(
        &self,
        mut names: Vec<String>,
        log: &RemoteLog,
        epoch: LeaderEpoch,
    ) -> Result<Vec<String>> {
        let parts = self.all_parts(log).await?;
        let used: HashSet<_> = parts
            .iter()
            .map(|it| &it.name)
            .chain(&log.manifest)
            .map(|name| stem_of(name))
            .collect();
        names.retain(|name| {
            !used.contains(stem_of(name))
                && origin_of(name).is_some_and(|(written_in, _)| written_in <= epoch)
        });
        Ok(names)
    }

    /// For segments that the newest manifest still lists. A restore can do without the oldest ones
    /// only.
    pub async fn delete_in_order(&self, names: Vec<String>) -> Result<()> {
        for name in names {
            self.store.objects.delete(&self.path, vec![name]).await?;
        }
        Ok(())
    }

    /// Manifests go first, so that a restore finds none whose segments are gone.
    pub async fn delete(&self, names: Vec<String>) -> Result<()> {
        let (manifests, others) = names.into_iter().partition(|name| name.ends_with(MANIFEST));
        self.store.objects.delete(&self.path, manifests).await?;
        self.store.objects.delete(&self.path, others).await
    }
}
