//! Heartbeats, LeaveGroup and session expiry.

use tidegate_protocol::ErrorCode;

use super::{ClassicGroup, State};
use crate::group::Step;
use crate::group::membership::Identity;

impl ClassicGroup {
    pub fn heartbeat(
        &mut self,
        identity: Identity<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_generation(identity, generation)?;
        self.members.get_mut(identity.member_id)?.keep_alive(step);
        if matches!(self.state, State::Preparing { .. }) {
            Err(ErrorCode::REBALANCE_IN_PROGRESS)
        } else {
            Ok(())
        }
    }

    /// Checks a member that commits offsets, which counts as a heartbeat.
    pub fn check_committer(
        &mut self,
        identity: Identity<'_>,
        generation: i32,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_generation(identity, generation)?;
        self.members.get_mut(identity.member_id).map(|member| member.keep_alive(step))
    }

    /// Whether members have a generation but not yet its assignment.
    pub fn awaits_assignment(&self) -> bool {
        self.state == State::Completing
    }

    pub fn leave(&mut self, identity: Identity<'_>, step: &mut Step<'_>) -> Result<(), ErrorCode> {
        if self.pending.remove(identity.member_id) {
            self.advance_join(step);
            return Ok(());
        }
        let member_id =
            identity.leaving_member_id(|instance_id| self.members.holder_of(instance_id))?;
        self.members
            .remove(&member_id, ErrorCode::UNKNOWN_MEMBER_ID, step)
            .ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        self.rebalance("a member left", step);
        Ok(())
    }

    pub fn expire(&mut self, step: &mut Step<'_>) {
        self.pending.expire(step);
        let expired = self.members.iter().filter(|(member_id, member)| {
            let is_waiting =
                member.awaiting_sync.is_some() || self.members.joining.contains_key(*member_id);
            !is_waiting
                && (step.is_due(member.session_deadline)
                    || member.sync_deadline.is_some_and(|deadline| step.is_due(deadline)))
        });
        let expired: Vec<_> = expired.map(|(member_id, _)| member_id.clone()).collect();
        for member_id in &expired {
            tracing::info!(group = ?step.group_id, member = ?member_id, "removing a member that timed out");
            self.members.remove(member_id, ErrorCode::UNKNOWN_MEMBER_ID, step);
        }
        if expired.is_empty() {
            self.advance_join(step)
        } else {
            self.rebalance("a member timed out", step)
        }
    }
}
