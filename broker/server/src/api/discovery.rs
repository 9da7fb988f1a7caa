//! Metadata, DescribeCluster and DescribeTopicPartitions.

use tidegate_protocol::messages::{
    DescribeClusterRequest, DescribeClusterResponse, DescribeTopicPartitionsRequest,
    DescribeTopicPartitionsResponse, MetadataRequest, MetadataResponse,
};

use super::{Api, Session};

impl Api for MetadataRequest {
    async fn handle(self, session: &mut Session) -> MetadataResponse {
        session.node().discovery.metadata(&session.caller, session.version, self).await
    }
}

impl Api for DescribeClusterRequest {
    async fn handle(self, session: &mut Session) -> DescribeClusterResponse {
        session.node().discovery.describe_cluster(&session.caller, self)
    }
}

impl Api for DescribeTopicPartitionsRequest {
    fn entry_count(&self) -> usize {
        self.topics.len()
    }

    async fn handle(self, session: &mut Session) -> DescribeTopicPartitionsResponse {
        session.node().discovery.describe_topic_partitions(&session.caller, self)
    }
}
