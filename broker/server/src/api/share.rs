//! The requests of share consumers, and those about share groups.

use tidegate_node::ShareFetched;
use tidegate_protocol::messages::share_acknowledge::AcknowledgeTopic;
use tidegate_protocol::messages::*;

use super::{Api, Session};

fn partition_count(topics: &[AcknowledgeTopic]) -> usize {
    topics.iter().map(|topic| topic.partitions.len()).sum()
}

impl Api for ShareFetchRequest {
    fn entry_count(&self) -> usize {
        partition_count(&self.topics)
    }

    async fn handle(self, session: &mut Session) -> ShareFetchResponse {
        session.request_memory = None;
        let (caller, stop_waiting) = (&session.caller, session.until_ending());
        let fetching = session.node().share.fetch(caller, &session.share, self, stop_waiting);
        let ShareFetched { response, records } = fetching.await;
        (session.records, session.throttle_ms) = (records, response.throttle_time_ms);
        response
    }
}

impl Api for ShareAcknowledgeRequest {
    fn entry_count(&self) -> usize {
        partition_count(&self.topics)
    }

    async fn handle(self, session: &mut Session) -> ShareAcknowledgeResponse {
        session.node().share.acknowledge(&session.caller, self).await
    }
}

impl Api for ShareGroupHeartbeatRequest {
    async fn handle(self, session: &mut Session) -> ShareGroupHeartbeatResponse {
        session.node().groups.share_group_heartbeat(&session.caller, session.version, self).await
    }
}

impl Api for ShareGroupDescribeRequest {
    fn entry_count(&self) -> usize {
        self.group_ids.len()
    }

    async fn handle(self, session: &mut Session) -> ShareGroupDescribeResponse {
        session.node().groups.share_group_describe(&session.caller, self).await
    }
}

impl Api for DescribeShareGroupOffsetsRequest {
    fn entry_count(&self) -> usize {
        let topics = self.groups.iter().flat_map(|group| group.topics.iter().flatten());
        self.groups.len() + topics.map(|topic| topic.partitions.len()).sum::<usize>()
    }

    async fn handle(self, session: &mut Session) -> DescribeShareGroupOffsetsResponse {
        session.node().groups.describe_share_group_offsets(&session.caller, self).await
    }
}

impl Api for AlterShareGroupOffsetsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> AlterShareGroupOffsetsResponse {
        session.node().groups.alter_share_group_offsets(&session.caller, self).await
    }
}

impl Api for DeleteShareGroupOffsetsRequest {
    fn entry_count(&self) -> usize {
        self.topics.len()
    }

    async fn handle(self, session: &mut Session) -> DeleteShareGroupOffsetsResponse {
        session.node().groups.delete_share_group_offsets(&session.caller, self).await
    }
}
