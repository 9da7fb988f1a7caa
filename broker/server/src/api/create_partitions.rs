//! CreatePartitions.

use tidegate_node::TopicAlteration;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::create_partitions::*;

use super::{Api, Session, intent, repeated, split};

const FIRST_VERSION_WITH_QUOTA_ERROR: i16 = 3;

impl Api for CreatePartitionsRequest {
    async fn handle(self, session: &mut Session) -> CreatePartitionsResponse {
        let repeats = repeated(self.topics.iter().map(|topic| topic.name.clone()));
        let mut results = Vec::new();
        for CreatePartitionsTopic { name, count, assignments } in self.topics {
            let assignment =
                assignments.map(|all| all.into_iter().map(|one| one.broker_ids).collect());
            let alteration =
                TopicAlteration { partitions: Some(count), assignment, ..Default::default() };
            session.await_mutation_quota(FIRST_VERSION_WITH_QUOTA_ERROR).await;
            let (error, ()) = split(if repeats.contains(&name) {
                Err(ErrorCode::INVALID_REQUEST.because("Duplicate topic name."))
            } else {
                session
                    .node()
                    .topic_admin
                    .alter(&session.caller, &name, alteration, intent(self.validate_only))
                    .await
                    .map(drop)
            });
            results.push(CreatePartitionsTopicResult {
                name,
                error_code: error.code,
                error_message: error.message,
            });
        }
        let throttle_time_ms = session.mutation_throttle_ms(results.iter().map(|it| it.error_code));
        CreatePartitionsResponse { throttle_time_ms, results }
    }
}
