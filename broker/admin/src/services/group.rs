//! `GroupService`.

use std::collections::BTreeMap;

use tidegate_node::{GroupOffset, GroupSummary, OffsetReset, ResetPosition};
use tidegate_proto as proto;
use tidegate_proto::reset_group_offsets_request::Position;
use tidegate_protocol::{Offset, Timestamp};

use super::{Call, Outcome, asked_page, count, intent};
use crate::page::page;
use crate::status::invalid;

service!(group_service_server::GroupService {
    list_groups(ListGroupsRequest) -> ListGroupsResponse,
    get_group(GetGroupRequest) -> GetGroupResponse,
    reset_group_offsets(ResetGroupOffsetsRequest) -> ResetGroupOffsetsResponse,
    delete_group(DeleteGroupRequest) -> DeleteGroupResponse,
});

impl Call {
    async fn list_groups(
        &self,
        request: proto::ListGroupsRequest,
    ) -> Outcome<proto::ListGroupsResponse> {
        let all = self.node.group_admin.list(&self.caller).await?.into_iter().map(group);
        let (groups, next_page_token) = page(all, |it| it.name.clone(), asked_page!(request))?;
        Ok(proto::ListGroupsResponse { groups, next_page_token })
    }

    async fn get_group(&self, request: proto::GetGroupRequest) -> Outcome<proto::GetGroupResponse> {
        let report = self.node.group_admin.describe(&self.caller, &request.name).await?;
        let sole_readers = report.members.iter().filter(|_| !report.summary.is_share_group());
        let readers: BTreeMap<_, _> = sole_readers
            .flat_map(|member| member.partitions.iter().map(|it| (it, &member.client_id)))
            .collect();
        let offsets = report.offsets.iter().map(|it| proto::GroupOffset {
            client_id: readers.get(&it.partition).map(|&id| id.clone()),
            ..offset(it)
        });
        let (offsets, lag) = (offsets.collect(), report.lag());
        let members = report.members.into_iter().map(|member| proto::GroupMember {
            member_id: member.member_id,
            instance_id: member.instance_id,
            client_id: member.client_id,
            host: member.host,
            partitions: member.partitions.iter().map(ToString::to_string).collect(),
        });
        Ok(proto::GetGroupResponse {
            group: Some(group(report.summary)),
            members: members.collect(),
            offsets,
            lag,
        })
    }

    async fn reset_group_offsets(
        &self,
        request: proto::ResetGroupOffsetsRequest,
    ) -> Outcome<proto::ResetGroupOffsetsResponse> {
        let position = match request.position {
            Some(Position::Earliest(true)) => ResetPosition::Earliest,
            Some(Position::Latest(true)) => ResetPosition::Latest,
            Some(Position::Offset(offset)) => ResetPosition::Offset(Offset(offset)),
            Some(Position::TimeUnixMs(ms)) => ResetPosition::Time(Timestamp(ms)),
            Some(Position::Shift(records)) => ResetPosition::Shift(records),
            _ => return Err(invalid("a reset needs a position")),
        };
        let reset = OffsetReset {
            group: request.name,
            topic: Some(request.topic).filter(|topic| !topic.is_empty()),
            partitions: request.partitions.into_iter().map(count).collect(),
            position,
            creates_group: request.create,
        };
        let moved = self
            .node
            .group_admin
            .reset_offsets(&self.caller, reset, intent(request.validate_only))
            .await?;
        Ok(proto::ResetGroupOffsetsResponse { offsets: moved.iter().map(offset).collect() })
    }

    async fn delete_group(
        &self,
        request: proto::DeleteGroupRequest,
    ) -> Outcome<proto::DeleteGroupResponse> {
        self.node
            .group_admin
            .delete(&self.caller, &request.name, intent(request.validate_only))
            .await?;
        Ok(proto::DeleteGroupResponse {})
    }
}

fn group(GroupSummary { name, state, protocol }: GroupSummary) -> proto::Group {
    proto::Group { name, state, protocol }
}

fn offset(found: &GroupOffset) -> proto::GroupOffset {
    proto::GroupOffset {
        topic: found.partition.topic.to_string(),
        partition: found.partition.partition.cast_unsigned(),
        offset: found.offset.map(|offset| offset.0),
        end_offset: found.end_offset.map(|offset| offset.0),
        lag: found.lag,
        oldest_age_ms: found.oldest_age_ms,
        client_id: None,
    }
}
