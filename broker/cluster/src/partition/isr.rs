//! The leader's knowledge of its followers, and its proposals to change the ISR.

use std::sync::Arc;

use tidegate_metadata::{BrokerEpoch, Image, IsrChange, PartitionState};
use tidegate_protocol::{NodeId, Offset, millis};
use tokio::time::Instant;

use super::{LaneKind, Leadership, Partition, State};

pub(super) struct Follower {
    pub id: NodeId,
    /// `None` until it has fetched, with a log that matches, in this epoch.
    pub progress: Option<Progress>,
    /// By lane, where it was last sent batches from.
    pub sent_from: [Offset; 2],
    /// The leader's ends when the follower was last found to have kept up, and when it was first
    /// found short of them.
    goal: ([Offset; 2], Option<Instant>),
}

#[derive(Clone, Copy)]
pub(super) struct Progress {
    pub broker_epoch: BrokerEpoch,
    /// By lane. They cover only what is as durable as the topic asks.
    pub ends: [Offset; 2],
    pub log_start: Offset,
}

impl Leadership {
    /// Makes the list of followers match the replicas.
    pub fn track(&mut self, placement: &PartitionState, me: NodeId) {
        self.followers.retain(|follower| placement.replicas.contains(&follower.id));
        for &id in &placement.replicas {
            if id != me && self.followers.iter().all(|follower| follower.id != id) {
                self.followers.push(Follower {
                    id,
                    progress: None,
                    sent_from: [Offset::NONE; 2],
                    goal: ([Offset::ZERO; 2], None),
                });
            }
        }
    }

    /// One that has left the ISR may have a failed disk, so it must fetch again before it comes back.
    pub fn forget_leavers(&mut self, before: &PartitionState, after: &PartitionState) -> bool {
        let has_left = |id| before.isr.contains(&id) && !after.isr.contains(&id);
        let leavers = self.followers.iter_mut().filter(|follower| has_left(follower.id));
        leavers.filter_map(|follower| follower.progress.take()).count() > 0
    }

    /// The followers in the ISR, and in any that the controller may already have accepted.
    pub fn counted<'a>(
        &'a self,
        placement: &'a PartitionState,
    ) -> impl Iterator<Item = &'a Follower> {
        let proposed = self.proposal.as_ref().map_or(&[][..], |proposal| &proposal.isr);
        self.followers.iter().filter(move |follower| {
            placement.isr.contains(&follower.id) || proposed.contains(&follower.id)
        })
    }

    pub fn replicated_end(&self, lane: LaneKind, placement: &PartitionState) -> Offset {
        let ends = self.counted(placement).map(|follower| {
            follower.progress.map_or(Offset::ZERO, |progress| progress.ends[lane as usize])
        });
        ends.min().unwrap_or(Offset::MAX)
    }
}

impl Partition {
    /// Called a few times a second, so that appends need not read the clock to measure lag. Says
    /// whether it must be called again even if nothing changes.
    pub(crate) fn review_isr(self: &Arc<Self>, image: &Image) -> bool {
        let state = &mut *self.state.lock();
        let ends = LaneKind::BOTH
            .map(|kind| state.lane(kind).map_or(Offset::ZERO, |lane| lane.log.end_offset()));
        let Some(leadership) = &mut state.leadership else { return false };
        let (now, max_lag) =
            (Instant::now(), millis(self.host.config.broker.replica_lag_time_max_ms));
        let mut isr = state.placement.isr.clone();
        for follower in &mut leadership.followers {
            let kept_up =
                follower.progress.is_some_and(|progress| covers(progress.ends, follower.goal.0));
            if kept_up || !isr.contains(&follower.id) {
                follower.goal = (ends, None);
            } else if now - *follower.goal.1.get_or_insert(now) > max_lag
                && leadership.proposal.is_none()
            {
                // It must fetch again before it can come back.
                follower.progress = None;
                isr.retain(|&member| member != follower.id);
            }
        }
        let has_all =
            |follower: &Follower| follower.progress.is_some_and(|it| covers(it.ends, ends));
        let is_waiting =
            leadership.proposal.is_some() || !leadership.counted(&state.placement).all(has_all);
        if isr.len() < state.placement.isr.len() {
            self.propose(state, isr, Vec::new());
        } else {
            self.propose_joiners(state, image);
        }
        is_waiting
    }

    pub(crate) fn consider_joiners(self: &Arc<Self>, image: &Image) {
        self.propose_joiners(&mut self.state.lock(), image);
    }

