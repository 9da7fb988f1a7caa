//! DescribeLogDirs: the size of each replica in the one data folder.

use std::collections::BTreeMap;

use tidegate_metadata::AclOperation;
use tidegate_protocol::messages::describe_log_dirs::*;

use super::{Api, Session};

impl Api for DescribeLogDirsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().flatten().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> DescribeLogDirsResponse {
        let node = session.node();
        if let Err(error) = node.authorize_cluster(&session.caller, AclOperation::Describe) {
            return DescribeLogDirsResponse { error_code: error.code, ..Default::default() };
        }
        let snapshot = node.cluster().replicas.snapshot();
        let replicas: Vec<_> = match &self.topics {
            None => snapshot.partitions().collect(),
            Some(topics) => (topics.iter())
                .flat_map(|asked| {
                    asked
                        .partitions
                        .iter()
                        .filter_map(|&index| snapshot.topic(&asked.topic)?.partition(index).ok())
                })
                .collect(),
        };
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for replica in replicas {
            let (name, partition_size) = (replica.name(), replica.status().size_bytes as i64);
            by_topic.entry(name.topic.to_string()).or_default().push(DescribeLogDirsPartition {
                partition_index: name.partition,
                partition_size,
                ..Default::default()
            });
        }
        let path = node.cluster().folder.path();
        let (total_bytes, usable_bytes) =
            node.disk_space().map_or((-1, -1), |(total, free)| (total as i64, free as i64));
        let result = DescribeLogDirsResult {
            log_dir: std::path::absolute(path)
                .unwrap_or_else(|_| path.into())
                .display()
                .to_string(),
            topics: by_topic
                .into_iter()
                .map(|(name, partitions)| DescribeLogDirsTopic { name, partitions })
                .collect(),
            total_bytes,
            usable_bytes,
            ..Default::default()
        };
        DescribeLogDirsResponse { results: vec![result], ..Default::default() }
    }
}
