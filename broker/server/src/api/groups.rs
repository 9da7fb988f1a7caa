//! Listing, describing and deleting groups.

use tidegate_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, DeleteGroupsRequest,
    DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse, ListGroupsRequest,
    ListGroupsResponse,
};

use super::{Api, Session};

impl Api for ListGroupsRequest {
    async fn handle(self, session: &mut Session) -> ListGroupsResponse {
        session.node().groups.list_groups(&session.caller, self).await
    }
}

impl Api for DescribeGroupsRequest {
    fn entry_count(&self) -> usize {
        self.groups.len()
    }

    async fn handle(self, session: &mut Session) -> DescribeGroupsResponse {
        session.node().groups.describe_groups(&session.caller, session.version, self).await
    }
}

impl Api for ConsumerGroupDescribeRequest {
    fn entry_count(&self) -> usize {
        self.group_ids.len()
    }

    async fn handle(self, session: &mut Session) -> ConsumerGroupDescribeResponse {
        session.node().groups.consumer_group_describe(&session.caller, self).await
    }
}

impl Api for DeleteGroupsRequest {
    fn entry_count(&self) -> usize {
        self.groups_names.len()
    }

    async fn handle(self, session: &mut Session) -> DeleteGroupsResponse {
        session.node().groups.delete_groups(&session.caller, self).await
    }
}
