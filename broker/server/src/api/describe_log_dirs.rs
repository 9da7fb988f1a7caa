//! DescribeLogDirs: the size of each replica in the one data folder.

use std::collections::BTreeMap;

use tidegate_protocol::messages::describe_log_dirs::*;

use super::{Api, Session};

impl Api for DescribeLogDirsRequest {
    fn entry_count(&self) -> usize {
        self.topics.iter().flatten().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> DescribeLogDirsResponse {
        let wanted = self.topics.as_ref().map(|topics| {
            topics
                .iter()
                .flat_map(|it| it.partitions.iter().map(|&index| (it.topic.as_str(), index)))
        });
        let log_dir = match session.node().broker_admin.describe_log_dir(&session.caller, wanted) {
            Ok(log_dir) => log_dir,
            Err(error) => {
                return DescribeLogDirsResponse { error_code: error.code, ..Default::default() };
            }
        };
        let mut by_topic = BTreeMap::<_, Vec<_>>::new();
        for (name, size_bytes) in log_dir.replicas {
            by_topic.entry(name.topic.to_string()).or_default().push(DescribeLogDirsPartition {
                partition_index: name.partition,
                partition_size: size_bytes as i64,
                ..Default::default()
            });
        }
        let (total_bytes, usable_bytes) =
            log_dir.space.map_or((-1, -1), |(total, free)| (total as i64, free as i64));
        let result = DescribeLogDirsResult {
            log_dir: log_dir.path.display().to_string(),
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
