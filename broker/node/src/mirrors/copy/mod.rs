//! Copies batches into the mirrored partitions that this broker leads.

mod cursor;
mod fetcher;
mod leaders;
mod policies;
mod router;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use tidegate_cluster::{MetadataWriter, ReplicaManager, Snapshot, Tasks};
use tidegate_metadata::{Mirror, PartitionId, Revision};
use tidegate_rpc::Network;
use tokio_util::task::AbortOnDropHandle;

use self::cursor::Cursor;
pub(super) use self::leaders::{Progress, hand_overs, progress_of};
use self::policies::ShadowPolicies;
use crate::compression::CompressionPool;
use crate::plugins::Plugins;

/// Changes of the metadata often come in bursts, and each may restart a mirror's fetches.
const SETTLING_TIME: Duration = Duration::from_millis(50);

pub(crate) struct Copier {
    replicas: Arc<ReplicaManager>,
    writer: Arc<MetadataWriter>,
    policies: ShadowPolicies,
    /// For each partition that this broker leads and that is not promoted.
    cursors: Mutex<BTreeMap<PartitionId, Arc<Cursor>>>,
    /// By mirror.
    copied_bytes: Mutex<HashMap<String, Arc<AtomicU64>>>,
}

/// The fetches for one mirror. Dropping it ends them.
struct Running {
    revision: Revision,
    cursors: Vec<Arc<Cursor>>,
    _task: AbortOnDropHandle<()>,
}

/// The figures of one partition that is being copied.
pub(crate) struct CopyFigures {
    pub mirror: String,
    pub topic: Arc<str>,
    pub lag: i64,
    /// How long ago the copy last got on, or was found to be complete.
    pub stalled_for: Duration,
}

impl Copier {
    pub fn start(
        network: &Network,
        replicas: &Arc<ReplicaManager>,
        writer: &Arc<MetadataWriter>,
        plugins: &Arc<Plugins>,
        compression: &Arc<CompressionPool>,
        tasks: &Tasks,
    ) -> Arc<Self> {
        let (cursors, copied_bytes) = Default::default();
        let policies =
            ShadowPolicies { plugins: plugins.clone(), compression: compression.clone() };
        let copier = Arc::new(Self {
            replicas: replicas.clone(),
            writer: writer.clone(),
            policies,
            cursors,
            copied_bytes,
        });
        network.router().serve(&copier, Self::serve_progress);
        network.router().serve(&copier, Self::serve_hand_overs);
        tasks.spawn(copier.clone().follow_metadata());
        copier
    }

    pub fn figures(&self) -> Vec<CopyFigures> {
        let (image, cursors) = (self.replicas.image(), self.cursors.lock().clone());
        let figures = cursors.values().filter_map(|cursor| {
            let mirrored = image.mirrored.get(&cursor.partition.id().topic)?;
            let is_running = mirrored.phase.is_copied()
                && !image.mirrors.get(&mirrored.mirror)?.settings.is_paused;
            let Progress { copied_end, source_end, .. } = cursor.progress();
            Some(CopyFigures {
                mirror: mirrored.mirror.clone(),
                topic: cursor.partition.name().topic.clone(),
                lag: source_end.map_or(0, |end| (end - copied_end).max(0)),
                stalled_for: if is_running { cursor.stalled_for() } else { Duration::ZERO },
            })
        });
        figures.collect()
    }

    pub fn copied_bytes(&self, mirror: &str) -> Arc<AtomicU64> {
        self.copied_bytes.lock().entry(mirror.into()).or_default().clone()
    }

    async fn follow_metadata(self: Arc<Self>) {
        let (mut revisions, mut running) =
            (self.replicas.revisions(), HashMap::<String, Running>::new());
        loop {
            let snapshot = self.replicas.snapshot();
            let mut wanted = self.assign(&snapshot);
            running.retain(|name, it| {
                wanted.get(name).is_some_and(|(mirror, cursors)| {
                    mirror.revision == it.revision
                        && cursors.iter().map(Arc::as_ptr).eq(it.cursors.iter().map(Arc::as_ptr))
                })
            });
            wanted.retain(|name, _| !running.contains_key(name));
            for (name, (mirror, cursors)) in wanted {
                let revision = mirror.revision;
                let task = tokio::spawn(router::route(self.clone(), mirror, cursors.clone()));
                running.insert(
                    name,
                    Running { revision, cursors, _task: AbortOnDropHandle::new(task) },
                );
            }
            self.copied_bytes.lock().retain(|name, _| snapshot.image.mirrors.contains_key(name));
            drop(snapshot);
            if revisions.changed().await.is_err() {
                return;
            }
            tokio::time::sleep(SETTLING_TIME).await;
        }
    }

    /// Brings the cursors up to date, and returns those that each mirror is to copy.
    fn assign(&self, snapshot: &Snapshot) -> HashMap<String, (Arc<Mirror>, Vec<Arc<Cursor>>)> {
        let (image, cursors, mut wanted) =
            (&snapshot.image, &mut *self.cursors.lock(), HashMap::new());
        let mut before = std::mem::take(cursors);
        for (&id, mirrored) in image.mirrored.iter().filter(|(_, it)| !it.phase.is_promoted()) {
            let (Some(topic), Some(mirror)) =
                (snapshot.topic_by_id(id), image.mirrors.get(&mirrored.mirror))
            else {
                continue;
            };
            let is_led = |id| image.partition(id).is_some_and(|it| it.leader == self.replicas.id());
            for partition in topic.partitions().filter(|it| is_led(it.id())) {
                let kept = before
                    .remove(&partition.id())
                    .filter(|it| Arc::ptr_eq(&it.partition, partition));
                let cursor = kept.unwrap_or_else(|| Cursor::new(partition, mirrored.source_id));
                cursors.insert(partition.id(), cursor.clone());
                if mirrored.phase.is_copied() && !mirror.settings.is_paused {
                    wanted
                        .entry(mirror.name.clone())
                        .or_insert_with(|| (mirror.clone(), Vec::new()))
                        .1
                        .push(cursor);
                } else {
                    cursor.rest();
                }
            }
        }
        wanted
    }
}
