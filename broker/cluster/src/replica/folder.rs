//! The slow work on one replica's folder: opening, repairing and deleting it.

use std::sync::Arc;

use tidegate_metadata::config::TopicConfig;
use tidegate_metadata::{Action, Actor, Command, Intent, PartitionId, PartitionState, Subject};
use tidegate_protocol::{NodeId, TopicPartition};
use tidegate_storage::{Condition, Log, OUTBOX_FOLDER, ReplicaKey, ReplicaPoints, StorageError};
use tokio::time::Instant;

use super::snapshot::{OpenFailure, Replica};
use crate::control::ControllerClient;
use crate::partition::{LogKind, Partition, ReplicaContext};

/// The most ranges of lost offsets that a message lists.
const LISTED_RANGES: usize = 20;

/// What is done with a damaged replica.
#[derive(Clone, Copy, Debug)]
pub(super) enum Repair {
    /// Its folder is set aside, and it copies the leader from the start.
    Recopy,
    /// It keeps the records that it can read, and gives up the rest.
    Salvage,
}

impl Repair {
    /// The repair that the metadata allows now, for a damaged replica on broker `me`.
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

pub(super) struct ReplicaFolder {
    pub context: Arc<ReplicaContext>,
    /// For the audit log's record of a loss.
    pub controller: Arc<ControllerClient>,
    pub id: PartitionId,
    pub name: TopicPartition,
}

impl ReplicaFolder {
    fn key(&self) -> ReplicaKey {
        (self.id.topic, self.id.index)
    }

    /// `old` is the replica as it was open until now, if it was.
    pub async fn open(
        self,
        old: Option<Arc<Partition>>,
        repair: Option<Repair>,
        state: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) -> Replica {
        if let Some(old) = old {
            old.close_without_sync().await;
        }
        let repaired = match repair {
            Some(Repair::Recopy) => self.set_aside().await,
            Some(Repair::Salvage) => self.salvage(&config).await,
            None => Ok(()),
        };
        let is_repair_failure = repaired.is_err();
        let (context, name) = (self.context.clone(), self.name.clone());
        match async {
            repaired?;
            Partition::open(context, self.id, name, state, config).await
        }
        .await
        {
            Ok(partition) => Replica::Open(partition),
            Err(error) => Replica::Failed(Arc::new(OpenFailure {
                // After a failed repair, the next attempt opens the log and finds the damage again.
                is_damage: error.is_damage() && !is_repair_failure,
                error: error.into(),
                at: Instant::now(),
            })),
        }
    }

    async fn set_aside(&self) -> Result<(), StorageError> {
        let folder = &self.context.folder;
        let kept_in = folder.set_damaged_aside(&self.name, self.id.topic).await?;
        tracing::warn!(partition = %self.name, ?kept_in, "copying the damaged replica from its leader");
        let empty = ReplicaPoints { condition: Condition::Recopying, ..ReplicaPoints::default() };
        folder.recovery_points().lower_replica(self.key(), empty).await
    }

    async fn salvage(&self, config: &TopicConfig) -> Result<(), StorageError> {
        let (folder, broker) = (&self.context.folder, &self.context.config.broker);
        let points = folder.recovery_points().replica(self.key());
        let path = folder.prepare_partition(&self.name, self.id.topic).await?;
        let mut lost = Vec::new();
        for (kind, path) in [(LogKind::Outbox, path.join(OUTBOX_FOLDER)), (LogKind::Main, path)] {
            let end = points.synced[kind as usize].end_offset.max(points.committed[kind as usize]);
            if kind == LogKind::Main || end.0 > 0 || folder.disk().list(&path).is_ok() {
                let config = kind.log_config(config, broker);
                lost = Log::salvage(folder.store(), path, config, end).await?;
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
            self.id.index, self.context.me
        );
        tracing::warn!(topic = %self.name.topic, "{detail}");
        let (subject, action, name) =
            (Subject::Topic, Action::Updated, self.name.topic.to_string());
        let audit = Command::Audit { subject, action, name, detail };
        // If the controller is out of reach, the log line above is the only record.
        let _ = self.controller.propose(audit, Actor::internal(), Intent::Apply).await;
        Ok(())
    }

    /// If the replica was not open, its folder may by now belong to a newer topic of the same name.
    /// Such a folder is left alone.
    pub async fn delete(self, open: Option<Arc<Partition>>) {
        let folder = &self.context.folder;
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
