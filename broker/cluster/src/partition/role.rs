//! A replica's life: it is opened, becomes a leader or a follower as the metadata says, and closes.

use std::sync::Arc;

use parking_lot::Mutex;
use tidegate_metadata::config::TopicConfig;
use tidegate_metadata::{PartitionId, PartitionState};
use tidegate_protocol::{ErrorCode, Offset, TopicPartition};
use tidegate_storage::{Condition, Log, OUTBOX_FOLDER, Recovery, ReplicaPoints, StorageError};
use tokio::time::Instant;

use super::Partition;
use super::context::ReplicaContext;
use super::state::{LeaderState, LogKind, Logs, ReplicaHealth, ReplicatedLog, State};
use crate::watcher::Watches;

impl Partition {
    /// The replica takes its role at its first [`Partition::update`].
    pub(crate) async fn open(
        context: Arc<ReplicaContext>,
        id: PartitionId,
        name: TopicPartition,
        placement: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) -> Result<Arc<Self>, StorageError> {
        let path = context.folder.prepare_partition(&name, id.topic).await?;
        let health = ReplicaHealth::new(context.folder.clone(), (id.topic, id.index));
        let (points, disk) = (*health.points(), context.folder.disk());
        let open = async |kind: LogKind, path| {
            let config = kind.log_config(&config, &context.config.broker);
            let log =
                Log::open_at(context.folder.store(), path, config, points.synced[kind as usize])
                    .await?;
            let Recovery { replayed_bytes, cut_bytes, .. } = log.recovery();
            if cut_bytes > 0 {
                tracing::warn!(partition = %name, ?kind, replayed_bytes, cut_bytes, "recovery has cut the log");
            } else if replayed_bytes > 0 {
                tracing::debug!(partition = %name, ?kind, replayed_bytes, "recovery has replayed the log");
            }
            Ok::<_, StorageError>(ReplicatedLog::new(kind, log, points.committed[kind as usize]))
        };
        let mut logs = Logs::new(open(LogKind::Main, path.clone()).await?);
        if points.synced[LogKind::Outbox as usize].end_offset > Offset::ZERO
            || disk.list(&path)?.iter().any(|entry| entry.name == OUTBOX_FOLDER)
        {
            logs.add_outbox(open(LogKind::Outbox, path.join(OUTBOX_FOLDER)).await?);
            // After an accepted loss, every batch that can be read is kept.
            logs.may_have_orphans = !placement.loss_accepted;
        }
        // After a power loss, the log alone cannot check the epoch of its very last batch. The
        // first release, which kept no recovery points, could leave such epochs after a lost quorum.
        if (points != ReplicaPoints::default() || context.folder.last_run().is_some())
            && logs.iter().any(|it| it.log.last_batch_epoch() > Some(placement.leader_epoch))
        {
            let problem = "ends with a batch from a leader epoch that has not begun".into();
            return Err(StorageError::Corrupt { path, problem });
        }

        let must_recheck = points.condition == Condition::Unreadable && !placement.leader.is_set();
        let state = State {
            placement,
            config,
            logs,
            leader: None,
            health,
            consumer_watches: Watches::default(),
            follower_watches: Watches::default(),
            cold_reads: Default::default(),
            follower_read_at: None,
            awaits_role_since: Some(Instant::now()),
            is_retired: false,
        };
        let partition = Arc::new_cyclic(|own| Self {
            own: own.clone(),
            id,
            name,
            context,
            state: Mutex::new(state),
            role_lock: Default::default(),
            checkpoint_lock: Default::default(),
            damage_check_locks: Default::default(),
        });
        partition.state.lock().logs.iter().for_each(|log| partition.watch_for_damage(log));
        if let Err(error) = partition.truncate_orphans().await {
            partition.close_without_sync().await;
            return Err(error);
        }
        if must_recheck {
            tokio::spawn(partition.clone().recheck());
        }
        Ok(partition)
    }

