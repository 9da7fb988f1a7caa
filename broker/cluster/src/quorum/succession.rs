//! Replaces a leader whose process has ended, without waiting for an election timeout.
//!
//! Nothing here must be right. A lease only keeps voters from disturbing a live leader, since no
//! read relies on one. And a candidate asks first, so it stands only if a majority has given up.

use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use tidegate_protocol::NodeId;
use tokio::time::sleep;

use super::Quorum;
use super::rejoin::Trust;

/// Lets the other voters notice the same end.
const HEAD_START: Duration = Duration::from_millis(5);
/// Voters stand in turn, because the first may lack entries or come too early.
const TURN: Duration = Duration::from_millis(25);
/// After these, openraft's timeouts take over.
const TURNS: usize = 20;

impl Quorum {
    /// If `departed` is the leader, stops following it, and stands for election until someone has.
    pub async fn succeed(&self, departed: NodeId) {
        let (vote, leader) = self.metrics(|metrics| (metrics.vote, metrics.current_leader));
        let Some(leader) = leader.filter(|it| it.node == departed && *it != self.me) else {
            return;
        };
        // A hand-over to the leader itself only ends its lease here.
        let end_of_lease = TransferLeaderRequest::new(vote, leader, None);
        if self.raft.handle_transfer_leader(end_of_lease).await.is_err() {
            return;
        }
        // Of two candidates in one term the higher id wins, so that one goes first.
        let mut candidates = self.voters();
        candidates.retain(|&voter| voter != departed);
        candidates.sort_by(|one, other| other.cmp(one));
        sleep(HEAD_START).await;
        for candidate in candidates.into_iter().cycle().take(TURNS) {
            if self.metrics(|metrics| metrics.vote != vote) {
                return;
            }
            let may_stand = matches!(*self.trust.borrow(), Trust::Full);
            if candidate == self.me.node
                && may_stand
                && self.raft.trigger().elect(true).await.is_err()
            {
                return;
            }
            sleep(TURN).await;
        }
    }
}
