//! OffsetForLeaderEpoch, by which a consumer finds out whether the log was truncated (KIP-320).

use tidegate_protocol::messages::offset_for_leader_epoch::*;

use super::{Api, Session, split};

impl Api for OffsetForLeaderEpochRequest {
    async fn handle(self, session: &mut Session) -> OffsetForLeaderEpochResponse {
        let topics = self.topics.into_iter().map(|OffsetForLeaderTopic { topic, partitions }| {
            let partitions = partitions.into_iter().map(|asked| {
                let (error, end) = split(session.node().offsets.end_of_epoch(
                    &session.caller,
                    &topic,
                    asked.partition,
                    asked.leader_epoch,
                    asked.current_leader_epoch,
                ));
                let (leader_epoch, end_offset) = end.unwrap_or_default();
                EpochEndOffset {
                    error_code: error.code,
                    partition: asked.partition,
                    leader_epoch,
                    end_offset,
                }
            });
            OffsetForLeaderTopicResult { partitions: partitions.collect(), topic }
        });
        OffsetForLeaderEpochResponse { topics: topics.collect(), ..Default::default() }
    }
}
