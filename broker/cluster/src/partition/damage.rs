//! What a replica does about damage: it confirms it, remembers it, and reports it to the controller.
//!
//! A damaged replica follows no leader. It is repaired once the controller no longer counts on it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_metadata::{Image, ReplicaFailure};
use tidegate_protocol::{ErrorCode, LeaderEpoch, Offset};
use tidegate_storage::{Scrubbed, StorageError};
use tokio::time::Instant;

use super::Partition;
use super::state::{Damage, LogKind, ReplicatedLog, State};

/// A new leader whose log is busy for this long lets another replica lead.
const ROLE_TIMEOUT: Duration = Duration::from_secs(3);

impl Partition {
    /// Makes the log report every read that fails, whoever makes it.
    pub(super) fn watch_for_damage(self: &Arc<Self>, log: &ReplicatedLog) {
        let (partition, kind) = (Arc::downgrade(self), log.kind());
        log.log.on_damage(move |offset| {
            partition.upgrade().inspect(|partition| partition.confirm_damage(kind, offset));
        });
    }

    /// Checks the files, and the batches at `offset`. A failed read alone proves nothing, because
    /// retention may just have deleted its file.
    pub(super) fn confirm_damage(self: &Arc<Self>, kind: LogKind, offset: Option<Offset>) {
        let partition = self.clone();
        tokio::spawn(async move {
            let Ok(_only_one) = partition.damage_check_locks[kind as usize].try_lock() else {
                return;
            };
            partition.check_files(kind).await;
            if let Some(offset) = offset {
                partition.scrub(kind, offset).await;
            }
        });
    }

    pub(crate) async fn check_files(&self, kind: LogKind) -> Option<()> {
        let job = log_in_service(&self.state.lock(), kind)?.log.begin_file_check()?;
        let done = job.run().await;
        let state = &mut *self.state.lock();
        let log = state.logs.get_mut(kind)?;
        let outcome = log.log.finish_file_check(done)?;
        if matches!(outcome, Ok(false)) {
            tracing::error!(partition = %self.name, ?kind, "the checkpoint is damaged, and is written again");
            log.request_checkpoint();
            self.context.activity.note();
        }
        self.note_check(state, outcome).map(drop)
    }

    /// Checks some batches from `offset` on. `None` at the log's end, and after any failure.
    pub(crate) async fn scrub(&self, kind: LogKind, offset: Offset) -> Option<Scrubbed> {
        let job = log_in_service(&self.state.lock(), kind)?.log.begin_scrub(offset)?;
        let done = job.run().await;
        let state = &mut *self.state.lock();
        let outcome = state.logs.get(kind)?.log.finish_scrub(done)?;
        self.note_check(state, outcome)
    }

    /// Reads all of a replica that an earlier run found unreadable, since someone may have put its
    /// files back. This is only for a partition with no leader to copy from.
    pub(super) async fn recheck(self: Arc<Self>) -> Option<()> {
        for kind in LogKind::BOTH.into_iter().filter(|&kind| self.end_of(kind) > Offset::ZERO) {
            let job = self.state.lock().logs.get(kind)?.log.begin_file_check()?;
            let done = job.run().await;
            self.state.lock().logs.get_mut(kind)?.log.finish_file_check(done)?.ok()?;
            let mut offset = Offset::ZERO;
            loop {
                let Some(job) = self.state.lock().logs.get(kind)?.log.begin_scrub(offset) else {
                    break;
                };
                let done = job.run().await;
                offset =
                    self.state.lock().logs.get(kind)?.log.finish_scrub(done)?.ok()?.next_offset;
            }
        }
        let state = &mut *self.state.lock();
        if !state.is_retired && !state.health.is_incomplete() && !state.logs.has_failed() {
            tracing::info!(partition = %self.name, "the replica's files are sound again");
            state.health.set_sound();
        }
        Some(())
    }

    fn note_check<T>(&self, state: &mut State, outcome: Result<T, StorageError>) -> Option<T> {
        match outcome {
            Ok(found) => return Some(found),
            Err(error) if !error.is_damage() => {
                tracing::warn!(partition = %self.name, "cannot check the log: {error}")
            }
            Err(error) if state.is_in_service() => {
                self.note_damage(state, error.to_string(), false)
            }
            Err(_) => {}
        }
        None
    }

