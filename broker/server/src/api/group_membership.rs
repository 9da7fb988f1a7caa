//! The requests of a group's members. JoinGroup and SyncGroup wait for the other members, but
//! do not hold up a broker that is stopping.

use bytes::Bytes;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};

use super::{Api, Session};

impl Api for JoinGroupRequest {
    async fn handle(mut self, session: &mut Session) -> JoinGroupResponse {
        release_frame(session, self.protocols.iter_mut().map(|it| &mut it.metadata));
        let joining = session.node().groups.join_group(&session.caller, session.version, self);
        let stopping =
            || JoinGroupResponse { error_code: ErrorCode::NOT_COORDINATOR, ..Default::default() };
        session.shared.draining.run_until_cancelled(joining).await.unwrap_or_else(stopping)
    }
}

impl Api for SyncGroupRequest {
    async fn handle(mut self, session: &mut Session) -> SyncGroupResponse {
        release_frame(session, self.assignments.iter_mut().map(|it| &mut it.assignment));
        let syncing = session.node().groups.sync_group(&session.caller, self);
        let stopping =
            || SyncGroupResponse { error_code: ErrorCode::NOT_COORDINATOR, ..Default::default() };
        session.shared.draining.run_until_cancelled(syncing).await.unwrap_or_else(stopping)
    }
}

impl Api for HeartbeatRequest {
    async fn handle(self, session: &mut Session) -> HeartbeatResponse {
        session.node().groups.heartbeat(&session.caller, self).await
    }
}

impl Api for LeaveGroupRequest {
    async fn handle(self, session: &mut Session) -> LeaveGroupResponse {
        session.node().groups.leave_group(&session.caller, session.version, self).await
    }
}

impl Api for ConsumerGroupHeartbeatRequest {
    async fn handle(self, session: &mut Session) -> ConsumerGroupHeartbeatResponse {
        session.node().groups.consumer_group_heartbeat(&session.caller, session.version, self).await
    }
}

/// Copies the fields that would keep the whole request in memory during the wait. The group's own
/// limits bound the copies.
fn release_frame<'a>(session: &mut Session, fields: impl Iterator<Item = &'a mut Bytes>) {
    fields.for_each(|field| *field = Bytes::copy_from_slice(field));
    session.request_memory = None;
}
