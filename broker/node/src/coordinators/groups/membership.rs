//! The requests by which members join, stay in and leave their groups.

use std::sync::Arc;

use tidegate_coordinator::group::{CheckedHeartbeat, Reply};
use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, HeartbeatRequest,
    HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, LeaveGroupResponse,
    SyncGroupRequest, SyncGroupResponse,
};
use tidegate_protocol::{ApiError, ErrorCode};

use super::Groups;
use super::machine::GroupMachine;
use crate::caller::Caller;
use crate::coordinators::loaded::LoadedCoordinator;

impl Groups {
    async fn member_coordinator(
        &self,
        member: &Caller,
        group: &str,
    ) -> Result<Arc<LoadedCoordinator<GroupMachine>>, ErrorCode> {
        let coordinator = self.group_coordinator(member, AclOperation::Read, group).await?;
        if !self.replicas.image().views.is_empty() {
            self.groups.readers().note(group, member);
        }
        Ok(coordinator)
    }

    pub async fn join_group(
        &self,
        caller: &Caller,
        version: i16,
        request: JoinGroupRequest,
    ) -> JoinGroupResponse {
        let member_id = request.member_id.clone();
        let group_caller = self.group_caller(caller, version, AclOperation::Describe);
        let joining = async {
            let coordinator = self.member_coordinator(caller, &request.group_id).await?;
            coordinator
                .await_reply(|groups, ticket, context| {
                    group_caller.with(|client| groups.join(request, client, ticket, context))
                })
                .await
        };
        match joining.await {
            Ok(Reply::Join(response)) => response,
            Ok(Reply::Sync(_)) => unreachable!("a join is answered as a join"),
            Err(error_code) => JoinGroupResponse { error_code, member_id, ..Default::default() },
        }
    }

    pub async fn sync_group(
        &self,
        caller: &Caller,
        request: SyncGroupRequest,
    ) -> SyncGroupResponse {
        let syncing = async {
            let coordinator = self.member_coordinator(caller, &request.group_id).await?;
            coordinator
                .await_reply(|groups, ticket, context| groups.sync(&request, ticket, context))
                .await
        };
        match syncing.await {
            Ok(Reply::Sync(response)) => response,
            Ok(Reply::Join(_)) => unreachable!("a sync is answered as a sync"),
            // Old clients do not expect `COORDINATOR_LOAD_IN_PROGRESS` from SyncGroup.
            Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => SyncGroupResponse {
                error_code: ErrorCode::REBALANCE_IN_PROGRESS,
                ..Default::default()
            },
            Err(error_code) => SyncGroupResponse { error_code, ..Default::default() },
        }
    }

    /// The reply does not wait for a commit, because it promises nothing that a failover could
    /// undo.
    pub async fn heartbeat(&self, caller: &Caller, request: HeartbeatRequest) -> HeartbeatResponse {
        let coordinator = self.member_coordinator(caller, &request.group_id).await;
        let outcome = coordinator.and_then(|coordinator| {
            if coordinator.is_read_only {
                return coordinator.peek(|groups, _| groups.coordinator.check_sender(&request));
            }
            coordinator.apply(|locked| {
                locked
                    .machine
                    .with(&locked.context, |groups, context| groups.heartbeat(&request, context))
            })
        });
        let error_code = match outcome {
            Ok((error_code, _)) => error_code,
            // Report success. Every member gets a new session when the coordinator is next loaded
            // for writing.
            Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS | ErrorCode::COORDINATOR_NOT_AVAILABLE) => {
                ErrorCode::NONE
            }
            Err(error_code) => error_code,
        };
        HeartbeatResponse { error_code, ..Default::default() }
    }

    pub async fn leave_group(
        &self,
        caller: &Caller,
        version: i16,
        request: LeaveGroupRequest,
    ) -> LeaveGroupResponse {
        let leaving = async {
            let coordinator = self.member_coordinator(caller, &request.group_id).await?;
            coordinator.update(|groups, context| groups.leave(request, version, context)).await
        };
        leaving
            .await
            .unwrap_or_else(|error_code| LeaveGroupResponse { error_code, ..Default::default() })
    }

    pub async fn consumer_group_heartbeat(
        &self,
        caller: &Caller,
        version: i16,
        request: ConsumerGroupHeartbeatRequest,
    ) -> ConsumerGroupHeartbeatResponse {
        let group_caller = self.group_caller(caller, version, AclOperation::Describe);
        let answering = async {
            let coordinator = self.member_coordinator(caller, &request.group_id).await?;
            let heartbeat = group_caller.with(|client| CheckedHeartbeat::new(&request, client))?;
            coordinator
                .update(|groups, context| {
                    group_caller
                        .with(|client| groups.consumer_heartbeat(heartbeat, client, context))
                })
                .await?
        };
        answering.await.unwrap_or_else(|error: ApiError| ConsumerGroupHeartbeatResponse {
            error_code: error.code,
            error_message: error.message,
            ..Default::default()
        })
    }
}
