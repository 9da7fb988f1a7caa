//! What a leader knows in its own epoch alone: its followers, its ISR proposal and its deliveries.

use std::collections::VecDeque;
use std::time::Duration;

use tidegate_metadata::{BrokerEpoch, Image, IsrChange, PartitionId, PartitionState};
use tidegate_protocol::{ErrorCode, NodeId, Offset};
use tokio::time::Instant;

use super::delivery::DeliveryProgress;
use super::kind::LogKind;

pub struct LeaderState {
    partition: PartitionId,
    followers: Vec<Follower>,
    /// An ISR that the controller has been asked for. It stands until the partition epoch moves.
    proposal: Option<IsrChange>,
    /// The end of what producers have written to the main log directly.
    pub direct_end: Offset,
    pub delivery: DeliveryProgress,
    /// For each linked entry that is not committed: its end in the outbox, and its batch's offset.
    uncommitted_links: VecDeque<(Offset, Offset)>,
    /// Set while another replica should lead, because this one cannot read its log.
    pub yields_until: Option<Instant>,
    /// Below this, it has written empty batches in place of records that only remote storage has.
    pub stand_ins_end: Offset,
    /// Where the source's log starts, for a mirror. The remote log's start is yet to be raised to it.
    pub source_start: Offset,
    /// Set once a follower serves consumers, and so must hear of each commit at once.
    pub announces_commits: bool,
}

struct Follower {
    id: NodeId,
    /// `None` until it has fetched in this epoch, with a log that matches.
    progress: Option<FollowerProgress>,
    /// For each log, the offset from which it was last sent batches.
    sent_from: [Offset; 2],
    /// The leader's ends when the follower was last found to have kept up.
    goal: [Offset; 2],
    /// When it was first found short of `goal`.
    lagging_since: Option<Instant>,
}

#[derive(Clone, Copy)]
pub struct FollowerProgress {
    pub broker_epoch: BrokerEpoch,
    /// For each log, the end of what is as durable as the topic asks.
    pub ends: [Offset; 2],
    pub log_start: Offset,
}

impl LeaderState {
    pub fn new(partition: PartitionId, direct_end: Offset, outbox_start: Offset) -> Self {
        Self {
            partition,
            followers: Vec::new(),
            proposal: None,
            direct_end,
            // A new leader delivers all that is left. Destinations skip what they already have.
            delivery: DeliveryProgress::starting_at(outbox_start),
            uncommitted_links: VecDeque::new(),
            yields_until: None,
            stand_ins_end: Offset::ZERO,
            source_start: Offset::ZERO,
            announces_commits: false,
        }
    }

    /// Makes the list of followers match the replicas.
    pub fn track_replicas(&mut self, placement: &PartitionState, me: NodeId) {
        self.followers.retain(|follower| placement.replicas.contains(&follower.id));
        for &id in &placement.replicas {
            if id != me && self.followers.iter().all(|follower| follower.id != id) {
                self.followers.push(Follower {
                    id,
                    progress: None,
                    sent_from: [Offset::NONE; 2],
                    goal: [Offset::ZERO; 2],
                    lagging_since: None,
                });
            }
        }
    }

    /// Takes in a change of placement within the epoch. A follower that has left the ISR may have a
    /// failed disk, so its progress is forgotten until it fetches again. Returns whether any was.
    pub fn apply_isr_change(&mut self, before: &PartitionState, after: &PartitionState) -> bool {
        self.proposal.take_if(|_| before.partition_epoch != after.partition_epoch);
        let has_left = |id| before.isr.contains(&id) && !after.isr.contains(&id);
        let leavers = self.followers.iter_mut().filter(|follower| has_left(follower.id));
        leavers.filter_map(|follower| follower.progress.take()).count() > 0
    }

    /// Records a follower's fetch. `progress` is `None` if its logs do not match the leader's, and
    /// `sends_from` has the offset for each log from which it gets batches. Returns, for each log,
    /// whether the follower was sent those same batches the last time.
    pub fn note_fetch(
        &mut self,
        follower: NodeId,
        progress: Option<FollowerProgress>,
        sends_from: [Option<Offset>; 2],
    ) -> Result<[bool; 2], ErrorCode> {
        let known = self.followers.iter_mut().find(|known| known.id == follower);
        let known = known.ok_or(ErrorCode::UNKNOWN_LEADER_EPOCH)?;
        known.progress = progress;
        Ok([0, 1].map(|log| {
            sends_from[log]
                .is_some_and(|from| std::mem::replace(&mut known.sent_from[log], from) == from)
        }))
    }

    /// The followers in the ISR, and in a proposed ISR that the controller may already have accepted.
    fn in_sync<'a>(&'a self, placement: &'a PartitionState) -> impl Iterator<Item = &'a Follower> {
        let proposed = self.proposal.as_ref().map_or(&[][..], |proposal| &proposal.isr);
        self.followers.iter().filter(move |follower| {
            placement.isr.contains(&follower.id) || proposed.contains(&follower.id)
        })
    }

    /// Whether every in-sync follower has fetched in this epoch, and its progress passes `check`.
    pub fn all_in_sync(
        &self,
        placement: &PartitionState,
        check: impl Fn(FollowerProgress) -> bool,
    ) -> bool {
        self.in_sync(placement).all(|follower| follower.progress.is_some_and(&check))
    }

    /// How much of the log every in-sync follower has.
    pub fn replicated_end(&self, kind: LogKind, placement: &PartitionState) -> Offset {
        let ends = self.in_sync(placement).map(|follower| {
            follower.progress.map_or(Offset::ZERO, |progress| progress.ends[kind as usize])
        });
        ends.min().unwrap_or(Offset::MAX)
    }