    /// A follower joins once it has every committed record, and has reached this leader's epoch.
    pub(super) fn propose_joiners(self: &Arc<Self>, state: &mut State, image: &Image) {
        let is_short = state.placement.isr.len() < state.placement.replicas.len();
        let Some(leadership) = state
            .leadership
            .as_ref()
            .filter(|leadership| is_short && leadership.proposal.is_none())
        else {
            return;
        };
        let needed = LaneKind::BOTH.map(|kind| {
            state.lane(kind).map_or(Offset::ZERO, |lane| lane.high_watermark.max(lane.epoch_start))
        });
        let joining: Vec<_> = (leadership.followers.iter())
            .filter(|follower| !state.placement.isr.contains(&follower.id))
            .filter_map(|follower| {
                let (progress, broker) = (follower.progress?, image.brokers.get(&follower.id)?);
                let may_join = broker.is_active()
                    && broker.epoch == progress.broker_epoch
                    && covers(progress.ends, needed);
                may_join.then_some((follower.id, broker.epoch))
            })
            .collect();
        if !joining.is_empty() {
            let isr = state
                .placement
                .isr
                .iter()
                .copied()
                .chain(joining.iter().map(|(id, _)| *id))
                .collect();
            self.propose(state, isr, joining);
        }
    }

    /// Asks the controller to let records be committed without the replicas that have left the ISR.
    /// It first hears from the rest of the ISR, in case they have all failed together.
    #[inline]
    pub(super) fn propose_giving_up_eligible(self: &Arc<Self>, state: &mut State) {
        let is_ready = |leadership: &Leadership| {
            leadership.proposal.is_none()
                && leadership.counted(&state.placement).all(|it| it.progress.is_some())
        };
        if !state.placement.eligible.is_empty()
            && !state.lacks_replicas()
            && state.leadership.as_ref().is_some_and(is_ready)
        {
            self.propose(state, state.placement.isr.clone(), Vec::new());
        }
    }

    fn propose(
        self: &Arc<Self>,
        state: &mut State,
        isr: Vec<NodeId>,
        joining: Vec<(NodeId, BrokerEpoch)>,
    ) {
        let Some(leadership) = &mut state.leadership else { return };
        let PartitionState { leader_epoch, partition_epoch, .. } = *state.placement;
        tracing::debug!(partition = %self.name, from = ?state.placement.isr, to = ?isr, "proposing an ISR");
        leadership.proposal =
            Some(IsrChange { partition: self.id, leader_epoch, partition_epoch, isr, joining });
        let _ = self.host.isr_proposals.send(self.clone());
    }

    pub(crate) fn isr_proposal(&self) -> Option<IsrChange> {
        self.state.lock().leadership.as_ref()?.proposal.clone()
    }
}

fn covers(ends: [Offset; 2], needed: [Offset; 2]) -> bool {
    ends[0] >= needed[0] && ends[1] >= needed[1]
}

#[cfg(test)]
mod tests {
    use tidegate_metadata::PartitionId;
    use tidegate_protocol::LeaderEpoch;

    use super::*;
    use crate::partition::outbox::Delivery;

    fn ids(numbers: &[i32]) -> Vec<NodeId> {
        numbers.iter().copied().map(NodeId).collect()
    }

    /// The followers that broker 1 counts, and how far they have each lane. Broker 2 is ahead of 3
    /// in the main lane and behind it in the outbox, and broker 4 has not fetched.
    fn replicated(isr: &[i32], proposed: Option<&[i32]>) -> (Vec<i32>, [i64; 2]) {
        let (leader_epoch, partition_epoch) = (LeaderEpoch(0), 0);
        let placement = PartitionState {
            replicas: ids(&[1, 2, 3, 4]),
            isr: ids(isr),
            leader: NodeId(1),
            leader_epoch,
            partition_epoch,
            ..PartitionState::default()
        };
        let proposal = proposed.map(|isr| IsrChange {
            partition: PartitionId { topic: Default::default(), index: 0 },
            leader_epoch,
            partition_epoch,
            isr: ids(isr),
            joining: Vec::new(),
        });
        let mut leadership = Leadership {
            followers: Vec::new(),
            proposal,
            direct_end: Offset::ZERO,
            delivery: Delivery::starting_at(Offset::ZERO),
            gives_way_until: None,
        };
        leadership.track(&placement, NodeId(1));
        for (follower, ends) in leadership.followers.iter_mut().zip([[20, 2], [10, 3]]) {
            follower.progress =
                Some(Progress { broker_epoch: 0, ends: ends.map(Offset), log_start: Offset::ZERO });
        }
        let counted = leadership.counted(&placement).map(|follower| follower.id.0).collect();
        (counted, LaneKind::BOTH.map(|lane| leadership.replicated_end(lane, &placement).0))
    }

    #[test]
    fn the_watermark_waits_for_the_current_and_the_proposed_isr() {
        assert_eq!(replicated(&[1], None), (vec![], [Offset::MAX.0; 2]));
        assert_eq!(replicated(&[1, 2], None), (vec![2], [20, 2]));
        assert_eq!(replicated(&[1, 2], Some(&[1, 2, 3])), (vec![2, 3], [10, 2]), "one joins");
        assert_eq!(replicated(&[1, 2, 3], Some(&[1, 2])), (vec![2, 3], [10, 2]), "one leaves");
        assert_eq!(replicated(&[1, 2, 4], None), (vec![2, 4], [0, 0]), "one has not fetched");
    }
}
