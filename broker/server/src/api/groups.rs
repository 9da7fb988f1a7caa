//! Listing, describing and deleting groups.

use tidegate_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};

use super::{Api, Session};

impl Api for ListGroupsRequest {
    async fn handle(self, session: &mut Session) -> ListGroupsResponse {
        session.node().list_groups(&session.caller, self).await
    }
}

impl Api for DescribeGroupsRequest {
    async fn handle(self, session: &mut Session) -> DescribeGroupsResponse {
        session.node().describe_groups(&session.caller, session.version, self).await
    }
}

impl Api for ConsumerGroupDescribeRequest {
    async fn handle(self, session: &mut Session) -> ConsumerGroupDescribeResponse {
        session.node().consumer_group_describe(&session.caller, self).await
    }
}

impl Api for DeleteGroupsRequest {
    async fn handle(self, session: &mut Session) -> DeleteGroupsResponse {
        session.node().delete_groups(&session.caller, self).await
    }
}
