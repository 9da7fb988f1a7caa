//! Kafka's requests about the members of share groups.

use tidegate_coordinator::group::ShareReader;
use tidegate_metadata::{AclOperation, Feature, ResourceType};
use tidegate_protocol::messages::share_group_describe::DescribedGroup;
use tidegate_protocol::messages::{
    ShareGroupDescribeRequest, ShareGroupDescribeResponse, ShareGroupHeartbeatRequest,
    ShareGroupHeartbeatResponse,
};
use tidegate_protocol::{ApiError, ErrorCode, distinct};

use super::Groups;
use crate::caller::Caller;
use crate::plugins::Reader;

impl Groups {
    pub async fn share_group_heartbeat(
        &self,
        caller: &Caller,
        version: i16,
        request: ShareGroupHeartbeatRequest,
    ) -> ShareGroupHeartbeatResponse {
        let group_caller = self.group_caller(caller, version, AclOperation::Describe);
        let answering = async {
            let (group_id, image) = (&request.group_id, self.replicas.image());
            let coordinator = self.group_coordinator(caller, AclOperation::Read, group_id).await?;
            image.require(Feature::SHARE_GROUPS)?;
            let identity = &Reader::of_share_group(group_id, caller).to_identity();
            let beating = coordinator.update(|groups, context| {
                // Someone who cannot read the view must not take the group from those who can.
                let depends_on_reader = &|name: &str| {
                    self.plugins.depends_on_reader(&image, name)
                        && self.authorizer.allows(
                            caller,
                            AclOperation::Read,
                            ResourceType::Topic,
                            name,
                        )
                };
                let reader = ShareReader { identity, depends_on_reader };
                group_caller
                    .with(|client| groups.share_heartbeat(&request, client, reader, context))
            });
            beating.await?
        };
        answering.await.unwrap_or_else(|error: ApiError| ShareGroupHeartbeatResponse {
            error_code: error.code,
            error_message: error.message,
            ..Default::default()
        })
    }

    pub async fn share_group_describe(
        &self,
        caller: &Caller,
        request: ShareGroupDescribeRequest,
    ) -> ShareGroupDescribeResponse {
        let mut groups = Vec::new();
        for group_id in distinct(request.group_ids, String::clone) {
            let mut group = match self.describe_share_group(caller, &group_id).await {
                Ok(group) => group,
                Err(ApiError { code: error_code, message: error_message }) => {
                    DescribedGroup { error_code, error_message, ..Default::default() }
                }
            };
            if request.include_authorized_operations && group.error_code.is_ok() {
                group.authorized_operations =
                    self.authorizer.authorized_operations(caller, ResourceType::Group, &group_id);
            }
            groups.push(DescribedGroup { group_id, ..group });
        }
        ShareGroupDescribeResponse { groups, ..Default::default() }
    }

    async fn describe_share_group(
        &self,
        caller: &Caller,
        group_id: &str,
    ) -> Result<DescribedGroup, ApiError> {
        let coordinator = self.group_coordinator(caller, AclOperation::Describe, group_id).await?;
        let group =
            coordinator.inspect(|groups, at| groups.describe_share(group_id, at.topics)).await??;
        let mut topics = group.members.iter().flat_map(|member| &member.subscribed_topic_names);
        if topics.any(|topic| !self.authorizer.may_describe_topic(caller, topic)) {
            return Err(ErrorCode::TOPIC_AUTHORIZATION_FAILED
                .because("the group reads topics that the caller may not describe"));
        }
        Ok(group)
    }
}