    /// Keeps the main log's high watermark from passing `batch` until the outbox's is at `entry_end`.
    pub fn commit_after(&mut self, entry_end: Offset, batch: Offset) {
        self.uncommitted_links.push_back((entry_end, batch));
    }

    /// How far the main log may be committed.
    #[inline]
    pub fn commit_limit(&mut self, outbox_high_watermark: Offset) -> Offset {
        while self.uncommitted_links.pop_front_if(|link| link.0 <= outbox_high_watermark).is_some()
        {
        }
        self.uncommitted_links.front().map_or(Offset::MAX, |&(_, batch)| batch)
    }

    /// The followers in the ISR, each with where its main log starts.
    pub fn in_sync_starts<'a>(
        &'a self,
        placement: &'a PartitionState,
    ) -> impl Iterator<Item = (NodeId, Offset)> {
        let members = self.followers.iter().filter(|it| placement.isr.contains(&it.id));
        members.map(|it| (it.id, it.progress.map_or(Offset::ZERO, |progress| progress.log_start)))
    }

    /// The end of each follower's main log, where that is known.
    pub fn follower_ends(&self) -> impl Iterator<Item = Option<Offset>> {
        self.followers.iter().map(|it| Some(it.progress?.ends[LogKind::Main as usize]))
    }

    /// Whether no proposal is pending, and every in-sync follower has reached `ends`.
    pub fn is_settled(&self, placement: &PartitionState, ends: [Offset; 2]) -> bool {
        self.proposal.is_none() && self.all_in_sync(placement, |it| covers(it.ends, ends))
    }

    pub fn proposal(&self) -> Option<&IsrChange> {
        self.proposal.as_ref()
    }

    /// Proposes to drop the followers that have been behind for longer than `max_lag`. Like the
    /// other `propose` methods, it returns whether it has made a proposal.
    pub fn propose_shrinking(
        &mut self,
        placement: &PartitionState,
        ends: [Offset; 2],
        now: Instant,
        max_lag: Duration,
    ) -> bool {
        let mut isr = placement.isr.clone();
        for follower in &mut self.followers {
            let has_kept_up = follower.progress.is_some_and(|it| covers(it.ends, follower.goal));
            if has_kept_up || !isr.contains(&follower.id) {
                (follower.goal, follower.lagging_since) = (ends, None);
            } else if now - *follower.lagging_since.get_or_insert(now) > max_lag
                && self.proposal.is_none()
            {
                // The follower must fetch again before it can come back.
                follower.progress = None;
                isr.retain(|&member| member != follower.id);
            }
        }
        isr.len() < placement.isr.len() && self.propose(placement, isr, Vec::new())
    }

    /// Proposes to add the followers that have reached `needed`.
    pub fn propose_expanding(
        &mut self,
        placement: &PartitionState,
        needed: [Offset; 2],
        image: &Image,
    ) -> bool {
        let joining: Vec<_> = (self.followers.iter())
            .filter(|follower| !placement.isr.contains(&follower.id))
            .filter_map(|follower| {
                let (progress, broker) = (follower.progress?, image.brokers.get(&follower.id)?);
                let may_join = broker.is_active()
                    && broker.epoch == progress.broker_epoch
                    && covers(progress.ends, needed);
                may_join.then_some((follower.id, broker.epoch))
            })
            .collect();
        let isr = placement.isr.iter().copied().chain(joining.iter().map(|(id, _)| *id));
        !joining.is_empty() && self.propose(placement, isr.collect(), joining)
    }

    /// Proposes the same ISR, which lets records be committed without the eligible replicas. It
    /// first waits for a fetch from the rest of the ISR, in case they have all failed together.
    pub fn propose_dropping_eligible(&mut self, placement: &PartitionState) -> bool {
        self.proposal.is_none()
            && self.all_in_sync(placement, |_| true)
            && self.propose(placement, placement.isr.clone(), Vec::new())
    }

    fn propose(
        &mut self,
        placement: &PartitionState,
        isr: Vec<NodeId>,
        joining: Vec<(NodeId, BrokerEpoch)>,
    ) -> bool {
        if self.proposal.is_some() {
            return false;
        }
        let PartitionState { leader_epoch, partition_epoch, .. } = *placement;
        let partition = self.partition;
        self.proposal = Some(IsrChange { partition, leader_epoch, partition_epoch, isr, joining });
        true
    }
}

fn covers(ends: [Offset; 2], needed: [Offset; 2]) -> bool {
    ends[0] >= needed[0] && ends[1] >= needed[1]
}

#[cfg(test)]
mod tests {
    use tidegate_protocol::LeaderEpoch;

    use super::*;

    fn ids(numbers: &[i32]) -> Vec<NodeId> {
        numbers.iter().copied().map(NodeId).collect()
    }

    /// The followers that broker 1 counts, and how far they have each log. Broker 2 is ahead of 3
    /// in the main log and behind it in the outbox, and broker 4 has not fetched.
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
        let partition = PartitionId { topic: Default::default(), index: 0 };
        let proposal = proposed.map(|isr| IsrChange {
            partition,
            leader_epoch,
            partition_epoch,
            isr: ids(isr),
            joining: Vec::new(),
        });
        let mut leader = LeaderState::new(partition, Offset::ZERO, Offset::ZERO);
        leader.proposal = proposal;
        leader.track_replicas(&placement, NodeId(1));
        for (follower, ends) in leader.followers.iter_mut().zip([[20, 2], [10, 3]]) {
            follower.progress = Some(FollowerProgress {
                broker_epoch: 0,
                ends: ends.map(Offset),
                log_start: Offset::ZERO,
            });
        }
        let counted = leader.in_sync(&placement).map(|follower| follower.id.0).collect();
        (counted, LogKind::BOTH.map(|log| leader.replicated_end(log, &placement).0))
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
