//! The slow work on one replica's folder: opening, mending and deleting it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tidegate_metadata::config::TopicConfig;
use tidegate_metadata::{Action, Actor, Command, Intent, PartitionId, PartitionState, Subject};
use tidegate_protocol::{ApiError, NodeId, TopicPartition};
use tidegate_storage::{Condition, Log, OUTBOX_FOLDER, ReplicaKey, ReplicaPoints, StorageError};
use tokio::time::Instant;

use super::Replica;
use crate::partition::LaneKind;
use crate::{Cluster, Partition};

/// The most ranges of lost offsets that a message lists.
const LISTED_RANGES: usize = 20;

/// What is done with a damaged replica.
#[derive(Clone, Copy, Debug)]
pub(super) enum Mend {
    /// Its folder is set aside, and it copies the leader from the start.
    Recopy,
    /// It gives up what it cannot read.
    Salvage,
}

impl Mend {
    /// What the metadata allows for `me`, if that is damaged.
    pub fn due(me: NodeId, state: &PartitionState) -> Option<Self> {
        let has_sound_leader = state.leader.is_set() && state.damage_of(state.leader).is_none();
        if state.loss_accepted {
            Some(Self::Salvage)
        } else {
            let is_released = state.damage_of(me).is_some() && !state.counts_on(me);
            (is_released && has_sound_leader).then_some(Self::Recopy)
        }
    }
}

/// Why a replica's log does not open.
pub(crate) struct OpenFailure {
    pub error: ApiError,
    /// Trying again helps only if someone puts the files back.
    pub is_damage: bool,
    pub(super) at: Instant,
}

impl OpenFailure {
    pub(super) fn report(&self, folder: &ReplicaFolder) {
        folder.cluster.host.damage_found.fetch_add(self.is_damage.into(), Relaxed);
        tracing::error!(partition = %folder.name, "the replica is offline: {}", self.error);
    }
}

pub(super) struct ReplicaFolder {
    cluster: Arc<Cluster>,
    pub id: PartitionId,
    pub name: TopicPartition,
}

impl ReplicaFolder {
    pub fn new(cluster: &Arc<Cluster>, id: PartitionId, topic: Arc<str>) -> Self {
        Self { cluster: cluster.clone(), id, name: TopicPartition::new(topic, id.index) }
    }

    fn key(&self) -> ReplicaKey {
        (self.id.topic, self.id.index)
    }

    /// `old` is the replica as it was open until now, if it was.
    pub async fn open(
        self,
        old: Option<Arc<Partition>>,
        mend: Option<Mend>,
        state: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) -> Replica {
        if let Some(old) = old {
            old.close_without_sync().await;
        }
        let mended = match mend {
            Some(Mend::Recopy) => self.set_aside().await,
            Some(Mend::Salvage) => self.salvage(&config).await,
            None => Ok(()),
        };
        let is_mend_failure = mended.is_err();
        let (host, name) = (self.cluster.host.clone(), self.name.clone());
        match async {
            mended?;
            Partition::open(host, self.id, name, state, config).await
        }
        .await
        {
            Ok(partition) => Replica::Open(partition),
            Err(error) => Replica::Failed(Arc::new(OpenFailure {
                // After a failed mend, the next attempt opens the log and finds the damage again.
                is_damage: error.is_damage() && !is_mend_failure,
                error: error.into(),
                at: Instant::now(),
            })),
        }
    }

    async fn set_aside(&self) -> Result<(), StorageError> {
        let folder = self.cluster.folder();
        let kept_in = folder.set_damaged_aside(&self.name, self.id.topic).await?;
        tracing::warn!(partition = %self.name, ?kept_in, "copying the damaged replica from its leader");
        let empty = ReplicaPoints { condition: Condition::Recopying, ..ReplicaPoints::default() };
        folder.recovery_points().lower_replica(self.key(), empty).await
    }

    async fn salvage(&self, config: &TopicConfig) -> Result<(), StorageError> {
        let (folder, broker) = (self.cluster.folder(), &self.cluster.config.broker);
        let points = folder.recovery_points().replica(self.key());
        let path = folder.prepare_partition(&self.name, self.id.topic).await?;
        let mut lost = Vec::new();
        for (kind, path) in [(LaneKind::Outbox, path.join(OUTBOX_FOLDER)), (LaneKind::Main, path)] {
            let end = points.synced[kind as usize].end_offset.max(points.committed[kind as usize]);
            if kind == LaneKind::Main || end.0 > 0 || folder.disk().list(&path).is_ok() {
                let config = kind.log_config(config, broker);
                lost = Log::salvage(folder.disk().clone(), path, config, end).await?;
            }
        }
        let given_up =
            points.given_up + lost.iter().map(|range| range.end - range.start).sum::<i64>();
        let salvaged = ReplicaPoints { given_up, ..ReplicaPoints::default() };
        folder.recovery_points().lower_replica(self.key(), salvaged).await?;

        let listed =
            lost.iter().take(LISTED_RANGES).map(|it| format!("{} to {}", it.start, it.end + -1));
        let mut offsets = listed.collect::<Vec<_>>().join(", ");
        if lost.len() > LISTED_RANGES {
            offsets += &format!(" and {} more ranges", lost.len() - LISTED_RANGES);
        }
        let what = if lost.is_empty() { "no offsets".into() } else { format!("offsets {offsets}") };
        let detail = format!(
            "partition {} has given up {what} on broker {}",
            self.id.index,
            self.cluster.id()
        );
        tracing::warn!(topic = %self.name.topic, "{detail}");
        let (subject, action, name) =
            (Subject::Topic, Action::Updated, self.name.topic.to_string());
        let audit = Command::Audit { subject, action, name, detail };
        // The log line above is the record, should the controller be out of reach.
        let _ = self.cluster.propose(audit, Actor::internal(), Intent::Apply).await;
        Ok(())
    }

    /// Unless the replica was open, whatever else has its name by now is left alone.
    pub async fn delete(self, open: Option<Arc<Partition>>) {
        let folder = self.cluster.folder();
        let deleting = async {
            if let Some(partition) = &open {
                partition.close_without_sync().await;
            }
            if folder.recovery_points().replica(self.key()).condition != Condition::Sound {
                folder.delete_damaged(self.key()).await?;
            }
            folder.recovery_points().forget_replica(self.key());
            if open.is_none() {
                if !folder.holds(&self.name, self.id.topic).await? {
                    return Ok(());
                }
                tracing::info!(partition = %self.name, "deleting a replica that is no longer this broker's");
            }
            folder.delete_partition(&self.name).await
        };
        if let Err(error) = deleting.await {
            tracing::error!(partition = %self.name, "cannot delete the replica: {error}");
        }
    }
}