    /// Notes that a log ends too early, and stops leading.
    pub(super) fn note_incomplete(&self, state: &mut State, cause: String) {
        if !state.is_retired && !state.health.is_incomplete() {
            self.note_damage(state, cause, true);
            state.step_down(ErrorCode::KAFKA_STORAGE_ERROR);
        }
    }

    fn note_damage(&self, state: &mut State, cause: String, is_incomplete: bool) {
        tracing::error!(partition = %self.name, "the replica is damaged: {cause}");
        self.context.damage_found.fetch_add((!state.health.is_damaged()).into(), Relaxed);
        let found_in = state.placement.leader_epoch;
        state.health.set_damaged(Damage { cause, is_incomplete, found_in });
        self.context.activity.note();
    }

    /// Notes that the leader cannot read what a follower or a delivery needs next.
    pub(super) fn note_failed_read(&self, state: &mut State, kind: LogKind, offset: Offset) {
        if let Some(leader) = &mut state.leader
            && let Some(until) = state.health.note_failed_read((kind, offset), Instant::now())
        {
            tracing::error!(partition = %self.name, ?kind, %offset, "the log cannot be read, so another replica is to lead if one can");
            leader.yields_until = Some(until);
            self.context.activity.note();
        }
    }

    /// A replica that has salvaged its log either leads, or copies the leader from the start. The
    /// leader may have the records that the salvage gave up.
    pub(super) fn settle_salvage(&self, state: &mut State) {
        if state.health.points().given_up == 0 || !state.placement.leader.is_set() {
            return;
        }
        if state.placement.leader == self.context.me {
            state.health.clear_given_up();
        } else {
            self.note_incomplete(state, "it has given up records that the leader may have".into());
        }
    }

    pub(crate) fn awaits_repair(&self) -> bool {
        let state = self.state.lock();
        state.health.awaits_repair(&state.placement)
    }

    /// What to tell the controller, if the replica is damaged, cannot write or read, or has stepped
    /// down while the metadata names it the leader.
    pub(crate) fn failure_to_report(&self, image: &Image) -> Option<(LeaderEpoch, ReplicaFailure)> {
        let state = self.state.lock();
        let (me, placement) = (self.context.me, &state.placement);
        let (epoch, can_replace) = (placement.leader_epoch, image.can_replace(me, placement));
        if state.is_retired {
            return None;
        }
        if let Some(damage) = state.health.damage_to_report(me, placement, can_replace) {
            return Some((epoch, damage));
        }
        if let Some(cause) = state.health.divergence() {
            let is_known = placement.damage_of(me).is_some_and(|damage| damage.needs_operator);
            return (!is_known).then(|| (epoch, ReplicaFailure::Diverged(cause.into())));
        }
        let yields = (state.leader.as_ref().and_then(|leader| leader.yields_until))
            .is_some_and(|until| Instant::now() < until);
        let has_failed = match state.awaits_role_since {
            Some(since) => placement.leader == me && can_replace && since.elapsed() > ROLE_TIMEOUT,
            None if yields || state.logs.has_failed() => can_replace,
            None => placement.leader == me && state.leader.is_none(),
        };
        has_failed.then_some((epoch, ReplicaFailure::Failed))
    }

    /// Deletes the damaged copy, as far as the leader's records have taken its place.
    pub(super) async fn release_damaged_copy(&self) -> Result<(), StorageError> {
        let (is_in_sync, copied_until) = {
            let state = self.state.lock();
            if !state.health.is_recopying() {
                return Ok(());
            }
            let (main, is_in_sync) =
                (&state.logs.main, state.placement.isr.contains(&self.context.me));
            (is_in_sync, main.log.synced_offset().min(main.high_watermark()))
        };
        if !is_in_sync {
            return self.context.folder.trim_damaged(self.key(), copied_until).await;
        }
        self.context.folder.delete_damaged(self.key()).await?;
        let state = &mut *self.state.lock();
        if state.health.is_recopying() && !state.is_retired {
            tracing::info!(partition = %self.name, "the replica is repaired");
            self.context.repairs.fetch_add(1, Relaxed);
            state.health.set_sound();
        }
        Ok(())
    }
}

fn log_in_service(state: &State, kind: LogKind) -> Option<&ReplicatedLog> {
    state.logs.get(kind).filter(|_| state.is_in_service())
}
