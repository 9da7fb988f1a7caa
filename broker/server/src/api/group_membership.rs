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
        let_go_of_frame(session, self.protocols.iter_mut().map(|it| &mut it.metadata));
        let joining = session.node().join_group(&session.caller, session.version, self);
        let stopping =
            || JoinGroupResponse { error_code: ErrorCode::NOT_COORDINATOR, ..Default::default() };
        session.server.draining.run_until_cancelled(joining).await.unwrap_or_else(stopping)
    }
}

impl Api for SyncGroupRequest {
    async fn handle(mut self, session: &mut Session) -> SyncGroupResponse {
        let_go_of_frame(session, self.assignments.iter_mut().map(|it| &mut it.assignment));
        let syncing = session.node().sync_group(&session.caller, self);
        let stopping =
            || SyncGroupResponse { error_code: ErrorCode::NOT_COORDINATOR, ..Default::default() };
        session.server.draining.run_until_cancelled(syncing).await.unwrap_or_else(stopping)
    }
}

impl Api for HeartbeatRequest {
    async fn handle(self, session: &mut Session) -> HeartbeatResponse {
        session.node().heartbeat(&session.caller, self).await
    }
}

impl Api for LeaveGroupRequest {
    async fn handle(self, session: &mut Session) -> LeaveGroupResponse {
        session.node().leave_group(&session.caller, session.version, self).await
    }
}

impl Api for ConsumerGroupHeartbeatRequest {
    async fn handle(self, session: &mut Session) -> ConsumerGroupHeartbeatResponse {
        session.node().consumer_group_heartbeat(&session.caller, session.version, self).await
    }
}

/// Copies out the fields that would pin the whole frame. The group's own limits bound the copies.
fn let_go_of_frame<'a>(session: &mut Session, fields: impl Iterator<Item = &'a mut Bytes>) {
    fields.for_each(|field| *field = Bytes::copy_from_slice(field));
    session.request_memory = None;
}
