//! Reopens a log from its files, after a failed write or sync, or to truncate it.

use std::sync::Arc;

use tidegate_protocol::ErrorCode;
use tidegate_storage::{RepairJob, StorageError};

use super::Partition;
use super::state::LogKind;

impl Partition {
    pub(super) async fn reopen_failed_logs(self: &Arc<Self>) -> Result<(), StorageError> {
        if !self.state.lock().must_reopen() {
            return Ok(());
        }
        let _role_lock = self.role_lock.lock().await;
        for kind in LogKind::BOTH {
            let job = self.state.lock().logs.get_mut(kind).and_then(|it| it.log.begin_repair());
            if let Some(job) = job {
                self.reopen(kind, job).await?;
                tracing::info!(partition = %self.name, "the log has recovered");
            }
        }
        self.truncate_orphans().await
    }

    /// The caller holds `role_lock`.
    pub(super) async fn reopen(
        self: &Arc<Self>,
        kind: LogKind,
        job: RepairJob,
    ) -> Result<(), StorageError> {
        let done = job.run().await;
        let state = &mut *self.state.lock();
        let Some(log) = state.logs.get_mut(kind) else { return Ok(()) };
        let was_truncating = log.is_truncating();
        let reopened = log.finish_reopen(done, &state.config).inspect_err(|error| {
            self.context.activity.note();
            if error.is_damage() {
                self.note_incomplete(state, error.to_string());
            }
        })?;
        if let Some(lost) = reopened.lost {
            state.health.remember_committed(kind, reopened.committed);
            let cause = format!(
                "after a failed write, the records from offset {} up to {} are gone",
                lost.start, lost.end
            );
            self.note_incomplete(state, cause);
        }
        if reopened.is_shorter {
            state.logs.may_have_orphans |= kind == LogKind::Outbox && !was_truncating;
            // Followers may hold what was lost, so its offsets cannot be used again in this epoch.
            state.step_down(ErrorCode::KAFKA_STORAGE_ERROR);
        } else if state.leader.is_some() {
            let epoch = state.placement.leader_epoch;
            state.logs.iter_mut().for_each(|it| it.log.assign_epoch(epoch));
        }
        self.advance(state);
        Ok(())
    }
}
