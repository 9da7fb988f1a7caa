//! What follows from any change to a partition: syncs, commits and deliveries.

use std::sync::Arc;

use tidegate_protocol::Offset;

use super::Partition;
use super::state::{LogKind, State};
use super::sync::OwedSync;

impl Partition {
    /// Call it after any change to the logs, the followers or the ISR. It starts the syncs that are
    /// owed, moves the high watermarks, and queues the outbox for delivery.
    pub(super) fn advance(self: &Arc<Self>, state: &mut State) {
        self.context.activity.note();
        if !state.is_retired {
            state.logs.require_syncs(&self.context.unsynced);
        }
        let has_min_isr = !state.is_under_min_isr();
        // An eligible replica may be elected as it is, so nothing is committed that it lacks.
        let may_commit = has_min_isr && state.placement.eligible.is_empty();
        let mut has_committed = [false; 2];
        let mut commit_limit = Offset::MAX;
        // The outbox goes first, because a batch is committed only after its linked entry.
        for log in state.logs.iter_mut().rev() {
            if log.claim_sync(&state.config) {
                let _ = self.context.syncs.send(OwedSync::new(self.clone(), log.kind()));
            }
            let durable_end = log.release_durable(&state.config);
            if let Some(leader) = state.leader.as_mut().filter(|_| may_commit) {
                let reached = leader.replicated_end(log.kind(), &state.placement).min(durable_end);
                has_committed[log.kind() as usize] =
                    log.raise_high_watermark(reached.min(commit_limit));
                if log.kind() == LogKind::Outbox {
                    commit_limit = leader.commit_limit(log.high_watermark());
                }
            }
        }
        if !state.is_retired {
            state.health.record_progress(&state.logs);
        }
        for log in state.logs.iter_mut().filter(|log| has_committed[log.kind() as usize]) {
            log.release_commits();
        }
        // Wake consumers after producers. Tokio runs the last woken task first, so consumers run sooner.
        if has_committed[LogKind::Main as usize] {
            if state.leader.as_ref().is_some_and(|leader| leader.announces_commits) {
                state.follower_watches.fire();
            }
            state.consumer_watches.fire();
        }
        if has_min_isr
            && !may_commit
            && let Some(leader) = &mut state.leader
            && leader.propose_dropping_eligible(&state.placement)
        {
            self.queue_isr_proposal();
        }
        self.queue_delivery(state);
    }
}
