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

use super::asker::Asker;
use super::group_machine::Groups;
use super::shard::Shard;
use crate::{Caller, Node};

impl Node {
    async fn member_shard(
        &self,
        member: &Caller,
        group: &str,
    ) -> Result<Arc<Shard<Groups>>, ErrorCode> {
        let shard = self.group_shard(member, AclOperation::Read, group).await?;
        if !self.cluster.replicas.image().views.is_empty() {
            self.coordinators.readers.note(group, member);
        }
        Ok(shard)
    }

    pub async fn join_group(
        &self,
        caller: &Caller,
        version: i16,
        request: JoinGroupRequest,
    ) -> JoinGroupResponse {
        let member_id = request.member_id.clone();
        let asker = Asker { node: self, caller, version, topic_right: AclOperation::Describe };
        let joining = async {
            let shard = self.member_shard(caller, &request.group_id).await?;
            shard
                .await_reply(|groups, ticket, context| {
                    asker.with(|client| groups.join(request, client, ticket, context))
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
            let shard = self.member_shard(caller, &request.group_id).await?;
            shard
                .await_reply(|groups, ticket, context| groups.sync(&request, ticket, context))
                .await
        };
        match syncing.await {
            Ok(Reply::Sync(response)) => response,
            Ok(Reply::Join(_)) => unreachable!("a sync is answered as a sync"),
            // Old clients do not expect to be told to wait at this point.
            Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => SyncGroupResponse {
                error_code: ErrorCode::REBALANCE_IN_PROGRESS,
                ..Default::default()
            },
            Err(error_code) => SyncGroupResponse { error_code, ..Default::default() },
        }
    }

    /// It waits for no write: a heartbeat promises nothing that a failover could take back.
    pub async fn heartbeat(&self, caller: &Caller, request: HeartbeatRequest) -> HeartbeatResponse {
        let shard = self.member_shard(caller, &request.group_id).await;
        let outcome = shard.and_then(|shard| {
            if shard.is_read_only {
                return shard.peek(|groups, _| groups.coordinator.check_sender(&request));
            }
            shard.apply(|loaded| {
                loaded
                    .machine
                    .with(&loaded.world, |groups, context| groups.heartbeat(&request, context))
            })
        });
        let error_code = match outcome {
            Ok((error_code, _)) => error_code,
            // Every member gets a new session when the shard is next loaded for writing.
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
            let shard = self.member_shard(caller, &request.group_id).await?;
            shard.ask(|groups, context| groups.leave(request, version, context)).await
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
        let asker = Asker { node: self, caller, version, topic_right: AclOperation::Describe };
        let beating = async {
            let shard = self.member_shard(caller, &request.group_id).await?;
            let heartbeat = asker.with(|client| CheckedHeartbeat::new(&request, client))?;
            shard
                .ask(|groups, context| {
                    asker.with(|client| groups.consumer_heartbeat(heartbeat, client, context))
                })
                .await?
        };
        beating.await.unwrap_or_else(|error: ApiError| ConsumerGroupHeartbeatResponse {
            error_code: error.code,
            error_message: error.message,
            ..Default::default()
        })
    }
}