    /// Acts on new metadata, and never waits. If a log is being truncated or reopened, a new role
    /// begins when that is done.
    pub(crate) fn update(
        self: &Arc<Self>,
        placement: Arc<PartitionState>,
        config: Arc<TopicConfig>,
    ) {
        let state = &mut *self.state.lock();
        let has_role = state.awaits_role_since.is_none();
        if has_role
            && Arc::ptr_eq(&state.placement, &placement)
            && Arc::ptr_eq(&state.config, &config)
        {
            return;
        }
        for log in state.logs.iter_mut() {
            log.log.set_config(log.kind().log_config(&config, &self.context.config.broker));
        }
        let before = std::mem::replace(&mut state.placement, placement);
        state.config = config;
        if !has_role || before.leader_epoch != state.placement.leader_epoch {
            self.change_role(state);
        } else if let Some(leader) = &mut state.leader {
            leader.track_replicas(&state.placement, self.context.me);
            if leader.apply_isr_change(&before, &state.placement) {
                // This ends the followers' waiting fetches, so they send their positions again.
                state.follower_watches.fire();
            }
        }
        if state.follower_read_at.is_some() && state.placement.isr != before.isr {
            state.consumer_watches.fire();
        }
        if state.leader.is_some() && state.is_under_min_isr() {
            let reason = ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND;
            state.logs.iter_mut().for_each(|log| log.fail_commits(reason));
        }
        self.advance(state);
    }

    fn change_role(self: &Arc<Self>, state: &mut State) {
        state.step_down(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        state.health.set_divergence(None);
        if let Ok(_role_lock) = self.role_lock.try_lock() {
            return self.take_role(state);
        }
        if state.awaits_role_since.is_none() {
            state.awaits_role_since = Some(Instant::now());
            let partition = self.clone();
            tokio::spawn(async move {
                let _role_lock = partition.role_lock.lock().await;
                let state = &mut *partition.state.lock();
                if state.awaits_role_since.is_some() {
                    partition.take_role(state);
                }
            });
        }
    }

    /// The caller holds `role_lock`.
    fn take_role(self: &Arc<Self>, state: &mut State) {
        state.awaits_role_since = None;
        self.settle_salvage(state);
        let is_sound = !state.logs.has_failed() && !state.health.is_incomplete();
        if state.placement.leader != self.context.me || state.is_retired || !is_sound {
            return;
        }
        state.logs.iter_mut().for_each(|log| log.start_epoch(state.placement.leader_epoch));
        let outbox_start = state.logs.outbox().map_or(Offset::ZERO, |it| it.log.start_offset());
        let mut leader = LeaderState::new(self.id, state.logs.main.log.end_offset(), outbox_start);
        leader.track_replicas(&state.placement, self.context.me);
        if let Some(link) = state.logs.last_link() {
            leader.commit_after(link.entry_end, state.logs.main.high_watermark());
        }
        // After a restore or a loss, the store has offsets that this log lacks. They must not be used again.
        let (log, epoch) = (&mut state.logs.main.log, state.placement.leader_epoch);
        if let Some(remote) = state.placement.remote.as_ref().filter(|it| it.end > log.end_offset())
        {
            let stand_ins = Vec::from_iter(super::empty_batches::empty_batches(
                log.end_offset()..remote.end,
                epoch,
            ));
            if let Err(error) =
                log.append_at_own_offsets(&stand_ins, tidegate_protocol::Timestamp::now())
            {
                return tracing::error!(partition = %self.name, "cannot lead: {error}");
            }
            leader.stand_ins_end = remote.end;
        }
        state.leader = Some(leader);
        self.advance(state);
    }

    /// Stops leading and following for good. Whoever is waiting is told to look for another leader.
    pub(crate) fn retire(&self) {
        let state = &mut *self.state.lock();
        state.is_retired = true;
        state.step_down(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        state.logs.leave_budget(&self.context.unsynced);
    }

    /// Retires, and waits for a truncation or a reopening that is under way.
    pub(crate) async fn retire_and_wait(&self) {
        self.retire();
        drop(self.role_lock.lock().await);
    }

    /// Returns whether all that was written is durable. After a failed write, that is not known.
    pub(crate) async fn close(self: &Arc<Self>) -> Result<bool, StorageError> {
        let outcome = self.checkpoint().await;
        let (is_durable, is_damaged) = {
            let state = &mut *self.state.lock();
            state.health.record_progress(&state.logs);
            (outcome.is_ok() && state.logs.check_writable().is_ok(), state.health.is_damaged())
        };
        self.close_logs().await;
        // A damaged replica may fail its checkpoint. The recovery points remember the damage.
        if !is_damaged {
            outcome?;
        }
        Ok(is_durable)
    }

    /// For a replica whose folder is about to be deleted or repaired.
    pub(crate) async fn close_without_sync(&self) {
        self.retire_and_wait().await;
        self.close_logs().await;
    }

    async fn close_logs(&self) {
        let closing: Vec<_> = self.state.lock().logs.iter_mut().map(|it| it.log.close()).collect();
        futures_util::future::join_all(closing).await;
    }
}
