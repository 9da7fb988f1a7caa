//! ElectLeaders, preferred or unclean.

use tidegate_metadata::PartitionId;
use tidegate_protocol::ErrorCode;
use tidegate_protocol::messages::elect_leaders::*;

use super::{Api, Session};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

impl Api for ElectLeadersRequest {
    fn entry_count(&self) -> usize {
        self.topic_partitions.iter().flatten().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> ElectLeadersResponse {
        let (node, image) = (session.node(), session.node().cluster().replicas.image());
        let is_for_all = self.topic_partitions.is_none();
        let asked = self.topic_partitions.unwrap_or_else(|| {
            let all = image.topics.values().map(|topic| TopicPartitions {
                topic: topic.name.to_string(),
                partitions: (0..topic.partition_count()).collect(),
            });
            all.collect()
        });
        let ids = asked.iter().flat_map(|TopicPartitions { topic, partitions }| {
            let topic = image.topics.get(topic.as_str()).map(|topic| topic.id).unwrap_or_default();
            partitions.iter().map(move |&index| PartitionId { topic, index })
        });
        let outcome = match self.election_type {
            UNCLEAN => node.elect_unclean(&session.caller, ids.collect()).await,
            PREFERRED => node.elect_preferred(&session.caller, ids.collect()).await,
            other => {
                Err(ErrorCode::INVALID_REQUEST.because(format!("election type {other} is unknown")))
            }
        };
        let failure = outcome.as_ref().err().cloned().unwrap_or_default();
        let mut errors = outcome.unwrap_or_default().into_iter();
        // A refusal of "all partitions" must not list them.
        let results = asked.into_iter().filter(|_| !is_for_all || failure.code.is_ok()).map(
            |TopicPartitions { topic, partitions }| {
                let results = partitions.into_iter().map(|partition_id| {
                    let error = errors.next().unwrap_or_else(|| failure.clone());
                    PartitionResult {
                        partition_id,
                        error_code: error.code,
                        error_message: error.message,
                    }
                });
                let partition_result = results
                    .filter(|result| {
                        !is_for_all || result.error_code != ErrorCode::ELECTION_NOT_NEEDED
                    })
                    .collect();
                ReplicaElectionResult { topic, partition_result }
            },
        );
        ElectLeadersResponse {
            replica_election_results: results.collect(),
            error_code: failure.code,
            ..Default::default()
        }
    }
}
