//! How far a leader has delivered its outbox.

use tidegate_protocol::{ErrorCode, Offset};

use super::link::Link;
use crate::partition::commit::{Commit, Waiters};

pub struct DeliveryProgress {
    /// Every destination has committed the entries below this.
    delivered: Offset,
    waiters: Waiters,
    /// Whether the outbox is queued for a round of delivery, or is part of one.
    is_claimed: bool,
    /// Set while the next entry waits for the fate of its batch.
    pub blocked_by: Option<Link>,
    /// Set while it waits for remote storage to tell that fate.
    pub awaits_store: bool,
}

impl DeliveryProgress {
    pub fn starting_at(delivered: Offset) -> Self {
        Self {
            delivered,
            waiters: Waiters::default(),
            is_claimed: false,
            blocked_by: None,
            awaits_store: false,
        }
    }

    pub fn delivered(&self) -> Offset {
        self.delivered
    }

    /// The entry that waits for its batch's fate, once all before it are delivered.
    pub fn first_blocked(&self) -> Option<Link> {
        self.blocked_by.filter(|_| !self.is_claimed)
    }

    pub fn when_delivered(&mut self, end: Offset) -> Commit {
        if end <= self.delivered { Commit::DONE } else { self.waiters.add(end) }
    }

    /// Returns whether the caller must queue the outbox, which ends at `end`, for a round.
    pub fn claim(&mut self, end: Offset) -> bool {
        self.delivered < end && !std::mem::replace(&mut self.is_claimed, true)
    }

    /// Ends the claim, after a round that has delivered the entries below `end`.
    pub fn finish_round(&mut self, end: Offset) {
        self.delivered = self.delivered.max(end);
        self.waiters.release(end);
        self.is_claimed = false;
    }

    pub fn fail_waiters(&mut self, reason: ErrorCode) {
        self.waiters.fail(reason);
    }
}
