//! Replaces a leader whose process has ended, without waiting for an election timeout.
//!
//! Nothing here must be right. A lease only keeps voters from disturbing a live leader, since no
//! read relies on one. And a candidate asks first, so it stands only if a majority has given up.

use std::time::Duration;

use openraft::raft::TransferLeaderRequest;
use tidegate_protocol::NodeId;
use tokio::time::{Instant, sleep};

use super::Quorum;
use super::rejoin::Trust;

/// Lets the other voters notice the same end.
const HEAD_START: Duration = Duration::from_millis(5);
/// Voters stand in turn, because the first may lack entries or come too early.
const FIRST_TURN: Duration = Duration::from_millis(25);
/// Each turn is longer, so that an election on slow disks gets the time to end.
const TURN_GROWTH: f64 = 1.2;
/// After this many election timeouts, openraft's own elections have begun.
const TRYING_IN_ELECTIONS: u32 = 4;

impl Quorum {
    /// If `departed` is the leader, stops following it, and stands for election while no other leads.
    ///
    /// It does not return at the first success, because a turn that began before that can still depose
    /// the winner. The caller drops it once the departed broker is fenced.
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
        let end = Instant::now() + self.election_timeout * TRYING_IN_ELECTIONS;
        let mut turn = FIRST_TURN;
        for candidate in candidates.into_iter().cycle().take_while(|_| Instant::now() < end) {
            let is_vacant = self.metrics(|it| it.current_leader.is_none_or(|it| it == leader));
            let may_stand = is_vacant && matches!(*self.trust.borrow(), Trust::Full);
            if candidate == self.me.node
                && may_stand
                && self.raft.trigger().elect(true).await.is_err()
            {
                return;
            }
            sleep(turn).await;
            turn = turn.mul_f64(TURN_GROWTH);
        }
    }
}
