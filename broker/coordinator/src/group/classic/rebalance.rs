//! Starting a rebalance, and ending its join phase.

use tidegate_protocol::ErrorCode;

use super::{ClassicGroup, State};
use crate::group::{Reply, Step};

impl ClassicGroup {
    /// Starts a rebalance unless one has begun, and ends its join phase if every member has joined.
    pub(super) fn rebalance(&mut self, reason: &str, step: &mut Step<'_>) {
        if !matches!(self.state, State::Preparing { .. }) {
            tracing::info!(group = ?step.group_id, generation = self.generation, reason, "rebalancing");
            for (_, member) in self.members.iter_mut() {
                member.refuse_sync(ErrorCode::REBALANCE_IN_PROGRESS, step);
                member.sync_deadline = None;
            }
            let (timeout_ms, delay_ms) =
                (self.members.rebalance_timeout_ms(), step.config.initial_rebalance_delay_ms);
            let initial_delay_until = (self.is_empty() && delay_ms > 0)
                .then(|| step.now.plus_ms(timeout_ms.max(delay_ms).into()));
            let deadline =
                step.deadline_in(if initial_delay_until.is_some() { delay_ms } else { timeout_ms });
            self.enter(State::Preparing { deadline, initial_delay_until }, step.now);
        }
        self.advance_join(step);
    }

    /// Ends the join phase if every member has joined, or its time is up.
    pub(super) fn advance_join(&mut self, step: &mut Step<'_>) {
        let State::Preparing { deadline, initial_delay_until } = self.state else { return };
        let all_joined =
            self.members.joining.len() == self.members.len() && self.pending.is_empty();
        if !(all_joined && initial_delay_until.is_none()
            || self.members.is_empty()
            || step.is_due(deadline))
        {
            return;
        }
        // Remove the members that did not join in time. Static members stay until their session
        // ends.
        let late = self.members.iter().filter(|(id, member)| {
            member.instance_id.is_none() && !self.members.joining.contains_key(*id)
        });
        for member_id in late.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            self.members.remove(&member_id, ErrorCode::UNKNOWN_MEMBER_ID, step);
        }
        if self.members.joining.is_empty() && !self.members.is_empty() {
            let deadline = step.deadline_in(self.members.rebalance_timeout_ms().max(1));
            self.state = State::Preparing { deadline, initial_delay_until: None };
        } else {
            self.start_generation(step);
        }
    }

    fn start_generation(&mut self, step: &mut Step<'_>) {
        let joining = std::mem::take(&mut self.members.joining);
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.protocol_name = self.members.vote();
        self.leader = self
            .leader
            .take()
            .filter(|leader| joining.contains_key(leader))
            .or_else(|| joining.keys().next().cloned());
        if self.members.is_empty() {
            self.enter(State::Empty, step.now);
            return self.store(step);
        }
        self.enter(State::Completing, step.now);
        let sync_deadline = step.deadline_in(self.members.rebalance_timeout_ms());
        for (_, member) in
            self.members.iter_mut().filter(|(member_id, _)| joining.contains_key(*member_id))
        {
            member.sync_deadline = Some(sync_deadline);
            member.keep_alive(step);
        }
        for (member_id, ticket) in joining {
            step.reply(Some(ticket), || Reply::Join(self.join_response(&member_id)));
        }
    }

    /// Tells every waiting member to join again, because the group is being converted to a consumer
    /// group.
    pub fn release_waiters(&mut self, step: &mut Step<'_>) {
        for (member_id, ticket) in std::mem::take(&mut self.members.joining) {
            step.reply(Some(ticket), || {
                Reply::join_error(ErrorCode::REBALANCE_IN_PROGRESS, &member_id)
            });
        }
        self.members
            .iter_mut()
            .for_each(|(_, member)| member.refuse_sync(ErrorCode::REBALANCE_IN_PROGRESS, step));
    }
}
