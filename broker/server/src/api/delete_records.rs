//! DeleteRecords.

use tidegate_protocol::messages::delete_records::*;
use tidegate_protocol::millis;
use tokio::time::Instant;

use super::{Api, Session, split};

const MAX_WAIT_MS: i32 = 60_000;

impl Api for DeleteRecordsRequest {
    async fn handle(self, session: &mut Session) -> DeleteRecordsResponse {
        // The request's timeout is for the followers. The leader's own sync gets one more second.
        let deadline = Instant::now() + millis(self.timeout_ms.clamp(0, MAX_WAIT_MS) + 1000);
        let mut topics = Vec::new();
        for topic in self.topics {
            let mut partitions = Vec::new();
            for DeleteRecordsPartition { partition_index, offset } in topic.partitions {
                let (error, low_watermark) = split(
                    session
                        .node()
                        .offsets
                        .delete_records(
                            &session.caller,
                            &topic.name,
                            partition_index,
                            offset,
                            deadline,
                        )
                        .await,
                );
                partitions.push(DeleteRecordsPartitionResult {
                    partition_index,
                    low_watermark,
                    error_code: error.code,
                });
            }
            topics.push(DeleteRecordsTopicResult { name: topic.name, partitions });
        }
        DeleteRecordsResponse { topics, ..Default::default() }
    }
}
