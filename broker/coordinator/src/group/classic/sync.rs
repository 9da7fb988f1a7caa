//! SyncGroup.

use std::collections::HashMap;

use bytes::Bytes;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::{SyncGroupRequest, SyncGroupResponse};

use super::{ClassicGroup, State};
use crate::group::membership::Identity;
use crate::group::{Reply, Step, Ticket};

impl ClassicGroup {
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        self.check_generation(
            Identity::new(&request.member_id, &request.group_instance_id),
            request.generation_id,
        )?;
        if request.protocol_type.as_ref().is_some_and(|stated| *stated != self.protocol_type)
            || request.protocol_name.is_some() && request.protocol_name != self.protocol_name
        {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if matches!(self.state, State::Preparing { .. }) {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }

        let template = SyncGroupResponse {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol_name.clone(),
            ..SyncGroupResponse::default()
        };
        let synced = |assignment: &Bytes| {
            Reply::Sync(SyncGroupResponse { assignment: assignment.clone(), ..template.clone() })
        };
        let member = self.members.get_mut(&request.member_id)?;
        member.sync_deadline = None;
        member.keep_alive(step);
        if self.state == State::Stable {
            step.reply(Some(ticket), || synced(&member.assignment));
            return Ok(());
        }
        member.refuse_sync(ErrorCode::REBALANCE_IN_PROGRESS, step);
        member.awaiting_sync = Some(ticket);

        if self.is_leader(&request.member_id) {
            let assignments: HashMap<_, _> = request
                .assignments
                .iter()
                .map(|given| (&*given.member_id, &given.assignment))
                .collect();
            let assignment_of =
                |member_id: &str| assignments.get(member_id).copied().cloned().unwrap_or_default();
            let max_bytes = step.config.max_change_bytes();
            if !self.members.assign(assignment_of, max_bytes) {
                tracing::warn!(group = ?step.group_id, max_bytes, "refusing an assignment that makes the group too large to store");
                // Kafka returns this code when its log refuses the group's record.
                self.members
                    .get_mut(&request.member_id)?
                    .refuse_sync(ErrorCode::UNKNOWN_SERVER_ERROR, step);
                self.rebalance("the assignment is too large", step);
                return Ok(());
            }
            for (_, member) in self.members.iter_mut() {
                if let Some(ticket) = member.awaiting_sync.take() {
                    step.reply(Some(ticket), || synced(&member.assignment));
                    member.keep_alive(step);
                }
            }
            self.enter(State::Stable, step.now);
            self.store(step);
        }
        Ok(())
    }
}
