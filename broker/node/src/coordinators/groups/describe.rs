//! Kafka's requests to list, describe and delete groups, and to delete their offsets.

use tidegate_metadata::{AclOperation, Action, ResourceType, Subject};
use tidegate_protocol::messages::delete_groups::DeletableGroupResult;
use tidegate_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse, OffsetDeleteRequest, OffsetDeleteResponse, consumer_group_describe,
    describe_groups,
};
use tidegate_protocol::{ApiError, ErrorCode, distinct};

use super::Groups;
use crate::caller::Caller;
use crate::coordinators::set::listing_error;

/// Before this version, a group that does not exist is described as dead.
const GROUP_NOT_FOUND_VERSION: i16 = 6;

impl Groups {
    /// The groups that this broker coordinates.
    pub async fn list_groups(
        &self,
        caller: &Caller,
        request: ListGroupsRequest,
    ) -> ListGroupsResponse {
        match self.groups.list(&request).await {
            Ok(mut groups) => {
                groups.retain(|group| self.authorizer.may_list_group(caller, &group.group_id));
                ListGroupsResponse { groups, ..Default::default() }
            }
            Err(error) => {
                ListGroupsResponse { error_code: listing_error(error), ..Default::default() }
            }
        }
    }

    pub async fn describe_groups(
        &self,
        caller: &Caller,
        version: i16,
        request: DescribeGroupsRequest,
    ) -> DescribeGroupsResponse {
        let mut groups = Vec::new();
        for group_id in distinct(request.groups, String::clone) {
            let describing = async {
                self.group_coordinator(caller, AclOperation::Describe, &group_id)
                    .await?
                    .inspect(|groups, _| groups.describe_classic(&group_id))
                    .await?
            };
            let mut group = describing.await.unwrap_or_else(|error: ApiError| {
                let is_dead = error.code == ErrorCode::GROUP_ID_NOT_FOUND;
                describe_groups::DescribedGroup {
                    error_code: if is_dead && version < GROUP_NOT_FOUND_VERSION {
                        ErrorCode::NONE
                    } else {
                        error.code
                    },
                    error_message: error.message,
                    group_state: if is_dead { "Dead".to_owned() } else { String::new() },
                    ..Default::default()
                }
            });
            if request.include_authorized_operations && group.error_code.is_ok() {
                group.authorized_operations =
                    self.authorizer.authorized_operations(caller, ResourceType::Group, &group_id);
            }
            groups.push(describe_groups::DescribedGroup { group_id, ..group });
        }
        DescribeGroupsResponse { groups, ..Default::default() }
    }

    pub async fn consumer_group_describe(
        &self,
        caller: &Caller,
        request: ConsumerGroupDescribeRequest,
    ) -> ConsumerGroupDescribeResponse {
        let mut groups = Vec::new();
        for group_id in distinct(request.group_ids, String::clone) {
            let describing = async {
                let coordinator =
                    self.group_coordinator(caller, AclOperation::Describe, &group_id).await?;
                let mut group = coordinator
                    .inspect(|groups, context| groups.describe_consumer(&group_id, context.topics))
                    .await??;
                let topics = group
                    .members
                    .iter()
                    .flat_map(|member| [&member.assignment, &member.target_assignment])
                    .flat_map(|assignment| &assignment.topic_partitions);
                if !topics
                    .into_iter()
                    .all(|topic| self.authorizer.may_describe_topic(caller, &topic.topic_name))
                {
                    return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED
                        .because("the group reads topics that the caller may not describe"));
                }
                if request.include_authorized_operations {
                    group.authorized_operations = self.authorizer.authorized_operations(
                        caller,
                        ResourceType::Group,
                        &group_id,
                    );
                }
                Ok(group)
            };
            let group =
                describing.await.unwrap_or_else(|error| consumer_group_describe::DescribedGroup {
                    error_code: error.code,
                    error_message: error.message,
                    ..Default::default()
                });
            groups.push(consumer_group_describe::DescribedGroup { group_id, ..group });
        }
        ConsumerGroupDescribeResponse { groups, ..Default::default() }
    }

    pub async fn delete_groups(
        &self,
        caller: &Caller,
        request: DeleteGroupsRequest,
    ) -> DeleteGroupsResponse {
        let mut results = Vec::new();
        for group_id in distinct(request.groups_names, String::clone) {
            let outcome = self.delete_group(caller, &group_id).await;
            let error_code = outcome.map_or_else(|error| error.code, |()| ErrorCode::NONE);
            results.push(DeletableGroupResult { group_id, error_code, error_message: None });
        }
        DeleteGroupsResponse { results, ..Default::default() }
    }

    async fn delete_group(&self, caller: &Caller, name: &str) -> Result<(), ApiError> {
        self.authorizer.authorize(caller, AclOperation::Delete, ResourceType::Group, name)?;
        self.groups.delete(name).await?;
        self.changes.audit(caller, Subject::Group, Action::Deleted, name, String::new()).await;
        Ok(())
    }

    pub async fn offset_delete(
        &self,
        caller: &Caller,
        version: i16,
        request: OffsetDeleteRequest,
    ) -> OffsetDeleteResponse {
        let group_caller = self.group_caller(caller, version, AclOperation::Read);
        let deleting = async {
            let coordinator =
                self.group_coordinator(caller, AclOperation::Delete, &request.group_id).await?;
            coordinator
                .update(|groups, context| {
                    group_caller.with(|client| groups.delete_offsets(&request, client, context))
                })
                .await?
        };
        match deleting.await {
            Ok(topics) => OffsetDeleteResponse { topics, ..Default::default() },
            Err(error_code) => OffsetDeleteResponse { error_code, ..Default::default() },
        }
    }
}
