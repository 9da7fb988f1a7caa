//! ElectLeaders, preferred or unclean.

use tidegate_node::ElectionType;
use tidegate_protocol::messages::elect_leaders::*;
use tidegate_protocol::{ApiError, ErrorCode};

use super::{Api, Session, split};

impl Api for ElectLeadersRequest {
    fn entry_count(&self) -> usize {
        self.topic_partitions.iter().flatten().map(|topic| topic.partitions.len()).sum()
    }

    async fn handle(self, session: &mut Session) -> ElectLeadersResponse {
        let wanted: Option<Vec<_>> = self
            .topic_partitions
            .map(|all| all.into_iter().map(|it| (it.topic, it.partitions)).collect());
        let is_for_all = wanted.is_none();
        let electing = async {
            let election = election_type(self.election_type)?;
            session
                .node()
                .partition_admin
                .elect_leaders(&session.caller, election, wanted.clone())
                .await
        };
        let (failure, mut topics) = split(electing.await);
        if !failure.code.is_ok() {
            // Each partition that the request names gets the request's error.
            topics.extend(wanted.into_iter().flatten().map(|(topic, indexes)| {
                (topic, indexes.into_iter().map(|index| (index, failure.clone())).collect())
            }));
        }
        let results = topics.into_iter().map(|(topic, results)| {
            let shown = results
                .into_iter()
                .filter(|(_, error)| !is_for_all || error.code != ErrorCode::ELECTION_NOT_NEEDED);
            let partition_result = shown.map(|(partition_id, error)| PartitionResult {
                partition_id,
                error_code: error.code,
                error_message: error.message,
            });
            ReplicaElectionResult { topic, partition_result: partition_result.collect() }
        });
        ElectLeadersResponse {
            replica_election_results: results.collect(),
            error_code: failure.code,
            ..Default::default()
        }
    }
}

fn election_type(code: i8) -> Result<ElectionType, ApiError> {
    match code {
        0 => Ok(ElectionType::Preferred),
        1 => Ok(ElectionType::Unclean),
        _ => Err(ErrorCode::INVALID_REQUEST.because(format!("election type {code} is unknown"))),
    }
}
